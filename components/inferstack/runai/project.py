"""Signing in, and finding a project by name."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache

from inferstack.errors import Failure
from inferstack.runai.api import Api
from inferstack.runai.values import Json
from inferstack.spec.base import did_you_mean
from inferstack.spec.runai import RunaiTarget
from inferstack.spec.scalars import version_key

CLIENT_ID_VARIABLE = "RUNAI_CLIENT_ID"
_PROJECTS = "/api/v1/org-unit/projects"
_OLDEST_VERSION = "2.24"


class NotConfigured(Failure):
    """A setting or the secret is missing, as it may be in a preview."""


def tenant_settings(target: RunaiTarget) -> dict[str, str]:
    """What a resource keeps in order to reach its project. Nothing in it is secret."""
    settings = {
        "url": target.url,
        "clientId": target.client_id,
        "project": target.project,
        "cluster": target.cluster,
    }
    return {key: value or "" for key, value in settings.items()}


@dataclass(frozen=True)
class Project:
    api: Api
    name: str
    id: str
    cluster: Json
    department_id: str | None
    namespace: str

    @property
    def cluster_id(self) -> str:
        return str(self.cluster["uuid"])

    def require_known_version(self) -> None:
        version = self.cluster.get("version")
        if version and version_key(version) < version_key(_OLDEST_VERSION):
            raise Failure(
                f"{self.cluster['name']} runs Run:ai {version}, whose workloads have no `preemptibility`.\n"
                f"  Upgrade it to {_OLDEST_VERSION} or later, or use an lws target on that cluster."
            )

    def describe(self) -> Json:
        """Its phase, quota and use, as of now."""
        return dict(self.api.call("GET", f"{_PROJECTS}/{self.id}"))


def open_project(
    tenant: Mapping[str, str], secrets: Iterable[str | None], *, patient: bool = True
) -> Project:
    """`patient` retries for about half a minute; without it, a dead tenant costs a preview little."""
    client_id = tenant["clientId"] or os.environ.get(CLIENT_ID_VARIABLE, "").strip()
    usable = tuple(dict.fromkeys(secret.strip() for secret in secrets if secret and secret.strip()))
    needs = {
        "the target's url": tenant["url"],
        "the target's project": tenant["project"],
        f"the target's clientId (or {CLIENT_ID_VARIABLE})": client_id,
        "the secret inferstack:runaiClientSecret (or RUNAI_CLIENT_SECRET)": usable,
    }
    missing = [name for name, value in needs.items() if not value]
    if missing:
        raise NotConfigured(f"To reach Run:ai, set {' and '.join(missing)}.")
    return _open(tenant["url"], client_id, usable, tenant["project"], tenant["cluster"], patient)


@cache
def _open(
    url: str, client_id: str, secrets: tuple[str, ...], name: str, cluster: str, patient: bool
) -> Project:
    api = Api(url, client_id, secrets, patient=patient)
    clusters = {entry["uuid"]: entry for entry in api.call("GET", "/api/v1/clusters")}
    wanted = [uuid for uuid, entry in clusters.items() if cluster in ("", uuid, entry["name"])]
    if cluster and not wanted:
        known = did_you_mean(cluster, (entry["name"] for entry in clusters.values()))
        raise Failure(f"{client_id} sees no cluster {cluster} at {url}. {known}".strip())
    named = api.pages(_PROJECTS, "projects", filterBy=f"name=={name}")
    found = [entry for entry in named if entry["name"] == name and entry["clusterId"] in wanted]
    if not found:
        visible = {
            entry["name"] for entry in api.pages(_PROJECTS, "projects") if entry["clusterId"] in wanted
        }
        advice = did_you_mean(name, visible) or "Give it an access rule in that project's scope."
        raise Failure(f"{client_id} sees no project {name} at {url}. {advice[:300]}")
    if len(found) > 1:
        names = " or ".join(sorted(clusters[entry["clusterId"]]["name"] for entry in found))
        raise Failure(f"Several clusters have a project {name}. Set the target's cluster to {names}.")
    entry = found[0]
    namespace = (entry.get("status") or {}).get("namespace") or f"runai-{name}"
    return Project(
        api, name, str(entry["id"]), clusters[entry["clusterId"]], entry.get("parentId"), namespace
    )
