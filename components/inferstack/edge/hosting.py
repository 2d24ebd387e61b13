"""What the edge's component takes: the deployments behind it, and a place to run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

import pulumi

from inferstack.edge.values import Backend, Site
from inferstack.errors import Problem, Refusal
from inferstack.spec.edge import Edge


@dataclass(frozen=True)
class Serving:
    """A deployment that a target has registered."""

    ready: pulumi.Resource | None
    """Done once every replica has generated a token. None for a server that runs already."""
    backend: Backend | None
    """None where the deployment bypasses the edge; `endpoint` then says how to call it."""
    credential: pulumi.Input[str] | None = None
    ca_certificate: pulumi.Input[str] | None = None
    endpoint: Mapping[str, pulumi.Input[str]] = field(default_factory=dict)
    """`url`, `authentication` and anything else that a caller needs."""
    owner: pulumi.Input[str] | None = None
    """The id that its replicas answer health checks for."""
    started: pulumi.Resource | None = None
    """Done once its new replicas have generated, where the edge must know them before the old ones stop."""
    edges: list[pulumi.Resource] = field(default_factory=list)
    """With `started`, `ready` waits for these. They must not depend on the deployment as a whole."""
    awake_for: pulumi.Input[str] | None = None
    """Of a deployment that may sleep: its revision. It is awake only in the `up` that brings a new one."""
    proofs: list[pulumi.Resource] = field(default_factory=list)
    """It may sleep once these are done. An edge adds its own."""
    made_by: pulumi.ComponentResource | None = None


def serving_of(given: Serving | Backend | pulumi.ComponentResource, path: str) -> Serving:
    if isinstance(given, Backend):
        return Serving(None, given)
    found = getattr(given, "serving", given)
    found = found() if callable(found) else found
    if not isinstance(found, Serving):
        fix = "Give a LeaderWorkerGroup, KServeRuntime, HostGroup or Backend. Run:ai has its own gateway."
        raise Refusal(Problem(path, f"a {type(given).__name__} cannot be behind the edge.", fix))
    return found


@dataclass(frozen=True)
class RunningEdge:
    url: pulumi.Input[str]
    resources: Sequence[pulumi.Resource]
    access: str
    """`module:function` of a context manager that takes `access_settings`, waits for the edge to run,
    and yields the host and port at which this machine reaches it. It raises `Failure` if it cannot."""
    access_settings: Mapping[str, Any]
    way_in: tuple[str, Mapping[str, Any]] | None = None
    """A watch and its settings, where clients come by another way than `access`. It finds an `address`."""


class EdgeHost(Protocol):
    """Runs HAProxy somewhere."""

    def before(self, servings: Sequence[Serving]) -> Self:
        """This host, with what it takes from the deployments behind it."""

    def site(self, edge: Edge) -> Site: ...

    def assigned_host(self, name: str, edge: Edge, opts: pulumi.ResourceOptions) -> pulumi.Input[str] | None:
        """For a generated certificate: a name or address that is not known until something has been made."""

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
        """Put both sets of files in one folder and run `haproxy -W -db -f haproxy.cfg` in it."""


class HostsEdges(Protocol):
    """A `Cluster`."""

    def edge_host(self, name: str) -> EdgeHost: ...
