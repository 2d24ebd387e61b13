"""Predicts what vLLM logs when it starts with a given split."""

from dataclasses import dataclass

from inferstack.plan.models.tensors import ceil_div
from inferstack.plan.values import Memory
from inferstack.plan.vllm import releases
from inferstack.plan.vllm.engine_config import EngineConfig
from inferstack.plan.vllm.kv_cache import paging
from inferstack.plan.vllm.layout import Layout
from inferstack.plan.vllm.overhead import FITTED, Calibration, kv_budget
from inferstack.plan.vllm.weights import stage_weights
from inferstack.spec.scalars import GIB

# How far a prediction can be off: a floor, and shares of the weights and of the overhead.
_ERROR_GIB, _ERROR_OF_WEIGHTS, _ERROR_OF_OVERHEAD = 0.4, 0.005, 0.1
_ERROR_OF_OLD_OVERHEAD = 0.15
"""Older releases sample with or without FlashInfer, as installed, and count all of NCCL's buffers."""


@dataclass(frozen=True)
class Estimate:
    memory: Memory
    needed_gib: float
    """The cache that `minConcurrency` requests need on the tightest GPU."""
    spare_gib: float
    """What is left there beyond that. Below 0 where they do not fit."""
    error_gib: float
    blocks: int = 0
    """Of one data-parallel rank."""
    sure_blocks: int = 0
    """Those that are left if the estimate is off by all of its error."""
    short_of_states: bool = False
    """Whether it is the sequences of a step, and not the tokens of the requests, that need the most."""

    @property
    def fits(self) -> bool:
        return self.spare_gib >= 0

    @property
    def may_fit(self) -> bool:
        return self.spare_gib >= -self.error_gib


def estimate(config: EngineConfig, layout: Layout, fitted: Calibration = FITTED) -> Estimate:
    pp, stages = layout.pp, config.stages(layout.pp)
    weights, pages, gpu = stage_weights(config, layout, stages), paging(config, layout.tp, stages), config.gpu
    if gpu:
        budgets = [
            kv_budget(config, gpu, layout, *pair, fitted) for pair in zip(stages, weights, strict=True)
        ]
    else:
        budgets = [config.options.kv_cache_bytes or config.spec.cpu_kv_cache_gib * GIB] * pp
    if config.options.kv_cache_blocks:
        budgets = [
            min(b, config.options.kv_cache_blocks * size) if size else b
            for b, size in zip(budgets, pages.block_bytes, strict=True)
        ]
    # Every stage gets as many blocks as the one with the fewest.
    tightest = min(range(pp), key=lambda stage: budgets[stage] / max(pages.block_bytes[stage], 1))
    budget, block_bytes = budgets[tightest], pages.block_bytes[tightest]
    blocks = max(budget // block_bytes, 0) if block_bytes else 0
    for_requests = ceil_div(config.spec.min_concurrency, layout.dp) * pages.blocks_per_request
    for_states = (config.options.sequences or 0) if config.needs_a_block_for_each_sequence else 0
    needed = max(for_requests, for_states) * block_bytes
    weights_gib, kv_gib = max(weights) / GIB, budget / GIB
    overhead_gib = max(gpu.memory_gib * config.utilization - weights_gib - kv_gib, 0) if gpu else 0
    error_gib = _error_gib(config, weights_gib, overhead_gib)
    return Estimate(
        Memory(
            weights_gib=weights_gib,
            overhead_gib=overhead_gib,
            kv_cache_gib=max(kv_gib, 0) if block_bytes else 0,
            kv_cache_tokens=int(blocks * pages.tokens_per_block) * layout.dp,
            max_concurrency=layout.dp * blocks / max(pages.blocks_per_request, 1),
        ),
        needed_gib=needed / GIB,
        spare_gib=(budget - needed) / GIB,
        error_gib=error_gib,
        blocks=blocks,
        sure_blocks=max(blocks - int(error_gib * GIB) // max(block_bytes, 1), 0),
        short_of_states=for_states > for_requests,
    )


def _error_gib(config: EngineConfig, weights_gib: float, overhead_gib: float) -> float:
    if not config.gpu or config.options.kv_cache_bytes or config.options.kv_cache_blocks:
        return 0  # the cache's size is given
    share = _ERROR_OF_OVERHEAD if config.version >= releases.UNSORTED_SAMPLER else _ERROR_OF_OLD_OVERHEAD
    return _ERROR_GIB + _ERROR_OF_WEIGHTS * weights_gib + share * overhead_gib
