"""What the quotas and the review need to know of a plan. The state keeps it for the next review."""

import re
from collections.abc import Container, Sequence
from dataclasses import asdict
from typing import Any

from inferstack.checks.access import access_to
from inferstack.kubernetes.manifests.names import digest, namespace_of
from inferstack.plan.values import DeploymentPlan, StackPlan
from inferstack.policy.capacity import Capacity, write_capacity
from inferstack.policy.workload import PoolKind
from inferstack.spec.hosts import HostsTarget
from inferstack.spec.kubernetes import KubernetesTarget
from inferstack.spec.runai import RunaiTarget

_PLAIN_VALUE = re.compile(r"[\w.,:/*-]{1,24}")
_TAKES_A_SECRET = re.compile(r"(key|token|secret|password)\b")


def summarize(plan: StackPlan, supplied: Container[str] = ()) -> dict[str, Any]:
    """The `capacity` output. It holds no secret and is known in a preview. `supplied` names those set."""
    return write_capacity(_capacity(plan, deployment, supplied) for deployment in plan.deployments.values())


def _capacity(stack: StackPlan, plan: DeploymentPlan, supplied: Container[str]) -> Capacity:
    access, target = access_to(stack, plan, supplied), plan.target
    cached = target if isinstance(target, KubernetesTarget) else None
    rarely_set: dict[str, Any] = {
        "way_in": access.way_in,
        "keys_in_the_clear": access.keys_in_the_clear,
        "gate_rotation": target.rotation.gate if isinstance(target, HostsTarget) else "",
        "image": "" if isinstance(target, HostsTarget) else plan.image,
        "flags": _flags([*["--trust-remote-code"] * plan.spec.trust_remote_code, *plan.spec.extra_args]),
        "task": plan.task != "generate" and plan.task,
        "protect": plan.spec.protect,
        "claim": cached and cached.cache.existing_claim,
        "storage_class": cached and not cached.cache.existing_claim and cached.storage_class,
    }
    return Capacity(
        **{key: value for key, value in rarely_set.items() if value},
        access=access.facts,
        **asdict(plan.topology),
        total_gpus=plan.topology.total_gpus,
        name=plan.name,
        identity=plan.identity,
        served_name=plan.served_name,
        takes_traffic=plan.spec.weight > 0,
        target=plan.target_name,
        kind=plan.target.kind,
        pool=_pool(plan, stack.name),
        model=plan.model.location,
        model_kind=plan.model.kind,
        revision=plan.model.revision,
        checkpoint_bytes=plan.model.checkpoint_bytes,
        engine=f"{plan.spec.engine} {plan.engine_version}",
        gpu=plan.gpu.name if plan.gpu else None,
        gpu_hourly_cost=plan.target.gpu_hourly_cost,
        gpus_per_replica=plan.topology.gpus_per_replica,
        max_replicas=plan.max_replicas,
        sleeps=plan.sleeps,
        surge_replicas=plan.surge_replicas if plan.max_replicas else 0,
        max_model_len=plan.max_model_len,
        kv_cache_tokens=plan.memory.kv_cache_tokens if plan.memory else None,
    )


def _flags(words: Sequence[str]) -> tuple[str, ...]:
    flags: list[str] = []
    for word in (part for each in words for part in each.split("=", each.startswith("-"))):
        if re.fullmatch(r"--?[a-zA-Z][\w.-]*", word):
            flags.append(word)
        elif flags:
            # A digest shows that a long value changed.
            shown = word if _PLAIN_VALUE.fullmatch(word) else f"...{digest(word)[:4]}"
            flags[-1] += f" {'...' if _TAKES_A_SECRET.search(flags[-1]) else shown}"
    return tuple(flags)


def _pool(plan: DeploymentPlan, stack: str) -> tuple[PoolKind, str] | None:
    target = plan.target
    if isinstance(target, KubernetesTarget):
        return "namespaces", namespace_of(target, stack)
    if isinstance(target, RunaiTarget) and target.project:
        return "runaiProjects", target.project
    return None
