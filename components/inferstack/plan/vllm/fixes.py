"""Finds changes that make a refused deployment plan. Each is tried before it is offered."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from inferstack.errors import Refusal
from inferstack.plan.flags import is_flag, read_flags
from inferstack.plan.node_pool import NodePool
from inferstack.plan.remedies import Change, alternatives, changed, describe, longest_length
from inferstack.plan.vllm.divisibility import tensor_split_fault
from inferstack.plan.vllm.engine_config import EngineConfig
from inferstack.plan.vllm.search import UNPINNED, Trial, is_pinned, search
from inferstack.plan.vllm.support import objections
from inferstack.spec.deployment import Deployment

_MOST_FIXES = 4
_DEFAULT_VERSION: Change = {"engine_version": None}
_COSTLY_FLAGS = (
    "--kv-cache-memory-bytes",
    "--decode-context-parallel-size",
    "--speculative-config",
    "--max-num-seqs",
)


@dataclass(frozen=True)
class FixFinder:
    config: EngineConfig
    pool: NodePool
    """With what the other deployments take."""
    replicas: int
    config_for: Callable[[Deployment], EngineConfig]
    launchable: Callable[[Deployment, int], bool]
    """Whether its launcher can span this many nodes."""

    def text(self, base: Change) -> str:
        """`base` lifts the objections that do not depend on the layout; every fix includes it."""
        spec = changed(self.config.spec, base)
        if base and self._trial(spec, self.pool):
            return alternatives([describe(self.config.spec, base)])
        fixes: list[str] = []
        for change in self._changes(spec):
            if len(fixes) < _MOST_FIXES and self._trial(changed(spec, change), self.pool):
                fixes.append(describe(self.config.spec, {**base, **change}))
        fixes += self._larger_pools(spec, base)
        fixes += self._without_flags(spec, base)
        return alternatives(fixes) or "No layout holds it on these GPUs. Use larger ones, or a smaller model."

    def _trial(self, spec: Deployment, pool: NodePool) -> Trial | None:
        """The layout that these settings get, if it clearly fits."""
        try:
            config = self.config_for(spec)
        except Refusal:  # the change contradicts a flag
            return None
        trial = None if any(objections(config)) else search(config, replace(pool, taken=())).chosen
        if trial and trial.estimate.fits and pool.holds(trial.layout.demand(self.replicas)):
            return trial if self.launchable(spec, trial.layout.nodes) else None
        return None

    def _changes(self, spec: Deployment) -> Iterator[Change]:
        config = self.config_for(spec)
        pinned = is_pinned(spec)
        repinned = list(self._same_gpus(config)) if pinned else []
        if pinned:
            yield from repinned
            if config.facts.experts:
                yield {"expert_parallel": True}
            yield UNPINNED
        if not config.gpu:
            outcome = search(config, self.pool)
            yield from ({"cpu_kv_cache_gib": int(t.estimate.needed_gib) + 1} for t in outcome.tried)
        if config.needs_a_block_for_each_sequence and spec.max_num_seqs:
            blocks = max((trial.estimate.sure_blocks for trial in search(config, self.pool).tried), default=0)
            yield from [{"max_num_seqs": blocks}] if 0 < blocks < spec.max_num_seqs else ()
        if spec.min_concurrency > 1:
            outcome = search(config, self.pool)
            held = max((int(trial.estimate.memory.max_concurrency) for trial in outcome.tried), default=0)
            yield {"min_concurrency": max(held, 1)}
        for pins in ({}, *repinned, UNPINNED):
            if self._trial(changed(spec, pins), self.pool):
                break  # the full length works so, which was offered above
            if length := self._longest(changed(spec, pins), config.length):
                yield {**pins, "max_model_len": length}
                break
        if config.gpu and config.gpu.compute_capability >= 8.9 and spec.kv_cache_dtype == "auto":
            yield {"kv_cache_dtype": "fp8"}
        if spec.engine_version and not spec.image:
            yield _DEFAULT_VERSION
        if spec.speculative:
            yield {"speculative": None}
        if config.gpu and config.utilization < 0.95 and not config.gpu.shares_host_memory:
            yield {"gpu_memory_utilization": 0.95}
        if config.gpu and config.gpu.compute_capability >= 8.9 and not config.facts.quantization:
            yield {"quantization": "fp8"}

    def _without_flags(self, spec: Deployment, base: Change) -> Iterator[str]:
        for flag in read_flags(spec.extra_args):
            rest = spec.extra_args[: flag.position] + tuple(
                itertools.dropwhile(lambda word: not is_flag(word), spec.extra_args[flag.position + 1 :])
            )
            if flag.name in _COSTLY_FLAGS and self._trial(changed(spec, {"extra_args": rest}), self.pool):
                also = describe(self.config.spec, base)
                yield f"remove {flag.name} from extraArgs{also and ', and '}{also}"

    def _longest(self, spec: Deployment, below: int) -> int:
        def works(length: int) -> bool:
            return self._trial(changed(spec, {"max_model_len": length}), self.pool) is not None

        return longest_length(below, works) if works(1) else 0

    def _same_gpus(self, config: EngineConfig) -> Iterator[Change]:
        """The widest valid split of as many GPUs as were asked for."""
        if (config.spec.data_parallel_size or 1) > 1:
            yield from self._fewer_ranks(config)
        gpus = (config.spec.tensor_parallel_size or 1) * (config.spec.pipeline_parallel_size or 1)
        for tp in range(min(gpus, self.pool.gpus_per_node or gpus, config.facts.heads), 0, -1):
            if gpus % tp == 0 and not tensor_split_fault(config, tp):
                yield {"tensor_parallel_size": tp, "pipeline_parallel_size": gpus // tp}
                return

    def _fewer_ranks(self, config: EngineConfig) -> Iterator[Change]:
        for dp in range((config.spec.data_parallel_size or 1) - 1, 1, -1):
            if self._trial(changed(config.spec, {"data_parallel_size": dp}), self.pool):
                yield {"data_parallel_size": dp}
                return

    def _larger_pools(self, spec: Deployment, base: Change) -> list[str]:
        pool = self.pool
        if not pool.gpus_per_node:
            return []
        for change in ({}, UNPINNED, *([] if spec.image else [_DEFAULT_VERSION])):
            trial = pool.nodes and self._trial(changed(spec, change), replace(pool, nodes=None))
            if trial and (nodes := pool.nodes_needed(trial.layout.demand(self.replicas))) > (pool.nodes or 0):
                if pool.nodes_key != "nodes":
                    also = describe(self.config.spec, {**base, **change})
                    return [f"list {nodes} hosts in {pool.path}.{pool.nodes_key}{also and ', and '}{also}"]
                return [describe(self.config.spec, {**base, **change}, f"{pool.path}.nodes {nodes}")]
        return []
