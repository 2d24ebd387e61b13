"""`doctor`, `status`, `logs` and `restart`, for both Kubernetes kinds."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property

import requests

from inferstack.engines.launch import API_PORT
from inferstack.errors import Failure
from inferstack.kubernetes.api import ClusterApi
from inferstack.kubernetes.api_error import ApiError
from inferstack.kubernetes.doctor.controller import Controller
from inferstack.kubernetes.doctor.examination import examine
from inferstack.kubernetes.manifests.engine import EngineInputs, EngineObjects
from inferstack.kubernetes.manifests.footprint import Footprint
from inferstack.kubernetes.manifests.names import Manifest, edge_selector, engine_selector, present
from inferstack.kubernetes.watch.diagnosis import (
    crashes,
    is_finished,
    is_ready,
    is_terminating,
    name_of,
    pod_state,
)
from inferstack.kubernetes.watch.engine import leaders
from inferstack.kubernetes.watch.restart import RestartWatch
from inferstack.kubernetes.watch.waits import look_around, waits_of
from inferstack.operations import Check, ReplicaStatus, Workspace
from inferstack.plan.downloads import download_seconds
from inferstack.plan.values import DeploymentPlan
from inferstack.verify.completion import direct_session

_START_OF_LOG_BYTES = 2**20


def engine_container(pod: Manifest) -> str:
    return str(pod["spec"]["containers"][0]["name"])


def _created_at(pod: Manifest) -> str:
    return str(pod["metadata"]["creationTimestamp"])


class KubernetesOperations(ABC):
    """An `Operations`. `replica_label` is the pod label that holds a replica's number."""

    replica_label: str

    def __init__(self, name: str, workspace: Workspace) -> None:
        self.workspace, self.footprint = workspace, Footprint(workspace.plan, name, workspace.stack)

    @cached_property
    def api(self) -> ClusterApi:
        return ClusterApi(self.footprint.namespace, self.footprint.target.context)

    @abstractmethod
    def controller(self) -> Controller: ...

    @abstractmethod
    def engine_objects(self, inputs: EngineInputs) -> EngineObjects: ...

    @abstractmethod
    def worker(self, pods: Sequence[Manifest], rank: int) -> Manifest | None:
        """Which of one replica's `pods` has this rank, which is not 0."""

    @abstractmethod
    def to_delete(self, pods: Sequence[Manifest]) -> Sequence[Manifest]:
        """Those of one replica's `pods` whose deletion restarts it whole."""

    def restarts(self, plan: DeploymentPlan, replica: int, pods: Sequence[Manifest]) -> int:
        """Every node ends when one does, so the largest count is the group's."""
        statuses = [entry for pod in pods for entry in pod["status"].get("containerStatuses", [])]
        return max((entry["restartCount"] for entry in statuses), default=0)

    def doctor(self) -> Iterator[Check]:
        footprint, plan = self.footprint, self.workspace.plan
        has_token = bool(footprint.downloads and self.workspace.secret("hfToken"))
        objects = footprint.objects(self.engine_objects, self.workspace.directory, has_token)
        if plan.edge_target == footprint.name:
            objects += footprint.edge_objects(plan.spec.edge, [])
        return examine(footprint, self.controller(), objects, has_token=has_token)

    def status(self, plan: DeploymentPlan) -> list[ReplicaStatus]:
        groups: dict[int, list[Manifest]] = {replica: [] for replica in range(plan.topology.replicas)}
        for pod in self._list(plan):
            if self.replica_label in pod["metadata"]["labels"]:
                groups.setdefault(int(pod["metadata"]["labels"][self.replica_label]), []).append(pod)
        return [self._status(plan, replica, pods) for replica, pods in sorted(groups.items())]

    def logs(self, plan: DeploymentPlan, replica: int, rank: int, lines: int) -> str:
        # During a rollout, the new pods are the ones in question.
        pods = sorted(
            self._pods(plan, replica), key=lambda p: (not is_terminating(p), _created_at(p)), reverse=True
        )
        pod = self.worker(pods, rank) if rank else next(iter(leaders(pods)), None)
        if pod is None:
            raise Failure(
                f"Replica {replica} of {plan.name} has no pod of rank {rank} among its {len(pods)}."
            )
        if pod["status"].get("phase") == "Pending":
            raise Failure(
                f"Pod {name_of(pod)} has not started ({pod_state(pod)}), so it has no log.\n"
                f"  See why: kubectl describe pod {name_of(pod)} -n {self.footprint.namespace}"
            )
        return self.api.log(name_of(pod), engine_container(pod), lines)

    def access_log(self, lines: int) -> str:
        """Of every pod, in the order of time."""
        selector = {**self.footprint.scope.labels, **edge_selector(self.footprint.edge_name)}
        pods = [
            pod for pod in self.api.list("v1", "Pod", selector) if pod["status"].get("phase") == "Running"
        ]
        if not pods:
            raise Failure(f"The edge has no running pod in namespace {self.footprint.namespace}. Run `up`.")
        logged = [line for pod in pods for line in self.api.log(name_of(pod), "haproxy", lines).splitlines()]
        # A request's line starts with its time. HAProxy's own messages go first.
        return "\n".join(sorted(logged, key=lambda line: line * line.startswith('{"time"'))[-lines:])

    def restart(self, plan: DeploymentPlan, replica: int) -> None:
        pods, target = self._pods(plan, replica), self.footprint.target
        settings = {
            **present(namespace=self.footprint.namespace, context=target.context),
            "name": plan.identity,
            "selector": self._selector(plan, replica),
            "replaced": [pod["metadata"]["uid"] for pod in pods],
            "size": plan.topology.nodes,
            "model": plan.served_name,
            "task": plan.task,
            "timeoutSeconds": plan.startup_timeout_seconds + plan.spec.drain_seconds,
            "downloadSeconds": download_seconds(plan),
            "schedulingSeconds": target.scheduling_timeout_seconds,
            **present(
                admissionSeconds=plan.spec.kubernetes.queue and plan.spec.kubernetes.admission_timeout_seconds
            ),
        }
        for pod in self.to_delete(pods):  # each drains on SIGTERM
            self.api.delete("v1", "Pod", name_of(pod))
        RestartWatch(settings).wait()

    def _selector(self, plan: DeploymentPlan, replica: int | None = None) -> dict[str, str]:
        """With the stack's labels, because another stack may have this deployment's name in the namespace."""
        one = {} if replica is None else {self.replica_label: str(replica)}
        return {**self.footprint.scope.labels, **engine_selector(plan.identity), **one}

    def _list(self, plan: DeploymentPlan, replica: int | None = None) -> list[Manifest]:
        pods = self.api.list("v1", "Pod", self._selector(plan, replica))
        return [pod for pod in pods if not is_finished(pod)]

    def _pods(self, plan: DeploymentPlan, replica: int) -> list[Manifest]:
        pods = self._list(plan, replica)
        if not pods:
            raise Failure(
                f"Replica {replica} of {plan.name} has no pods in namespace {self.footprint.namespace} "
                f"at {self.api.server}. Check the cluster, or run `pulumi up`."
            )
        return pods

    def _status(self, plan: DeploymentPlan, replica: int, pods: Sequence[Manifest]) -> ReplicaStatus:
        staying = [pod for pod in pods if not is_terminating(pod)] or pods
        unready = [pod_state(pod) for pod in staying if not is_ready(pod)]
        # A pod that is merely starting usually waits for one that cannot.
        state = min(unready, key=lambda word: word == "Starting", default="Ready")
        if not unready and len(staying) < plan.topology.nodes:
            state = f"{len(staying)} of {plan.topology.nodes} pods" if staying else "Absent"
        metrics = log = ""
        if serving := next(filter(is_ready, leaders(pods)), None):
            state = f"Ready, and other pods: {state}" if unready else state
            metrics = self._metrics(serving)
            with contextlib.suppress(ApiError):
                log = self.api.log_start(name_of(serving), engine_container(serving), _START_OF_LOG_BYTES)
        if waits := waits_of(staying, look_around(self.api, staying)):
            # A pod that is loading usually waits for one that is not.
            state += f". {min(waits, key=lambda wait: wait.said.startswith('Loading'))}"
        if ended := [crash for pod in staying for crash in crashes(pod)]:
            first = min(ended, key=lambda crash: crash.finished_at)  # the others only noticed
            state += f" ({first.pod} ended with {first.ending})"
        return ReplicaStatus(replica, state, self.restarts(plan, replica, pods), metrics, log)

    def _metrics(self, pod: Manifest) -> str:
        with (
            contextlib.suppress(ApiError, requests.RequestException),
            self.api.forward(name_of(pod), API_PORT) as port,
        ):
            return direct_session().get(f"http://127.0.0.1:{port}/metrics", timeout=10).text
        return ""
