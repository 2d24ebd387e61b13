"""What the `lws` kind refuses, or warns of. Pure."""

import re
from collections.abc import Iterator

from inferstack.errors import Problem
from inferstack.kinds import Findings
from inferstack.kubernetes.manifests.footprint import Footprint
from inferstack.kubernetes.manifests.names import object_name
from inferstack.kubernetes.rules import override_problems, shared_findings, unreachable_problems
from inferstack.plan.report import seconds_to_wake
from inferstack.plan.values import DeploymentPlan, StackPlan
from inferstack.spec.kubernetes import KubernetesTarget

_LONGEST_NAME = 50
_KUEUE_READY_SECONDS = 1800


def check(plan: StackPlan, target: str) -> Findings:
    shared, footprint = shared_findings(plan, target), Footprint(plan, target, "")
    problems = [*shared.problems, *unreachable_problems(plan, target), *_name_clashes(footprint)]
    warnings = list(shared.warnings)
    for deployment in footprint.deployments:
        problems += group_problems(deployment)
        warnings += [(deployment.name, warning) for warning in _warnings(deployment, footprint)]
    sleepers, edge = [it for it in footprint.deployments if it.sleeps], plan.spec.targets[plan.edge_target]
    if (
        isinstance(edge, KubernetesTarget)
        and edge.security.network_policy
        and not Footprint(plan, plan.edge_target, "").scrapers
    ):
        fix = f"Set targets.{plan.edge_target}.monitoring, or its security.metricsNamespaces."
        message = "is 0, and no Prometheus may read the edge, whose requests wake it."
        problems += (Problem(f"{it.path}.autoscaling.minReplicas", message, fix) for it in sleepers)
    return Findings(tuple(problems), tuple(warnings), shared.notes)


def group_problems(plan: DeploymentPlan) -> Iterator[Problem]:
    yield from override_problems(plan)
    if len(plan.identity) > _LONGEST_NAME:
        yield Problem(
            plan.path,
            f"{plan.identity} is {len(plan.identity)} characters; LeaderWorkerSet allows {_LONGEST_NAME}.",
            "Shorten it. servedName can keep the name that clients use.",
        )
    if plan.spec.kubernetes.topology_key == "kubernetes.io/hostname" and plan.topology.nodes > 1:
        yield Problem(
            f"{plan.path}.kubernetes.topologyKey",
            f"kubernetes.io/hostname would put all {plan.topology.nodes} pods of a replica on one node.",
            "Name the label of a rack or a block, or remove it.",
        )
    options = plan.spec.kubernetes
    if "admission_timeout_seconds" in options.model_fields_set and not options.queue:
        yield Problem(f"{plan.path}.kubernetes.admissionTimeoutSeconds", "needs a queue.", "Remove it.")
    scaling = plan.spec.autoscaling
    if scaling and scaling.min_replicas and plan.topology.replicas not in (0, scaling.min_replicas):
        message = (
            f"is {scaling.min_replicas}, and replicas, which is the minimum too, is {plan.topology.replicas}."
        )
        yield Problem(f"{plan.path}.autoscaling.minReplicas", message, "Keep one of the two.")
    if scaling and scaling.wake_timeout_seconds and scaling.min_replicas != 0:
        yield Problem(f"{plan.path}.autoscaling.wakeTimeoutSeconds", "needs minReplicas: 0.", "Remove it.")
    if plan.max_replicas < plan.topology.replicas:
        yield Problem(
            f"{plan.path}.autoscaling.maxReplicas",
            f"{plan.max_replicas} is less than replicas, {plan.topology.replicas}, which is the minimum.",
            f"Raise it to {plan.topology.replicas} or more.",
        )


def _name_clashes(footprint: Footprint) -> Iterator[Problem]:
    """The controller names a Service after the set, and a StatefulSet after each group."""
    edges = {other.edge_name: f"the edge of {other.name}" for other in footprint.neighbours}
    sets = {
        object_name(plan.identity): f"deployment {plan.name}"
        for other in footprint.neighbours
        for plan in other.deployments
    }
    for plan in footprint.deployments:
        name = object_name(plan.identity)
        derived = re.fullmatch(r"(.+)-(\d{1,2}|leaders)", name)
        if owner := edges.get(name) or (derived and sets.get(derived[1])):
            message = f"{plan.identity} is a name that {owner} needs for its own objects."
            yield Problem(plan.path, message, "Rename it. servedName can keep the name that clients use.")


def _waking_warnings(plan: DeploymentPlan, stack: StackPlan) -> Iterator[str]:
    edge, needed = stack.spec.edge, round(seconds_to_wake(plan))
    has_router = edge.kubernetes.expose in ("Ingress", "Route")
    limits = {
        "autoscaling.wakeTimeoutSeconds": plan.wake_timeout_seconds,
        "edge.idleTimeoutSeconds": edge.idle_timeout_seconds if has_router else None,
    }
    for key, seconds in limits.items():
        if seconds and seconds < needed:
            yield f"It wakes in about {needed} s, and {key} ends a request after {seconds} s. Raise that."
    others = (it for it in stack.deployments.values() if it.name != plan.name and not it.spec.backup)
    if not plan.spec.backup and any(it.served_name == plan.served_name for it in others):
        yield f"Any request for {plan.served_name} keeps it awake, whoever serves it. A `backup` would sleep."


def _warnings(plan: DeploymentPlan, footprint: Footprint) -> Iterator[str]:
    if plan.spec.kubernetes.queue and plan.startup_timeout_seconds > _KUEUE_READY_SECONDS:
        yield (
            f"A start may take {plan.startup_timeout_seconds} s, and from 0.19 Kueue evicts a group that "
            f"is not ready within {_KUEUE_READY_SECONDS} s. Check its waitForPodsReady.timeout."
        )
    yield from _waking_warnings(plan, footprint.plan) if plan.sleeps else ()
    scaling = plan.spec.autoscaling
    if scaling and plan.spec.max_connections and not scaling.query:
        yield "With maxConnections, requests wait at the edge, unseen by autoscaling. Set its query."
    if scaling and footprint.target.monitoring and "prometheus_url" not in scaling.model_fields_set:
        namespace = footprint.target.monitoring.prometheus_namespace
        if f".{namespace}:" not in scaling.prometheus_url:
            yield f"Prometheus is in {namespace}, and autoscaling looks in monitoring. Set its prometheusUrl."
    if scaling and footprint.target.security.network_policy and not footprint.scrapers:
        yield "Autoscaling needs the leaders' metrics. Set the target's monitoring or metricsNamespaces."
