"""`doctor`, `status`, `logs` and `restart`, as far as Run:ai's control plane allows."""

import contextlib
from collections.abc import Iterator

import requests

from inferstack.errors import Failure
from inferstack.operations import Check, Operations, ReplicaStatus, Workspace
from inferstack.plan.values import DeploymentPlan
from inferstack.runai.doctor import Examination
from inferstack.runai.project import Project, open_project, tenant_settings
from inferstack.runai.request import serving_port
from inferstack.runai.values import Json
from inferstack.runai.waiting import Awaited, can_call, describe_phase, require_serving
from inferstack.runai.workloads import INFERENCES, Workloads, serving_url
from inferstack.spec.runai import RunaiTarget


def connect(name: str, site: Workspace) -> Operations:
    return _Tenant(name, site)


class _Tenant:
    def __init__(self, name: str, site: Workspace) -> None:
        target = site.plan.spec.targets[name]
        assert isinstance(target, RunaiTarget)
        self._target, self._site, self._plans = target, site, site.plan.on_target(name)

    def doctor(self) -> Iterator[Check]:
        return Examination(self._target, self._plans, self._project, self._site.secret).checks()

    def status(self, plan: DeploymentPlan) -> list[ReplicaStatus]:
        workloads, overview = self._find(plan)
        phases = {pod["name"]: pod["k8sPhase"] for pod in workloads.pods(overview["id"])}
        # The gateway picks the replica, so metrics can be told apart only where there is one.
        metrics = self._metrics(workloads, overview) if plan.topology.replicas == 1 else ""
        replicas = []
        for replica in range(plan.topology.replicas):
            running = sum(
                phases.get(_pod(plan, replica, rank)) == "Running" for rank in range(plan.topology.nodes)
            )
            whole = overview["phase"] == "Running" and running == plan.topology.nodes
            partly = (
                f"{running} of {plan.topology.nodes} pods run; the workload is {describe_phase(overview)}"
            )
            replicas.append(ReplicaStatus(replica, "ready" if whole else partly, metrics=metrics))
        return replicas

    def logs(self, plan: DeploymentPlan, replica: int, rank: int, lines: int) -> str:
        raise Failure(
            "Run:ai's control plane keeps no logs. Its own CLI reads them from the cluster:\n"
            f"  runai inference distributed logs {plan.identity} -p {self._target.project} "
            f"--pod={_pod(plan, replica, rank)} --tail={lines}"
        )

    def access_log(self, lines: int) -> str:
        raise Failure("Run:ai has its own gateway, so there is no edge to have a log.")

    def restart(self, plan: DeploymentPlan, replica: int) -> None:
        """The API can only scale, and scaling down stops the last replica."""
        workloads, overview = self._find(plan)
        count = ((workloads.submitted(overview["id"]) or {}).get("spec") or {}).get("replicas")
        if count != replica + 1:
            raise Failure(
                f"Run:ai's API can restart only the last of {plan.name}'s {count} replicas.\n"
                f"  For this: kubectl -n {workloads.project.namespace} delete pod {_pod(plan, replica, 0)}"
            )
        workload = Awaited(workloads, overview["id"], plan.identity)
        workloads.scale(workload.id, replica)
        try:
            self._wait_for(workload, plan, replica)
        finally:
            workloads.scale(workload.id, count)
        self._wait_for(workload, plan, count)

    def _wait_for(self, workload: Awaited, plan: DeploymentPlan, replicas: int) -> None:
        pods, port = replicas * plan.topology.nodes, serving_port(self._target)
        workload.until(
            lambda: require_serving(
                workload, pods=pods, served_name=plan.served_name, task=plan.task, port=port
            ),
            plan.startup_timeout_seconds,
            "`inferstack status` shows how far it is.",
        )

    def _project(self) -> Project:
        return open_project(tenant_settings(self._target), [self._site.secret("runaiClientSecret")])

    def _find(self, plan: DeploymentPlan) -> tuple[Workloads, Json]:
        workloads = Workloads(self._project(), INFERENCES)
        listed = workloads.named(plan.identity)
        if listed is None:
            raise Failure(
                f"Project {workloads.project.name} has no workload {plan.identity}. Run `up` first."
            )
        return workloads, {**listed, **workloads.overview(listed["id"])}

    def _metrics(self, workloads: Workloads, overview: Json) -> str:
        url, port = serving_url(overview), serving_port(self._target)
        if url and can_call(workloads, url, port):
            public = port["authorizationType"] == "public"
            headers = {} if public else {"Authorization": f"Bearer {workloads.project.api.token()}"}
            with contextlib.suppress(requests.RequestException):
                reply = requests.get(f"{url}/metrics", headers=headers, timeout=10)
                return reply.text if reply.ok else ""
        return ""


def _pod(plan: DeploymentPlan, replica: int, rank: int) -> str:
    """As LeaderWorkerSet names them."""
    return f"{plan.identity}-{replica}" + (f"-{rank}" if rank else "")
