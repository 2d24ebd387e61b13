"""How vLLM cuts its cache into blocks, and the capacity that it then logs.

Layers are put in groups of one kind, full or windowed, and of about one size. All groups draw on one
pool of blocks; a block holds some tokens for the layers of one group.
"""

from dataclasses import dataclass

from inferstack.plan.models.tensors import ceil_div
from inferstack.plan.vllm import releases
from inferstack.plan.vllm.engine_config import KV_CACHE_BITS, EngineConfig

_GPU_BLOCK_TOKENS = 16
_CPU_BLOCK_TOKENS = 128
_PAD_UP_BELOW_RATIO = 1.5


@dataclass(frozen=True)
class Paging:
    block_bytes: list[int]
    """The size of a block on each stage."""
    blocks_per_request: int
    tokens_per_block: float
    """How blocks turn into the logged "KV cache size"."""


def paging(config: EngineConfig, tp: int, stages: list[range]) -> Paging:
    block = config.options.block_tokens or (_GPU_BLOCK_TOKENS if config.gpu else _CPU_BLOCK_TOKENS)
    page = int(block * _values_per_token(config, tp) * (_cache_bits(config) / 8))
    groups = _groups(config)
    spread = block * config.options.context_parallel
    windowed = _windowed_blocks(config, block, len(stages))
    per_request = sum(
        windowed if is_windowed else ceil_div(config.length, spread) for is_windowed, _ in groups
    )
    if config.v0_engine:
        per_request *= len(stages)  # each stage's scheduler gets only its share of the blocks
    by_concurrency = config.version >= releases.TOKENS_FROM_CONCURRENCY
    return Paging(
        [page * max(sum(layer in stage for layer in layers) for _, layers in groups) for stage in stages]
        if len(groups) > 1
        else [page * len(stage) for stage in stages],
        per_request,
        config.length / per_request if by_concurrency else spread / len(groups),
    )


def _values_per_token(config: EngineConfig, tp: int) -> int:
    facts = config.facts
    if facts.latent:
        return facts.latent.kv_rank + facts.latent.rope_size  # whole on every rank
    return 2 * max(facts.kv_heads // tp, 1) * facts.head_size


def _cache_bits(config: EngineConfig) -> float:
    asks = config.quantization is not None and config.quantization.fp8_cache
    if (
        asks
        and config.spec.kv_cache_dtype == "auto"
        and config.version >= releases.CACHE_DTYPE_FROM_CHECKPOINT
    ):
        return 8
    return KV_CACHE_BITS.get(config.spec.kv_cache_dtype) or 8 * config.dtype_bytes


def _groups(config: EngineConfig) -> list[tuple[bool, list[int]]]:
    """Whether each group is windowed, and its layers."""
    facts, window = config.facts, config.facts.window
    layers = list(range(facts.layers))
    if not window or not config.options.windows or config.v0_engine:
        return [(False, layers)]
    kinds = {kind: [layer for layer in layers if facts.is_windowed(layer) == kind] for kind in (True, False)}
    fewer, more = sorted(map(len, kinds.values()))
    if not fewer:
        return [(bool(kinds[True]), layers)]
    since = releases.HYBRID_CHUNKED_CACHE if window.chunked else releases.HYBRID_CACHE
    if config.version < since or not config.options.hybrid_cache:
        return [(False, layers)]
    size = more if more < fewer * _PAD_UP_BELOW_RATIO else fewer
    return [
        (kind, members[start :: ceil_div(len(members), size)])
        for kind, members in kinds.items()
        for start in range(ceil_div(len(members), size))
    ]


def _windowed_blocks(config: EngineConfig, block: int, pp: int) -> int:
    """A windowed layer holds its window and the tokens of the steps under way."""
    window = config.facts.window
    if not window:
        return 0
    steps = pp + config.options.overlapped_steps if config.version >= releases.WINDOWS_HOLD_EVERY_STEP else 1
    tokens = window.tokens + steps * config.batched_tokens
    if window.chunked:
        return ceil_div(min(tokens, config.length), block)
    return ceil_div(min(tokens - 1, config.length), block) + 1
