"""A volume claim that outlives its stack.

The provider's own resource will not do. From 4.29 it refuses to create a claim that was retained, and
in any version it would try to shrink one.
"""

import secrets
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import pulumi
from pulumi import dynamic

from inferstack.errors import Failure
from inferstack.kubernetes.api_error import if_allowed
from inferstack.kubernetes.guard import connect
from inferstack.kubernetes.manifests.names import Manifest
from inferstack.kubernetes.storage_classes import class_fault, other_storage
from inferstack.resources.dynamic import has_unknowns, whole_numbers, without_traceback

if TYPE_CHECKING:
    from inferstack.kubernetes.api import ClusterApi

_KIND = ("v1", "PersistentVolumeClaim")
_INPUTS = ("access", "claim", "manifest", "retain", "minimumBytes", "spansNodes", "stack")
_REMOVAL_SECONDS = 60
_MADE_FOR = "inferstack.io/made-for"


def _bytes(quantity: str) -> int:
    from kubernetes.utils import parse_quantity

    return int(parse_quantity(quantity))


def _requested(claim: Manifest) -> str:
    return str(claim["spec"]["resources"]["requests"]["storage"])


def _require_provisioner(api: "ClusterApi", manifest: Manifest) -> None:
    wanted, (mode,) = _class(manifest), manifest["spec"]["accessModes"]
    classes = if_allowed(api.list, "storage.k8s.io/v1", "StorageClass")
    fault = None if classes is None else class_fault(classes, wanted, mode)
    # A volume that was made by hand needs no provisioner, and its class needs no object.
    volumes = if_allowed(api.list, "v1", "PersistentVolume") if fault else None
    if volumes is not None and not any(
        _class(it) == wanted and mode in it["spec"]["accessModes"] for it in volumes
    ):
        raise Failure(
            f"Claim {manifest['metadata']['name']} cannot be made. {fault}\n  {other_storage(classes or [])}"
        )


def _is_empty(claim: Manifest) -> bool:
    return claim.get("status", {}).get("phase") == "Pending" and not claim["spec"].get("volumeName")


def _is_unlike(live: Manifest, manifest: Manifest) -> bool:
    """An unbound claim cannot grow either."""
    same_class = (
        _class(manifest) in (None, _class(live))
        and live["spec"]["accessModes"] == manifest["spec"]["accessModes"]
    )
    return not same_class or _bytes(_requested(manifest)) > _bytes(_requested(live))


def _remove_empty(api: "ClusterApi", live: Manifest) -> None:
    """The precondition fails if it has been bound meanwhile."""
    name, deadline = live["metadata"]["name"], time.monotonic() + _REMOVAL_SECONDS
    unchanged = {"preconditions": {"resourceVersion": live["metadata"]["resourceVersion"]}}
    api.request("DELETE", api.path(*_KIND, name), unchanged)
    while api.get(*_KIND, name) and time.monotonic() < deadline:
        time.sleep(0.5)


def _class(claim: Manifest) -> str | None:
    return claim["spec"].get("storageClassName") or None


def _require_same_class(live: Manifest, manifest: Manifest) -> None:
    if _class(manifest) not in (None, _class(live)):
        raise Failure(
            f"Claim {live['metadata']['name']} has storage class {_class(live)}, which cannot change to "
            f"{_class(manifest)}. Name that class, or delete the claim and with it the weights."
        )


def _reconcile(api: "ClusterApi", live: Manifest, manifest: Manifest) -> Manifest:
    name, wants = live["metadata"]["name"], manifest["spec"]
    _require_same_class(live, manifest)
    if _bytes(_requested(manifest)) <= _bytes(_requested(live)):
        return live
    try:
        return api.patch(*_KIND, name, {"spec": {"resources": wants["resources"]}})
    except Failure as error:
        raise Failure(
            f"Claim {name} cannot grow from {_requested(live)} to {_requested(manifest)}: {error}\n"
            f"  Set cache.size to {_requested(live)}, or delete the claim and with it the weights."
        ) from None


def _require_class_kept(olds: Mapping[str, Any], news: Mapping[str, Any]) -> None:
    """In the preview, and so before anything else changes."""
    if olds.get("manifest") and news.get("manifest") and _class(olds["manifest"]) != _class(news["manifest"]):
        try:
            live = connect(news["access"]).get(*_KIND, news["claim"])
        except Failure:
            live = olds["manifest"] if _class(olds["manifest"]) else None  # a preview needs no cluster
        if live and not _is_empty(live):
            _require_same_class(live, news["manifest"])


def _made_for(claim: Manifest) -> str | None:
    return claim["metadata"].get("annotations", {}).get(_MADE_FOR) or None


def _require_ours(api: "ClusterApi", live: Manifest, stack: str) -> None:
    """A claim outlives the state, so it goes by the project's and the stack's names."""
    if _made_for(live) not in (None, stack):
        name = live["metadata"]["name"]
        raise Failure(
            f"Claim {name} in namespace {api.namespace} holds the models of {_made_for(live)}.\n"
            f"  Set another namespace, or share it with cache.existingClaim: {name}."
        )


def _ensure(props: Mapping[str, Any], *, adopts: bool) -> None:
    """`adopts` is for a claim that the state has already, whose project or stack may have been renamed."""
    api, name, manifest = connect(props["access"]), props["claim"], props.get("manifest")
    live = api.get(*_KIND, name)
    if live and "deletionTimestamp" in live["metadata"]:
        raise Failure(f"Claim {name} is being deleted. Delete the pods that still use it, and try again.")
    if manifest:
        manifest = {
            **manifest,
            "metadata": {**manifest["metadata"], "annotations": {_MADE_FOR: props["stack"]}},
        }
        if live and not adopts:
            _require_ours(api, live, props["stack"])
        if not live or _is_empty(live):
            _require_provisioner(api, manifest)
        if live and _is_empty(live) and _is_unlike(live, manifest):
            _remove_empty(api, live)
            live = None
        live = _reconcile(api, live, manifest) if live else api.create(manifest)
        if _made_for(live) != props["stack"]:
            api.patch(*_KIND, name, {"metadata": {"annotations": manifest["metadata"]["annotations"]}})
    if live is None:
        raise Failure(f"Namespace {api.namespace} has no claim {name}. Create it, or check its name.")
    modes = live["spec"]["accessModes"]
    if props["spansNodes"] and not {"ReadWriteMany", "ReadOnlyMany"} & set(modes):
        raise Failure(
            f"Claim {name} is {modes[0]}, but pods on more than one node mount it. "
            "Use a ReadWriteMany claim or cache.mode: perPod, or set the target's nodes to 1 if it has one."
        )
    size = max(_requested(live), live.get("status", {}).get("capacity", {}).get("storage", "0"), key=_bytes)
    if _bytes(size) < props["minimumBytes"]:
        raise Failure(
            f"Claim {name} holds {size}, and the models take {props['minimumBytes'] / 1e9:.1f} GB. "
            "Enlarge it. If it holds more than it declares, say how much in cache.size."
        )


class _Provider(dynamic.ResourceProvider):
    def create(self, props: dict[str, Any]) -> dynamic.CreateResult:
        with without_traceback():
            _ensure(whole_numbers(props), adopts=False)
        return dynamic.CreateResult(secrets.token_hex(8), props)

    def update(self, _id: str, olds: dict[str, Any], news: dict[str, Any]) -> dynamic.UpdateResult:
        with without_traceback():
            _ensure(whole_numbers(news), adopts=bool(olds.get("manifest")))
        return dynamic.UpdateResult(news)

    def diff(self, _id: str, olds: dict[str, Any], news: dict[str, Any]) -> dynamic.DiffResult:
        if any(has_unknowns(news.get(key)) for key in _INPUTS):
            return dynamic.DiffResult(changes=True)
        if (olds["claim"], olds["access"]["namespace"]) != (news["claim"], news["access"]["namespace"]):
            return dynamic.DiffResult(changes=True, replaces=["claim"])
        if any(olds.get(key) != news.get(key) for key in _INPUTS):
            with without_traceback():
                _require_class_kept(olds, news)
            return dynamic.DiffResult(changes=True)
        try:
            return dynamic.DiffResult(changes=connect(news["access"]).get(*_KIND, news["claim"]) is None)
        except Failure:
            return dynamic.DiffResult(changes=False)

    def delete(self, _id: str, props: dict[str, Any]) -> None:
        if not props["retain"]:
            with without_traceback():
                api = connect(props["access"])
                live = api.get(*_KIND, props["claim"])
                if live and _made_for(live) in (None, props.get("stack")):
                    api.delete(*_KIND, props["claim"])


class Claim(dynamic.Resource, module="inferstack", name="Claim"):
    """With `manifest`, made where it is missing and enlarged where it is smaller. Without, only checked."""

    def __init__(
        self,
        name: str,
        *,
        access: Mapping[str, Any],
        claim: pulumi.Input[str],
        manifest: Manifest | None = None,
        retain: bool = True,
        minimum_bytes: int = 0,
        spans_nodes: bool = False,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        stack = f"{pulumi.get_project()}/{pulumi.get_stack()}"
        values = (
            dict(access),
            claim,
            manifest,
            retain or manifest is None,
            minimum_bytes,
            spans_nodes,
            stack,
        )
        super().__init__(_Provider(), name, dict(zip(_INPUTS, values, strict=True)), opts)
