"""Reaches a target through the package of its kind, which is loaded only for a stack that uses it.

Each package has a module `target` and a module `operations`, and each of those a `connect`.
"""

import importlib
from typing import TYPE_CHECKING

from inferstack.operations import Operations, Workspace

if TYPE_CHECKING:
    from inferstack.target import Context, Target

_PACKAGES = {
    "lws": "inferstack.kubernetes.lws",
    "kserve": "inferstack.kubernetes.kserve",
    "runai": "inferstack.runai",
    "hosts": "inferstack.hosts",
}


def connect_target(name: str, context: "Context") -> "Target":
    """Registers what the target's deployments share."""
    package = _PACKAGES[context.plan.spec.targets[name].kind]
    target: Target = importlib.import_module(f"{package}.target").connect(name, context)
    return target


def connect_operations(name: str, workspace: Workspace) -> Operations:
    package = _PACKAGES[workspace.plan.spec.targets[name].kind]
    operations: Operations = importlib.import_module(f"{package}.operations").connect(name, workspace)
    return operations
