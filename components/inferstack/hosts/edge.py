"""Runs the edge on one of a target's hosts."""

import contextlib
import ipaddress
import socket
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import pulumi

from inferstack.edge.addresses import host_and_port
from inferstack.edge.hosting import RunningEdge, Serving
from inferstack.edge.values import Site
from inferstack.errors import Problem, Refusal, refuse_if_any
from inferstack.hosts.channel import Channel, ssh_connection
from inferstack.hosts.description import EDGE_SERVICE, describe_edge, edge_bind
from inferstack.hosts.pool import HostPool
from inferstack.plan.supported import unsupported_edge_keys
from inferstack.spec.edge import Edge
from inferstack.verify.forward import local_port

_DIRECT_SECONDS = 3


class HostEdge:
    """An `EdgeHost` for `HaproxyEdge`."""

    def __init__(self, hosts: HostPool) -> None:
        if hosts.in_stack.edge is None:
            raise Refusal(Problem("edge", "has no host to run on.", "Give the HostPool an edge_host."))
        self.hosts, self.host = hosts, hosts.in_stack.edge
        self.bind = edge_bind(hosts.in_stack.target, self.host)
        bound = ipaddress.ip_address(self.bind)
        self.public = not bound.is_loopback
        own = "127.0.0.1" if self.host.is_local else self.host.address
        self.address = own if bound.is_unspecified else self.bind

    def before(self, servings: Sequence[Serving]) -> Self:
        return self

    def site(self, edge: Edge) -> Site:
        refuse_if_any(unsupported_edge_keys(edge, "hosts"))
        names = dict.fromkeys(filter(None, (self.address, self.host.address, self.host.private_address)))
        return Site(self.bind, "127.0.0.1", tuple(names), tls_by_default=self.public)

    def assigned_host(self, name: str, edge: Edge, opts: pulumi.ResourceOptions) -> None:
        """A host's addresses are all in the stack file."""

    def run(
        self,
        name: str,
        edge: Edge,
        *,
        files: Mapping[str, str],
        secret_files: pulumi.Output[dict[str, str]],
        tls: bool,
        opts: pulumi.ResourceOptions,
    ) -> RunningEdge:
        label = self.host.label
        everything = secret_files.apply(lambda hidden: {EDGE_SERVICE: {**files, **hidden}})
        description = describe_edge(self.hosts.in_stack, self.host, edge)
        _, running = self.hosts.run(name, {label: description}, {label: everything}, opts=opts)
        inside = "127.0.0.1" if ipaddress.ip_address(self.bind).is_unspecified else self.bind
        place = {"address": self.address, "inside": inside, "public": self.public, "port": edge.port}
        connection = ssh_connection(self.hosts.in_stack.target, self.host)
        return RunningEdge(
            url=f"{'https' if tls else 'http'}://{host_and_port(self.address, edge.port)}",
            resources=[running],
            access="inferstack.hosts.edge:reach",
            access_settings={**place, "connection": connection, "privateKey": self.hosts.private_key},
        )


@contextlib.contextmanager
def reach(settings: Mapping[str, Any]) -> Iterator[tuple[str, int]]:
    """As a client would, where this machine can; else through SSH."""
    connection, place = settings.get("connection"), (settings["address"], settings["port"])
    if not connection or (settings["public"] and "proxy" not in connection and _answers(place)):
        yield place
        return
    with Channel(connection, settings.get("privateKey")) as channel:
        transport, inside = channel.transport(), (settings["inside"], settings["port"])
        with local_port(lambda: transport.open_channel("direct-tcpip", inside, ("", 0), timeout=15)) as port:
            yield "127.0.0.1", port


def _answers(place: tuple[str, int]) -> bool:
    try:
        socket.create_connection(place, _DIRECT_SECONDS).close()
    except OSError:
        return False
    return True
