"""Every layout that is worth comparing for speed."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from inferstack.plan.node_pool import NodePool
from inferstack.plan.remedies import changed
from inferstack.plan.vllm import releases
from inferstack.plan.vllm.divisibility import split_fault
from inferstack.plan.vllm.engine_config import EngineConfig
from inferstack.plan.vllm.layout import Layout, layout_on_nodes
from inferstack.plan.vllm.memory import estimate
from inferstack.plan.vllm.search import Trial

MOST_GPUS = 64
_DOUBLINGS = (1, 2, 4, 8, 16, 32, 64)
_MOST_STAGES = 8

Settle = Callable[[EngineConfig, Trial], tuple[EngineConfig, Trial]]
"""Applies the defaults that depend on the layout."""


def fitting_layouts(
    config: EngineConfig, pool: NodePool, smallest: Trial, may_deal_experts: bool
) -> Iterator[tuple[EngineConfig, Trial]]:
    """`smallest` holds the pins, and comes first. No other is a tight fit."""
    yield config, smallest
    dealt = (
        replace(config, spec=changed(config.spec, {"expert_parallel": True})) if may_deal_experts else config
    )
    for layout in dict.fromkeys(_shapes(config, pool, smallest.layout)):
        # Ranks take whole experts. One rank does so only where slices of them do not divide.
        choices = [dealt] if layout.dp > 1 and not config.spec.data_parallel_size else [config, dealt]
        chosen = next((it for it in choices if not split_fault(it, layout)), None)
        if chosen and layout != smallest.layout:
            found = estimate(chosen, layout)
            if found.spare_gib >= found.error_gib:
                yield chosen, Trial(layout, found)


def _shapes(config: EngineConfig, pool: NodePool, smallest: Layout) -> Iterator[Layout]:
    spec, size = config.spec, pool.gpus_per_node
    native = config.version >= releases.NATIVE_MULTI_NODE
    has_ranks = config.facts.experts and native and spec.launcher != "ray"
    stages = sorted({*(pp for pp in _DOUBLINGS if pp <= _MOST_STAGES), smallest.pp})
    for tp in [spec.tensor_parallel_size] if spec.tensor_parallel_size else [*range(1, size + 1), 2 * size]:
        for dp in [spec.data_parallel_size] if spec.data_parallel_size else _DOUBLINGS if has_ranks else [1]:
            for pp in [spec.pipeline_parallel_size] if spec.pipeline_parallel_size else stages:
                if tp * pp * dp > max(MOST_GPUS, smallest.gpus) or (pp > smallest.pp and dp > 1):
                    continue
                layout = layout_on_nodes(tp, pp, size, dp)
                # Only stages are put on different nodes unasked, unless the network is known to be fast.
                spans = layout.expert_gpus > max(layout.gpus_per_node, smallest.expert_gpus) and not pool.rdma
                launches = layout.nodes == 1 or native or spec.launcher != "native"
                whole_nodes = layout.nodes == 1 or layout.gpus_per_node == size
                if launches and whole_nodes and not spans and pool.holds(layout.demand(1)):
                    yield layout
