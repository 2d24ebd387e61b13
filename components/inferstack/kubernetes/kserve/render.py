"""Every object of a `kserve` target, with secrets masked."""

from inferstack.edge.values import Backend
from inferstack.kubernetes.kserve.objects import Replicas
from inferstack.kubernetes.manifests.footprint import Footprint
from inferstack.kubernetes.manifests.names import Manifest
from inferstack.kubernetes.manifests.ray import ray_secret
from inferstack.plan.values import StackPlan


def render(plan: StackPlan, target: str, stack: str) -> list[Manifest]:
    footprint = Footprint(plan, target, stack)
    rendered = footprint.foundation_objects()
    for deployment in footprint.deployments:
        replicas = Replicas(footprint.scope, deployment, footprint.identity, footprint.weights(deployment))
        if deployment.topology.launcher == "ray":
            rendered.append(ray_secret(footprint.scope, deployment))
        rendered += replicas.surroundings(footprint.clients, footprint.scrapers)
        for replica in range(deployment.topology.replicas):
            rendered += replicas.pair(replica)
    return rendered


def backends(plan: StackPlan, target: str, stack: str) -> list[Backend]:
    return Footprint(plan, target, stack).backends
