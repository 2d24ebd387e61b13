"""What the edge's component takes: the deployments behind it, and a place to run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import pulumi

from inferstack.edge.values import Backend, Site
from inferstack.spec.edge import Edge


@dataclass(frozen=True)
class Serving:
    """A deployment that a target has registered."""

    ready: pulumi.Resource
    """Done once every replica has generated a token."""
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


@dataclass(frozen=True)
class RunningEdge:
    url: pulumi.Input[str]
    resources: Sequence[pulumi.Resource]
    access: str
    """`module:function` of a context manager that takes `access_settings`, waits for the edge to run,
    and yields the host and port at which this machine reaches it. It raises `Failure` if it cannot."""
    access_settings: Mapping[str, Any]


class EdgeHost(Protocol):
    """Runs HAProxy somewhere."""

    def site(self, edge: Edge) -> Site: ...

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
