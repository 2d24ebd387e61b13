"""Finds what each pod waits for: the first stage that it has not passed, and the newest word on that."""

import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from inferstack.kubernetes.api_error import ApiError, if_allowed
from inferstack.kubernetes.manifests.apis import LOCAL_QUEUE
from inferstack.kubernetes.manifests.names import COMPONENT, DEPLOYMENT, PART_OF, Manifest
from inferstack.kubernetes.storage_classes import other_storage
from inferstack.kubernetes.watch.causes import Cause, Stage, cause_of
from inferstack.kubernetes.watch.diagnosis import (
    condition,
    containers,
    is_finished,
    is_ready,
    is_terminating,
    name_of,
    newest_first,
    words_of,
)
from inferstack.spec.kubernetes import KubernetesTarget

if TYPE_CHECKING:
    from inferstack.kubernetes.api import ClusterApi

_WORKLOAD = "kueue.x-k8s.io/prebuilt-workload-name"
_FROM_AUTOSCALERS = re.compile(
    r"(TriggeredScaleUp|NotTriggerScaleUp|FailedScaleUp|Nominated):"
    r"|FailedScheduling: Failed to schedule pod,(?!.*(unbound|must be bound))"
)
_COMING = ("TriggeredScaleUp", "Nominated")
_NO_WORD_OF_A_DRIVER = ("ExternalProvisioning", "WaitForFirstConsumer", "WaitForPodScheduled")
_SET_UP = ("FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox")
_USUAL_STATES = ("ContainerCreating", "PodInitializing")
_LONGEST_QUOTE = 600
_USUAL_SCHEDULING_SECONDS = KubernetesTarget.model_fields["scheduling_timeout_seconds"].default


@dataclass(frozen=True)
class Wait:
    pod: str
    cause: Cause
    said: str

    def seconds(self, settings: Mapping[str, Any]) -> float:
        """A limit for scheduling that the user has set also holds after an autoscaler has answered."""
        limit, given = self.cause.limit, settings["schedulingSeconds"]
        if isinstance(limit, str):
            return float(settings.get(limit, settings["timeoutSeconds"]))
        if self.cause.stage != "node" or given == _USUAL_SCHEDULING_SECONDS:
            return limit
        return float(max(limit, given) if self.said.startswith(_COMING) else given)

    def __str__(self) -> str:
        return f"Pod {self.pod} waits for {self.cause.waits_for}. {self.said[:_LONGEST_QUOTE]}"


@dataclass(frozen=True)
class Surroundings:
    """What the cluster says beside the pods themselves."""

    events: Sequence[Manifest] = ()
    claims: Mapping[str, Manifest] = field(default_factory=dict)
    workloads: Mapping[str, Manifest] = field(default_factory=dict)
    """Kueue's."""
    neighbours: Sequence[Manifest] = ()
    """All our pods in the namespace."""
    last_lines: Mapping[str, str] = field(default_factory=dict)
    """Of the leaders that are starting, once every pod runs."""
    since: str = ""
    """An eviction before this time belongs to an earlier `up`."""

    def about(self, item: Manifest) -> list[Manifest]:
        return newest_first(
            e for e in self.events if e["involvedObject"].get("uid") == item["metadata"]["uid"]
        )


def look_around(api: "ClusterApi", pods: Sequence[Manifest]) -> Surroundings:
    """Asks only for what these pods' states call for. What we may not read is left out."""
    pending = [pod for pod in pods if pod.get("status", {}).get("phase", "Pending") == "Pending"]
    homeless = [pod for pod in pending if not pod["spec"].get("nodeName")]
    events = api.list("v1", "Event") if pending else []
    claims = (if_allowed(api.get, "v1", "PersistentVolumeClaim", name) for name in {*_claim_names(homeless)})
    queued = {name for pod in pending if (name := _workload_name(pod))}
    workloads = (if_allowed(api.get, LOCAL_QUEUE.api_version, "Workload", name) for name in queued)
    if any(event.get("reason") == "Nominated" for event in events):
        # Karpenter reports on its NodeClaim, whose events are in the default namespace.
        query = {"fieldSelector": "reason=InsufficientCapacityError"}
        events += (
            if_allowed(api.request, "GET", "/api/v1/namespaces/default/events", None, query) or {}
        ).get("items", [])
    return Surroundings(
        events,
        {name_of(it): it for it in claims if it},
        {name_of(it): it for it in workloads if it},
        api.list("v1", "Pod", PART_OF) if homeless else [],
        {} if pending else dict(_last_lines(api, pods)),
    )


def _last_lines(api: "ClusterApi", pods: Sequence[Manifest]) -> Iterator[tuple[str, str]]:
    for pod in pods:
        if pod["metadata"]["labels"].get(COMPONENT) == "leader" and not is_ready(pod):
            with contextlib.suppress(ApiError):
                yield name_of(pod), api.log(name_of(pod), pod["spec"]["containers"][0]["name"], 1).strip()


def waits_of(pods: Sequence[Manifest], around: Surroundings) -> list[Wait]:
    """One for each pod that is on its way up."""
    rising = [pod for pod in pods if not (is_terminating(pod) or is_finished(pod))]
    rising = [pod for pod in rising if not is_ready(pod) or pod["spec"].get("restartPolicy") == "Never"]
    # Only the pods that set a scale-up off are told of it.
    verdicts = (_autoscalers_word(pod, around) for pod in rising if not pod["spec"].get("nodeName"))
    coming = next((said for said in verdicts if said.startswith(_COMING)), "")
    found = ((pod, _stage(pod, around, coming)) for pod in rising)
    return [Wait(name_of(pod), cause_of(*word), word[1]) for pod, word in found if word]


def advice_for(wait: Wait, api: "ClusterApi") -> str:
    if wait.cause.stage != "volume":
        return wait.cause.advice
    classes = if_allowed(api.list, "storage.k8s.io/v1", "StorageClass") or []
    return f"{wait.cause.advice} {other_storage(classes)}"


def _stage(pod: Manifest, around: Surroundings, coming: str) -> tuple[Stage, str] | None:
    if said := _queues_word(pod, around):
        return "queue", said
    if pod["spec"].get("nodeName"):
        said, last = _kubelets_word(pod, around.about(pod)), around.last_lines.get(name_of(pod), "")
        if re.fullmatch(r"inferstack: waiting for \d+ worker\(s\)", last):
            said = f"Forming: {last}"
        return ("start", said) if said else None
    if said := _provisioners_word(pod, around):
        return "volume", said
    scheduled = words_of(condition(pod, "PodScheduled"))
    if _is_room_being_made(scheduled, around.neighbours):
        return "node", f"MakingRoom: {scheduled}"
    return "node", _autoscalers_word(pod, around, coming) or scheduled or "Pending: nothing has answered"


def _workload_name(pod: Manifest) -> str | None:
    marks: dict[str, str] = pod["metadata"].get("labels", {}) | pod["metadata"].get("annotations", {})
    return marks.get(_WORKLOAD)


def _queues_word(pod: Manifest, around: Surroundings) -> str:
    workload = around.workloads.get(_workload_name(pod) or "", {})
    evicted, gates = condition(workload, "Evicted"), pod["spec"].get("schedulingGates")
    is_new = evicted.get("lastTransitionTime", "") >= around.since
    if is_new and evicted.get("status") == "True" and evicted.get("reason") == "PodsReadyTimeout":
        return words_of(evicted)
    reserved = condition(workload, "QuotaReserved")
    if gates and reserved.get("status") == "False":
        return words_of(reserved)
    return f"SchedulingGated: {', '.join(gate['name'] for gate in gates)}" if gates else ""


def _claim_names(pods: Iterable[Manifest]) -> Iterable[str]:
    for pod in pods:
        for volume in pod["spec"].get("volumes", ()):
            if "ephemeral" in volume:
                yield f"{name_of(pod)}-{volume['name']}"
            elif "persistentVolumeClaim" in volume:
                yield volume["persistentVolumeClaim"]["claimName"]


def _provisioners_word(pod: Manifest, around: Surroundings) -> str:
    """Empty for a claim that is bound, or that itself waits for the pod's node."""
    claims = (around.claims.get(name) for name in _claim_names([pod]))
    for claim in (it for it in claims if it and it.get("status", {}).get("phase") != "Bound"):
        events = around.about(claim)
        answers = [event for event in events if event.get("reason") not in _NO_WORD_OF_A_DRIVER]
        asked = [event for event in events if event.get("reason") == "ExternalProvisioning"]
        if answers or asked:
            return words_of([*answers, *asked][0])
    return ""


def _is_room_being_made(scheduled: str, neighbours: Sequence[Manifest]) -> bool:
    """By a deployment that is scaling down, or by a download that holds a node's disk."""
    return any(
        (is_terminating(pod) and DEPLOYMENT in pod["metadata"]["labels"] and "Insufficient" in scheduled)
        or (
            pod["metadata"]["labels"].get(COMPONENT) == "download"
            and pod["spec"].get("nodeName")
            and not is_finished(pod)
            and "Insufficient ephemeral-storage" in scheduled
        )
        for pod in neighbours
    )


def _autoscalers_word(pod: Manifest, around: Surroundings, coming: str = "") -> str:
    """A yes from either autoscaler, or the newest no. `coming` is a yes that the pod's group has had."""
    told = [said for said in map(words_of, around.about(pod)) if _FROM_AUTOSCALERS.match(said)]
    # A pool is at its largest as soon as the node that was asked for exists, with or without its drivers.
    telling = [said for said in told if "max node group size" not in said or "backoff" in said]
    newest = {said.startswith(("Nominated", "FailedScheduling")): said for said in reversed(telling)}
    yes = next((said for said in newest.values() if said.startswith(_COMING)), "")
    stock = (event for event in around.events if event.get("reason") == "InsufficientCapacityError")
    yes = next((words_of(it) for it in stock if f"/{it['involvedObject']['name']}" in yes), yes)
    return yes or (coming if False not in newest else "") or next(iter(telling or told), "")


def _kubelets_word(pod: Manifest, events: Sequence[Manifest]) -> str:
    """Empty for a pod that has started, and is merely not ready."""
    pulls = [event for event in events if event.get("reason") in ("Pulling", "Pulled", "Failed", "BackOff")]
    waiting = [state for entry in containers(pod) if (state := entry.get("state", {}).get("waiting"))]
    # The kubelet writes no status while it pulls, so an earlier error still stands there.
    if waiting and pulls and pulls[0]["reason"] == "Pulling":
        return words_of(pulls[0])
    if unusual := [state for state in waiting if state.get("reason") not in _USUAL_STATES]:
        failures = [event["message"] for event in pulls if "Failed to pull" in event.get("message", "")]
        return " ".join([words_of(unusual[0]), *failures[: unusual[0].get("reason") == "ImagePullBackOff"]])
    stuck = [event for event in events if event.get("reason") in _SET_UP]
    if waiting and stuck and not pulls:
        return words_of(stuck[0])
    running = [entry for entry in containers(pod) if "running" in entry.get("state", {})]
    if running and running[0]["name"] == "download":
        return "Downloading: the weights"
    if waiting or not containers(pod):
        return f"Initializing: {running[-1]['name']}" if running else "ContainerCreating: on its node"
    return "Loading: its engine is starting" if any(it.get("started") is False for it in running) else ""
