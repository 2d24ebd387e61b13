"""Finds the smallest layout that holds a workload: the fewest nodes, then the fewest GPUs."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from inferstack.plan.node_pool import NodePool
from inferstack.plan.remedies import Change
from inferstack.plan.vllm.divisibility import split_fault, tensor_split_fault
from inferstack.plan.vllm.engine_config import EngineConfig
from inferstack.plan.vllm.layout import Layout, layout_on_nodes
from inferstack.plan.vllm.memory import Estimate, estimate
from inferstack.spec.deployment import Deployment

MOST_NODES = 64
UNPINNED: Change = dict.fromkeys(("tensor_parallel_size", "pipeline_parallel_size", "data_parallel_size"))


class Trial(NamedTuple):
    layout: Layout
    estimate: Estimate


@dataclass(frozen=True)
class Outcome:
    chosen: Trial | None
    tried: tuple[Trial, ...]
    """The layouts that lost, smallest first."""


def is_pinned(spec: Deployment) -> bool:
    return bool(
        spec.tensor_parallel_size or spec.pipeline_parallel_size or (spec.data_parallel_size or 1) > 1
    )


def pinned_layout(spec: Deployment, pool: NodePool) -> Layout:
    """The pins as they stand, with 1 for a missing one."""
    tp, pp, dp = (getattr(spec, field) or 1 for field in UNPINNED)
    return layout_on_nodes(tp, pp, pool.gpus_per_node, dp)


def search(config: EngineConfig, pool: NodePool) -> Outcome:
    tried: list[Trial] = []
    for layout in _candidates(config, pool):
        trial = Trial(layout, estimate(config, layout))
        if trial.estimate.fits:
            return Outcome(trial, tuple(tried))
        tried.append(trial)
    close = [trial for trial in tried if trial.estimate.may_fit]
    best = max(close, key=lambda trial: trial.estimate.spare_gib, default=None)
    return Outcome(best, tuple(trial for trial in tried if trial is not best))


def _candidates(config: EngineConfig, pool: NodePool) -> Iterator[Layout]:
    size, most_nodes = pool.gpus_per_node, pool.nodes or MOST_NODES
    pinned_tp = config.spec.tensor_parallel_size
    pinned_pp = config.spec.pipeline_parallel_size or len(config.options.stage_layers)
    if not size or (pinned_tp and pinned_pp):
        layouts = iter([layout_on_nodes(pinned_tp or 1, pinned_pp or 1, size)])
    elif pinned_tp or pinned_pp:
        layouts = _around_a_pin(config, size, pinned_tp, pinned_pp)
    else:
        layouts = _unpinned(config, size, min(most_nodes, MOST_NODES), last_resort=pool.nodes is not None)
    for layout in layouts:
        if config.spec.data_parallel_size:
            layout = layout_on_nodes(layout.tp, layout.pp, size, config.spec.data_parallel_size)
        if not split_fault(config, layout) and (
            not size or layout.nodes <= most_nodes or (pinned_tp and pinned_pp and not pool.nodes)
        ):
            yield layout


def _unpinned(config: EngineConfig, size: int, most_nodes: int, last_resort: bool) -> Iterator[Layout]:
    """TP inside a node and PP across. A node gets several stages only where TP cannot use its GPUs."""
    valid = [tp for tp in range(1, size + 1) if not tensor_split_fault(config, tp)]
    if not valid:
        return
    yield from (layout_on_nodes(tp, 1, size) for tp in valid)
    counts = [*range(valid[-1] + 1, size + 1), *range(2 * size, most_nodes * size + 1, size)]
    for gpus in counts:
        if even := [tp for tp in valid if min(gpus, size) % tp == 0]:
            yield layout_on_nodes(even[-1], gpus // even[-1], size)
    if last_resort:
        # TP does not shrink a cache with few KV heads, so more stages can fit where it did not.
        for gpus in range(size, most_nodes * size + 1, size):
            yield from (
                layout_on_nodes(tp, gpus // tp, size)
                for tp in reversed([t for t in valid if size % t == 0][:-1])
            )


def _around_a_pin(config: EngineConfig, size: int, tp: int | None, pp: int) -> Iterator[Layout]:
    if tp:
        layouts = [layout_on_nodes(tp, stages, size) for stages in range(1, len(config.facts.layers) + 1)]
    else:
        sizes = [*range(1, size + 1), *range(2 * size, min(config.facts.heads, MOST_NODES * size) + 1, size)]
        layouts = [layout_on_nodes(ranks, pp, size) for ranks in sizes]
    # Across nodes, those that take them whole come first.
    return iter(sorted(layouts, key=lambda it: (it.nodes, it.nodes > 1 and it.gpus_per_node < size, it.gpus)))
