"""Waits for InferenceServices by reading their pods. Their own status stays Ready on the old ones."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

from inferstack.errors import Failure
from inferstack.kubernetes.kserve.names import INFERENCE_SERVICE, REPLICA
from inferstack.kubernetes.manifests.names import Manifest
from inferstack.kubernetes.watch.diagnosis import condition, is_finished, is_ready, is_terminating, name_of
from inferstack.kubernetes.watch.engine import leaders, require_tokens
from inferstack.kubernetes.watch.pods import PodWatch

_SERVICE_LABEL = "serving.kserve.io/inferenceservice"
_GENERATION_LABEL = "isvc.generation"
_CONTROLLER_SECONDS = 60


def _service_of(pod: Manifest) -> str:
    return str(pod["metadata"]["labels"].get(_SERVICE_LABEL, ""))


def _lacks_room(pod: Manifest) -> bool:
    scheduled = condition(pod, "PodScheduled")
    return scheduled.get("reason") == "Unschedulable" and "Insufficient" in scheduled.get("message", "")


def _gpus(pods: Sequence[Manifest], service: str) -> int:
    limits = (
        pod["spec"]["containers"][0]["resources"]["limits"] for pod in pods if _service_of(pod) == service
    )
    return sum(int(count) for each in limits for name, count in each.items() if "/" in name)


class ServiceWatch(PodWatch):
    """Further settings: `services` to wait for, `size` (pods in each), `replicas` (in all), `model`."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        super().__init__(settings)
        self.live: dict[str, Manifest] = {}
        self._updating = False
        self._podless_since: dict[str, float] = {}

    def wait(self) -> Mapping[str, str] | None:
        self._updating = True
        super().wait()
        urls = [self.live[name].get("status", {}).get("url", "") for name in self.settings["services"]]
        return {"urls": " ".join(urls)}

    def pods(self) -> list[Manifest]:
        return [pod for pod in super().pods() if not is_finished(pod)]

    def current(self, pods: Sequence[Manifest]) -> list[Manifest]:
        """After an edit and its reversal, the first pods have the right revision and are still replaced."""
        generations = {name: str(self.live[name]["metadata"]["generation"]) for name in self.live}
        return [
            pod
            for pod in super().current(pods)
            if _service_of(pod) in self.settings["services"]
            and pod["metadata"]["labels"].get(_GENERATION_LABEL) in (None, generations.get(_service_of(pod)))
        ]

    def awaited(self, pods: Sequence[Manifest]) -> str | None:
        found = self.api.list(
            INFERENCE_SERVICE.api_version, INFERENCE_SERVICE.kind, self.settings["selector"]
        )
        self.live = {name_of(service): service for service in found}
        if gone := [name for name in self.settings["services"] if name not in self.live]:
            raise Failure(f"InferenceService {gone[0]} is gone. Run `pulumi up --refresh`.")
        if self._updating and any(map(_lacks_room, self.current(pods))):
            self._retire_surplus()
        waiting = [awaited for name in self.settings["services"] if (awaited := self._awaited_of(name, pods))]
        return ", ".join(waiting) or None

    def lacks_pods(self, pods: Sequence[Manifest]) -> bool:
        return len(self.current(pods)) < int(self.settings["size"]) * len(self.settings["services"])

    def verify(self, pods: Sequence[Manifest]) -> None:
        require_tokens(self.api, [name_of(pod) for pod in leaders(pods)], self.settings)

    def _awaited_of(self, name: str, pods: Sequence[Manifest]) -> str | None:
        own = [pod for pod in pods if _service_of(pod) == name and not is_terminating(pod)]
        current, leaving = self.current(own), any(map(is_terminating, pods))
        if len(current) >= self.settings["size"] or leaving:
            self._podless_since.pop(name, None)
        elif time.monotonic() - self._podless_since.setdefault(name, time.monotonic()) > _CONTROLLER_SECONDS:
            raise Failure(self._why_podless(name, len(current)))
        if sum(map(is_ready, current)) < self.settings["size"]:
            return name
        return f"the old pods of {name} to stop" if len(own) > len(current) else None

    def _why_podless(self, name: str, made: int) -> str:
        warnings = [
            event["message"]
            for event in sorted(
                self.api.list("v1", "Event"), key=lambda event: event.get("lastTimestamp") or ""
            )
            if event.get("type") == "Warning" and f"{event['involvedObject']['name']}-".startswith(f"{name}-")
        ]
        failure = self.live[name].get("status", {}).get("modelStatus", {}).get("lastFailureInfo", {})
        said = filter(None, [*warnings[-2:], failure.get("message")])
        lines = [
            f"KServe has made {made} of the {self.settings['size']} pods of {name}.",
            *(f"  | {s}" for s in said),
        ]
        return "\n".join(
            [*lines, "  Check that its controller runs, and that kserveVersion is the cluster's."]
        )

    def _retire_surplus(self) -> None:
        """Pulumi deletes removed replicas last of all, and the others may be waiting for their GPUs."""
        for name, service in self.live.items():
            if int(service["metadata"]["labels"].get(REPLICA, 0)) >= self.settings["replicas"]:
                self.api.delete(INFERENCE_SERVICE.api_version, INFERENCE_SERVICE.kind, name)


class TurnWatch(ServiceWatch):
    """Holds back the service `next` until this one has rolled, so that at most one replica is down."""

    def probe(self) -> None:
        """It only orders an update. The deployment's own watcher probes."""

    def awaited(self, pods: Sequence[Manifest]) -> str | None:
        awaited = super().awaited(pods)
        own, following = self.settings["services"][0], self.settings["next"]
        if following not in self.live:  # nothing to protect
            return None
        # An added replica may need the GPUs that the next one is about to give up.
        added, current = self.live[own]["metadata"]["generation"] == 1, self.current(pods)
        whole = len(current) == self.settings["size"]
        if (
            added
            and whole
            and any(map(_lacks_room, current))
            and _gpus(pods, following) > _gpus(current, own)
        ):
            return None
        return awaited

    def verify(self, pods: Sequence[Manifest]) -> None:
        """A head is ready only once it has generated."""
