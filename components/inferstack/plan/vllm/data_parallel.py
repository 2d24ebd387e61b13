"""What the plan says of data parallelism: what it needs, and where it would help."""

from collections.abc import Iterator
from dataclasses import replace

from inferstack.plan.node_pool import NodePool
from inferstack.plan.remedies import changed, describe
from inferstack.plan.vllm import releases
from inferstack.plan.vllm.divisibility import split_fault
from inferstack.plan.vllm.engine_config import EngineConfig
from inferstack.plan.vllm.layout import Layout, layout_on_nodes
from inferstack.plan.vllm.memory import estimate
from inferstack.plan.vllm.search import Trial

_MUCH_MORE = 1.5


def warnings(config: EngineConfig, pool: NodePool, layout: Layout) -> Iterator[str]:
    if layout.dp == 1:
        return
    if not config.facts.experts:
        yield (
            "dataParallelSize: the model has no experts, so its ranks share nothing but their failures, and "
            "one that hangs goes unnoticed while another works. Use replicas instead."
        )
    elif not config.gpu:
        yield "dataParallelSize: the stock vLLM for CPUs cannot share experts, and fails its first request."
    elif layout.nodes > 1 and not pool.rdma:
        yield (
            f"dataParallelSize: the experts span {layout.nodes} nodes, so every layer waits for the network. "
            "That is slow without InfiniBand or RoCE, and the target names neither."
        )


def notes(config: EngineConfig, pool: NodePool, trial: Trial) -> Iterator[str]:
    layout = trial.layout
    if not (config.gpu and config.facts.experts):
        return
    if layout.dp == 1:
        has_goals = config.spec.traffic and config.spec.traffic.has_goals  # then it was tried already
        yield from () if has_goals else _more_cache(config, pool, trial)
    elif "--all2all-backend" not in config.options.flags:
        needs = [
            *["expertParallel"] * (not config.spec.expert_parallel),
            *(["NVLink between the GPUs"] if layout.nodes == 1 else []),
            *["RDMA on the target"] * (layout.nodes > 1 and not pool.rdma),
            *["IBGDA in each node's driver"] * (layout.nodes > 1),
        ]
        faster = "mori" if config.gpu.amd else "deepep_low_latency"
        yield (
            f"A faster exchange between experts is --all2all-backend {faster} in extraArgs. It needs "
            f"{' and '.join(needs) if not config.gpu.amd else 'expertParallel, and RDMA across nodes'}, "
            "and buffers that are not counted here."
        )


def _more_cache(config: EngineConfig, pool: NodePool, trial: Trial) -> Iterator[str]:
    """Tensor parallelism copies a latent cache, or one with few heads, to every GPU."""
    gpus, held = trial.layout.gpus, trial.estimate.memory.kv_cache_tokens
    can_launch = config.version >= releases.NATIVE_MULTI_NODE and config.spec.launcher != "ray"
    heads = min((it.values.pieces or 1 for it in config.facts.token_caches), default=gpus)
    if heads >= trial.layout.tp or not held or config.facts.unknown_cache or not can_launch:
        return
    shared = replace(config, spec=changed(config.spec, {"expert_parallel": True}))
    sizes = (tp for tp in range(heads, trial.layout.tp) if gpus % tp == 0)
    layouts = (layout_on_nodes(tp, 1, pool.gpus_per_node, gpus // tp) for tp in sizes)
    trials = (Trial(it, estimate(shared, it)) for it in layouts if not split_fault(shared, it))
    best = max(
        (it for it in trials if it.estimate.fits),
        key=lambda it: it.estimate.memory.kv_cache_tokens,
        default=None,
    )
    if best and (tokens := best.estimate.memory.kv_cache_tokens) >= _MUCH_MORE * held:
        change = {
            "tensor_parallel_size": best.layout.tp,
            "pipeline_parallel_size": None,
            "data_parallel_size": best.layout.dp,
            "expert_parallel": True,
        }
        yield (
            f"The same {gpus} GPUs would hold {tokens:,} KV tokens, {tokens / held:.1f} times as many, "
            f"if you {describe(config.spec, change)}."
        )
