"""A model, layer by layer."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from inferstack.plan.models.layers import (
    Experts,
    Layer,
    LayerCache,
    Scheme,
    StateCache,
    Tensor,
    TokenCache,
    Tower,
)


class Window(NamedTuple):
    tokens: int
    chunked: bool


class StoredAs(NamedTuple):
    """What a quantized checkpoint says of itself as a whole. Each tensor has its own scheme."""

    method: str
    """As vLLM names it."""
    fp8_cache: bool = False
    """Whether it asks for an FP8 KV cache."""


@dataclass(frozen=True, eq=False)
class ModelFacts:
    model_type: str
    architecture: str
    """The class that vLLM looks up. Empty where the config names none."""
    layers: tuple[Layer, ...]
    embeddings: tuple[Tensor, ...]
    """The first is the table of tokens."""
    head: Tensor | None
    """None where it is the table of tokens again, or where there is none."""
    hidden: int
    heads: int
    vocabulary: int
    context_limit: int
    unscaled_limit: int | None = None
    """`max_position_embeddings`, where YaRN's factor puts `context_limit` above it."""
    default_context: int | None = None
    """Where vLLM starts with less than the limit unless told."""
    rope_values: int = 0
    """The size of the rotary tables."""
    dtype: str = "bfloat16"
    draft_layers: tuple[Layer, ...] = ()
    """Layers in the checkpoint that only multi-token prediction loads."""
    draft_tables: int = 0
    """Copies of the table of tokens that are stored with them, and never loaded."""
    towers: tuple[Tower, ...] = ()
    quantization: StoredAs | None = None
    doubt: str = ""
    """Why these figures may be off, where there is a reason."""
    unknown_cache: str = ""
    """Why its cache cannot be sized. Its layers then have a stand-in, used only to choose a layout."""
    weight_scale: float | None = None
    """The size of the checkpoint's files over that of these tensors, where the files are the better guide."""

    @cached_property
    def kinds(self) -> tuple[Layer, ...]:
        """Each distinct layer."""
        return tuple(dict.fromkeys(self.layers))

    @cached_property
    def caches(self) -> tuple[LayerCache, ...]:
        """Each distinct cache."""
        return tuple(dict.fromkeys(cache for layer in self.kinds for cache in layer.caches))

    @cached_property
    def token_caches(self) -> tuple[TokenCache, ...]:
        return tuple(cache for cache in self.caches if isinstance(cache, TokenCache))

    @cached_property
    def has_state(self) -> bool:
        return any(isinstance(cache, StateCache) for cache in self.caches)

    @cached_property
    def cache_forms(self) -> frozenset[str]:
        return frozenset(cache.form for cache in self.token_caches)

    @cached_property
    def experts(self) -> Experts | None:
        return next((layer.experts for layer in self.kinds if layer.experts), None)

    @cached_property
    def window(self) -> Window | None:
        windowed = (it for it in self.token_caches if it.window and it.form != "compressed")
        return next((Window(it.window, it.chunked) for it in windowed), None)

    @cached_property
    def schemes(self) -> frozenset[Scheme]:
        return frozenset(it.scheme for layer in self.kinds for it in layer.tensors if it.scheme)


class Unsizable(Exception):
    """The model may well run, but its config does not say what it holds. The text says why."""
