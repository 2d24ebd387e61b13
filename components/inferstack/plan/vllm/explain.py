"""Puts the search's arithmetic into words."""

from collections.abc import Iterator
from dataclasses import replace

from inferstack.plan.node_pool import NodePool
from inferstack.plan.remedies import changed
from inferstack.plan.vllm import releases
from inferstack.plan.vllm.divisibility import pipeline_split_fault, tensor_split_fault
from inferstack.plan.vllm.engine_config import KV_CACHE_BITS, EngineConfig
from inferstack.plan.vllm.overhead import graph_bytes, graphs_in_budget, start_up_bytes
from inferstack.plan.vllm.search import (
    UNPINNED,
    Layout,
    Outcome,
    Trial,
    is_pinned,
    pinned_layout,
    search,
)
from inferstack.spec.scalars import GIB
from inferstack.wording import counted

_UNPROVEN_SHARE = 0.08
_MOST_OF_SHARED_MEMORY = 0.9


def pin_faults(config: EngineConfig, path: str) -> Iterator[tuple[str, str]]:
    """Pairs of a path and what is wrong there."""
    tp, pp = config.spec.tensor_parallel_size, config.spec.pipeline_parallel_size
    if tp and (fault := tensor_split_fault(config, tp)):
        yield f"{path}.tensorParallelSize", f"{tp} {fault}."
    if pp and (fault := pipeline_split_fault(config, pp)):
        yield f"{path}.pipelineParallelSize", f"{pp} {fault}."


def shortfall(config: EngineConfig, pool: NodePool, outcome: Outcome, path: str) -> tuple[str, str]:
    """Why nothing was chosen: the path to blame, and the figures of the layout that came closest."""
    spec = config.spec
    if not outcome.tried:
        layout = pinned_layout(spec, pool)
        if pool.nodes and layout.nodes > pool.nodes:
            takes = f"{counted(layout.nodes, 'node')} of {counted(pool.gpus_per_node, 'GPU')}"
            return path, f"{layout} takes {takes}, and {pool.path} has {pool.nodes}."
        sizes = range(max(pool.gpus_per_node, 1), 0, -1)
        tp = next((it for it in sizes if config.facts.heads % it == 0), 1)
        fault = tensor_split_fault(config, tp)
        return path, f"no split of the model suits these settings{f': TP {tp} {fault}' if fault else ''}."
    best = max(outcome.tried, key=lambda trial: trial.estimate.spare_gib)
    where = f"{best.layout} on {_hardware(config, best.layout)}"
    if len(outcome.tried) > 1:
        where = f"even {where}"
    if best.layout.pp == 1 and not spec.pipeline_parallel_size and (fault := pipeline_split_fault(config, 2)):
        where += f" (PP 2 {fault})"
    if not best.estimate.memory.kv_cache_tokens:
        return path, f"{spec.model.strip()} does not fit {where}: {_why_not(config, best)}."
    if best.estimate.short_of_states:
        states = f"{config.options.sequences} sequences need a cache block each for their state"
        return f"{path}.maxNumSeqs", f"{states}, and {where} has about {best.estimate.blocks}."
    default = "" if spec.max_model_len else " (the model's limit)"
    key = "minConcurrency" if best.estimate.memory.max_concurrency >= 1 else "maxModelLen"
    return f"{path}.{key}", f"{_wanted(config)}{default} will not fit {where}: {_why_not(config, best)}."


def rejections(config: EngineConfig, pool: NodePool, outcome: Outcome) -> Iterator[str]:
    """Why each smaller layout lost."""
    reasons = [(t.layout.tp * t.layout.pp, f"{t.layout}: {_why_not(config, t)}") for t in outcome.tried]
    if outcome.chosen and not is_pinned(config.spec):
        gpus = outcome.chosen.layout.tp * outcome.chosen.layout.pp
        sizes: dict[str | None, list[int]] = {}
        for tp in range(2, min(gpus, pool.gpus_per_node) + 1):
            sizes.setdefault(tensor_split_fault(config, tp), []).append(tp)
        reasons += [(it[0], f"TP {', '.join(map(str, it))}: {fault}") for fault, it in sizes.items() if fault]
    return (reason for _, reason in sorted(reasons))


def warnings(config: EngineConfig, trial: Trial) -> Iterator[str]:
    found, layout, gpu = trial.estimate, trial.layout, config.gpu
    yield from _doubts(config, trial)
    if found.spare_gib < found.error_gib and not config.facts.unknown_cache:
        side = "to spare" if found.fits else "too little"
        amount = f"{layout} has {abs(found.spare_gib):.2f} GiB {side} on a GPU"
        error = f"the planner's error of {found.error_gib:.2f} GiB"
        if found.may_fit:
            yield (
                f"memory: a tight fit. For {_wanted(config)}, {amount}, within {error}. "
                "If it fails to start, lower maxModelLen."
            )
        else:
            yield f"memory: it is not expected to start. For {_wanted(config)}, {amount}, beyond {error}."
    yield from (f"{key}: the memory for {what} is not counted." for key, what in _uncounted(config))
    if config.spec.kv_cache_dtype not in KV_CACHE_BITS:
        yield f"kvCacheDtype: {config.spec.kv_cache_dtype} is not modelled, so it is sized as auto."
    if not gpu:
        return
    if config.utilization == 1 and found.error_gib <= found.spare_gib < gpu.memory_gib * _UNPROVEN_SHARE:
        yield (
            f"memory: {layout} fits only if vLLM uses over {1 - _UNPROVEN_SHARE:.0%} of each GPU, as it does "
            f"from {releases.text(releases.MEASURED_CACHE)}. No real log has checked the planner there."
        )
    if gpu.shares_host_memory and config.utilization > _MOST_OF_SHARED_MEMORY:
        yield (
            f"gpuMemoryUtilization: {gpu.name} shares its memory with the host, and {config.utilization:g} "
            f"leaves that {gpu.memory_gib * (1 - config.utilization):.0f} GiB. The machine may freeze."
        )
    if layout.tp > layout.gpus_per_node:
        yield f"tensorParallelSize: {layout.tp} spans nodes, which is slow without InfiniBand or RoCE."
    if any(scheme.fp8 for scheme in config.facts.schemes) and gpu.compute_capability < 8.9:
        yield f"model: {gpu.name} has no FP8 arithmetic, so the weights run through a slower 16-bit kernel."
    outside = start_up_bytes(gpu, layout.tp)
    outside += 0 if graphs_in_budget(config) else graph_bytes(config, len(config.facts.layers) // layout.pp)
    left = gpu.memory_gib * (1 - config.utilization)
    if config.spec.gpu_memory_utilization and not config.measures_cache and left < outside / GIB:
        yield (
            f"gpuMemoryUtilization: {config.utilization:g} leaves {left:.1f} GiB, and vLLM takes about "
            f"{outside / GIB:.1f} GiB outside its budget. It may run out of memory after starting."
        )


def _doubts(config: EngineConfig, trial: Trial) -> Iterator[str]:
    facts = config.facts
    weights = "its files" if facts.weight_scale else "its config, as a lower bound"
    if facts.unknown_cache:
        yield (
            f"model: its cache cannot be sized: {facts.unknown_cache}. Its weights, about "
            f"{trial.estimate.memory.weights_gib:.1f} GiB a GPU, are from {weights}. They and its heads "
            f"were checked against {trial.layout}. Nothing checks that {_wanted(config)} fits beside them."
        )
    elif facts.doubt:
        yield f"model: {facts.doubt}. Its weights are from {weights}, and its cache figures may be off."


def _uncounted(config: EngineConfig) -> Iterator[tuple[str, str]]:
    asked, draft = config.options.speculation, config.draft
    if "--enable-lora" in config.options.flags and not config.adapter_ranks:
        yield "extraArgs", "LoRA adapters"
    if draft and not draft.facts:
        what = "the cache of the draft model" if draft.source.checkpoint_bytes else "the draft model"
        yield "speculative.model", f"{what} ({draft.unsized_because})"
    elif asked and asked.has_weights and not config.draft_layers:
        yield asked.key, "a draft model"


def notes(config: EngineConfig, pool: NodePool, trial: Trial) -> Iterator[str]:
    gpus = trial.layout.tp * trial.layout.pp
    if config.gpu and gpus > 1 and is_pinned(config.spec):
        smallest = search(replace(config, spec=changed(config.spec, UNPINNED)), pool).chosen
        if smallest and smallest.estimate.fits and (fewer := smallest.layout.tp * smallest.layout.pp) < gpus:
            enough = "one GPU" if fewer == 1 else f"{fewer} GPUs ({smallest.layout})"
            yield f"The pinned layout takes {gpus} GPUs; {enough} would do for {_wanted(config)}."
    if config.gpu and config.spec.min_concurrency > config.sequences:
        yield f"vLLM runs {config.sequences} requests at once unless maxNumSeqs is raised."


def _wanted(config: EngineConfig) -> str:
    return f"{counted(config.spec.min_concurrency, 'request')} of {config.length:,} tokens"


def _hardware(config: EngineConfig, layout: Layout) -> str:
    return f"{layout.tp * layout.pp} x {config.gpu.name}" if config.gpu else "CPUs"


def _why_not(config: EngineConfig, trial: Trial) -> str:
    found, memory = trial.estimate, trial.estimate.memory
    holds = f"{memory.kv_cache_gib:.2f} GiB of KV cache ({memory.kv_cache_tokens:,} tokens)"
    needs = f"{found.needed_gib:.2f} GiB is needed"
    if config.v0_engine and trial.layout.pp > 1:
        needs += ", as the V0 engine gives a request only one stage's share"
    if not config.gpu:
        return f"each process has {holds}, and {needs}"
    budget = f"{config.gpu.memory_gib * config.utilization:.1f} GiB"
    if memory.weights_gib >= config.gpu.memory_gib * config.utilization:
        return f"the weights take {memory.weights_gib:.1f} GiB of a GPU's {budget}"
    if (given := config.options.kv_cache_bytes) and not memory.kv_cache_gib:
        asked = f"the {given / GIB:.1f} GiB of --kv-cache-memory-bytes"
        return f"the weights ({memory.weights_gib:.1f} GiB) leave no room on a GPU for {asked}"
    taken = f"weights ({memory.weights_gib:.1f} GiB) and overhead ({memory.overhead_gib:.1f} GiB)"
    if not memory.kv_cache_tokens:
        return f"{taken} leave none of a GPU's {budget} for the KV cache"
    return f"{taken} leave {holds} on a GPU, and {needs}"
