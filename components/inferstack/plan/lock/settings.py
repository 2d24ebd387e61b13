"""Which settings a lock follows, and what an edit to each one releases."""

import hashlib
import json
import os
from collections.abc import Mapping
from enum import Flag, auto
from typing import Any

from inferstack.plan.lock.values import LockedDeployment, Settings
from inferstack.plan.node_labels import card_labels, chooses_card
from inferstack.plan.remedies import stack_key
from inferstack.plan.values import DeploymentPlan, ModelSource, Parsers
from inferstack.spec.base import Spec
from inferstack.spec.deployment import Deployment
from inferstack.spec.gpus import Gpu
from inferstack.spec.kubernetes import KubernetesTarget
from inferstack.spec.stack import AnyTarget
from inferstack.spec.target import CustomGpu


class Bearing(Flag):
    """What a setting has a say in."""

    BUILD = auto()
    """The engine's version and image."""
    LAYOUT = auto()
    REPLICA = auto()
    """A replica runs with it, and so restarts when it changes."""
    TOOLS = auto()
    REASONING = auto()
    """These two choose a parser. A replica restarts only when the choice changes."""


_ALL = Bearing.BUILD | Bearing.LAYOUT | Bearing.REPLICA
_SIZING = Bearing.LAYOUT | Bearing.REPLICA

# A deployment's keys whose value the lock also keeps where they are left out.
_HELD_FIELDS = {
    "engine": _ALL,
    "launcher": Bearing.LAYOUT,
    "max_model_len": _SIZING,
    "min_concurrency": _SIZING,
    "expert_parallel": _SIZING,
    "dtype": _SIZING,
    "quantization": _SIZING,
    "kv_cache_dtype": _SIZING,
    "gpu_memory_utilization": _SIZING,
    "max_num_batched_tokens": _SIZING,
    "max_num_seqs": _SIZING,
    "cpu_kv_cache_gib": _SIZING,
    "tool_parser": Bearing.TOOLS,
    "reasoning_parser": Bearing.REASONING,
    "trust_remote_code": Bearing.REPLICA,
    "startup_timeout_seconds": Bearing.REPLICA,
    "drain_seconds": Bearing.REPLICA,
    "hang_timeout_seconds": Bearing.REPLICA,
}
# These reach a replica as they are, or through a choice that the lock holds by itself.
_OTHER_FIELDS = {
    "engine_version": Bearing.BUILD | Bearing.LAYOUT,
    "image": Bearing.BUILD | Bearing.LAYOUT,
    "tensor_parallel_size": Bearing.LAYOUT,
    "pipeline_parallel_size": Bearing.LAYOUT,
    "data_parallel_size": Bearing.LAYOUT,
    "traffic": Bearing.LAYOUT,
    "extra_args": _SIZING,
    "env": _SIZING,
    "speculative": _SIZING,
    "task": _SIZING,
    "adapters": _SIZING,
    "ollama": Bearing.REPLICA,
}
_BEARINGS = {
    **{stack_key(field): bearing for field, bearing in (_HELD_FIELDS | _OTHER_FIELDS).items()},
    "modelConfig": Bearing.LAYOUT,
    "servedName": Bearing.REPLICA,
    "kind": Bearing.REPLICA,
    "gpu": Bearing.LAYOUT,
    "nodesFoundBy": Bearing.REPLICA,
    "gpuVendor": _ALL,
    "gpusPerNode": Bearing.LAYOUT,
}
_CHOSEN_FIELDS = {
    "engine_version",
    "image",
    "tensor_parallel_size",
    "pipeline_parallel_size",
    "data_parallel_size",
    "launcher",
}
DERIVED_FIELDS = ("max_model_len", "startup_timeout_seconds")
"""Those of the held fields whose default follows from the model."""


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def given_settings(
    name: str, spec: Deployment, target: AnyTarget, gpu: Gpu | None, config_digest: str | None = None
) -> Settings:
    """What the user wrote, and nothing that we derive, so that a newer inferstack finds it the same."""
    card = target.gpu
    custom = isinstance(card, CustomGpu) and (card.memory_gib, card.compute_capability, card.resource_name)
    written = spec.model_fields_set.intersection(_HELD_FIELDS | _OTHER_FIELDS)
    if not _has_goals(spec):  # it then chooses nothing
        written.discard("traffic")
    elif spec.traffic:
        spec = spec.model_copy(update={"traffic": spec.traffic.model_copy(update={"requests": None})})
    settings = {
        **{stack_key(field): _as_setting(getattr(spec, field)) for field in written},
        "modelConfig": config_digest,
        "servedName": spec.served_name or name,
        "kind": target.kind,
        "gpu": " ".join(map(str, custom)) if custom else gpu and gpu.name,
        "gpuVendor": "none" if not gpu else "amd" if gpu.amd else "nvidia",
        "nodesFoundBy": _nodes_found_by(target, gpu),
        "gpusPerNode": target.gpus_per_node,
    }
    return {key: value for key, value in sorted(settings.items()) if value is not None}


def _nodes_found_by(target: AnyTarget, gpu: Gpu | None) -> str | None:
    if not gpu or not isinstance(target, KubernetesTarget) or chooses_card(target.node_selector):
        return None
    return gpu.name + " and nodeSelector" * bool(target.node_selector) if card_labels(gpu)[0] else None


def omitted_settings(values: Mapping[str, Any], given: Settings) -> Settings:
    """Those of `values`, by their Python names, that the lock keeps because the user left them out."""
    held = {stack_key(field): values[field] for field in _HELD_FIELDS if field in values}
    return {key: value for key, value in held.items() if key not in given}


def is_edited(locked: LockedDeployment, given: Settings, bearing: Bearing) -> bool:
    """Writing out the value that a key had, or removing a key that says its default, is no edit."""
    usual = {stack_key(field): Deployment.model_fields[field].default for field in _HELD_FIELDS}
    then, now = usual | locked.omitted | locked.given, usual | locked.omitted | given
    chosen = locked.model_dump(by_alias=True, include=_CHOSEN_FIELDS)
    written_out = {key for key in chosen if given.get(key) == chosen[key]}
    return any(then.get(key) != now.get(key) for key in _keys(bearing) if key not in written_out)


def is_same_model(locked: LockedDeployment, weights: str) -> bool:
    """A model that was locked with no commit is the same once it has one."""
    return locked.weights in (weights, weights.rpartition("@")[0])


def held_values(locked: LockedDeployment, given: Settings, bearing: Bearing) -> dict[str, Any]:
    """By their Python names, the locked values of the keys with this bearing that are still left out."""
    keys = {field: stack_key(field) for field, bears in _HELD_FIELDS.items() if bears & bearing}
    return {
        field: locked.omitted[key]
        for field, key in keys.items()
        if key in locked.omitted and key not in given
    }


def held_parsers(locked: LockedDeployment, given: Settings, chosen: Parsers) -> Parsers:
    """The locked choice of each parser whose key is as it was."""
    tools = chosen if is_edited(locked, given, Bearing.TOOLS) else locked.parsers
    reasoning = chosen if is_edited(locked, given, Bearing.REASONING) else locked.parsers
    return tools.model_copy(update={"reasoning": reasoning.reasoning})


def weights_name(written: str, source: ModelSource) -> str:
    """A folder goes by its name as written, which is the same in every checkout."""
    if source.kind == "folder":
        return os.path.normpath(written.strip())
    return "@".join(filter(None, [source.location, source.revision]))


def lock_entry(plan: DeploymentPlan, hosts: tuple[tuple[str, ...], ...] = ()) -> LockedDeployment:
    given = given_settings(plan.name, plan.spec, plan.target, plan.gpu, plan.config_digest)
    values = dict(plan.spec) | {field: getattr(plan, field) for field in DERIVED_FIELDS}
    return LockedDeployment(
        weights=weights_name(plan.spec.model, plan.model),
        weights_bytes=plan.model.checkpoint_bytes,
        draft=plan.draft and weights_name(plan.spec.speculative["model"], plan.draft),
        adapters={it.name: weights_name(plan.spec.adapters[it.name], it.source) for it in plan.adapters},
        engine_version=plan.engine_version,
        image=plan.image,
        tensor_parallel_size=plan.topology.tensor_parallel_size,
        pipeline_parallel_size=plan.topology.pipeline_parallel_size,
        data_parallel_size=plan.topology.data_parallel_size,
        nodes=plan.topology.nodes,
        launcher=plan.topology.launcher,
        replicas=plan.topology.replicas
        if _has_goals(plan.spec) and "replicas" not in plan.spec.model_fields_set
        else None,
        hosts=hosts,
        given=given,
        omitted=omitted_settings(values, given),
        defaults=plan.defaults,
        parsers=plan.parsers,
    )


def restarts(before: LockedDeployment, after: LockedDeployment) -> bool:
    """Whether going from one to the other is sure to restart the replicas."""
    return _what_runs(before) != _what_runs(after)


def _what_runs(entry: LockedDeployment) -> tuple[object, ...]:
    settings = entry.omitted | entry.given
    # Only Ollama is told its concurrency, and only vLLM on CPUs the size of its cache.
    unused = {
        "minConcurrency": settings.get("engine") != "ollama",
        "cpuKvCacheGiB": settings.get("gpuVendor") != "none",
    }
    used = [settings.get(key) for key in _keys(Bearing.REPLICA) if not unused.get(key)]
    return used, entry.model_dump(exclude={"given", "omitted", "weights_bytes", "replicas", "hosts"})


def _has_goals(spec: Deployment) -> bool:
    return bool(spec.traffic and spec.traffic.has_goals)


def _keys(bearing: Bearing) -> list[str]:
    return [key for key, bears in _BEARINGS.items() if bears & bearing]


def _as_setting(value: Any) -> Any:
    if isinstance(value, Spec):
        # Pulumi hands a program 1 where its stack file says 1.0.
        value = json.loads(value.model_dump_json(exclude_defaults=True), parse_int=float)
    return (digest(value) if value else None) if isinstance(value, dict | tuple) else value
