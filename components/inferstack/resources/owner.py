"""The id by which a stack's state marks everything that it makes."""

import getpass
import secrets
import socket
from functools import lru_cache
from pathlib import Path
from typing import Any

import pulumi
from pulumi import dynamic
from pulumi.runtime.settings import get_monitor


def this_checkout() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's UID may have no name
        user = "someone"
    return f"{user}@{socket.gethostname()}:{Path.cwd()}"


class _Provider(dynamic.ResourceProvider):
    def create(self, props: dict[str, Any]) -> dynamic.CreateResult:
        return dynamic.CreateResult(secrets.token_hex(6), {**props, "origin": this_checkout()})

    def diff(self, _id: str, _olds: dict[str, Any], _news: dict[str, Any]) -> dynamic.DiffResult:
        return dynamic.DiffResult(changes=False)


class _Owner(dynamic.Resource, module="inferstack", name="Owner"):
    origin: pulumi.Output[str]


def stack_owner() -> pulumi.Output[dict[str, str]]:
    """The `Owner` of all that this program makes."""
    return _owner_of_run(get_monitor())


@lru_cache(maxsize=1)
def _owner_of_run(_monitor: object) -> pulumi.Output[dict[str, str]]:
    """One process may run several programs in turn."""
    resource = _Owner(_Provider(), "inferstack", {"origin": None})
    stack = f"stack {pulumi.get_stack()} of project {pulumi.get_project()}"
    return pulumi.Output.all(resource.id, resource.origin).apply(
        lambda known: {"id": known[0], "name": f"{stack}, first deployed from {known[1]}"}
    )
