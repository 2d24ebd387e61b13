"""Holds the names of a component's objects for this state, where no target's guard does."""

import secrets
from collections.abc import Mapping, Sequence
from typing import Any

import pulumi
from pulumi import dynamic

from inferstack.errors import Failure
from inferstack.kubernetes.guard import connect
from inferstack.kubernetes.ledger import OF_A_COMPONENT, Ledger, ObjectId
from inferstack.resources.dynamic import has_unknowns, without_traceback
from inferstack.resources.owner import stack_owner

_INPUTS = ("access", "owner", "stack", "names")


def _hold(id_: str, props: dict[str, Any]) -> dict[str, Any]:
    with without_traceback():
        ledger, names = Ledger(connect(props["access"]), props["owner"]), props["names"]
        # Nothing here can tell whether unmarked objects are this state's, so they are taken to be.
        if obstacles := ledger.obstacles(names, props["stack"], earlier=names):
            raise Failure("\n".join(obstacles))
        ledger.hold(id_, names)
    return props


class _Provider(dynamic.ResourceProvider):
    def create(self, props: dict[str, Any]) -> dynamic.CreateResult:
        id_ = OF_A_COMPONENT + secrets.token_hex(8)
        return dynamic.CreateResult(id_, _hold(id_, props))

    def update(self, id_: str, _olds: dict[str, Any], news: dict[str, Any]) -> dynamic.UpdateResult:
        return dynamic.UpdateResult(_hold(id_, news))

    def diff(self, id_: str, olds: dict[str, Any], news: dict[str, Any]) -> dynamic.DiffResult:
        if any(has_unknowns(news.get(key)) for key in _INPUTS):
            return dynamic.DiffResult(changes=True)
        if olds["access"]["namespace"] != news["access"]["namespace"]:
            return dynamic.DiffResult(changes=True, replaces=["access"])
        try:
            lost = id_ not in Ledger(connect(news["access"]), news["owner"]).entries
        except Failure:
            lost = False  # a preview needs no cluster
        return dynamic.DiffResult(changes=lost or any(olds[key] != news[key] for key in _INPUTS))

    def delete(self, id_: str, props: dict[str, Any]) -> None:
        with without_traceback():
            Ledger(connect(props["access"]), props["owner"]).release(id_)


class Reservation(dynamic.Resource, module="inferstack", name="Reservation"):
    def __init__(
        self,
        name: str,
        *,
        access: Mapping[str, Any],
        stack: str,
        names: Sequence[ObjectId],
        opts: pulumi.ResourceOptions,
    ) -> None:
        values = (dict(access), stack_owner(), stack, list(names))
        super().__init__(_Provider(), name, dict(zip(_INPUTS, values, strict=True)), opts)
