"""Reads the state of pods, and their events. Pure."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from inferstack.kubernetes.manifests.names import Manifest


@dataclass(frozen=True)
class Crash:
    pod: str
    container: str
    incarnation: str
    ending: str
    """Such as `exit code 1` or `OOMKilled`."""
    finished_at: str = ""
    seconds_run: float = 0
    last_words: str = ""
    restarted: bool = False


def name_of(item: Manifest) -> str:
    return str(item["metadata"]["name"])


def condition(item: Manifest, kind: str) -> Manifest:
    conditions = item.get("status", {}).get("conditions") or []
    return next((entry for entry in conditions if entry["type"] == kind), {})


def is_terminating(item: Manifest) -> bool:
    return "deletionTimestamp" in item["metadata"]


def is_finished(pod: Manifest) -> bool:
    """A Deployment replaces an evicted pod, but leaves it lying."""
    return pod.get("status", {}).get("phase") in ("Failed", "Succeeded")


def is_ready(pod: Manifest) -> bool:
    return not is_terminating(pod) and condition(pod, "Ready").get("status") == "True"


def containers(pod: Manifest) -> list[Manifest]:
    status = pod.get("status", {})
    return [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]


def pod_state(pod: Manifest) -> str:
    """A word or two, as kubectl would show."""
    if is_terminating(pod):
        return "Terminating"
    if is_ready(pod):
        return "Ready"
    reasons = [entry.get("state", {}).get("waiting", {}).get("reason") for entry in containers(pod)]
    reasons.append(condition(pod, "PodScheduled").get("reason"))
    phase = pod.get("status", {}).get("phase", "Pending")
    return str(next(filter(None, reasons), "Starting" if phase == "Running" else phase))


def crashes(pod: Manifest) -> Iterator[Crash]:
    """Containers that ended by themselves and have not recovered."""
    if is_terminating(pod):
        return
    uid, status = pod["metadata"]["uid"], pod.get("status", {})
    if status.get("phase") == "Failed" and status.get("reason"):
        yield Crash(name_of(pod), "", uid, status["reason"], last_words=status.get("message", ""))
        return
    for entry in containers(pod):
        now = entry.get("state", {}).get("terminated")
        ended = now or entry.get("lastState", {}).get("terminated")
        if not ended or entry.get("ready"):
            continue
        # An exit code of 128 comes from a container that never started, and its start time is 1970.
        ran = ended.get("startedAt") and ended.get("finishedAt") and ended.get("reason") != "StartError"
        times = [datetime.fromisoformat(ended[key]) for key in ("startedAt", "finishedAt")] if ran else None
        plain = ended.get("reason") in (None, "Error", "Completed")
        yield Crash(
            pod=name_of(pod),
            container=entry["name"],
            incarnation=f"{uid}/{ended.get('containerID')}",
            ending=f"exit code {ended['exitCode']}" if plain else ended["reason"],
            finished_at=ended.get("finishedAt") or "",
            seconds_run=(times[1] - times[0]).total_seconds() if times else 0,
            last_words=ended.get("message", ""),
            restarted=not now,
        )


def newest_first(events: Iterable[Manifest]) -> list[Manifest]:
    """Times are in whole seconds, and a warning is the answer to what began in the same one."""

    def when(event: Manifest) -> tuple[str, bool]:
        again = (event.get("series") or {}).get("lastObservedTime")
        time = again or event.get("lastTimestamp") or event.get("eventTime") or ""
        return time[:19], event.get("type") == "Warning"

    return sorted(events, key=when)[::-1]


def words_of(said: Manifest) -> str:
    """An event, a condition or a container's state, as `Reason: message`."""
    return f"{said['reason']}: {said.get('message', '')}" if said.get("reason") else ""


def refusal_of_pods(owner: str, events: Sequence[Manifest]) -> str | None:
    """A quota or an admission rule shows only as an event on the controller that asked for the pod."""
    refusals = (
        f"The cluster refuses the pods of {owner}: {event['message']}"
        for event in newest_first(events)
        if event.get("reason") == "FailedCreate"
        and f"{event['involvedObject']['name']}-".startswith(f"{owner}-")
    )
    return next(refusals, None)
