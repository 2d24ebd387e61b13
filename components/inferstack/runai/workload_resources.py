"""The inference workload and the download job, as Pulumi resources.

Neither waits. A `Watcher` does, so a workload that fails or times out is in the state all the same.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

import pulumi
from pulumi import dynamic

from inferstack.errors import Failure
from inferstack.runai.assets import CREDENTIALS, DATA_SOURCES, Assets
from inferstack.runai.project import Project
from inferstack.runai.provider import RunaiProvider, hiding_secrets
from inferstack.runai.quota import QUOTA_FIX, gpu_quota
from inferstack.runai.request import with_assets, without_card_check, without_script
from inferstack.runai.values import Json
from inferstack.runai.workloads import INFERENCES, TRAININGS, Workloads, gpus_held, gpus_requested
from inferstack.spec.base import did_you_mean


class _WorkloadProvider(RunaiProvider):
    """Assets come in by id, as `mounts` and `secrets`: an id stays known while its resource is updated,
    so a preview shows a replacement only where there will be one."""

    fixed = ("name", "spec", "mounts", "secrets")
    path: ClassVar[str]
    dead_phases: ClassVar[tuple[str, ...]]

    def fixed_values(self, props: Json) -> Json:
        return {**super().fixed_values(props), "spec": {**without_script(props["spec"]), "replicas": None}}

    def make(self, project: Project, props: Json) -> str:
        claims = {
            path: Assets(project, DATA_SOURCES).name_once_usable(id_) for path, id_ in props["mounts"].items()
        }
        secrets = {
            key: Assets(project, CREDENTIALS).name_once_usable(id_) for key, id_ in props["secrets"].items()
        }
        spec = with_assets(props["spec"], claims, secrets)
        return Workloads(project, self.path).submit(props["name"], spec, props["owner"])

    def observe(self, project: Project, id_: str, props: Json) -> Json | None:
        workloads = Workloads(project, self.path)
        submitted = workloads.submitted(id_)
        if submitted is None:
            return None
        spec, replicas = props["spec"], (submitted.get("spec") or {}).get("replicas")
        if replicas is not None:
            spec = {**spec, "replicas": replicas}
        return {**props, "spec": spec, "broken": workloads.overview(id_)["phase"] in self.dead_phases}

    def remove(self, project: Project, id_: str) -> None:
        Workloads(project, self.path).delete(id_)


class DownloadProvider(_WorkloadProvider):
    path = TRAININGS
    dead_phases = ("Failed", "Stopped")


class InferenceProvider(_WorkloadProvider):
    path = INFERENCES
    dead_phases = ("Failed", "Completed")

    def vet(self, project: Project, props: Json) -> None:
        spec, described = props["spec"], project.describe()
        pools = [
            entry["nodePool"].get("name")
            for entry in described.get("resources") or ()
            if entry.get("nodePool")
        ]
        for pool in spec.get("nodePools", ()):
            if pools and pool not in pools:
                raise Failure(f"Project {project.name} has no node pool {pool}. {did_you_mean(pool, pools)}")
        quota = gpu_quota(described, spec.get("nodePools", ()), spec["preemptibility"] == "preemptible")
        held = gpus_held(Workloads(project, self.path).named(props["name"]))
        if short := quota and quota.shortfall(project.name, gpus_requested(spec), held):
            raise Failure(f"{props['name']} {short}\n  {QUOTA_FIX}")

    def diff(self, id_: str, olds: Json, news: Json) -> dynamic.DiffResult:
        # A card is checked only at a start, so gaining that check is no reason for an outage.
        if olds["spec"] == without_card_check(olds["spec"]):
            news = {**news, "spec": without_card_check(news["spec"])}
        return super().diff(id_, olds, news)

    def change(self, project: Project, id_: str, props: Json) -> None:
        live = self.observe(project, id_, props)
        if live is None or live["spec"]["replicas"] != props["spec"]["replicas"]:
            Workloads(project, self.path).scale(id_, props["spec"]["replicas"])


class RunaiDownload(dynamic.Resource, module="inferstack", name="RunaiDownload"):
    """A training workload without GPUs that fetches the weights. The next `up` replaces a failed one."""

    def __init__(self, name: str, props: Mapping[str, Any], opts: pulumi.ResourceOptions) -> None:
        super().__init__(DownloadProvider(), name, dict(props), hiding_secrets(opts))


class RunaiInference(dynamic.Resource, module="inferstack", name="RunaiInference"):
    """A distributed inference workload. Only `spec.replicas` changes in place."""

    def __init__(self, name: str, props: Mapping[str, Any], opts: pulumi.ResourceOptions) -> None:
        super().__init__(InferenceProvider(), name, dict(props), hiding_secrets(opts))
