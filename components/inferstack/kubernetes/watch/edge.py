"""Waits for the edge's pods, for the address that the cluster gives it, and for its URL to answer."""

import contextlib
import ipaddress
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from inferstack.errors import Failure
from inferstack.kubernetes.api import ClusterApi
from inferstack.kubernetes.api_error import through_outages
from inferstack.kubernetes.manifests.edge import ENDPOINT_LAG_SECONDS
from inferstack.kubernetes.manifests.names import Manifest
from inferstack.kubernetes.watch.diagnosis import is_ready, name_of
from inferstack.kubernetes.watch.pods import PodWatch
from inferstack.kubernetes.watch.way_in import WayIn, read_report
from inferstack.verify.public_url import UrlTrial, try_url
from inferstack.verify.waiting import Patience, show_wait

_OPENING_SECONDS = 300


def _opens_late(address: str) -> bool:
    """A cloud reports a public balancer minutes before it answers."""
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(address).is_global
    return address.endswith(".amazonaws.com")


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
    """Finds the `host` that the cluster gives `name`, whose `kind` is Service or Route."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.settings = settings

    def probe(self) -> None:
        report = self._report(ClusterApi.from_settings(self.settings))
        if not report.ready:
            raise Failure(report.fault)

    def wait(self) -> Mapping[str, str]:
        api, patience = ClusterApi.from_settings(self.settings), Patience(self.settings["readySeconds"])
        while not (report := through_outages(self._report, api)).ready:
            patience.endure(report.fault, report.advice, hopeless=report.refused)
        return {"host": report.host}

    def _report(self, api: ClusterApi) -> WayIn:
        return read_report(api, self.settings["kind"], self.settings["name"])


class UrlWatch(AddressWatch):
    """Asks `url` for a token. Where this machine cannot, the way in must report itself ready.

    Further settings: `private`, `caller` (a model, a key's name and a task), `keys` and `certificate`.
    """

    def probe(self) -> None:
        api = ClusterApi.from_settings(self.settings)
        report = self._report(api)
        if fault := self._fault(report, self._try(report)):
            raise Failure(fault)

    def wait(self) -> Mapping[str, str]:
        api, patience = ClusterApi.from_settings(self.settings), Patience(self.settings["readySeconds"])
        settled = time.monotonic() + min(_OPENING_SECONDS, self.settings["readySeconds"] / 2)
        while True:
            report = through_outages(self._report, api)
            trial = self._try(report)
            fault = self._fault(report, trial)
            if trial.outcome == "silent" and _opens_late(report.address) and time.monotonic() < settled:
                fault = fault or f"{report.address} does not answer yet."
            if not fault:
                break
            patience.endure(fault, report.advice, hopeless=report.refused)
        if trial.remark:
            show_wait(f"warning: {trial.remark}")
        return {"address": report.address}

    def _fault(self, report: WayIn, trial: UrlTrial) -> str | None:
        if trial.outcome == "works" or (trial.outcome != "broken" and report.ready):
            return None
        return " ".join([report.fault] * (not report.ready) + [trial.remark] * (trial.outcome == "broken"))

    def _try(self, report: WayIn) -> UrlTrial:
        settings = self.settings
        if settings["private"]:
            return UrlTrial("untried", f"{settings['url']} was not tried, as it is private.")
        trusted = [*report.certificates, *filter(None, [settings.get("certificate")])]
        if not settings.get("caller"):
            return try_url(settings["url"], report.address, trusted, None)
        model, key, task = settings["caller"]
        return try_url(settings["url"], report.address, trusted, (model, task, settings["keys"][key]))
