"""A deployment's LeaderWorkerSet, and the objects around it."""

from inferstack.engines import launch
from inferstack.kubernetes.lws.scaling import scaled_objects
from inferstack.kubernetes.manifests.apis import LEADER_WORKER_SET
from inferstack.kubernetes.manifests.engine import EngineInputs, EngineObjects
from inferstack.kubernetes.manifests.names import (
    REVISION,
    Leaf,
    Manifest,
    object_name,
    present,
)
from inferstack.kubernetes.manifests.pods import engine_pod, workload_labels
from inferstack.kubernetes.manifests.ray import ray_token_variables
from inferstack.kubernetes.manifests.variables import field_variable
from inferstack.plan.values import DeploymentPlan

GROUP_INDEX = "leaderworkerset.sigs.k8s.io/group-index"
QUEUE = "kueue.x-k8s.io/queue-name"
WORKER_INDEX = "leaderworkerset.sigs.k8s.io/worker-index"


def surge(plan: DeploymentPlan) -> int:
    return min(plan.surge_replicas, 1)


def group_objects(inputs: EngineInputs) -> EngineObjects:
    workload, revision = _leader_worker_set(inputs)
    return EngineObjects(
        revision, inputs.surroundings(), [workload], inputs.records(), autoscalers=scaled_objects(inputs)
    )


def _leader_worker_set(inputs: EngineInputs) -> tuple[Manifest, Leaf]:
    """The set, and the revision of its pods."""
    scope, plan, identity, weights = inputs.scope, inputs.plan, inputs.identity, inputs.weights
    options = plan.spec.kubernetes
    place = [
        field_variable(launch.RANK, f"metadata.labels['{WORKER_INDEX}']"),
        {"name": launch.LEADER, "value": "$(LWS_LEADER_ADDRESS)"},
    ]
    place += ray_token_variables(plan)
    pods = {
        f"{role}Template": engine_pod(scope, plan, role=role, identity=identity, weights=weights, place=place)
        for role in ("leader", "worker")
    }
    revision = inputs.digest_of([pods, plan.topology.nodes, options.topology_key])
    spec = present(
        replicas=None if plan.spec.autoscaling else plan.topology.replicas,
        # Under LeaderReady the workers would wait for a leader that waits for them.
        startupPolicy="LeaderCreated",
        rolloutStrategy={
            "type": "RollingUpdate",
            "rollingUpdateConfiguration": {"maxSurge": surge(plan), "maxUnavailable": 1 - surge(plan)},
        },
        leaderWorkerTemplate={
            "size": plan.topology.nodes,
            "restartPolicy": "RecreateGroupOnPodRestart",
            **{key: _stamped(pod, revision) for key, pod in pods.items()},
        },
    )
    workload = scope.object(
        LEADER_WORKER_SET.api_version,
        LEADER_WORKER_SET.kind,
        object_name(plan.identity),
        labels=workload_labels(plan) | present(**{QUEUE: options.queue}),
        annotations=present(**{"leaderworkerset.sigs.k8s.io/exclusive-topology": options.topology_key}),
        spec=spec,
    )
    return workload, revision


def _stamped(pod: Manifest, revision: Leaf) -> Manifest:
    annotations = {**pod["metadata"].get("annotations", {}), REVISION: revision}
    return {**pod, "metadata": {**pod["metadata"], "annotations": annotations}}
