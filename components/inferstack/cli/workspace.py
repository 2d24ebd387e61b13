"""What the commands that reach a stack's targets share: its plan, secrets and operations."""

import functools
import json
from pathlib import Path

from inferstack.checks.planning import plan_stack
from inferstack.cli.arguments import qualified_name
from inferstack.errors import Failure, Problem, Refusal
from inferstack.hosts.references import with_referenced_hosts
from inferstack.operations import Workspace
from inferstack.plan.values import DeploymentPlan
from inferstack.spec.base import did_you_mean
from inferstack.spec.documents import read_yaml
from inferstack.spec.hosts import StackOutput
from inferstack.spec.load import load_stack, stack_name_of
from inferstack.spec.stack import PLANNING_SECRETS, ambient_secret
from inferstack.toolchain.old_copy import copy_of
from inferstack.toolchain.programs import run
from inferstack.toolchain.pulumi import pulumi_environment
from inferstack.toolchain.stack_file import secrets_in
from inferstack.toolchain.state import StackState


class StoredSecrets:
    """Of a stack file. Pulumi is run only for one that is set."""

    def __init__(self, file: Path) -> None:
        self._file, self._name = file.absolute(), stack_name_of(file) or "dev"
        self.get = functools.cache(self._read)

    @functools.cached_property
    def _state(self) -> StackState:
        return StackState(self._file.parent, qualified_name(self._name))

    def pulumi(self, *arguments: str) -> str:
        return run(
            ["pulumi", *arguments], env=self._state.environment(pulumi_environment()), cwd=self._file.parent
        )

    def _read(self, key: str) -> str | None:
        files = (self._state.stack_file, copy_of(self._state.stack_file))
        if any(f"inferstack:{key}" in secrets_in(each) for each in files):
            return self.pulumi(
                "config", "get", f"inferstack:{key}", "--stack", self._state.stack
            ).removesuffix("\n")
        return ambient_secret(key)


def open_workspace(file: Path) -> Workspace:
    path, secrets = file.absolute(), StoredSecrets(file)
    stack, name = load_stack(path), stack_name_of(path) or "dev"
    pulumi, secret = secrets.pulumi, secrets.get

    def output(source: StackOutput) -> object:
        return json.loads(pulumi("stack", "output", "--json", "--stack", source.stack)).get(source.output)

    plan = plan_stack(
        with_referenced_hosts(stack, output),
        path.parent,
        name,
        {key: secret(key) for key in PLANNING_SECRETS},
    )
    return Workspace(plan, _project_name(path.with_name("Pulumi.yaml")), name, path.parent, secret)


def chosen_deployment(workspace: Workspace, name: str | None) -> DeploymentPlan:
    plans = workspace.plan.deployments
    if name is None and len(plans) == 1:
        return next(iter(plans.values()))
    if name is None or name not in plans:
        message = (
            "must be named: the stack does not have exactly one." if name is None else f"{name} is not one."
        )
        raise Refusal(Problem("DEPLOYMENT", message, did_you_mean(name or "", plans)))
    return plans[name]


def require_within(flag: str, value: int, count: int) -> None:
    if not 0 <= value < count:
        fix = f"Choose 0 to {count - 1}." if count else "Raise replicas first."
        raise Refusal(Problem(flag, f"{value} is not among the {count} that there are.", fix))


def _project_name(path: Path) -> str:
    project = read_yaml(path) if path.exists() else {"name": "inferstack"}
    if not isinstance(project, dict) or "name" not in project:
        raise Failure(f"{path} does not name the project.")
    return str(project["name"])
