"""The most GPUs that the resources of a stack can hold at once."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace

from inferstack.policy.capacity import announced_claims
from inferstack.policy.gpu_types import gpu_type
from inferstack.policy.inventory import Inventory
from inferstack.policy.resource import UNKNOWN, Number, Unknown, entries, largest, product
from inferstack.policy.usage import GpuClaim
from inferstack.policy.workload import PoolKind, Workload

STACK_COMPONENT = "inferstack:index:InferenceStack"


def most_replicas(workload: Workload, inventory: Inventory) -> Number:
    maxima = (scaler.maximum for scaler in inventory.scalers.values() if scaler.scales(workload))
    return largest(workload.replicas, *maxima)


def claim_of(workload: Workload, inventory: Inventory) -> GpuClaim | str | None:
    """Its claim; or why it cannot be counted; or None where it holds no GPU."""
    each = workload.gpus_per_replica
    if each == 0 or product(replicas := most_replicas(workload, inventory), each) == 0:
        return None
    surge = workload.surge.of(replicas)
    if not (isinstance(each, int) and isinstance(replicas, int) and isinstance(surge, int)):
        unknown = "its GPUs" if each is UNKNOWN else "its replicas" if replicas is UNKNOWN else "its surge"
        return _why_uncountable(workload, inventory) or (
            f"the number of {unknown} is not known. Give it as a plain value, not another resource's output."
        )
    return GpuClaim(
        title=workload.title,
        deployment=workload.deployment or workload.name,
        replicas=replicas,
        surge=surge,
        gpus_per_replica=workload.cards_per_replica,
        gpu_types=tuple(dict.fromkeys(map(gpu_type, workload.gpu_types))),
        pool=_known(workload.pool),
    )


def _why_uncountable(workload: Workload, inventory: Inventory) -> str:
    scalers = (s for s in inventory.scalers.values() if s.uncountable and s.scales(workload))
    reasons = [workload.uncountable, *(pods.uncountable for pods in workload.pods)]
    return next(filter(None, [*reasons, *(f"{s.title} {s.uncountable}." for s in scalers)]), "")


def _known(pool: tuple[PoolKind, str | Unknown] | None) -> tuple[PoolKind, str] | None:
    return (pool[0], pool[1]) if pool and isinstance(pool[1], str) else None


def counted_claims(inventory: Inventory, declared: Mapping[str, int]) -> list[GpuClaim]:
    """`declared` gives, by key, the GPUs of objects that cannot be counted."""
    claims, surging = [], set()
    for workloads in inventory.workloads.values():
        found, first = [claim_of(workload, inventory) for workload in workloads], workloads[0]
        if first.key in declared and any(isinstance(claim, str) for claim in found):
            types = tuple(dict.fromkeys(map(gpu_type, first.gpu_types))) if len(workloads) == 1 else ()
            claims.append(_declared(first.key, first.deployment or first.name, declared, types, first.pool))
            continue
        for workload, claim in zip(workloads, found, strict=True):
            if isinstance(claim, GpuClaim):
                turn = (
                    (claim.deployment, claim.surge * claim.gpus_per_replica) if workload.takes_turns else None
                )
                claims.append(replace(claim, surge=0) if turn and turn in surging else claim)
                surging.add(turn)
    scalers = (scaler for scaler in inventory.scalers.values() if scaler.key in declared)
    return [*claims, *(_declared(s.key, s.name, declared, (), ("namespaces", s.namespace)) for s in scalers)]


def _declared(
    key: str,
    deployment: str,
    declared: Mapping[str, int],
    types: tuple[str, ...],
    pool: tuple[PoolKind, str | Unknown] | None,
) -> GpuClaim:
    return GpuClaim(f"{key}, as declared", deployment, 1, 0, declared[key], types, _known(pool))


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
