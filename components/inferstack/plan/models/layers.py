"""The parts of a layer: its tensors, how each is cut between GPUs, and what it caches."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

Part = Literal["attention", "mlp", "experts", "shared", "head"]
"""What a quantization may cover. Recurrent layers count as attention."""


class Scheme(NamedTuple):
    """How quantized values are stored."""

    bits: int
    floating: bool = False
    group: int = 0
    """Inputs that share a scale. 0 is a whole row."""
    scale_bits: int = 16
    """What a group costs, zero point included."""
    block: bool = False
    """Whether a scale covers `group` outputs as well."""

    @property
    def fp8(self) -> bool:
        return self.floating and self.bits == 8

    @property
    def mxfp4(self) -> bool:
        return self.floating and self.bits == 4 and self.group == 32


class Axis(NamedTuple):
    """One side of a matrix, and how tensor parallelism cuts it."""

    size: int
    pieces: int = 0
    """The heads, groups or single values that cannot be cut. 0 keeps the axis whole on every GPU."""
    name: str = ""
    """Those pieces, as a refusal names them."""
    copied: bool = False
    """Whether, with more GPUs than pieces, each piece goes to an equal number of them."""

    def on_one_gpu(self, tp: int) -> int:
        if not self.pieces:
            return self.size
        return max(self.size // (min(tp, self.pieces) if self.copied else tp), 1)

    def divides(self, tp: int) -> bool:
        return self.pieces % tp == 0 or (self.copied and tp % self.pieces == 0)


def by_heads(count: int, size: int, noun: str, copied: bool = False) -> Axis:
    return Axis(count * size, count, f"{count} {noun}", copied)


def by_width(width: int, noun: str) -> Axis:
    return Axis(width, width, f"{noun} width of {width}")


class Tensor(NamedTuple):
    outputs: tuple[Axis, ...]
    """Several where vLLM fuses matrices, as it does queries, keys and values."""
    inputs: Axis
    part: Part | None = None
    """None for what is never quantized."""
    modules: tuple[str, ...] = ()
    """The names that checkpoints give it within its layer."""
    copies: int = 1
    float32: bool = False
    scheme: Scheme | None = None


def whole(outputs: int, inputs: int, float32: bool = False) -> Tensor:
    """A tensor that every GPU holds unquantized, such as a norm or a router."""
    return Tensor((Axis(outputs),), Axis(inputs), float32=float32)


class TokenCache(NamedTuple):
    """An entry for each token of a request, or for each within a window."""

    values: Axis
    """In one entry."""
    form: Literal["heads", "latent", "sparse", "index", "compressed"] = "heads"
    """Keys and values by head; MLA's one vector, dense or sparse; a sparse indexer's keys; DeepSeek V4's."""
    window: int = 0
    chunked: bool = False
    """Whether the window moves in whole steps of its own size."""
    entry_bytes: int = 0
    """Where its format is its own, whatever `kvCacheDtype` says."""
    tokens_per_entry: int = 1
    block_tokens: int = 0
    """Where its kernel takes blocks of only one size."""


class StateCache(NamedTuple):
    """A recurrent state, which has one size however long the request is."""

    channels: tuple[Axis, ...]
    """Of its short convolution."""
    history: int
    """The tokens that the convolution looks back."""
    state: Axis
    float32: bool = False


LayerCache = TokenCache | StateCache


class Experts(NamedTuple):
    total: int
    active: int
    width: int
    hidden: int
    """What they take and give, which may be narrower than the model."""


@dataclass(frozen=True, eq=False)
class Layer:
    """A layer, or a block of one. Equal layers of a model are one object, so each is worked out once."""

    tensors: tuple[Tensor, ...] = ()
    caches: tuple[LayerCache, ...] = ()
    experts: Experts | None = None
    activations: int = 0
    """The most values for each token that it holds at once, over all GPUs."""
    expansion: Tensor | None = None
    """MLA's matrix from the latent vector to keys and values."""

    def __add__(self, other: "Layer") -> "Layer":
        return Layer(
            self.tensors + other.tensors,
            self.caches + other.caches,
            self.experts or other.experts,
            max(self.activations, other.activations),
            self.expansion or other.expansion,
        )


class Tower(NamedTuple):
    """An encoder of images or sound, with its projector."""

    parameters: int
    hidden: int
    mlp_width: int
    medium: Literal["image", "audio"] = "image"
    patches_per_token: int = 4
    largest_item_tokens: int = 0
    largest_image_tokens: int = 0
    """Where an image is smaller than that."""
    sharded: bool = True
    whole_items: bool = False
    """Whether an item's tokens attend to each other, so that one step must take them all."""
