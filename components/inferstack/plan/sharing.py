"""What the deployments of one target need together, and the room that is left for rollouts."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from inferstack.errors import Problem
from inferstack.kinds import KINDS
from inferstack.plan.deployment import ResolvedTarget
from inferstack.plan.node_pool import Demand, NodePool
from inferstack.plan.remedies import largest_that
from inferstack.plan.values import DeploymentPlan
from inferstack.wording import counted

_MOST_NAMED = 5


def demand_of(plan: DeploymentPlan) -> Demand:
    return Demand(plan.topology.nodes, plan.topology.gpus_per_node, plan.max_replicas)


def overfull(resolved: ResolvedTarget, plans: Mapping[str, DeploymentPlan]) -> Iterator[Problem]:
    pool = resolved.pool
    crowded = pool.with_taken(*map(demand_of, plans.values()))
    if crowded.holds():
        return
    largest = sorted((it for it in plans.values() if it.max_replicas), key=lambda it: -demand_of(it).gpus)
    shares = [
        f"{it.name}: {counted(it.max_replicas, 'replica')} x {counted(it.topology.gpus_per_replica, 'GPU')}"
        for it in largest[:_MOST_NAMED]
    ]
    gpus, nodes = sum(demand.gpus for demand in crowded.taken), crowded.nodes_needed()
    fix = f"Set {pool.path}.nodes {nodes}." if pool.nodes_key == "nodes" else f"List {nodes} hosts."
    fewer = _most_replicas(pool.with_taken(*map(demand_of, largest[1:])), demand_of(largest[0]))
    if fewer and not largest[0].spec.autoscaling:
        fix += f" Or set {largest[0].path}.replicas {fewer}."
    yield Problem(
        f"{pool.path}.{pool.nodes_key}",
        f"the deployments need {counted(gpus, 'GPU')} on {counted(nodes, 'node')} "
        f"({'; '.join(shares)}{'; and more' if largest[_MOST_NAMED:] else ''}), and the pool has "
        f"{counted(pool.nodes or 0, 'node')} of {counted(pool.gpus_per_node, 'GPU')}.",
        fix,
    )


def with_surge(resolved: ResolvedTarget, plans: Mapping[str, DeploymentPlan]) -> dict[str, DeploymentPlan]:
    """One `up` can roll every deployment at once, so each surge needs room of its own."""
    if not (KINDS[resolved.target.kind].surges and resolved.target.pool_nodes):
        return dict(plans)
    pool, surging = resolved.pool.with_taken(*map(demand_of, plans.values())), {}
    for plan in sorted(plans.values(), key=lambda it: it.identity):
        extra = demand_of(plan)._replace(replicas=1)
        if plan.max_replicas and pool.holds(extra):
            pool = pool.with_taken(extra)
            surging[plan.name] = replace(plan, surge_replicas=1)
    return {**plans, **surging}


def with_rollout_warning(plan: DeploymentPlan) -> DeploymentPlan:
    replicas = plan.topology.replicas
    if plan.surge_replicas or not replicas or not KINDS[plan.target.kind].surges:
        return plan
    effect = "an outage until the model has loaded" if replicas == 1 else "one replica down at a time"
    cause = (
        "has no room for a spare replica"
        if plan.target.pool_nodes
        else "sets no `nodes`, so no spare replica is planned"
    )
    warning = f"rollout: an update means {effect}, as targets.{plan.target_name} {cause}."
    return replace(plan, warnings=(*plan.warnings, warning))


def _most_replicas(pool: NodePool, demand: Demand) -> int:
    return largest_that(demand.replicas, lambda replicas: pool.holds(demand._replace(replicas=replicas)))
