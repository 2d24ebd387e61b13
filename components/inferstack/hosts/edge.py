"""Runs the edge on one of a target's hosts."""

import contextlib
import ipaddress
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import pulumi

from inferstack.edge.addresses import host_and_port
from inferstack.edge.hosting import RunningEdge, Serving
from inferstack.edge.values import Site
from inferstack.errors import Failure, Problem, Refusal, refuse_if_any
from inferstack.hosts.agent.reaching import why_unreachable
from inferstack.hosts.channel import Channel, ssh_connection
from inferstack.hosts.checks import endpoint_is_closed
from inferstack.hosts.description import EDGE_SERVICE, describe_edge
from inferstack.hosts.network import edge_bind, endpoint, must_answer_here
from inferstack.hosts.pool import HostPool
from inferstack.plan.supported import unsupported_edge_keys
from inferstack.spec.edge import Edge
from inferstack.verify.forward import local_port


class HostEdge:
    """An `EdgeHost` for `HaproxyEdge`."""

    def __init__(self, hosts: HostPool) -> None:
        if hosts.in_stack.edge is None:
            raise Refusal(Problem("edge", "has no host to run on.", "Give the HostPool an edge_host."))
        self.hosts, self.host = hosts, hosts.in_stack.edge
        self.bind = edge_bind(hosts.in_stack.target, self.host)
        self.public = not ipaddress.ip_address(self.bind).is_loopback

    def before(self, servings: Sequence[Serving]) -> Self:
        return self

    def site(self, edge: Edge) -> Site:
        refuse_if_any(unsupported_edge_keys(edge, "hosts"))
        address, _ = endpoint(self.hosts.in_stack.target, self.host, edge.port)
        names = dict.fromkeys(filter(None, (address, self.host.address, self.host.private_address)))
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
        target = self.hosts.in_stack.target
        outside = endpoint(target, self.host, edge.port)
        return RunningEdge(
            url=f"{'https' if tls else 'http'}://{host_and_port(*outside)}",
            resources=[running],
            access="inferstack.hosts.edge:reach",
            access_settings={
                "endpoint": list(outside) if must_answer_here(target, self.host) else None,
                "inside": inside,
                "port": edge.port,
                "connection": ssh_connection(target, self.host),
                "privateKey": self.hosts.private_key,
            },
        )


@contextlib.contextmanager
def reach(settings: Mapping[str, Any]) -> Iterator[tuple[str, int]]:
    """As a client would. An endpoint that is not meant for this machine is reached from its own host."""
    inside = (settings["inside"], settings["port"])
    if settings.get("endpoint"):
        address, port = settings["endpoint"]
        if cause := why_unreachable(address, port):
            raise Failure("The edge runs, but {}.\n  {}".format(*endpoint_is_closed(address, port, cause)))
        yield address, port
    elif not settings.get("connection"):
        yield inside
    else:
        with Channel(settings["connection"], settings.get("privateKey")) as channel:
            transport = channel.transport()
            with local_port(
                lambda: transport.open_channel("direct-tcpip", inside, ("", 0), timeout=15)
            ) as port:
                yield "127.0.0.1", port
