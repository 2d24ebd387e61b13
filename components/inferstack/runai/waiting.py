"""Waiting for a workload, and saying why it will not come up."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import requests

from inferstack.errors import Failure
from inferstack.runai.api import NoAnswer, polls
from inferstack.runai.quota import QUOTA_FIX
from inferstack.runai.values import Json
from inferstack.runai.workloads import Workloads, is_internal, serving_url
from inferstack.tasks import Task
from inferstack.verify.completion import require_token
from inferstack.verify.explain import explain

_QUOTA_GRACE_SECONDS = 120
"""GPUs of a workload that has just been replaced take a while to count as free."""
_GATEWAY_GRACE_SECONDS = 300
"""A new URL's route and DNS record may follow the pods."""
_QUEUE_SECONDS = 1800
_STARTS_OF_A_CRASH_LOOP = 3
_NO_IMAGE = re.compile(r"InvalidImageName|manifest unknown|pull access denied|to pull image.*not found")


class NotYet(Failure):
    """More waiting may help."""


class _NoAnswer(NotYet):
    """Run:ai calls the workload ready, but its URL gives no token."""


@dataclass(frozen=True)
class Awaited:
    workloads: Workloads
    id: str
    name: str

    def until(self, look: Callable[[], Json], seconds: float, advice: str) -> Json:
        """What `look` returns once it stops raising `NotYet`. The tenant may be away meanwhile."""
        starts: dict[str, set[str]] = defaultdict(set)
        first_seen: dict[str, float] = {}
        last: Failure = NotYet()
        try:
            for waited in polls(seconds):
                try:
                    try:
                        return look()
                    except NotYet as error:
                        last = error
                        first_seen = self._give_up_if_hopeless(error, waited, first_seen, starts)
                except NoAnswer as error:
                    last = error
            raise Failure(f"{self.name} was not ready after {seconds:.0f} s: {last}")
        except Failure as error:
            raise Failure("\n".join(filter(None, (str(error), self._evidence(), f"  {advice}")))) from None

    def phase(self, *final: str) -> Json:
        """The overview, unless the workload has come to an end in one of the `final` phases."""
        if self.workloads.submitted(self.id) is None:
            raise Failure(f"{self.name} has been deleted in Run:ai.")
        overview = self.workloads.overview(self.id)
        if overview["phase"] in final:
            raise Failure(f"{self.name} is {describe_phase(overview)}")
        return overview

    def _give_up_if_hopeless(
        self, error: NotYet, waited: float, first_seen: dict[str, float], starts: dict[str, set[str]]
    ) -> dict[str, float]:
        """Since when each condition that is given a grace has held."""
        overview = self.workloads.overview(self.id)
        holding = {
            "quota": bool(overview.get("phaseReason")),
            "gateway": isinstance(error, _NoAnswer),
            "queue": overview["phase"] in ("Creating", "Pending"),
        }
        since = {name: first_seen.get(name, waited) for name, holds in holding.items() if holds}
        if waited - since.get("quota", waited) >= _QUOTA_GRACE_SECONDS:
            raise Failure(f"{self.name} is {describe_phase(overview)}\n  {QUOTA_FIX}")
        if waited - since.get("queue", waited) >= _QUEUE_SECONDS:
            raise Failure(f"After {_QUEUE_SECONDS} s, {self.name} is still {describe_phase(overview)}")
        if waited - since.get("gateway", waited) >= _GATEWAY_GRACE_SECONDS:
            raise Failure(f"{self.name} is Running, but {error}")
        # When a rank exits its group is made anew, so the phase never says that it crashes.
        for pod in self.workloads.pods(self.id):
            if any(container.get("startedAt") for container in pod.get("containers") or ()):
                starts[pod["name"]].add(pod["id"])
            if len(starts[pod["name"]]) >= _STARTS_OF_A_CRASH_LOOP:
                raise Failure(f"{self.name} keeps crashing: {pod['name']} has started three times.")
        if any(map(_NO_IMAGE.search, self.workloads.warnings(self.id))):
            raise Failure(f"{self.name} cannot pull its image. Check image and imagePullSecrets.")
        return since

    def _evidence(self) -> str:
        try:
            return explain("\n".join(self.workloads.warnings(self.id)))
        except Failure:
            return ""


def describe_phase(overview: Json) -> str:
    pending = [
        entry.get("userMessage") or entry.get("reason")
        for entry in overview.get("pendingSchedulingMessages") or ()
    ]
    said = [overview.get("phaseReason"), overview.get("phaseMessage"), *pending]
    reasons = "; ".join(dict.fromkeys(str(part).rstrip(".") for part in said if part))
    return f"{overview['phase']}: {reasons}." if reasons else f"{overview['phase']}."


def require_completed(job: Awaited) -> Json:
    overview = job.phase("Failed", "Stopped")
    if overview["phase"] != "Completed":
        raise NotYet(f"it is {describe_phase(overview)}")
    return {}


def require_serving(
    workload: Awaited, *, pods: int, served_name: str, port: Json, task: Task = "generate"
) -> Json:
    """Its `url`, once all `pods` are ready and a token has come. `port` is the spec's `servingPort`."""
    overview = workload.phase("Failed", "Completed")
    running, url = overview.get("runningPods") or 0, serving_url(overview)
    # The count keeps the phase from before a change of scale from passing.
    if running != pods or (pods and overview["phase"] != "Running"):
        raise NotYet(f"{running} of {pods} pods run, and it is {describe_phase(overview)}")
    if not pods:
        return {"url": url or ""}
    if port["exposeExternally"] and (url is None or is_internal(url)):
        raise _NoAnswer(
            "it has no external URL. Ask an administrator to set up the cluster's inference domain."
        )
    if url and can_call(workload.workloads, url, port):
        key = None if port["authorizationType"] == "public" else workload.workloads.project.api.token()
        try:
            require_token(url, served_name, task, key=key, session=requests.Session())
        except Failure as error:
            # This client need not be on the list. The readiness probe has seen a token all the same.
            listed = port["authorizationType"] in ("authorizedUsers", "authorizedGroups")
            if not (listed and any(f"HTTP {status}" in str(error) for status in (401, 403))):
                raise _NoAnswer(f"at {url} {error}") from None
    return {"url": url or ""}


def can_call(workloads: Workloads, url: str, port: Json) -> bool:
    """Whether this machine can reach `url` without showing the tenant's token on the network."""
    in_clear = url.startswith("http:") and workloads.project.api.url.startswith("https:")
    return not is_internal(url) and (port["authorizationType"] == "public" or not in_clear)
