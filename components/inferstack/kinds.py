"""The table of target kinds. Adding one is a line here, a model in `spec`, and a package with:

rules       check(plan: StackPlan, target: str) -> Findings               pure
render      render(plan: StackPlan, target: str, stack: str) -> objects   pure; where `Kind.kubernetes`
            backends(the same) -> what the edge is told                   pure; where `Kind.behind_edge`
target      connect(name: str, context: Context) -> Target                registers resources
local       prepare(stack: Stack, target: str, engines: bool) -> providers; only where `Kind.runs_locally`
operations  connect(name: str, workspace: Workspace) -> Operations             doctor, status, logs, restart
"""

import importlib
from dataclasses import dataclass
from types import ModuleType
from typing import Literal

from inferstack.errors import Problem


@dataclass(frozen=True)
class Kind:
    package: str
    kubernetes: bool = False
    """Whether it makes Kubernetes objects, and so renders and needs that provider."""
    surges: bool = False
    """Whether a rollout can start a new replica before it stops an old one."""
    engines: tuple[str, ...] = ("vllm",)
    behind_edge: bool = True
    """Whether its deployments are served through the edge, and it can run one."""
    runs_locally: bool = False
    """Whether it may need programs on the machine where Pulumi runs."""

    def load(self, part: Literal["rules", "render", "target", "local", "operations"]) -> ModuleType:
        # On demand, so that planning never imports a Pulumi SDK.
        return importlib.import_module(f"{self.package}.{part}")


@dataclass(frozen=True)
class Findings:
    """What a kind's own rules say of a plan."""

    problems: tuple[Problem, ...] = ()
    warnings: tuple[tuple[str, str], ...] = ()
    """Pairs of a deployment's name and a warning."""
    notes: tuple[str, ...] = ()


KINDS = {
    "lws": Kind("inferstack.kubernetes.lws", kubernetes=True, surges=True),
    "kserve": Kind("inferstack.kubernetes.kserve", kubernetes=True, surges=True),
    "runai": Kind("inferstack.runai", behind_edge=False),
    "hosts": Kind("inferstack.hosts", engines=("vllm", "ollama"), runs_locally=True),
}
