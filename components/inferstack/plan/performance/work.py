"""What one GPU of a layout has to read and compute, added up over the model's layers."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from inferstack.plan.models.layers import Layer, Scheme, StateCache
from inferstack.plan.models.tensors import shard
from inferstack.plan.vllm.engine_config import EngineConfig
from inferstack.plan.vllm.kv_cache import cache_bytes
from inferstack.plan.vllm.layout import Layout
from inferstack.spec.gpu_speeds import Speeds

_PICKED_ENTRIES = 2048
"""What a sparse indexer picks. Some pick fewer."""
_INDEX_HEADS = 64
_UNPACKING_TFLOPS = 620
"""Kernels that unpack weights to 16 bits use Ampere's instructions, which reach no more on any card."""


class Matrices(NamedTuple):
    size: float
    """In bytes."""
    operations: tuple[tuple[float, float], ...]
    """Pairs of a speed-up over 16 bits, and the operations for one token that get it."""


class Attention(NamedTuple):
    """The layers with one kind of cache. Figures are for each token of context."""

    size: float
    decode_operations: float
    prefill_operations: float
    attended: float
    """The most tokens that one token reads."""
    kept: float
    """And the most that the cache keeps."""


class Work(NamedTuple):
    dense: Matrices
    experts: Matrices
    """The operations are for a token of any rank, as the ranks share their experts."""
    head: Matrices
    attention: tuple[Attention, ...]
    state_bytes: float
    """Of one request's recurrent states."""
    blocks: int
    """Of attention, MLP or experts. Each ends in an exchange between GPUs."""
    expert_blocks: int


def work_of(config: EngineConfig, layout: Layout, speeds: Speeds) -> Work:
    """For all stages together, as a token passes through them in turn."""
    facts, layers = config.facts, Counter(config.facts.layers)
    sizes: dict[str, float] = dict.fromkeys(("dense", "experts", "head"), 0)
    operations: dict[str, dict[float, float]] = {name: {} for name in sizes}
    tensors = [(it, count, layer.experts) for layer, count in layers.items() for it in layer.tensors]
    head = (facts.head or facts.embeddings[0])._replace(part="head")
    for tensor, count, experts in (*tensors, (head, 1, None)):
        held = shard(tensor, layout.tp, config.spec.expert_parallel, layout.dp)
        name = tensor.part if tensor.part in ("experts", "head") else "dense"
        used = experts.active / experts.total if experts and name == "experts" else 1
        gain, scale = _speed_up(tensor.scheme, speeds), count * (facts.weight_scale or 1)
        sizes[name] += scale * sum(held.sizes(config.dtype_bytes))
        operations[name][gain] = operations[name].get(gain, 0) + scale * 2 * held.values * used
    dense, routed, last = (Matrices(sizes[name], tuple(operations[name].items())) for name in sizes)
    states = [(it, count) for layer, count in layers.items() for it in layer.caches]
    return Work(
        dense,
        routed,
        last,
        tuple(it for layer, count in layers.items() for it in _attention(config, layer, count, layout.tp)),
        sum(count * cache_bytes(config, it, layout.tp) for it, count in states if isinstance(it, StateCache)),
        sum(count * _blocks(layer) for layer, count in layers.items()),
        sum(count for layer, count in layers.items() if layer.experts),
    )


def _blocks(layer: Layer) -> int:
    return len({tensor.part == "attention" for tensor in layer.tensors if tensor.part})


def _speed_up(scheme: Scheme | None, speeds: Speeds) -> float:
    if not scheme:
        return 1
    if scheme.floating:
        four = speeds.tflops_8 if scheme.mxfp4 else speeds.tflops_4  # MXFP4's activations have 8 bits
        native = speeds.tflops_8 if scheme.bits == 8 else speeds.tflops_4 and four
    else:
        native = 2 * speeds.tflops_16 * (scheme.bits == 8 and not scheme.group)
    return (native or min(speeds.tflops_16, _UNPACKING_TFLOPS)) / speeds.tflops_16


def _attention(config: EngineConfig, layer: Layer, count: int, tp: int) -> Iterator[Attention]:
    caches = [it for it in layer.caches if not isinstance(it, StateCache)]
    heads, indexed = config.facts.heads / tp, any(it.form == "index" for it in caches)
    for cache in caches:
        width, attended = cache.values.size, cache.window or float("inf")
        if cache.form == "index":
            decode = prefill = float(_INDEX_HEADS * width)
        elif cache.form == "heads":
            decode = prefill = 2 * heads * width / cache.values.pieces
        else:
            # Every head takes the whole entry as both key and value. A dense prompt expands it instead.
            decode = prefill = 4 * heads * width
            if cache.form == "latent" and layer.expansion:
                prefill = 2 * shard(layer.expansion, tp).outputs
        if cache.form == "sparse" or (indexed and cache.form != "index"):
            attended = min(attended, _PICKED_ENTRIES * cache.tokens_per_entry)
        size = count * cache_bytes(config, cache, tp) / config.options.context_parallel
        each = count / cache.tokens_per_entry
        kept = cache.window if cache.window and config.frees_windows else float("inf")
        yield Attention(size, each * decode, each * prefill, attended, kept)
