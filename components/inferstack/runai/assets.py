"""Data sources and credentials, which Run:ai calls assets."""

import re
from dataclasses import dataclass

from inferstack.errors import Failure
from inferstack.runai.api import Rejected, polls
from inferstack.runai.marks import require_ours
from inferstack.runai.project import Project
from inferstack.runai.values import Json
from inferstack.spec.base import did_you_mean

_MARK = r"Managed by inferstack \((.+)\)"
_SETTLE_SECONDS = 300
_NARROWEST_FIRST = ("project", "department", "cluster", "tenant", "system")


@dataclass(frozen=True)
class AssetKind:
    path: str
    noun: str


DATA_SOURCES = AssetKind("/api/v1/asset/datasource/pvc", "data source")
CREDENTIALS = AssetKind("/api/v1/asset/credentials/generic-secret", "credential")


def _description(owner: str) -> str:
    return f"Managed by inferstack ({owner})"


def mark_of(asset: Json) -> str | None:
    found = re.fullmatch(_MARK, asset["meta"].get("description") or "")
    return found[1] if found else None


def cluster_name(asset: Json) -> str | None:
    """The name of its claim or Secret in Kubernetes."""
    spec, reported = asset.get("spec") or {}, (asset.get("clusterInfo") or {}).get("resources") or [{}]
    name: str | None = spec.get("claimName") or reported[0].get("name") or spec.get("existingSecretName")
    return name


@dataclass(frozen=True)
class Assets:
    """The assets of one kind that a project can use."""

    project: Project
    kind: AssetKind

    def get(self, id_: str) -> Json | None:
        found = self.project.api.find(f"{self.kind.path}/{id_}", statusInfo="true")
        return found if found and not found["meta"].get("deletedAt") else None

    def named(self, name: str) -> Json | None:
        found = [entry for entry in self._list(name=name) if entry["meta"]["name"] == name]
        return min(found, key=lambda entry: _NARROWEST_FIRST.index(entry["meta"]["scope"]), default=None)

    def require(self, name: str) -> Json:
        found = self.named(name)
        if found is None:
            known = did_you_mean(name, (entry["meta"]["name"] for entry in self._list()))
            raise Failure(f"Project {self.project.name} has no {self.kind.noun} {name}. {known}".strip())
        return found

    def own(self, name: str, owner: str) -> Json | None:
        """The one of this name that `owner` made earlier. Somebody else's is a `Failure`."""
        found = self.named(name)
        if found:
            fix = "Choose another name for the deployment or the data source, or use this as an existing one."
            what = f"Project {self.project.name} has a {self.kind.noun} {name}"
            require_ours(mark_of(found), owner, what, fix)
        return found

    def create(self, name: str, scope: str, spec: Json, owner: str) -> Json:
        project = self.project
        within: dict[str, Json] = {
            "project": {"projectId": int(project.id)},
            "department": {"departmentId": project.department_id},
            "cluster": {"clusterId": project.cluster_id},
            "tenant": {},
        }
        meta = {"name": name, "description": _description(owner), "scope": scope, **within[scope]}
        return project.api.create_once(
            self.kind.path, {"meta": meta, "spec": spec}, lambda: self.own(name, owner)
        )

    def name_once_usable(self, id_: str) -> str:
        """`cluster_name`, once the asset has reached the cluster."""
        for _ in polls(_SETTLE_SECONDS):
            asset = self.get(id_)
            if asset is None:
                raise Failure(f"The {self.kind.noun} {id_} has been deleted. Run `up` again.")
            status = asset.get("status") or {}
            reason = status.get("message") or "no reason given"
            state = f"{asset['meta']['name']} is {status.get('status')}: {reason}"
            if self._broken(status):
                raise Failure(f"The {self.kind.noun} {state}")
            if status.get("status") != "Creating" and (name := cluster_name(asset)):
                return name
        raise Failure(f"After {_SETTLE_SECONDS} s the {self.kind.noun} {state}")

    def delete(self, id_: str) -> None:
        for waited in polls(_SETTLE_SECONDS):
            try:
                self.project.api.delete(f"{self.kind.path}/{id_}")
                break
            except Rejected as error:
                # A workload that has just been deleted may still count as a user.
                if error.status != 412 or waited >= _SETTLE_SECONDS:
                    raise
        for _ in polls(_SETTLE_SECONDS):
            if self.get(id_) is None:
                return
        raise Failure(f"The {self.kind.noun} {id_} is still there after its deletion. Try again.")

    def _broken(self, status: Json) -> bool:
        # A shared asset may have issues in somebody else's project.
        ours = [
            issue
            for issue in status.get("issues") or ()
            if issue["scopeType"] != "project" or str(issue["scopeId"]) == self.project.id
        ]
        return status.get("status") == "Failed" or any(issue["issue"] != "NotCreated" for issue in ours)

    def _list(self, **query: str) -> list[Json]:
        listed = self.project.api.call("GET", self.kind.path, None, projectId=self.project.id, **query)
        return [entry for entry in listed.get("entries") or () if not entry["meta"].get("deletedAt")]
