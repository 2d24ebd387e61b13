"""Plans a whole stack: each deployment, then what they share."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from inferstack.errors import Problem, Refusal
from inferstack.plan.deployment import ResolvedTarget, plan_on_target, resolve_target
from inferstack.plan.lock.values import Lock
from inferstack.plan.models.finder import ModelFinder
from inferstack.plan.ollama import mismatched_contexts
from inferstack.plan.sharing import demand_of, overfull, with_rollout_warning, with_surge
from inferstack.plan.values import DeploymentPlan, StackPlan
from inferstack.spec.base import did_you_mean
from inferstack.spec.deployment import Deployment
from inferstack.spec.stack import NO_SECRETS, Secrets, Stack

MOST_DEPLOYMENTS = 2000
_MOST_SEARCHES_FOR_FIXES = 20


@dataclass(frozen=True)
class Draft:
    """A stack's plan before the rules of its targets and its edge. Refused deployments are left out."""

    plan: StackPlan
    problems: tuple[Problem, ...]
    targets: tuple[str, ...]
    """Those that are in use, and whose hardware is known."""
    has_edge: bool
    """Whether the plan names the edge's target, and has every deployment behind it."""


def draft_plan(
    stack: Stack, directory: Path, stack_name: str | None, lock: Lock | None, secrets: Secrets = NO_SECRETS
) -> Draft:
    if not stack.targets:
        raise Refusal(Problem("targets", "is empty.", "Add one, as prod: {kind: lws, gpu: H100-80GB}."))
    if len(stack.deployments) > MOST_DEPLOYMENTS:
        message = f"has {len(stack.deployments):,} entries, over the limit of {MOST_DEPLOYMENTS:,}."
        raise Refusal(Problem("deployments", message, "Split them over several stacks."))
    problems: list[Problem] = []
    targets = _resolve_targets(stack, problems)
    finder = ModelFinder(directory, lock.models if lock else {}, secrets)
    wanted: dict[str, dict[str, Deployment]] = {name: {} for name in stack.targets}
    for name, spec in stack.deployments.items():
        if where := _target_name(stack, spec.target, f"deployments.{name}.target", problems):
            wanted[where][name] = spec
    planned: dict[str, DeploymentPlan] = {}
    for resolved in targets.values():
        planned |= _plan_target(resolved, wanted[resolved.name], finder, lock, problems)
    plans = {name: planned[name] for name in stack.deployments if name in planned}
    problems += [*mismatched_contexts(plans.values()), *_shared_identities(stack)]
    edge_target = _target_name(stack, stack.edge.target, "edge.target", problems)
    plan = StackPlan(stack, plans, edge_target or next(iter(stack.targets)), name=stack_name or "")
    used = dict.fromkeys([*(it.target_name for it in plans.values()), *filter(None, [edge_target])])
    known = tuple(name for name in used if name in targets)
    return Draft(plan, tuple(problems), known, bool(edge_target) and len(plans) == len(stack.deployments))


def _resolve_targets(stack: Stack, problems: list[Problem]) -> dict[str, ResolvedTarget]:
    targets = {}
    for name, target in stack.targets.items():
        try:
            targets[name] = resolve_target(name, target)
        except Refusal as refusal:
            problems += refusal.problems
    return targets


def _target_name(stack: Stack, given: str | None, path: str, problems: list[Problem]) -> str | None:
    if given in stack.targets or (given is None and len(stack.targets) == 1):
        return given or next(iter(stack.targets))
    if given is None:
        problems.append(
            Problem(path, "is required with several targets.", f"Say {' or '.join(stack.targets)}.")
        )
    else:
        problems.append(Problem(path, f"{given!r} is not a target.", did_you_mean(given, stack.targets)))
    return None


def _plan_target(
    resolved: ResolvedTarget,
    specs: Mapping[str, Deployment],
    finder: ModelFinder,
    lock: Lock | None,
    problems: list[Problem],
) -> dict[str, DeploymentPlan]:
    def attempt(name: str, resolved: ResolvedTarget, seeks_fixes: bool) -> DeploymentPlan | Refusal:
        spec = specs[name]
        locked = lock.deployments.get(spec.identity(name)) if lock else None
        try:
            return plan_on_target(name, spec, resolved, finder, locked, seeks_fixes)
        except Refusal as refusal:
            return refusal

    results = {name: attempt(name, resolved, seeks_fixes=False) for name in specs}
    plans = {name: result for name, result in results.items() if isinstance(result, DeploymentPlan)}
    # Fixes are sought last, so that they leave room for the deployments that did plan.
    shared = replace(resolved, pool=resolved.pool.with_taken(*map(demand_of, plans.values())))
    for name in [name for name in results if name not in plans][:_MOST_SEARCHES_FOR_FIXES]:
        results[name] = attempt(name, shared, seeks_fixes=True)
    problems += [p for result in results.values() if isinstance(result, Refusal) for p in result.problems]
    crowding = list(overfull(resolved, plans))
    problems += crowding
    # A kind's rules may take it that their deployments have a place.
    return (
        {}
        if crowding
        else {name: with_rollout_warning(it) for name, it in with_surge(resolved, plans).items()}
    )


def _shared_identities(stack: Stack) -> Iterator[Problem]:
    for section in ("targets", "deployments"):
        owners: dict[str, str] = {}
        for name, spec in getattr(stack, section).items():
            first_name = getattr(spec, "renamed_from", None)
            other = owners.setdefault(first_name or name, name)
            if other != name:
                message = f"makes {other} and {name} both name their resources {first_name or name}."
                path = f"{section}.{name if first_name else other}.renamedFrom"
                yield Problem(path, message, "Give one of them another name.")
