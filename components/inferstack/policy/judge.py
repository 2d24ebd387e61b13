"""Every rule, applied to the resources of one run as they come."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from inferstack.errors import Problem
from inferstack.policy.inventory import Inventory
from inferstack.policy.names import unknown_names
from inferstack.policy.quotas import Quotas, RuleName
from inferstack.policy.resource import Resource
from inferstack.policy.rules import containers, encryption, parallelism, volumes
from inferstack.policy.rules.endpoints import Endpoints
from inferstack.policy.rules.quota import RunningTotal
from inferstack.policy.workload import Workload

# Pulumi prints one above each violation, so it names the fault.
DESCRIPTIONS: dict[RuleName, str] = {
    "gpu-quota": "Too many GPUs, or GPUs that cannot be counted.",
    "monthly-budget": "The peak costs more than the budget.",
    "parallelism-matches-gpus": "TP x PP differs from the GPUs requested.",
    "pinned-image": "An image's tag floats.",
    "unprivileged-pod": "A pod is privileged, or may be root.",
    "no-plain-token": "A credential is written out in a variable or an argument.",
    "authenticated-endpoint": "An endpoint is exposed without authentication.",
    "encrypted-endpoint": "API keys would reach an endpoint from outside over plain HTTP.",
    "shared-volume": "A ReadWriteOnce volume is mounted across nodes.",
}
_WORKLOAD_RULES: dict[RuleName, Callable[[Workload], Iterator[str]]] = {
    "parallelism-matches-gpus": parallelism.check,
    "pinned-image": containers.pinned_image,
    "unprivileged-pod": containers.unprivileged_pod,
    "no-plain-token": containers.no_plain_token,
}


@dataclass(frozen=True)
class Violation:
    rule: RuleName
    message: str
    urn: str


class Judge:
    def __init__(self, quotas: Quotas) -> None:
        self._quotas, self._inventory, self._stack = quotas, Inventory(quotas.devices), ""
        self.total = RunningTotal(quotas, self._inventory)
        self._endpoints = Endpoints(self._inventory)

    def admit(self, resource: Resource) -> list[Violation]:
        """What is wrong with this resource, given all before it."""
        self._inventory.add(resource)
        self._stack = resource.stack
        found = list(self.total.check(resource))
        for workload in self._inventory.workloads.get(resource.urn, ()):
            found += [(name, message) for name, rule in _WORKLOAD_RULES.items() for message in rule(workload)]
        found += [("authenticated-endpoint", message) for message in self._endpoints.check(resource)]
        found += [("encrypted-endpoint", message) for message in encryption.check(resource)]
        found += [("shared-volume", message) for message in volumes.check(resource, self._inventory)]
        return [Violation(rule, message, resource.urn) for rule, message in dict.fromkeys(found)]

    def finish(self) -> list[Violation]:
        """What can be known only once nothing more will come."""
        found: dict[RuleName, Iterator[tuple[str, str]]] = {
            "authenticated-endpoint": self._endpoints.leading_nowhere(),
            "gpu-quota": self.total.scaling_strangers(self._stack),
        }
        return [
            Violation(rule, message, urn)
            for rule, each in found.items()
            for urn, message in dict.fromkeys(each)
        ]

    def idle_limits(self) -> list[Problem]:
        """Also once nothing more will come."""
        return list(unknown_names(self._quotas, self._stack, self.total.names(self._stack), whole=True))
