"""What the quotas and the review need to know of a plan. The state keeps it for the next review."""

from dataclasses import asdict
from typing import Any

from inferstack.kinds import KINDS
from inferstack.kubernetes.manifests.names import namespace_of
from inferstack.plan.values import DeploymentPlan, StackPlan
from inferstack.policy.capacity import Capacity, write_capacity
from inferstack.policy.workload import PoolKind
from inferstack.spec.kubernetes import KubernetesTarget
from inferstack.spec.runai import RunaiTarget


def summarize(plan: StackPlan) -> dict[str, Any]:
    """The `capacity` output. It holds no secret and is known in a preview."""
    return write_capacity(_capacity(plan, deployment) for deployment in plan.deployments.values())


def _way_in(plan: StackPlan, deployment: DeploymentPlan) -> tuple[str, ...]:
    edge = plan.spec.edge
    keys = [
        f"the key {name}" + (f" of rotation {key.rotation}" if key.rotation else "")
        for name, key in edge.all_keys.items()
        if key.may_use(deployment.served_name)
    ]
    exposure = edge.kubernetes
    # A Route that gets a name loses its generated one. A LoadBalancer keeps its address.
    unnamed = exposure.expose == "LoadBalancer" or (exposure.expose == "Route" and not exposure.host)
    outside = [f"the {exposure.expose}"] * unnamed + [f"the name {exposure.host}"] * bool(exposure.host)
    first_name = getattr(plan.spec.targets[plan.edge_target], "renamed_from", None)
    return (f"port {edge.port} on {first_name or plan.edge_target}", *outside, *keys)


def _capacity(stack: StackPlan, plan: DeploymentPlan) -> Capacity:
    capacity = Capacity(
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
        surge_replicas=plan.surge_replicas if plan.max_replicas else 0,
        max_model_len=plan.max_model_len,
        kv_cache_tokens=plan.memory.kv_cache_tokens if plan.memory else None,
    )
    behind_edge = KINDS[plan.target.kind].behind_edge
    return capacity.model_copy(update={"way_in": _way_in(stack, plan)}) if behind_edge else capacity


def _pool(plan: DeploymentPlan, stack: str) -> tuple[PoolKind, str] | None:
    target = plan.target
    if isinstance(target, KubernetesTarget):
        return "namespaces", namespace_of(target, stack)
    if isinstance(target, RunaiTarget) and target.project:
        return "runaiProjects", target.project
    return None
