"""What the edge refuses in a plan, or warns of. Whether it can reach a target is that kind's own rule."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from inferstack.edge.models import name_problems
from inferstack.edge.planned import planned_backend
from inferstack.edge.pools import served_name_problems
from inferstack.errors import Problem
from inferstack.kinds import KINDS, Findings
from inferstack.plan.supported import unsupported_edge_keys
from inferstack.plan.values import DeploymentPlan, StackPlan
from inferstack.spec.base import did_you_mean
from inferstack.spec.edge import Edge

Pools = Mapping[str, Sequence[DeploymentPlan]]


def check(plan: StackPlan) -> Findings:
    pools: dict[str, list[DeploymentPlan]] = {}
    for deployment in plan.deployments.values():
        if KINDS[deployment.target.kind].behind_edge:
            pools.setdefault(deployment.served_name, []).append(deployment)
    edge = plan.spec.edge
    backends = [replace(planned_backend(each), name=each.name) for pool in pools.values() for each in pool]
    problems = [*_place_problems(plan, pools), *_model_problems(edge, pools), *name_problems(backends)]
    for served_name, pool in pools.items():
        problems += served_name_problems(pool[0].name, served_name)
    warnings = [(pool[0].name, warning) for pool in pools.values() for warning in _warnings(edge, pool)]
    return Findings(tuple(problems), tuple(warnings))


def _place_problems(plan: StackPlan, pools: Pools) -> Iterator[Problem]:
    kind = plan.spec.targets[plan.edge_target].kind
    if pools and not KINDS[kind].behind_edge:
        able = next(iter(pools.values()))[0].target_name
        yield Problem(
            "edge.target", f"{plan.edge_target} is {kind}, which runs no edge.", f"Set it to {able}."
        )
    else:
        # Where every deployment bypasses it, no edge runs at all.
        bypassing = [] if pools else [each.target.kind for each in plan.deployments.values()]
        yield from unsupported_edge_keys(plan.spec.edge, next(iter(bypassing), kind))


def _model_problems(edge: Edge, pools: Pools) -> Iterator[Problem]:
    served_as = {deployment.name: served for served, pool in pools.items() for deployment in pool}
    names = [name for pool in pools.values() for each in pool for name in _names(each)]
    for name, key in edge.keys.items():
        for model in key.models or ():
            if model not in names:
                fix = (
                    f"Use its servedName, {served_as[model]}."
                    if model in served_as
                    else did_you_mean(model, names)
                )
                yield Problem(f"edge.keys.{name}.models", f"{model!r} is not a model behind the edge.", fix)
    ollama = [
        name for pool in pools.values() for it in pool if it.spec.engine == "ollama" for name in _names(it)
    ]
    if edge.default_model is not None and edge.default_model not in ollama:
        fix = did_you_mean(edge.default_model, ollama) or "Remove it: /api/inference is for Ollama's models."
        yield Problem("edge.defaultModel", f"{edge.default_model!r} is not a model that Ollama serves.", fix)


def _names(plan: DeploymentPlan) -> tuple[str, ...]:
    return plan.served_name, *plan.spec.aliases, *plan.adapter_names


def _warnings(edge: Edge, pool: Sequence[DeploymentPlan]) -> Iterator[str]:
    name = pool[0].served_name
    running = [deployment for deployment in pool if deployment.max_replicas]
    if running and not any(deployment.spec.weight for deployment in running):
        yield f"Every running deployment of {name} has weight 0, so the edge answers 503 for it."
    if running and not any(
        key.may_use(each) for key in edge.all_keys.values() for it in pool for each in _names(it)
    ):
        yield f"No key may use {name}. Add it to the models of one in edge.keys."
    active = [deployment for deployment in running if deployment.spec.weight and not deployment.spec.backup]
    if edge.balance == "leastconn" and len({deployment.spec.weight for deployment in active}) > 1:
        yield (
            f"With edge.balance: leastconn, idle replicas of {name} take turns whatever their weights. "
            "For a canary, use affinity or roundrobin."
        )
    lengths = {deployment.max_model_len for deployment in active if deployment.max_model_len}
    if len(lengths) > 1:
        yield (
            f"The deployments of {name} differ in maxModelLen, so a request of over {min(lengths)} tokens "
            "works on only some replicas. Give them the same one."
        )
