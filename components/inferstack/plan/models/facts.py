"""The figures that size a model."""

from typing import Annotated, Literal

from pydantic import Field

from inferstack.spec.base import Spec

Size = Annotated[int, Field(ge=1, le=2**40)]
SizeOrNone = Annotated[int, Field(ge=0, le=2**40)]
Part = Literal["attention", "mlp", "experts", "shared", "head"]


class Quantization(Spec):
    method: str
    """As vLLM names it."""
    bits: Annotated[int, Field(ge=1, le=16)]
    floating: bool = False
    group: SizeOrNone = 0
    """Inputs that share a scale. 0 is a whole row."""
    block: bool = False
    """Whether a scale covers `group` outputs as well."""
    scale_bits: SizeOrNone = 16
    """What a group costs, zero point included."""
    unquantized_parts: tuple[Part, ...] = ("head",)
    unquantized_layers: tuple[int, ...] = ()
    fp8_cache: bool = False
    """Whether the checkpoint asks for an FP8 KV cache."""

    @property
    def fp8(self) -> bool:
        return self.floating and self.bits == 8


class Experts(Spec):
    count: Size
    active: Size
    width: Size
    shared_width: SizeOrNone = 0
    dense_layers: tuple[int, ...] = ()


class LatentAttention(Spec):
    """MLA. The model's `head_size` is the part of a key that carries no position."""

    kv_rank: Size
    query_rank: SizeOrNone
    rope_size: Size
    value_size: Size


class Window(Spec):
    tokens: Size
    pattern: Annotated[str, Field(pattern="^[wf]+$")] = "w"
    """Windowed and full layers, repeated over the model's depth."""
    chunked: bool = False


class Vision(Spec):
    parameters: Size
    hidden: Size
    mlp_width: Size
    patches_per_token: Size = 4
    largest_input_tokens: SizeOrNone = 0


class ModelFacts(Spec):
    architecture: str
    """The config's `model_type`."""
    layers: Annotated[int, Field(ge=1, le=1024)]
    hidden: Size
    heads: Size
    kv_heads: Size
    head_size: Size
    mlp_width: Size
    vocabulary: Size
    context_limit: Size
    unscaled_limit: Size | None = None
    """`max_position_embeddings`, where YaRN's factor puts `context_limit` above it."""
    default_context: Size | None = None
    """Where vLLM starts with less than the limit unless told."""
    rope_values: Size | None = None
    """The size of the rotary tables, where it is not `context_limit` x `head_size`."""
    dtype: Literal["bfloat16", "float16", "float32"] = "bfloat16"
    tied_embeddings: bool = False
    gated_mlp: bool = True
    draft_layers: Annotated[int, Field(ge=0, le=64)] = 0
    """Layers in the checkpoint that only speculative decoding loads."""
    experts: Experts | None = None
    latent: LatentAttention | None = None
    window: Window | None = None
    vision: Vision | None = None
    quantization: Quantization | None = None
    doubt: str = ""
    """Why these figures may be off, where there is a reason."""

    def has_experts(self, layer: int) -> bool:
        return self.experts is not None and layer not in self.experts.dense_layers

    def is_windowed(self, layer: int) -> bool:
        return self.window is not None and self.window.pattern[layer % len(self.window.pattern)] == "w"


class Unsizable(Exception):
    """The model may well run, but the planner cannot say in how much memory. The text says why."""
