"""Keeps a stack in the cluster that it began in, and away from what other stacks own there.

`destroy` runs no program and deletes in reverse order. So a `ClusterGuard` comes before every object,
for `up`, and a `ClusterSeal` after each batch of them, for `destroy`. Both work from the state alone.
"""

import secrets
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pulumi
from pulumi import dynamic

from inferstack.errors import Failure
from inferstack.kubernetes.api_error import ApiError, if_allowed
from inferstack.kubernetes.identity import cluster_marks, require_same_cluster
from inferstack.kubernetes.ledger import Ledger, ObjectId, object_id, require_no_owner
from inferstack.kubernetes.manifests.names import STACK, Manifest
from inferstack.resources.dynamic import has_unknowns, resolve, without_traceback
from inferstack.resources.owner import stack_owner

if TYPE_CHECKING:
    from inferstack.kubernetes.api import ClusterApi

_GUARD_INPUTS = ("access", "namespaceObject", "requires", "exclusive", "owner", "target", "targets")
_OWNERS_OF_THIS_RUN: set[str] = set()
"""The `up` that gives a state its owner may also delete a seal from before."""


def connect(access: Mapping[str, Any]) -> "ClusterApi":
    # The client takes a second to import, which a program and a first preview can do without.
    api: ClusterApi = resolve("inferstack.kubernetes.api:ClusterApi").from_settings(access)
    return api


def _marks(api: "ClusterApi", remembered: Mapping[str, str] | None = None) -> dict[str, str]:
    found = cluster_marks(api)
    if remembered:
        require_same_cluster(remembered, found)
    return found


def _names(props: Mapping[str, Any]) -> list[ObjectId]:
    return [object_id(item["apiVersion"], item["kind"], item["name"]) for item in props.get("exclusive", ())]


def _has_moved(props: Mapping[str, Any], olds: Mapping[str, Any]) -> bool:
    return bool(olds) and olds["access"]["namespace"] != props["access"]["namespace"]


def _ledger_in(namespace: str, props: Mapping[str, Any]) -> Ledger:
    return Ledger(connect({**props["access"], "namespace": namespace}), props["owner"])


def _obstacles(ledger: Ledger, props: Mapping[str, Any], olds: Mapping[str, Any]) -> list[str]:
    found = [
        f"The cluster has no {need['kind']} CRD ({need['apiVersion']}). {need['fix']}"
        for need in props["requires"]
        if not ledger.api.serves(need["apiVersion"], need["kind"])
    ]
    for former in () if olds else sorted(ledger.targets - {*props["targets"]}):
        found.append(
            f"Target {props['target']} is new, and target {former} has left the same namespace. "
            "As a rename, this would change the endpoint and abandon the model cache.\n"
            f"  Set renamedFrom: {former} on it. To start afresh, keep {former} in the file for one `up`."
        )
    stack = props["namespaceObject"]["metadata"]["labels"][STACK]
    if _has_moved(props, olds):
        # A move deletes what is in the old namespace, which must therefore still be ours.
        left = _ledger_in(olds["access"]["namespace"], props)
        left.require_none_is_anothers(_names(olds))
        return found + ledger.obstacles(_names(props), stack, ())
    # A state that has had no owner lists fewer names than it made.
    earlier = _names(olds) + _names(props) * bool(olds and "owner" not in olds)
    return found + ledger.obstacles(_names(props), stack, earlier)


def _ensure_namespace(ledger: Ledger, wanted: Manifest) -> None:
    api, labels = ledger.api, wanted["metadata"]["labels"]
    live = api.get("v1", "Namespace", api.namespace)
    if live is None:
        try:
            api.create(wanted)
        except Failure:
            if not api.get("v1", "Namespace", api.namespace):  # another target may have been quicker
                raise
    elif "deletionTimestamp" in live["metadata"]:
        raise Failure(f"Namespace {api.namespace} is being deleted. Wait for that, or use another.")
    elif live["metadata"].get("labels", {}).get(STACK) == labels[STACK] and ledger.is_oldest:
        api.patch("v1", "Namespace", api.namespace, {"metadata": {"labels": labels}})


def _require_objects(api: "ClusterApi", needs: Sequence[Mapping[str, str]]) -> None:
    for need in (each for each in needs if "name" in each):
        found = if_allowed(api.list, need["apiVersion"], need["kind"])
        if found is not None and need["name"] not in (names := [it["metadata"]["name"] for it in found]):
            raise Failure(
                f"Namespace {api.namespace} has no {need['kind']} {need['name']}. "
                f"It has: {', '.join(names) or 'none'}.\n  Create it there, or name another."
            )


class _GuardProvider(dynamic.ResourceProvider):
    def create(self, props: dict[str, Any]) -> dynamic.CreateResult:
        return dynamic.CreateResult(secrets.token_hex(8), self._prepare(props, {}))

    def update(self, _id: str, olds: dict[str, Any], news: dict[str, Any]) -> dynamic.UpdateResult:
        return dynamic.UpdateResult(self._prepare(news, olds))

    def diff(self, _id: str, olds: dict[str, Any], news: dict[str, Any]) -> dynamic.DiffResult:
        if has_unknowns(news.get("access")):
            return dynamic.DiffResult(changes=True)
        try:
            api = connect(news["access"])
            found = cluster_marks(api)
            lacking = not all(api.serves(need["apiVersion"], need["kind"]) for need in news["requires"])
            _OWNERS_OF_THIS_RUN.add(olds.get("owner", {}).get("id", ""))
            unheld = "owner" not in olds or news["target"] not in Ledger(api, olds["owner"]).entries
        except Failure:
            # A preview needs no cluster. An `up` comes to `update`, and fails there.
            return dynamic.DiffResult(changes=True)
        with without_traceback():
            require_same_cluster(olds["marks"], found)
        # Users reach one cluster at different addresses and with different rights; neither is a change.
        own = f"namespace/{api.namespace}"
        moved = found.get(own) != olds["marks"].get(own)
        edited = any(olds.get(key) != news.get(key) for key in _GUARD_INPUTS)
        return dynamic.DiffResult(changes=moved or lacking or unheld or edited)

    def delete(self, _id: str, props: dict[str, Any]) -> None:
        if "owner" in props:
            with without_traceback():
                for namespace in {props["access"]["namespace"], *props["left"]}:
                    _ledger_in(namespace, props).release(props["target"])

    def read(self, id_: str, props: dict[str, Any]) -> dynamic.ReadResult:
        with without_traceback():
            _marks(connect(props["access"]), props["marks"])
        return dynamic.ReadResult(id_, props)

    def _prepare(self, props: dict[str, Any], olds: Mapping[str, Any]) -> dict[str, Any]:
        with without_traceback():
            api = connect(props["access"])
            _marks(api, olds.get("marks"))
            ledger = Ledger(api, props["owner"])
            _OWNERS_OF_THIS_RUN.add(ledger.owner["id"])
            obstacles = _obstacles(ledger, props, olds)
            if obstacles:
                raise Failure("\n".join(obstacles))
            try:
                _ensure_namespace(ledger, props["namespaceObject"])
            except ApiError as error:
                # A tenant may have a namespace without the right to read or label it.
                if error.status != 403 or not api.get("v1", "ServiceAccount", "default"):
                    raise Failure(
                        f"{error}\n  Have namespace {api.namespace} made, or name another."
                    ) from None
            _require_objects(api, props["requires"])
            left = set(olds.get("left", ()))
            if _has_moved(props, olds):
                left.add(olds["access"]["namespace"])
                _ledger_in(olds["access"]["namespace"], props).hold(props["target"], [], _names(olds))
            ledger.hold(props["target"], _names(props), () if _has_moved(props, olds) else _names(olds))
            return {**props, "marks": _marks(api), "left": sorted(left)}


class ClusterGuard(dynamic.Resource, module="inferstack", name="ClusterGuard"):
    """Remembers the cluster, checks that it has the `requires` APIs, and makes a missing namespace.

    The namespace is never deleted, because the model cache would go with it. The names of the `exclusive`
    objects go into the ledger. `targets` names every target in the stack's settings.
    """

    marks: pulumi.Output[dict[str, str]]

    def __init__(
        self,
        name: str,
        *,
        access: Mapping[str, Any],
        namespace: Manifest,
        requires: Sequence[Mapping[str, str]],
        exclusive: Sequence[Mapping[str, str]],
        targets: Sequence[str],
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        values = (
            dict(access),
            namespace,
            list(requires),
            list(exclusive),
            stack_owner(),
            name,
            list(targets),
        )
        props = {**dict(zip(_GUARD_INPUTS, values, strict=True)), "marks": None}
        super().__init__(_GuardProvider(), name, props, opts)
        self.plain_access = dict(access)


class _SealProvider(dynamic.ResourceProvider):
    def create(self, props: dict[str, Any]) -> dynamic.CreateResult:
        return dynamic.CreateResult(secrets.token_hex(8), props)

    def update(self, _id: str, _olds: dict[str, Any], news: dict[str, Any]) -> dynamic.UpdateResult:
        return dynamic.UpdateResult(news)

    def diff(self, _id: str, olds: dict[str, Any], news: dict[str, Any]) -> dynamic.DiffResult:
        known = [key for key in ("access", "marks") if not has_unknowns(news.get(key))]
        return dynamic.DiffResult(changes="owner" not in olds or any(olds[key] != news[key] for key in known))

    def delete(self, _id: str, props: dict[str, Any]) -> None:
        with without_traceback():
            api = connect(props["access"])
            _marks(api, props["marks"])
            if "owner" in props:
                Ledger(api, props["owner"]).require_not_taken_over()
            else:
                require_no_owner(api, but=_OWNERS_OF_THIS_RUN)


class ClusterSeal(dynamic.Resource, module="inferstack", name="ClusterSeal"):
    """Holds what it depends on, by refusing to be deleted in the wrong cluster or after a take-over."""

    def __init__(self, name: str, guard: ClusterGuard, opts: pulumi.ResourceOptions) -> None:
        props = {"access": guard.plain_access, "marks": guard.marks, "owner": stack_owner()}
        super().__init__(_SealProvider(), name, props, opts)
