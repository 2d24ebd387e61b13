"""The PVC data source and the credential, as Pulumi resources."""

import re

import pulumi
from pulumi import dynamic

from inferstack.errors import Failure
from inferstack.plan.downloads import gib_for_two_revisions
from inferstack.runai.assets import CREDENTIALS, DATA_SOURCES, AssetKind, Assets, mark_of
from inferstack.runai.project import Project
from inferstack.runai.provider import RunaiProvider, common_inputs, hiding_secrets
from inferstack.runai.values import Json
from inferstack.spec.runai import RunaiTarget
from inferstack.spec.scalars import GIB, quantity_bytes

_SMALLEST_GIB = 100
_READ_WRITE_MANY = {"readWriteOnce": False, "readOnlyMany": False, "readWriteMany": True}
_MAKE_ANOTHER = "Run:ai cannot change that. Put the setting back, or set dataSource.name to make another."


class _AssetProvider(RunaiProvider):
    kind: AssetKind

    def observe(self, project: Project, id_: str, props: Json) -> Json | None:
        return props if Assets(project, self.kind).get(id_) else None

    def remove(self, project: Project, id_: str) -> None:
        Assets(project, self.kind).delete(id_)

    def current(self, project: Project, props: Json) -> Json | None:
        assets = Assets(project, self.kind)
        return (
            assets.require(props["name"]) if props["existing"] else assets.own(props["name"], props["owner"])
        )


class DataSourceProvider(_AssetProvider):
    kind = DATA_SOURCES
    fixed = ("name",)
    delete_first = False  # workloads mount the old one until they are replaced

    def vet(self, project: Project, props: Json) -> None:
        assets = Assets(project, self.kind)
        if asset := (assets.require if props["existing"] else assets.named)(props["name"]):
            require_fit(asset, props)

    def make(self, project: Project, props: Json) -> str:
        asset = self.current(project, props)
        if asset is None:
            default_gib = max(gib_for_two_revisions(props["neededBytes"]), _SMALLEST_GIB)
            claim = {"size": props["size"] or f"{default_gib}Gi", "accessModes": _READ_WRITE_MANY}
            if props["storageClass"]:
                claim["storageClass"] = props["storageClass"]
            spec = {"path": props["path"], "existingPvc": False, "claimInfo": claim}
            asset = Assets(project, self.kind).create(props["name"], props["scope"], spec, props["owner"])
        return str(asset["meta"]["id"])

    def change(self, project: Project, id_: str, props: Json) -> None:
        self.vet(project, props)


def require_fit(asset: Json, wanted: Json) -> None:
    """A data source cannot be altered, and replacing it would lose the weights, so a difference fails."""
    name, claim = asset["meta"]["name"], asset["spec"].get("claimInfo") or {}
    size = claim.get("size") or ""
    held = quantity_bytes(size) if re.fullmatch(r"\d+(\.\d+)?[kKMGTP]i?", size) else None
    if held and held < wanted["neededBytes"]:
        raise Failure(
            f"The data source {name} holds {size}, but the weights need "
            f"{wanted['neededBytes'] / GIB:.0f}Gi.\n"
            "  Run:ai cannot enlarge it. Set dataSource.name to make or use a larger one."
        )
    modes = claim.get("accessModes")
    if modes and not modes.get("readWriteMany"):
        raise Failure(
            f"The data source {name} is not ReadWriteMany, so nodes cannot share it.\n  Name another."
        )
    if wanted["existing"]:
        return
    if held and wanted["size"] and quantity_bytes(wanted["size"]) != held:
        raise Failure(f"The data source {name} has size {size}, not {wanted['size']}.\n  {_MAKE_ANOTHER}")
    for key, found in (("storageClass", claim.get("storageClass")), ("scope", asset["meta"]["scope"])):
        if wanted[key] and found and wanted[key] != found:
            raise Failure(f"The data source {name} has {key} {found}, not {wanted[key]}.\n  {_MAKE_ANOTHER}")


def data_source_inputs(target: RunaiTarget, default_name: str, needed_bytes: int) -> Json:
    settings = target.data_source
    return {
        "name": settings.name or default_name,
        "existing": settings.existing,
        "size": settings.size or "",
        "storageClass": target.storage_class or "",
        "scope": settings.scope,
        "path": settings.path,
        "neededBytes": needed_bytes,
    }


class RunaiDataSource(dynamic.Resource, module="inferstack", name="RunaiDataSource"):
    """The data source that `target.data_source` describes. Several `RunaiWorkload`s can share one.

    `needed_bytes` is what their checkpoints take together.
    """

    def __init__(
        self,
        name: str,
        *,
        target: RunaiTarget,
        needed_bytes: int = 0,
        client_secret: pulumi.Input[str] | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        default_name = re.sub(r"[^a-z0-9]+", "-", f"{pulumi.get_stack()}-{name}".lower()).strip("-")
        props = data_source_inputs(target, default_name, needed_bytes)
        kept = target.data_source.retain or target.data_source.existing
        keep = pulumi.ResourceOptions(retain_on_delete=kept)
        super().__init__(
            DataSourceProvider(),
            name,
            {**common_inputs(name, target, client_secret, outlives_state=kept), **props},
            hiding_secrets(pulumi.ResourceOptions.merge(keep, opts)),
        )


class CredentialProvider(_AssetProvider):
    kind = CREDENTIALS
    fixed = ("name", "existing", "key", "value")  # the API can change only a credential's metadata

    def vet(self, project: Project, props: Json) -> None:
        if props["existing"]:
            self.current(project, props)

    def make(self, project: Project, props: Json) -> str:
        assets, asset = Assets(project, self.kind), self.current(project, props)
        # One that is taken over is in use, and so cannot be made again.
        if asset and (props["existing"] or mark_of(asset) != props["owner"]):
            return str(asset["meta"]["id"])
        if asset:  # left by an interrupted run, with a value that cannot be read back
            assets.delete(asset["meta"]["id"])
        spec = {"keyValuePairs": [{"key": props["key"], "value": props["value"].strip()}]}
        return str(assets.create(props["name"], "project", spec, props["owner"])["meta"]["id"])


class RunaiCredential(dynamic.Resource, module="inferstack", name="RunaiCredential"):
    """A generic secret of the project, with `value` under `key`. Without `value`, an existing one."""

    def __init__(
        self,
        name: str,
        *,
        target: RunaiTarget,
        credential_name: str,
        key: str,
        value: pulumi.Input[str] | None = None,
        client_secret: pulumi.Input[str] | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        props = {
            **common_inputs(name, target, client_secret),
            "name": credential_name,
            "existing": value is None,
            "key": key,
            "value": None if value is None else pulumi.Output.secret(value),
        }
        keep = pulumi.ResourceOptions(retain_on_delete=value is None)
        super().__init__(
            CredentialProvider(), name, props, hiding_secrets(pulumi.ResourceOptions.merge(keep, opts))
        )
