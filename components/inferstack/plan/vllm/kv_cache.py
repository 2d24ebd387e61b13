"""How vLLM cuts its cache into blocks, and the capacity that it then logs.

Layers are put in groups of one kind (full, windowed or recurrent) and of about one size. All groups draw on
one pool of blocks. A block holds a page for each layer of one group: some tokens, or one request's state.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from inferstack.plan.models.layers import Layer, LayerCache, StateCache, TokenCache
from inferstack.plan.models.tensors import ceil_div, round_up
from inferstack.plan.vllm import releases
from inferstack.plan.vllm.engine_config import EngineConfig

_GPU_BLOCK_TOKENS = 16
_CPU_BLOCK_TOKENS = 128
_LATENT_HYBRID_STEP = 128
_PACKED_ALIGNMENT = 576
_PAD_UP_BELOW_RATIO = 1.5


@dataclass(frozen=True)
class Paging:
    block_bytes: tuple[int, ...]
    """The size of a block on each stage. 0 where no layer of it has a cache."""
    blocks_per_request: int
    tokens_per_block: float
    """How blocks turn into the logged "KV cache size"."""


class _Kind(NamedTuple):
    """Pages of one kind can share a group."""

    block: int
    window: int = 0
    chunked: bool = False
    state: bool = False


class _Page(NamedTuple):
    layer: int
    size: int


_Sized = tuple[tuple[_Kind, int], ...]
_Group = tuple[_Kind, list[_Page]]


def paging(config: EngineConfig, tp: int, stages: list[range]) -> Paging:
    layers = (*config.facts.layers, *config.draft_layers)
    sizes = {
        cache: cache_bytes(config, cache, tp) for layer in dict.fromkeys(layers) for cache in layer.caches
    }
    block = _block_tokens(config, sizes)
    pages = tuple((layer, _pages_of(config, layer, sizes, block)) for layer in dict.fromkeys(layers))
    groups, block_bytes = _grouped(layers, pages, tuple(stages), "compressed" in config.facts.cache_forms)
    if not groups:
        return Paging(block_bytes, 0, 0)
    per_request = sum(_blocks_per_request(config, kind, len(stages)) for kind in groups)
    if config.v0_engine:
        per_request *= len(stages)  # each stage's scheduler gets only its share of the blocks
    if config.version >= releases.TOKENS_FROM_CONCURRENCY:
        tokens = config.length / per_request
    else:
        tokens = min(kind.block for kind in groups) * config.options.context_parallel / len(groups)
    return Paging(block_bytes, per_request, tokens)


def cache_bytes(config: EngineConfig, cache: LayerCache, tp: int) -> float:
    """On one GPU: of a whole state, or of one token."""
    if isinstance(cache, StateCache):
        history = (cache.history + config.speculative_tokens) * sum(
            it.on_one_gpu(tp) for it in cache.channels
        )
        return history * config.convolution_bytes + cache.state.on_one_gpu(tp) * config.state_bytes(cache)
    if cache.form == "index" and config.options.fp8_index and cache.entry_bytes == 2 * cache.values.size:
        return cache.values.size
    entry = cache.entry_bytes or cache.values.on_one_gpu(tp) * config.cache_bits(cache) / 8
    return entry / cache.tokens_per_entry


@lru_cache(maxsize=1024)
def _grouped(
    layers: tuple[Layer, ...],
    pages: tuple[tuple[Layer, _Sized], ...],
    stages: tuple[range, ...],
    packed: bool,
) -> tuple[tuple[_Kind, ...], tuple[int, ...]]:
    """The kind of each group, and the size of a block on each stage."""
    of_layer, last = dict(pages), stages[-1].stop - 1
    kinds: dict[_Kind, list[_Page]] = defaultdict(list)
    for number, layer in enumerate(layers):
        for kind, size in of_layer[layer]:
            kinds[kind].append(_Page(min(number, last), size))  # a draft is on the last stage
    groups = _packed(kinds) if packed else _of_one_size(kinds) if len(kinds) > 1 else [*kinds.items()]
    return tuple(kind for kind, _ in groups), tuple(
        max((sum(it.size for it in held if it.layer in stage) for _, held in groups), default=0)
        for stage in stages
    )


def _block_tokens(config: EngineConfig, sizes: dict[LayerCache, float]) -> int:
    """Beside a recurrent state, blocks grow until a page of tokens is as large as that state."""
    tokens = {cache: size for cache, size in sizes.items() if isinstance(cache, TokenCache)}
    usual = max([_GPU_BLOCK_TOKENS if config.gpu else _CPU_BLOCK_TOKENS, *(it.block_tokens for it in tokens)])
    block = config.options.block_tokens or usual
    states = [size for cache, size in sizes.items() if cache not in tokens]
    if not (states and tokens):
        return block
    step = max(block, _LATENT_HYBRID_STEP) if config.facts.cache_forms & {"latent", "sparse"} else block
    return step * ceil_div(int(max(states)), int(step * max(tokens.values())))


def _pages_of(config: EngineConfig, layer: Layer, sizes: dict[LayerCache, float], block: int) -> _Sized:
    if "compressed" in config.facts.cache_forms:
        return tuple(
            (
                _Kind(it.block_tokens or block, it.window),
                round_up(int((it.block_tokens or block) * sizes[it]), _PACKED_ALIGNMENT),
            )
            for it in layer.caches
            if isinstance(it, TokenCache)
        )
    pages: dict[_Kind, int] = defaultdict(int)
    for cache in layer.caches:
        if isinstance(cache, StateCache):
            pages[_Kind(block, state=True)] += int(sizes[cache])
        elif cache.window and config.frees_windows:
            pages[_Kind(block, cache.window, cache.chunked)] += int(block * sizes[cache])
        else:
            pages[_Kind(block)] += int(block * sizes[cache])
    return tuple(pages.items())


def _of_one_size(kinds: dict[_Kind, list[_Page]]) -> list[_Group]:
    """A smaller page takes more tokens where that makes it match the largest. Otherwise it is padded."""
    largest = max(page.size for pages in kinds.values() for page in pages)
    alike: dict[_Kind, list[_Page]] = defaultdict(list)
    for kind, pages in kinds.items():
        for size in dict.fromkeys(page.size for page in pages):
            times = 1 if kind.state or largest % size else largest // size
            grown = [_Page(page.layer, largest) for page in pages if page.size == size]
            alike[kind._replace(block=kind.block * times)] += grown
    fewest, most = min(map(len, alike.values())), max(map(len, alike.values()))
    each = most if most < fewest * _PAD_UP_BELOW_RATIO else fewest
    return [
        (kind, part) for kind, pages in alike.items() for part in _dealt(pages, ceil_div(len(pages), each))
    ]


def _packed(kinds: dict[_Kind, list[_Page]]) -> list[_Group]:
    """Pages of unlike sizes share a block. Each kind is cut to repeat its sizes about equally often."""
    by_size = {
        kind: [[page for page in pages if page.size == size] for size in {page.size for page in pages}]
        for kind, pages in kinds.items()
    }
    repeats = {kind: max(map(len, sized)) for kind, sized in by_size.items()}
    least = max((repeats[kind] for kind, sized in by_size.items() if len(sized) > 1), default=1)
    counts = range(max(repeats.values()), least - 1, -1)
    each = min(counts, key=lambda count: sum(-it % count for it in repeats.values()))
    return [
        (kind, [page for pages in parts for page in pages])
        for kind, sized in by_size.items()
        for parts in zip(*(_dealt(pages, ceil_div(repeats[kind], each)) for pages in sized), strict=True)
    ]


def _dealt(pages: list[_Page], hands: int) -> list[list[_Page]]:
    return [pages[start::hands] for start in range(hands)]


def _blocks_per_request(config: EngineConfig, kind: _Kind, pp: int) -> int:
    if kind.state:
        return config.states_per_request
    if not kind.window:
        return ceil_div(config.length, kind.block * config.options.context_parallel)
    # A windowed layer holds its window and the tokens of the steps under way.
    steps = pp + config.overlaps_steps if config.version >= releases.WINDOWS_HOLD_EVERY_STEP else 1
    tokens = kind.window + steps * config.batched_tokens
    if kind.chunked:
        return ceil_div(min(tokens, config.length), kind.block)
    return ceil_div(min(tokens - 1, config.length), kind.block) + 1
