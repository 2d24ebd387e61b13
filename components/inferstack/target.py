"""What the stack asks of a target, whatever its kind."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import pulumi

from inferstack.edge.hosting import EdgeHost, Serving
from inferstack.plan.values import DeploymentPlan, StackPlan


@dataclass(frozen=True)
class Context:
    plan: StackPlan
    directory: Path
    """The folder of the stack file."""
    parent: pulumi.Resource | None = None


class Target(Protocol):
    def serve(self, plan: DeploymentPlan, opts: pulumi.ResourceOptions) -> Serving: ...

    def edge_host(self) -> EdgeHost: ...
