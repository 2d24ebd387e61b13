"""The resource that puts one unit on one host, and takes it off again."""

import re
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pulumi
from pulumi import dynamic

from inferstack.errors import Failure
from inferstack.hosts.agent.service import home
from inferstack.hosts.channel import Channel, shell_line, ssh_connection, standard_input, with_private_key
from inferstack.hosts.description import Description, as_text
from inferstack.resources.dynamic import without_traceback
from inferstack.spec.hosts import Host, HostsTarget

_IDENTITY = ("inferstack", "stack", "unit", "target", "host")


class _LocalProvider(dynamic.ResourceProvider):
    def create(self, props: dict[str, Any]) -> dynamic.CreateResult:
        return dynamic.CreateResult(secrets.token_hex(8), self._run("apply", props))

    def update(self, _id: str, _olds: dict[str, Any], news: dict[str, Any]) -> dynamic.UpdateResult:
        return dynamic.UpdateResult(self._run("apply", news))

    def delete(self, _id: str, props: dict[str, Any]) -> None:
        self._run("remove", props, props.get("home"))

    def diff(self, _id: str, olds: dict[str, Any], news: dict[str, Any]) -> dynamic.DiffResult:
        if olds.get("home") not in (None, str(home())) and Path(olds["home"], olds["folder"]).exists():
            with without_traceback():
                raise Failure(
                    f"This stack's services are in {olds['home']}, and INFERSTACK_HOME now means {home()}.\n"
                    "  Set it to the former. To move them, run `make down` first."
                )
        changed = any(olds.get(key) != news.get(key) for key in ("description", "request"))
        replaces = ["folder"] if olds["folder"] != news["folder"] else []
        return dynamic.DiffResult(changes=changed, replaces=replaces, delete_before_replace=True)

    def _run(self, verb: str, props: dict[str, Any], recorded_home: str | None = None) -> dict[str, Any]:
        where = recorded_home or str(home())
        with without_traceback():
            Channel(None).ask(verb, props["description"], **props["request"], home=where)
        return {**props, "home": where}


class LocalHost(dynamic.Resource, module="inferstack", name="LocalHost"):
    def __init__(self, name: str, props: dict[str, Any], opts: pulumi.ResourceOptions) -> None:
        hidden = pulumi.ResourceOptions(additional_secret_outputs=["request"])
        super().__init__(_LocalProvider(), name, props, pulumi.ResourceOptions.merge(opts, hidden))


def host_name(prefix: str, host: Host) -> str:
    """By address, never by position in the list, so that one host's leaving renames no other."""
    return f"{prefix}-{re.sub(r'[^a-z0-9.]+', '-', host.label)}"


def register_unit(
    name: str,
    target: HostsTarget,
    host: Host,
    description: Description,
    request: Mapping[str, Any],
    private_key: pulumi.Input[str] | None,
    opts: pulumi.ResourceOptions,
) -> pulumi.Resource:
    text, hidden = as_text(description), pulumi.Output.secret(dict(request))
    identity = {key: description[key] for key in _IDENTITY}
    connection = ssh_connection(target, host)
    if connection is None:
        return LocalHost(name, {"description": text, "folder": description["stack"], "request": hidden}, opts)
    from pulumi_command import remote

    # The folder and the user say where the unit lives. A replacement must delete first, or the old
    # delete would run after the new create.
    first = pulumi.ResourceOptions(delete_before_replace=True)
    return remote.Command(
        name,
        connection=_arguments(remote.ConnectionArgs, with_private_key(connection, private_key)),
        create=shell_line("apply", text),
        delete=shell_line("remove", as_text({**identity, "ranks": [], "proxies": []})),
        stdin=hidden.apply(standard_input),
        triggers=[description["stack"], connection["user"]],
        add_previous_output_in_env=False,
        opts=pulumi.ResourceOptions.merge(opts, first),
    )


def _arguments(kind: Any, connection: Mapping[str, Any]) -> Any:
    from pulumi_command import remote

    given = {re.sub("([A-Z])", r"_\1", key).lower(): value for key, value in connection.items()}
    if "proxy" in given:
        given["proxy"] = _arguments(remote.ProxyConnectionArgs, given["proxy"])
    return kind(**given)
