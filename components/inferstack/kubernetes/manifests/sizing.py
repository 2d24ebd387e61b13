"""The CPUs, memory and devices that an engine's pod asks for."""

import math
from dataclasses import dataclass

from inferstack.kubernetes.manifests.names import (
    Manifest,
    present,
)
from inferstack.plan.values import DeploymentPlan
from inferstack.spec.kubernetes import KubernetesTarget
from inferstack.spec.scalars import GIB, quantity_bytes


@dataclass(frozen=True)
class PodSize:
    cpus: float
    memory: str
    shared_memory: str


def pod_size(plan: DeploymentPlan) -> PodSize:
    """The deployment's `resources`, with what it leaves out sized from the plan."""
    given, cpus = plan.spec.resources, plan.defaults.cpus
    shared = given.shared_memory or f"{plan.defaults.shared_memory_gib}Gi"
    memory = f"{plan.defaults.memory_gib + math.ceil(quantity_bytes(shared) / GIB)}Gi"
    if given.memory_limit:
        memory = min(memory, given.memory_limit, key=quantity_bytes)
    return PodSize(given.cpus or min(cpus, given.cpu_limit or cpus), given.memory or memory, shared)


def _cpu(amount: float) -> str:
    return str(int(amount)) if amount == int(amount) else f"{math.ceil(round(amount * 1000, 6))}m"


def uses_rdma(plan: DeploymentPlan) -> bool:
    return plan.target_as(KubernetesTarget).rdma is not None and plan.topology.nodes > 1


def _disk(plan: DeploymentPlan, own_gib: int) -> dict[str, str]:
    """None under Kueue, which would want a quota for it."""
    gib = plan.defaults.disk_gib + own_gib
    return {"ephemeral-storage": f"{gib}Gi"} if gib and not plan.spec.kubernetes.queue else {}


def container_resources(plan: DeploymentPlan, own_gib: int = 0) -> Manifest:
    """`own_gib` is what the pod writes to its node's disk."""
    size, given, rdma = pod_size(plan), plan.spec.resources, plan.target_as(KubernetesTarget).rdma
    devices = {plan.gpu.resource_name: str(plan.topology.gpus_per_node)} if plan.gpu else {}
    if rdma and uses_rdma(plan):
        devices[rdma.resource_name] = str(rdma.devices_per_pod)
    limits = present(cpu=given.cpu_limit and _cpu(given.cpu_limit), memory=given.memory_limit)
    return present(
        requests={"cpu": _cpu(size.cpus), "memory": size.memory, **_disk(plan, own_gib), **devices},
        limits=limits | devices,
    )
