"""Waits for a set of pods, and fails as soon as it is evident that they will not do."""

import contextlib
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from inferstack.engines.weights import PERMANENT_FAILURE
from inferstack.errors import Failure
from inferstack.kubernetes.api import ClusterApi
from inferstack.kubernetes.api_error import OUTAGE_SECONDS, ApiError
from inferstack.kubernetes.manifests.names import REVISION, Manifest
from inferstack.kubernetes.watch import diagnosis
from inferstack.kubernetes.watch.causes import Cause
from inferstack.kubernetes.watch.diagnosis import Crash, is_ready, is_terminating, name_of
from inferstack.kubernetes.watch.waits import Wait, advice_for, look_around, waits_of
from inferstack.verify.explain import explain
from inferstack.verify.waiting import show_wait

_ROUND_SECONDS = 2
_QUIET_SECONDS = 6
_REFUSAL_SECONDS = 20
_CRASHES_IN_A_LOOP = 2
_SLOW_CRASH_SECONDS = 60
_MOST_PODS_SHOWN = 3
_LOG_LINES = 400
_HOPELESS_DOWNLOAD = ("download", f"exit code {PERMANENT_FAILURE}")
# What the kubelet sends, with status 200, in place of a log that has been removed.
_LOG_IS_GONE = ("unable to retrieve container logs", "failed to try resolving")


class PodWatch(ABC):
    """A `Watch`. Its settings are those of `Cluster.access`, and:

    name               the workload; the controllers that make its pods are named after it
    selector           its pods' labels
    revision           optional: only pods with this `REVISION` annotation count
    timeoutSeconds     how long it may go on with no known cause, and without one more pod becoming ready
    schedulingSeconds  how long a pod may fit no node
    admissionSeconds   optional: how long it may wait for Kueue
    """

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.settings = settings
        self.name: str = settings["name"]
        self.crashes: dict[str, Crash] = {}
        self._logs: dict[str, str] = {}
        self._served: set[str] = set()
        self._waited: dict[tuple[str, Cause], float] = {}
        self._shown: set[Cause] = set()
        self._refused_for = 0.0
        self._pulls: list[Manifest] = []
        self._began = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S")

    @cached_property
    def api(self) -> ClusterApi:
        return ClusterApi.from_settings(self.settings)

    @abstractmethod
    def awaited(self, pods: Sequence[Manifest]) -> str | None:
        """What is still to happen, or None. `pods` are of every revision. May raise `Failure`."""

    def verify(self, pods: Sequence[Manifest]) -> None:  # noqa: B027
        """Raise `Failure` unless the ready pods work."""

    def podless_waits(self) -> list[Wait]:
        """What holds a workload back before it has a pod."""
        return []

    def lacks_pods(self, pods: Sequence[Manifest]) -> bool:
        """Whether the controller has yet to make some pod."""
        return all(map(is_ready, self.current(pods)))

    def current(self, pods: Sequence[Manifest]) -> list[Manifest]:
        revision = self.settings.get("revision")
        return [
            pod
            for pod in pods
            if not is_terminating(pod)
            and revision in (None, pod["metadata"].get("annotations", {}).get(REVISION))
        ]

    def pods(self) -> list[Manifest]:
        return self.api.list("v1", "Pod", self.settings["selector"])

    def probe(self) -> None:
        pods = self.pods()
        awaited = self.awaited(pods)
        if awaited:
            raise Failure(f"{self.name} waits for {awaited}.")
        self.verify(self.current(pods))

    def wait(self) -> Mapping[str, str] | None:
        pods = self.pods()
        earlier = {crash.incarnation for pod in pods for crash in diagnosis.crashes(pod)}
        answered = judged = time.monotonic()
        most_ready, unexplained, quiet = 0, 0.0, True
        while True:
            try:
                awaited = self.awaited(pods)
                if awaited is None:
                    self.verify(self.current(pods))
                    return None
                seconds, judged = time.monotonic() - judged, time.monotonic()
                unexplained += 0 if self._fail_if_stuck(pods, seconds) else seconds
                ready = sum(map(is_ready, self.current(pods)))
                if ready > most_ready:
                    most_ready, unexplained = ready, 0
                if unexplained > self.settings["timeoutSeconds"]:
                    raise Failure(self._timed_out(awaited, pods))
                self._follow()
                self.fail_if_crashing(earlier)
                pods, answered = self.pods(), time.monotonic()
            except ApiError as error:
                # A model may load for an hour, and a control plane may restart meanwhile.
                if not error.transient or time.monotonic() - answered > OUTAGE_SECONDS:
                    raise
                if quiet:
                    quiet = False
                    show_wait(f"{self.name} waits for the cluster's API. {error}")
                time.sleep(_ROUND_SECONDS)
                judged = time.monotonic()

    def fail_if_crashing(self, earlier: set[str]) -> None:
        """Two crashes are a loop. One is enough where waiting for the second would take long."""
        counts = Counter(crash.pod for crash in self.crashes.values())
        if any(
            counts[crash.pod] >= _CRASHES_IN_A_LOOP
            or (key not in earlier and (crash.container, crash.ending) == _HOPELESS_DOWNLOAD)
            or (
                crash.seconds_run > _SLOW_CRASH_SECONDS
                and crash.container != "download"
                and key not in earlier
                and crash.pod not in self._served
            )
            for key, crash in self.crashes.items()
        ):
            raise Failure(f"{self.name} crashes instead of serving.\n{self.crash_report()}")

    def crash_report(self) -> str:
        latest = {crash.pod: crash for crash in self.crashes.values()}
        # The first to end is the cause, and the others noticed.
        shown = sorted(latest.values(), key=lambda crash: crash.finished_at)[:_MOST_PODS_SHOWN]
        return "\n".join(
            f"Pod {crash.pod} ended with {crash.ending}:\n{explain(self._logs[crash.incarnation])}"
            for crash in shown
        )

    def note_crashes(self, pod: Manifest) -> None:
        for crash in diagnosis.crashes(pod):
            if crash.incarnation not in self.crashes:
                self.crashes[crash.incarnation] = crash
                log = self._log(crash.pod, crash.container, crash.restarted) if crash.container else ""
                killed = "\nOOMKilled" if crash.ending == "OOMKilled" else ""
                self._logs[crash.incarnation] = (log or crash.last_words) + killed

    def _follow(self) -> None:
        # A controller may delete a crashed pod within a second, so polling would miss it.
        for _, pod in self.api.follow_pods(self.settings["selector"], _ROUND_SECONDS):
            if self.current([pod]):
                self.note_crashes(pod)
                if is_ready(pod):
                    self._served.add(name_of(pod))

    def _log(self, pod: str, container: str | None = None, previous: bool = False) -> str:
        with contextlib.suppress(ApiError):
            log = self.api.log(pod, container, _LOG_LINES, previous)
            return "" if log.startswith(_LOG_IS_GONE) else log
        return ""

    def _fail_if_stuck(self, pods: Sequence[Manifest], seconds: float) -> bool:
        """Adds `seconds` to each pod's wait. Returns whether any pod is in one, and so has its own limit."""
        current = self.current(pods)
        around = look_around(self.api, current)
        # A cluster forgets an event after an hour, and a pull may take longer.
        heard = {event["involvedObject"].get("uid") for event in around.events}
        self._pulls = [it for it in self._pulls if it["involvedObject"].get("uid") not in heard]
        around = replace(around, events=[*self._pulls, *around.events], since=self._began)
        self._pulls = [event for event in around.events if event.get("reason") in ("Pulling", "Pulled")]
        waits, evident = [*waits_of(current, around), *self.podless_waits()], []
        for wait in waits:
            key = wait.pod, wait.cause
            # A wait that is new may have begun just now.
            self._waited[key] = waited = self._waited.get(key, -seconds) + seconds
            if waited >= wait.seconds(self.settings):
                verb = "start" if wait.cause.stage == "start" else "be scheduled"
                lines = [f"Pod {wait.pod} cannot {verb}: {wait.said}", advice_for(wait, self.api)]
                evident.append("\n  ".join(filter(None, lines)))
            elif waited >= _QUIET_SECONDS and wait.cause not in self._shown:
                self._shown.add(wait.cause)
                show_wait(str(wait))
        refusal = None
        if self.lacks_pods(pods) and not any(map(is_terminating, pods)):
            refusal = diagnosis.refusal_of_pods(self.name, self.api.list("v1", "Event"))
        self._refused_for = self._refused_for + seconds if refusal else 0
        if refusal and self._refused_for >= _REFUSAL_SECONDS:
            evident.append(refusal)
        if evident:
            raise Failure("\n".join(evident[:_MOST_PODS_SHOWN]))
        return bool(waits)

    def _timed_out(self, awaited: str, pods: Sequence[Manifest]) -> str:
        lines = [f"{self.name} still waits for {awaited} after {self.settings['timeoutSeconds']} s."]
        for pod in [pod for pod in self.current(pods) if not is_ready(pod)][:_MOST_PODS_SHOWN]:
            lines += [f"Pod {name_of(pod)}: {diagnosis.pod_state(pod)}", explain(self._log(name_of(pod)))]
        return "\n".join(filter(None, lines))
