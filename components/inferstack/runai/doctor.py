"""Whether a tenant and its project are ready for a stack."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from inferstack.errors import Failure
from inferstack.operations import Check
from inferstack.plan.downloads import gated_problems
from inferstack.plan.values import DeploymentPlan
from inferstack.runai.assets import CREDENTIALS, DATA_SOURCES, Assets
from inferstack.runai.project import Project
from inferstack.runai.quota import QUOTA_FIX, gpu_quota
from inferstack.runai.request import uses_data_source
from inferstack.runai.workloads import INFERENCES, Workloads, gpus_held
from inferstack.spec.runai import RunaiTarget


def _checked(subject: str, look: Callable[[], str]) -> Check:
    """`look` says what it found, or raises a `Failure` whose second line is the fix."""
    try:
        return Check(subject, True, look())
    except Failure as error:
        found, _, fix = str(error).partition("\n")
        return Check(
            subject, False, found, fix.strip() or "Correct the target's settings, or ask an administrator."
        )


@dataclass(frozen=True)
class Examination:
    target: RunaiTarget
    plans: Sequence[DeploymentPlan]
    project: Callable[[], Project]
    """Signs in, which is the first check."""
    secret: Callable[[str], str | None]

    def checks(self) -> Iterator[Check]:
        target = self.target
        access = _checked("Run:ai access", lambda: f"project {self.project().name} at {target.url}")
        yield access
        if not access.ok:
            return
        yield _checked("cluster", self._cluster)
        yield _checked("project", self._project_phase)
        yield _checked("GPU quota", self._quota)
        if any(map(uses_data_source, self.plans)):
            yield _checked(
                "data source", self._existing_data_source if target.data_source.existing else self._class
            )
        if target.hf_credential or gated_problems(self.plans):
            yield _checked("Hugging Face token", self._hf_token)

    def _cluster(self) -> str:
        cluster = self.project().cluster
        state, version = (cluster.get("status") or {}).get("state"), cluster.get("version")
        if state not in (None, "Connected"):
            raise Failure(f"{cluster['name']} is {state}.\nAn administrator can see why under Clusters.")
        self.project().require_known_version()
        dependencies = (cluster.get("status") or {}).get("dependencies") or {}
        reported = {**dependencies.get("required", {}), **dependencies.get("optional", {})}
        if any("lws" in name.lower() and not found["available"] for name, found in reported.items()):
            raise Failure(
                f"{cluster['name']} has no LeaderWorkerSet controller.\nAsk an administrator for it."
            )
        return f"{cluster['name']}, Run:ai {version or 'of an unknown version'}"

    def _project_phase(self) -> str:
        status = self.project().describe().get("status") or {}
        if status.get("phase") not in (None, "Ready"):
            raise Failure(f"it is {status['phase']}: {status.get('phaseMessage') or 'no reason given'}")
        return f"namespace {self.project().namespace}"

    def _quota(self) -> str:
        project, needed = self.project(), sum(plan.topology.total_gpus for plan in self.plans)
        quota = gpu_quota(project.describe(), self.target.node_pools, self.target.preemptible)
        held = sum(gpus_held(Workloads(project, INFERENCES).named(plan.identity)) for plan in self.plans)
        if short := quota and quota.shortfall(project.name, needed, held):
            raise Failure(f"this stack {short}\n{QUOTA_FIX}")
        return f"{needed} GPUs needed, " + (f"of a quota of {quota.allowed:g}" if quota else "and no limit")

    def _existing_data_source(self) -> str:
        return str(
            Assets(self.project(), DATA_SOURCES).require(self.target.data_source.name or "")["meta"]["name"]
        )

    def _class(self) -> str:
        project, wanted = self.project(), self.target.storage_class
        listed = project.api.find("/api/v2/storage-classes", clusterId=project.cluster_id)
        if listed is None:
            return "this tenant does not list storage classes, so none was checked"
        classes = {entry["storageClassName"]: entry for entry in listed["items"]}
        name = wanted or next((name for name, entry in classes.items() if entry["spec"]["isDefault"]), None)
        fix = f"Set storageClass to one that offers ReadWriteMany, of: {', '.join(classes) or 'none'}."
        if name not in classes:
            raise Failure(
                f"there is no {f'storage class {wanted}' if wanted else 'default storage class'}.\n{fix}"
            )
        modes = ((classes[name].get("customization") or {}).get("accessMode") or {}).get(
            "supportedValues"
        ) or {}
        if modes.get("readWriteMany") is False:
            raise Failure(f"storage class {name} does not offer ReadWriteMany.\n{fix}")
        return f"storage class {name}"

    def _hf_token(self) -> str:
        if self.target.hf_credential:
            Assets(self.project(), CREDENTIALS).require(self.target.hf_credential)
            return f"credential {self.target.hf_credential}"
        if not self.secret("hfToken"):
            raise Failure("a model is gated, and there is no token.\nSet inferstack:hfToken or hfCredential.")
        return "set"
