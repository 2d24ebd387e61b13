"""Every object of an `lws` target, with secrets masked."""

from inferstack.edge.values import Backend
from inferstack.kubernetes.lws import objects
from inferstack.kubernetes.manifests.footprint import Footprint
from inferstack.kubernetes.manifests.names import Manifest
from inferstack.kubernetes.manifests.network import surrounding_objects
from inferstack.kubernetes.manifests.ray import ray_secret
from inferstack.plan.values import StackPlan


def render(plan: StackPlan, target: str, stack: str) -> list[Manifest]:
    footprint = Footprint(plan, target, stack)
    scope, identity = footprint.scope, footprint.identity
    rendered = footprint.foundation_objects()
    for deployment in footprint.deployments:
        if deployment.topology.launcher == "ray":
            rendered.append(ray_secret(scope, deployment))
        rendered += surrounding_objects(scope, deployment, identity, footprint.clients, footprint.scrapers)
        rendered.append(objects.leader_worker_set(scope, deployment, identity, footprint.weights(deployment)))
        rendered += objects.autoscaler_objects(scope, deployment)
    return rendered


def backends(plan: StackPlan, target: str, stack: str) -> list[Backend]:
    return Footprint(plan, target, stack).backends
