"""A stack's plan, once the rules of its targets and its edge have passed it."""

from dataclasses import replace
from importlib import import_module
from pathlib import Path

from inferstack.edge import rules as edge_rules
from inferstack.errors import refuse_if_any
from inferstack.kinds import Findings
from inferstack.plan.lock.file import read_stack_lock
from inferstack.plan.lock.values import Lock
from inferstack.plan.planner import draft_plan
from inferstack.plan.values import StackPlan
from inferstack.spec.load import load_stack, stack_name_of
from inferstack.spec.stack import NO_SECRETS, Secrets, Stack

# By name, so that a plan loads only those of its own kinds.
_RULES = {
    "lws": "inferstack.kubernetes.lws.rules",
    "kserve": "inferstack.kubernetes.kserve.rules",
    "runai": "inferstack.runai.rules",
    "hosts": "inferstack.hosts.rules",
}


def plan_file(path: Path) -> StackPlan:
    return plan_stack(load_stack(path), path.parent, stack_name_of(path))


def plan_stack(
    stack: Stack, directory: Path, stack_name: str | None = None, secrets: Secrets = NO_SECRETS
) -> StackPlan:
    """Plans `stack`. `directory` holds the lock file, and is what relative paths start from."""
    return plan_with_lock(
        stack, directory, stack_name, read_stack_lock(stack, directory, stack_name), secrets
    )


def plan_with_lock(
    stack: Stack, directory: Path, stack_name: str | None, lock: Lock | None, secrets: Secrets = NO_SECRETS
) -> StackPlan:
    draft = draft_plan(stack, directory, stack_name, lock, secrets)
    rules = {name: import_module(_RULES[stack.targets[name].kind]) for name in draft.targets}
    findings: list[Findings] = [module.check(draft.plan, name) for name, module in rules.items()]
    if draft.has_edge:
        findings.append(edge_rules.check(draft.plan))
    refuse_if_any([*draft.problems, *(problem for found in findings for problem in found.problems)])
    return _with_findings(draft.plan, findings)


def _with_findings(plan: StackPlan, findings: list[Findings]) -> StackPlan:
    warnings = {name: list(it.warnings) for name, it in plan.deployments.items()}
    for name, warning in (pair for found in findings for pair in found.warnings):
        warnings[name].append(warning)
    return replace(
        plan,
        deployments={
            name: replace(it, warnings=tuple(dict.fromkeys(warnings[name])))
            for name, it in plan.deployments.items()
        },
        notes=tuple(dict.fromkeys(note for found in findings for note in found.notes)),
    )
