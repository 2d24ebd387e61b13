"""The engine's pod, bent to what KServe does with it."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from inferstack.engines import launch
from inferstack.kubernetes.kserve import openshift_ai
from inferstack.kubernetes.kserve.names import HEAD_CONTAINER, WORKER_CONTAINER
from inferstack.kubernetes.manifests.names import Leaf, Manifest, Scope, object_name
from inferstack.kubernetes.manifests.pods import Weights, engine_pod
from inferstack.kubernetes.manifests.ray import ray_token_variables
from inferstack.kubernetes.manifests.security import PodIdentity
from inferstack.kubernetes.manifests.sizing import pod_size
from inferstack.kubernetes.manifests.variables import environment
from inferstack.plan.values import DeploymentPlan
from inferstack.spec.deployment import Resources
from inferstack.spec.scalars import quantity_bytes

_HEAD_HOST = "INFERSTACK_HEAD_HOST"
_SCRAPING = {
    f"{reader}/{key}": value
    for reader in ("prometheus.io", "prometheus.kserve.io")
    for key, value in (("port", str(launch.API_PORT)), ("path", "/metrics"))
}


def head_pod(
    scope: Scope, plan: DeploymentPlan, identity: PodIdentity, weights: Weights, host: Leaf
) -> Manifest:
    """Its workers find it as `host` under the deployment's own Service.

    KServe's HEAD_SVC is not used: 0.15 keeps only the three newest of those in the whole cluster.
    """
    pod = _pod(scope, plan, identity, weights, "leader", environment({launch.RANK: "0"}))
    pod["metadata"]["annotations"] = _SCRAPING | pod["metadata"]["annotations"]
    pod["spec"]["containers"][0] = _untemplated(pod["spec"]["containers"][0])
    if plan.topology.nodes > 1:
        pod["spec"] |= {"hostname": host, "subdomain": object_name(plan.identity, "leaders")}
    return pod


def worker_pod(
    scope: Scope, plan: DeploymentPlan, identity: PodIdentity, weights: Weights, host: Leaf
) -> Manifest:
    place = [
        {"name": launch.RANK, "value": "auto"},
        {"name": _HEAD_HOST, "value": host},
        {"name": launch.LEADER, "value": f"$({_HEAD_HOST}).{object_name(plan.identity, 'leaders')}"},
    ]
    pod = _pod(scope, plan, identity, weights, "worker", place)
    # Workers roll apart from their head. Ready on joining, they would end the old group during the load.
    if check := pod["spec"]["containers"][0].get("readinessProbe", {}).get("httpGet"):
        check["path"] = launch.SERVING_PATH
    return pod


def _pod(
    scope: Scope,
    plan: DeploymentPlan,
    identity: PodIdentity,
    weights: Weights,
    role: str,
    place: Sequence[Manifest],
) -> Manifest:
    variables = [*place, *ray_token_variables(plan), *environment(openshift_ai.ray_tls_environment(plan))]
    pod = engine_pod(scope, plan, role=role, identity=identity, weights=weights, place=variables)
    # Renamed after the user's overrides, so that those name it as they do on any other kind.
    name = HEAD_CONTAINER if role == "leader" else WORKER_CONTAINER
    engine = pod["spec"]["containers"][0]
    resources = engine.get("resources", {})
    engine |= {
        "name": name,
        "resources": {**resources, "limits": _limits(plan) | resources.get("limits", {})},
    }
    pod["metadata"].setdefault("annotations", {})["kubectl.kubernetes.io/default-container"] = name
    return pod


def _limits(plan: DeploymentPlan) -> dict[str, str]:
    """KServe fills in a missing limit with 1 CPU or 2 GiB. Ours is twice the request or the planned size."""
    unsized = Resources(shared_memory=plan.spec.resources.shared_memory)
    planned = dataclasses.replace(plan, spec=plan.spec.model_copy(update={"resources": unsized}))
    sizes = (pod_size(plan), pod_size(planned))
    gib = max(quantity_bytes(size.memory) for size in sizes) / 2**30
    return {"cpu": str(math.ceil(2 * max(size.cpus for size in sizes))), "memory": f"{math.ceil(2 * gib)}Gi"}


def _untemplated(value: Any) -> Any:
    """KServe runs the head's container through Go's templates, where a user's `{{` would be code."""
    if isinstance(value, dict):
        return {key: _untemplated(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_untemplated(item) for item in value]
    return value.replace("{{", "{{`{{`}}") if isinstance(value, str) else value
