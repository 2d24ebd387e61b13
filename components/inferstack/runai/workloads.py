"""Submitting, finding and deleting workloads."""

from dataclasses import dataclass

from inferstack.errors import Failure
from inferstack.kubernetes.manifests.names import digest
from inferstack.runai.api import polls
from inferstack.runai.marks import require_ours
from inferstack.runai.project import Project
from inferstack.runai.values import Json

_WORKLOADS = "/api/v1/workloads"
INFERENCES = f"{_WORKLOADS}/distributed-inferences"
TRAININGS = f"{_WORKLOADS}/trainings"

_OWNER = "inferstack.io/owner"
_REVISION = "inferstack.io/revision"
_LEAVING = ("Deleting", "Terminating")
_DELETE_SECONDS = 900
_MOST_EVENTS = 5


def gpus_requested(spec: Json) -> int:
    leader, worker = (spec.get(role, {}).get("compute", {}) for role in ("leader", "worker"))
    group = leader.get("gpuDevicesRequest", 0) + spec.get("workers", 0) * worker.get("gpuDevicesRequest", 0)
    return int(spec.get("replicas", 1) * group)


def gpus_held(overview: Json | None) -> float:
    return float(((overview or {}).get("allocatedResources") or {}).get("gpu") or 0)


def serving_url(overview: Json) -> str | None:
    """Clusters put it under `urls`, or from 2.25 under `endpoints`, whose shape is not published."""
    found = [url for key in ("urls", "endpoints", "externalConnections") for url in _urls(overview.get(key))]
    ranked = sorted(found, key=lambda url: (is_internal(url), not url.startswith("https:")))
    return ranked[0].rstrip("/") if ranked else None


def is_internal(url: str) -> bool:
    return url.split("/")[2].split(":")[0].endswith((".svc", ".cluster.local"))


def _urls(value: object) -> list[str]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return [url for item in value for url in _urls(item)]
    return [value] if isinstance(value, str) and value.startswith(("http://", "https://")) else []


def _labels(spec: Json) -> dict[str, str]:
    return {label["name"]: label.get("value") for label in spec.get("leader", spec).get("labels") or ()}


def _labelled(spec: Json, owner: str) -> Json:
    marks = {_OWNER: owner, _REVISION: digest({**spec, "replicas": None})}
    pod = spec.get("leader", spec)
    pod = {**pod, "labels": [*pod.get("labels", ()), *({"name": k, "value": v} for k, v in marks.items())]}
    return {**spec, "leader": pod} if "leader" in spec else pod


@dataclass(frozen=True)
class Workloads:
    """One project's workloads of one type: `INFERENCES` or `TRAININGS`."""

    project: Project
    path: str

    def submitted(self, id_: str) -> Json | None:
        """What was asked for, unless it has been deleted."""
        found = self.project.api.find(f"{self.path}/{id_}")
        return found if found and not found.get("deletedAt") and found["desiredPhase"] != "Deleted" else None

    def overview(self, id_: str) -> Json:
        """Phase, pods and URL. The listing learns of a workload a little after it is submitted."""
        return self.project.api.find(f"{_WORKLOADS}/{id_}") or {"phase": "Creating"}

    def named(self, name: str) -> Json | None:
        """The overview of the workload, of any type, that holds this name."""
        filters = f"name=={name},projectId=={self.project.id}"
        listed = self.project.api.pages(_WORKLOADS, "workloads", filterBy=filters)
        return next((entry for entry in listed if entry["name"] == name and not entry.get("deletedAt")), None)

    def _require_own(self, overview: Json, owner: str) -> Json | None:
        """The workload as submitted, or None if it is on its way out. Somebody else's is a `Failure`."""
        found = self.project.api.find(f"{self.path}/{overview['id']}")
        if overview["phase"] in _LEAVING or (found and found["desiredPhase"] == "Deleted"):
            return None
        mark = _labels((found or {}).get("spec") or {}).get(_OWNER)
        what = f"Project {self.project.name} has a workload {overview['name']}"
        require_ours(mark, owner, what, "Delete it in Run:ai, or give the deployment another name.")
        return found

    def submit(self, name: str, spec: Json, owner: str) -> str:
        """Its id. One that an interrupted run made from the same settings is taken over."""
        spec = _labelled(spec, owner)

        def earlier_attempt() -> Json | None:
            overview = self.named(name)
            found = overview and self._require_own(overview, owner)
            if overview and not found:
                self._wait_until_gone(overview["id"])
            if found and _labels(found["spec"]).get(_REVISION) != _labels(spec)[_REVISION]:
                raise Failure(
                    f"Project {self.project.name} has a workload {name} that a stack of this name made from "
                    "other settings, but it is not in this stack's state.\n  Delete it in Run:ai."
                )
            return found

        place = {"projectId": self.project.id, "clusterId": self.project.cluster_id}
        made = self.project.api.create_once(self.path, {"name": name, **place, "spec": spec}, earlier_attempt)
        if "replicas" in spec and (made.get("spec") or spec).get("replicas") != spec["replicas"]:
            self.scale(made["workloadId"], spec["replicas"])
        return str(made["workloadId"])

    def scale(self, id_: str, replicas: int) -> None:
        self.project.api.call("PATCH", f"{self.path}/{id_}", {"spec": {"replicas": replicas}})

    def delete(self, id_: str) -> None:
        """Return once its name and its GPUs are free."""
        self.project.api.delete(f"{self.path}/{id_}")
        self._wait_until_gone(id_)

    def pods(self, id_: str) -> list[Json]:
        return list((self.project.api.find(f"{_WORKLOADS}/{id_}/pods", limit=500) or {}).get("pods") or ())

    def warnings(self, id_: str) -> list[str]:
        """Its newest warning events."""
        events = (self.project.api.find(f"{_WORKLOADS}/{id_}/events") or {}).get("events") or ()
        said = (f"{event.get('reason')}: {event['message']}" for event in events if event["type"] != "Normal")
        return list(dict.fromkeys(said))[:_MOST_EVENTS]

    def _wait_until_gone(self, id_: str) -> None:
        for _ in polls(_DELETE_SECONDS):
            overview = self.project.api.find(f"{_WORKLOADS}/{id_}")
            if overview is None or overview.get("deletedAt"):
                return
        raise Failure(f"Workload {id_} is still there {_DELETE_SECONDS} s after it was deleted. Try again.")
