"""Whether KEDA can scale a deployment, and how `up` keeps one awake until it has served."""

from collections.abc import Mapping
from typing import Any

from inferstack.errors import Failure
from inferstack.kubernetes.api import ClusterApi
from inferstack.kubernetes.api_error import if_allowed, through_outages
from inferstack.kubernetes.manifests.apis import LEADER_WORKER_SET, SCALED_OBJECT
from inferstack.kubernetes.watch.diagnosis import condition
from inferstack.verify.waiting import Patience

_PAUSED, _OURS = "autoscaling.keda.sh/paused", "inferstack.io/kept-awake"
_FIRST_SAMPLE_SECONDS = 180
"""Prometheus must find the pod and scrape it, and KEDA must ask it."""


def autoscaler_fault(api: ClusterApi, name: str) -> str | None:
    """A ScaledObject is ready before its first query, so its autoscaler must have had a figure too."""
    scaled = api.get(SCALED_OBJECT.api_version, SCALED_OBJECT.kind, name) or {}
    ready = condition(scaled, "Ready")
    marks = scaled.get("metadata", {}).get("annotations", {})
    if condition(scaled, "Paused").get("status") == "True":  # by hand, or KEDA has yet to see that it is not
        return None if any(key.startswith(_PAUSED) for key in marks) else "it is still paused"
    if ready.get("status") != "True":
        return str(ready.get("message") or "its ScaledObject has no status")
    own = scaled["status"].get("hpaName", f"keda-hpa-{name}")
    found = if_allowed(api.get, "autoscaling/v2", "HorizontalPodAutoscaler", own)
    active = condition(found or {}, "ScalingActive")
    if found and active.get("status") != "True" and active.get("reason") != "ScalingDisabled":
        return str(active.get("message") or "it has had no figure")
    return None


def await_autoscaler(api: ClusterApi, name: str) -> None:
    patience = Patience(_FIRST_SAMPLE_SECONDS)
    advice = "Check that KEDA runs, and that the Prometheus at prometheusUrl selects our PodMonitors."
    while fault := through_outages(autoscaler_fault, api, name):
        patience.endure(f"The model serves, but KEDA cannot scale it: {fault}", advice)


def _mark(api: ClusterApi, name: str, value: str | None) -> None:
    changes = {"metadata": {"annotations": dict.fromkeys((_PAUSED, _OURS), value)}}
    api.patch(SCALED_OBJECT.api_version, SCALED_OBJECT.kind, name, changes)


def is_kept_awake(api: ClusterApi, name: str) -> bool:
    scaled = api.get(SCALED_OBJECT.api_version, SCALED_OBJECT.kind, name)
    return bool(scaled and _OURS in scaled["metadata"].get("annotations", {}))


def keep_awake(api: ClusterApi, name: str, replicas: int) -> None:
    """KEDA is paused, as it would stop a replica that loads while no request waits."""
    _mark(api, name, "true")
    patience = Patience(_FIRST_SAMPLE_SECONDS)
    while (
        condition(api.get(SCALED_OBJECT.api_version, SCALED_OBJECT.kind, name) or {}, "Paused").get("status")
        != "True"
    ):
        patience.endure(f"KEDA has not taken up {name}.", "Check that KEDA 2.14 or later runs.")
    place = LEADER_WORKER_SET.api_version, LEADER_WORKER_SET.kind, name
    if (api.get(*place) or {}).get("spec", {}).get("replicas", replicas) < replicas:
        api.patch(*place, {"spec": {"replicas": replicas}})


def let_sleep(api: ClusterApi, name: str) -> None:
    if is_kept_awake(api, name):
        _mark(api, name, None)


class SleepWatch:
    """Hands the deployment `name` back to KEDA, and sees that the edge's requests can wake it."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._api, self._name = ClusterApi.from_settings(settings), settings["name"]

    def probe(self) -> None:
        if is_kept_awake(self._api, self._name) or autoscaler_fault(self._api, self._name):
            raise Failure(f"{self._name} cannot sleep and wake.")

    def wait(self) -> None:
        let_sleep(self._api, self._name)
        await_autoscaler(self._api, self._name)
