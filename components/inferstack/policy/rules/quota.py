"""`gpu-quota` and `monthly-budget`."""

from collections.abc import Container, Iterator

from inferstack.policy.inventory import Inventory
from inferstack.policy.names import UsedNames
from inferstack.policy.peak import (
    STACK_COMPONENT,
    claim_of,
    counted_claims,
    reserved_claims,
    with_reservations,
)
from inferstack.policy.quotas import Quotas, RuleName
from inferstack.policy.readers.kserve import RUNTIME_KINDS
from inferstack.policy.readers.pods import kind_of
from inferstack.policy.resource import UNKNOWN, Resource
from inferstack.policy.usage import GpuClaim, Usage, usage
from inferstack.policy.workload import Workload


class RunningTotal:
    """Blames each resource that takes a sum over its limit, or further over it."""

    def __init__(self, quotas: Quotas, inventory: Inventory) -> None:
        self._quotas, self._inventory = quotas, inventory
        self._before: dict[str, Usage] = {}
        self._reserving = True

    def check(self, resource: Resource) -> Iterator[tuple[RuleName, str]]:
        touched = self._touched(resource)
        if not touched and resource.type != STACK_COMPONENT and resource.urn not in self._inventory.scalers:
            return
        declared = self._quotas.limits(resource.stack).objects
        for workload in touched:
            if why := self._uncountable(workload, declared):
                yield "gpu-quota", f"{workload.title} cannot be counted: {why}"
        now = self.usage(resource.stack)
        worse = [found for found in now if found.exceeded and self._grew(found)]
        for found in worse:
            yield found.rule, f"{found.message}\n  {found.fix}"
        if worse and resource.type == STACK_COMPONENT:
            # A refused reservation must not excuse the resources that then fill it.
            self._reserving = False
            now = self.usage(resource.stack)
        self._before = {found.key: found for found in now}

    def usage(self, stack: str) -> list[Usage]:
        return usage(self._claims(stack), self._quotas, stack)

    def scaling_strangers(self, stack: str) -> Iterator[tuple[str, str]]:
        """Once every resource has been seen: the URN of each scaler whose target is not in this stack."""
        for urn, scaler in self._inventory.scalers_of_strangers().items():
            if scaler.key not in self._quotas.limits(stack).objects and scaler.maximum != 0:
                target = f"{scaler.target_kind} {scaler.target_name}"
                why = f"it sizes {target}, which is not in this stack and may hold GPUs."
                yield urn, f"{scaler.title} cannot be counted: {why}{_how_to_declare(scaler.key)}"

    def names(self, stack: str) -> UsedNames:
        workloads = [workload for workloads in self._inventory.workloads.values() for workload in workloads]
        claims = self._claims(stack)
        pools = [workload.pool for workload in workloads if workload.pool]
        return UsedNames(
            {*(w.deployment or w.name for w in workloads), *(claim.deployment for claim in claims)},
            {(kind, str(name)) for kind, name in pools},
            {claim.pool for claim in claims if claim.pool and claim.gpus},
        )

    def _claims(self, stack: str) -> list[GpuClaim]:
        reserved = reserved_claims(self._inventory) if self._reserving else []
        return with_reservations(
            counted_claims(self._inventory, self._quotas.limits(stack).objects), reserved
        )

    def _touched(self, resource: Resource) -> list[Workload]:
        everything = self._inventory.workloads
        if scaler := self._inventory.scalers.get(resource.urn):
            scaled = [w for workloads in everything.values() for w in workloads if scaler.scales(w)]
            return [*scaled, *everything.get(resource.urn, [])]
        if kind_of(resource) in RUNTIME_KINDS:
            return everything[resource.urn]  # counted anew, for a service that came before its runtime
        return [w for w in everything.get(resource.urn, []) if w.gpus_per_replica != 0]

    def _uncountable(self, workload: Workload, declared: Container[str]) -> str | None:
        claim, pool = claim_of(workload, self._inventory), workload.pool
        if isinstance(claim, str) and workload.key not in declared:
            return claim + _how_to_declare(workload.key)
        if claim and pool and pool[1] is UNKNOWN and self._quotas.pools(pool[0]):
            return "its namespace or project is unknown. Give it as a plain value."
        return None

    def _grew(self, found: Usage) -> bool:
        before = self._before.get(found.key)
        return before is None or found.used > before.used or not set(found.unpriced) <= set(before.unpriced)


def _how_to_declare(key: str) -> str:
    declaration = f"`objects: {{{key}: NUMBER}}`"
    return (
        f"\n  To declare the most GPUs that it holds, add {declaration} to this stack's entry in quotas.yaml."
    )
