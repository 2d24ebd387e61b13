"""The resources seen so far in one run.

Pulumi calls a stack policy only after every step has been taken, too late to stop `up --skip-preview`. So the
rules are resource policies that remember: each judges the newest resource together with all before it.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from inferstack.policy.devices import Devices
from inferstack.policy.readers import hosts, kserve, objects, runai
from inferstack.policy.readers.pods import kind_of, name_of, namespace_of
from inferstack.policy.readers.scalers import read_scaler
from inferstack.policy.resource import UNKNOWN, Resource, Unknown, entries
from inferstack.policy.workload import Scaler, Workload

CACHE_CLAIM = "pulumi-python:dynamic/inferstack:Claim"
_READERS: dict[str, Callable[[Resource], list[Workload]]] = {
    **dict.fromkeys(hosts.TYPES, hosts.read),
    runai.INFERENCE: runai.read,
    runai.DOWNLOAD: runai.read,
    **dict.fromkeys(kserve.RUNTIME_KINDS, kserve.read_runtime),
}


class Inventory:
    def __init__(self, devices: Devices | None = None) -> None:
        self._devices = devices or Devices()
        self.workloads: dict[str, list[Workload]] = {}
        """By URN."""
        self.scalers: dict[str, Scaler] = {}
        self._by_kind: dict[str, dict[str, Resource]] = defaultdict(dict)

    def add(self, resource: Resource) -> None:
        if resource.type == CACHE_CLAIM and (manifest := entries(resource.inputs, "manifest")):
            resource = Resource(resource.urn, "kubernetes:core/v1:PersistentVolumeClaim", manifest)
        resource, kind = replace(resource, devices=self._devices), kind_of(resource)
        self._by_kind[kind or resource.type][resource.urn] = resource
        if workloads := self._read(resource):
            self.workloads[resource.urn] = workloads
        if scaler := read_scaler(resource):
            self.scalers[resource.urn] = scaler
        if kind in kserve.RUNTIME_KINDS:
            for service in self.of_kind("InferenceService"):
                if name_of(resource) in kserve.runtime_names(service):
                    self.workloads[service.urn] = self._read(service)

    def of_kind(self, *kinds: str) -> list[Resource]:
        """By Kubernetes kind, or else by type token."""
        return [resource for kind in kinds for resource in self._by_kind[kind].values()]

    def find(self, kind: str, namespace: str | Unknown, name: str) -> Resource | None:
        named = (resource for resource in self._by_kind[kind].values() if name_of(resource) == name)
        return next((r for r in named if same_namespace(namespace_of(r), namespace)), None)

    def in_namespace(self, namespace: str | Unknown) -> Iterator[tuple[str, Workload]]:
        for urn, workloads in self.workloads.items():
            for workload in workloads:
                pool = workload.pool
                if pool and pool[0] == "namespaces" and same_namespace(pool[1], namespace):
                    yield urn, workload

    def scalers_of_strangers(self) -> dict[str, Scaler]:
        """By URN, those whose target is not among the resources."""
        workloads = [workload for workloads in self.workloads.values() for workload in workloads]
        return {
            urn: scaler
            for urn, scaler in self.scalers.items()
            if not any(map(scaler.scales, workloads))
            and not any(
                scaler.names(namespace_of(found), kind_of(found), name_of(found))
                for found in self.of_kind(str(scaler.target_kind))
            )
        }

    def _read(self, resource: Resource) -> list[Workload]:
        kind = kind_of(resource)
        if reader := _READERS.get(kind or resource.type):
            return reader(resource)
        return objects.read(resource, partial(self._runtime, namespace_of(resource))) if kind else []

    def _runtime(self, namespace: str | Unknown, name: str) -> Resource | None:
        return self.find("ServingRuntime", namespace, name) or self.find(
            "ClusterServingRuntime", UNKNOWN, name
        )


def same_namespace(one: str | Unknown, other: str | Unknown) -> bool:
    return one == other or UNKNOWN in (one, other)
