"""The most GPUs that the resources of a stack can hold at once."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from inferstack.policy.capacity import read_capacity
from inferstack.policy.gpu_types import gpu_type
from inferstack.policy.inventory import Inventory
from inferstack.policy.resource import Number, entries, largest, product
from inferstack.policy.usage import GpuClaim
from inferstack.policy.workload import Workload

STACK_COMPONENT = "inferstack:index:InferenceStack"


def most_replicas(workload: Workload, inventory: Inventory) -> Number:
    maxima = (scaler.maximum for scaler in inventory.scalers.values() if scaler.scales(workload))
    return largest(workload.replicas, *maxima)


def claim_of(workload: Workload, inventory: Inventory) -> GpuClaim | str | None:
    """Its claim; or what is unknown about it; or None where it holds no GPU."""
    each = workload.gpus_per_replica
    if each == 0 or product(replicas := most_replicas(workload, inventory), each) == 0:
        return None
    surge = workload.surge.of(replicas)
    if not isinstance(each, int):
        return "the GPUs of each replica"
    if not isinstance(replicas, int):
        return "the number of replicas"
    if not isinstance(surge, int):
        return "the rollout's surge"
    pool = workload.pool
    return GpuClaim(
        title=workload.title,
        deployment=workload.deployment or workload.name,
        replicas=replicas,
        surge=surge,
        gpus_per_replica=each,
        gpu_types=tuple(dict.fromkeys(map(gpu_type, workload.gpu_types))),
        pool=(pool[0], pool[1]) if pool and isinstance(pool[1], str) else None,
    )


def counted_claims(inventory: Inventory) -> list[GpuClaim]:
    claims, surging = [], set()
    for workload in (workload for workloads in inventory.workloads.values() for workload in workloads):
        if isinstance(claim := claim_of(workload, inventory), GpuClaim):
            turn = (claim.deployment, claim.surge * claim.gpus_per_replica) if workload.takes_turns else None
            claims.append(replace(claim, surge=0) if turn and turn in surging else claim)
            surging.add(turn)
    return claims


def announced_claims(summary: Mapping[str, Any]) -> Iterator[GpuClaim]:
    """What a plan's summary says that it will need."""
    for each in read_capacity(summary).values():
        yield GpuClaim(
            title=f"deployments.{each.name}",
            deployment=each.identity,
            replicas=each.max_replicas,
            surge=each.surge_replicas,
            gpus_per_replica=each.gpus_per_replica,
            gpu_types=(gpu_type(each.gpu),) if each.gpu else (),
            pool=each.pool,
        )


def reserved_claims(inventory: Inventory) -> list[GpuClaim]:
    components = inventory.of_kind(STACK_COMPONENT)
    return [claim for each in components for claim in announced_claims(entries(each.inputs, "capacity"))]


def with_reservations(counted: list[GpuClaim], reserved: Iterable[GpuClaim]) -> list[GpuClaim]:
    """For each deployment the larger of the two, so the planner's word can raise a count and never lower it.

    A running deployment is registered only after its weights. Without its reservation, a resource that is
    registered before it would find its GPUs free.
    """
    sums: Counter[str] = Counter()
    for claim in counted:
        sums[claim.deployment] += claim.gpus
    larger = {claim.deployment: claim for claim in reserved if claim.gpus > sums[claim.deployment]}
    return [*larger.values(), *(claim for claim in counted if claim.deployment not in larger)]
