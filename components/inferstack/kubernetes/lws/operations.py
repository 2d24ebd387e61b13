"""`doctor`, `status`, `logs` and `restart` on an `lws` target."""

from collections.abc import Sequence
from dataclasses import replace

from inferstack.kubernetes.doctor.controller import SAMPLE_CONTAINER, SAMPLE_NAME, Controller
from inferstack.kubernetes.lws.objects import GROUP_INDEX, WORKER_INDEX, group_objects
from inferstack.kubernetes.manifests.apis import LEADER_WORKER_SET
from inferstack.kubernetes.manifests.engine import EngineInputs, EngineObjects
from inferstack.kubernetes.manifests.names import Manifest, object_name
from inferstack.kubernetes.operations import KubernetesOperations
from inferstack.kubernetes.watch.engine import leaders
from inferstack.operations import Operations, ReplicaStatus, Workspace
from inferstack.plan.values import DeploymentPlan
from inferstack.spec.scalars import version_key

_FIRST_RESIZABLE = "0.7.0"


def _version_fix(installed: str) -> str | None:
    if version_key(installed) >= version_key(_FIRST_RESIZABLE):
        return None
    return f"Upgrade to {_FIRST_RESIZABLE} or later. Before that, a replica's number of nodes cannot change."


class _LwsOperations(KubernetesOperations):
    replica_label = GROUP_INDEX

    def engine_objects(self, inputs: EngineInputs) -> EngineObjects:
        return group_objects(inputs)

    def controller(self) -> Controller:
        template = {"workerTemplate": {"spec": {"containers": [SAMPLE_CONTAINER]}}}
        return Controller(
            title="LeaderWorkerSet",
            install=LEADER_WORKER_SET.fix,
            deployment="lws-controller-manager",
            sample={
                "apiVersion": LEADER_WORKER_SET.api_version,
                "kind": LEADER_WORKER_SET.kind,
                "metadata": {"name": SAMPLE_NAME},
                "spec": {"leaderWorkerTemplate": template},
            },
            was_defaulted=lambda made: (
                "rollingUpdateConfiguration" in made["spec"].get("rolloutStrategy", {})
            ),
            if_rejected="Ask the cluster's administrator what it requires of a LeaderWorkerSet.",
            version_fix=_version_fix,
        )

    def status(self, plan: DeploymentPlan) -> list[ReplicaStatus]:
        rows = super().status(plan)
        live = plan.sleeps and self.api.get(
            LEADER_WORKER_SET.api_version, LEADER_WORKER_SET.kind, object_name(plan.identity)
        )
        return (
            [replace(row, state="Asleep") for row in rows] if live and not live["spec"]["replicas"] else rows
        )

    def worker(self, pods: Sequence[Manifest], rank: int) -> Manifest | None:
        return next((pod for pod in pods if pod["metadata"]["labels"].get(WORKER_INDEX) == str(rank)), None)

    def to_delete(self, pods: Sequence[Manifest]) -> Sequence[Manifest]:
        """The leader owns the workers, so they outlive its drain."""
        return leaders(pods)

    def restarts(self, plan: DeploymentPlan, replica: int, pods: Sequence[Manifest]) -> int:
        """The controller makes new pods, which count from 0. Only events remember, usually for an hour."""
        selector = f"reason=RecreateGroup,involvedObject.name={object_name(plan.identity)}"
        events = self.api.request("GET", self.api.path("v1", "Event"), query={"fieldSelector": selector})[
            "items"
        ]
        recreated = sum(
            (event.get("series") or event).get("count") or 1
            for event in events
            if event["message"].endswith(f"group {replica}")
        )
        return max(recreated, super().restarts(plan, replica, pods))


def connect(name: str, workspace: Workspace) -> Operations:
    return _LwsOperations(name, workspace)
