"""Waits for the edge's pods, and for the address that the cluster gives it."""

import contextlib
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from inferstack.errors import Failure
from inferstack.kubernetes.api import ClusterApi
from inferstack.kubernetes.manifests.edge import ENDPOINT_LAG_SECONDS, ROUTE_APIS
from inferstack.kubernetes.manifests.names import Manifest
from inferstack.kubernetes.watch.diagnosis import is_ready, name_of
from inferstack.kubernetes.watch.pods import PodWatch

_ADDRESS_SECONDS = 600


class DeploymentWatch(PodWatch):
    """Done once the Deployment `name` has ready pods of its newest template, and no others."""

    def wait(self) -> None:
        super().wait()
        # Old pods go on taking requests for a moment, and a deployment that they know may be deleted next.
        listed = self.api.list("v1", "Pod", self.settings["selector"])
        if any("deletionTimestamp" in pod["metadata"] for pod in listed):
            time.sleep(ENDPOINT_LAG_SECONDS + 2)

    def awaited(self, pods: Sequence[Manifest]) -> str | None:
        deployment = self.api.get("apps/v1", "Deployment", self.name)
        if deployment is None:
            raise Failure(f"Deployment {self.name} is gone. Run `pulumi up --refresh`.")
        status, wanted = deployment.get("status", {}), deployment["spec"]["replicas"]
        counts = {status.get(key, 0) for key in ("replicas", "updatedReplicas", "readyReplicas")}
        rolled = status.get("observedGeneration", 0) >= deployment["metadata"]["generation"] and counts == {
            wanted
        }
        return None if rolled and any(map(is_ready, self.current(pods))) else "its pods to be ready"


@contextlib.contextmanager
def reach_edge(settings: Mapping[str, Any]) -> Iterator[tuple[str, int]]:
    """`RunningEdge.access`: a forwarded port, because only the API server may be within reach."""
    watch = DeploymentWatch(settings)
    ready = [pod for pod in watch.current(watch.pods()) if is_ready(pod)]
    if not ready:
        raise Failure(f"No pod of {watch.name} is ready.")
    with watch.api.forward(name_of(ready[0]), settings["port"]) as local:
        yield "127.0.0.1", local


class AddressWatch:
    """Finds the `host` of the LoadBalancer Service or the Route `name`; `kind` says which."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.settings = settings

    def probe(self) -> None:
        if not self._host(ClusterApi.from_settings(self.settings)):
            raise Failure(f"{self.settings['name']} has no address.")

    def wait(self) -> Mapping[str, str]:
        api, deadline = ClusterApi.from_settings(self.settings), time.monotonic() + _ADDRESS_SECONDS
        while not (host := self._host(api)):
            if time.monotonic() > deadline:
                raise Failure(
                    f"{self.settings['kind']} {self.settings['name']} got no address in time. "
                    "See its events, or choose another edge.kubernetes.expose."
                )
            time.sleep(2)
        return {"host": host}

    def _host(self, api: ClusterApi) -> str | None:
        kind = self.settings["kind"]
        found = api.get(ROUTE_APIS.get(kind, "v1"), kind, self.settings["name"]) or {}
        status = found.get("status", {})
        entries = [found.get("spec", {}), *(status.get("loadBalancer", status).get("ingress") or [])]
        return next((str(e[key]) for e in entries for key in ("host", "hostname", "ip") if e.get(key)), None)
