"""A deployment's LeaderWorkerSet, and the objects around it."""

from inferstack.engines import launch
from inferstack.kubernetes.manifests.apis import LEADER_WORKER_SET, SCALED_OBJECT
from inferstack.kubernetes.manifests.engine import EngineInputs, EngineObjects
from inferstack.kubernetes.manifests.names import (
    REVISION,
    Leaf,
    Manifest,
    engine_selector,
    object_name,
    present,
)
from inferstack.kubernetes.manifests.pods import engine_pod, workload_labels
from inferstack.kubernetes.manifests.ray import ray_token_variables
from inferstack.kubernetes.manifests.variables import field_variable
from inferstack.plan.values import DeploymentPlan

GROUP_INDEX = "leaderworkerset.sigs.k8s.io/group-index"
WORKER_INDEX = "leaderworkerset.sigs.k8s.io/worker-index"


def surge(plan: DeploymentPlan) -> int:
    return min(plan.surge_replicas, 1)


def group_objects(inputs: EngineInputs) -> EngineObjects:
    workload, revision = _leader_worker_set(inputs)
    return EngineObjects(
        revision, inputs.surroundings(), [workload], inputs.records(), autoscalers=_autoscalers(inputs)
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
        labels=workload_labels(plan) | present(**{"kueue.x-k8s.io/queue-name": options.queue}),
        annotations=present(**{"leaderworkerset.sigs.k8s.io/exclusive-topology": options.topology_key}),
        spec=spec,
    )
    return workload, revision


def _stamped(pod: Manifest, revision: Leaf) -> Manifest:
    annotations = {**pod["metadata"].get("annotations", {}), REVISION: revision}
    return {**pod, "metadata": {**pod["metadata"], "annotations": annotations}}


def _autoscalers(inputs: EngineInputs) -> list[Manifest]:
    scope, plan = inputs.scope, inputs.plan
    scaling, name = plan.spec.autoscaling, object_name(plan.identity)
    if scaling is None:
        return []
    # A goal can be missed before any request waits, so a threshold from `traffic` counts the running too.
    in_flight = plan.performance.scale_at if plan.performance else None
    counted = ("running", "waiting") if in_flight else ("waiting",)
    trigger: Manifest = {
        "type": "prometheus",
        "metricType": "AverageValue",
        "metadata": {
            "serverAddress": scaling.prometheus_url,
            "query": scaling.query or _requests_query(inputs, counted),
            "threshold": f"{in_flight or scaling.waiting_requests_per_replica:g}",
            **({"authModes": "bearer"} if scaling.trigger_authentication else {}),
        },
    }
    if scaling.trigger_authentication:
        trigger["authenticationRef"] = {"name": scaling.trigger_authentication}
    # The queue stays long while a new replica loads, which is no reason to ask for yet another.
    one_at_a_time = [
        {"type": "Pods", "value": 1, "periodSeconds": min(1800, plan.startup_timeout_seconds // 3 + 1)}
    ]
    behavior = {
        "scaleUp": {"stabilizationWindowSeconds": 30, "policies": one_at_a_time},
        "scaleDown": {
            "stabilizationWindowSeconds": scaling.scale_down_after_seconds,
            "policies": one_at_a_time,
        },
    }
    spec = {
        "scaleTargetRef": {
            "apiVersion": LEADER_WORKER_SET.api_version,
            "kind": LEADER_WORKER_SET.kind,
            "name": name,
        },
        # With no pod there would be no queue to measure.
        "minReplicaCount": max(1, plan.topology.replicas),
        "maxReplicaCount": scaling.max_replicas,
        "advanced": {"horizontalPodAutoscalerConfig": {"behavior": behavior}},
        "triggers": [trigger],
    }
    paused = {} if plan.topology.replicas else {"autoscaling.keda.sh/paused-replicas": "0"}
    labels = engine_selector(plan.identity)
    return [
        scope.object(
            SCALED_OBJECT.api_version, SCALED_OBJECT.kind, name, labels=labels, annotations=paused, spec=spec
        )
    ]


def _requests_query(inputs: EngineInputs, states: tuple[str, ...]) -> Leaf:
    leaders = f'",pod=~"{object_name(inputs.plan.identity)}-[0-9]+"'
    sums = (
        (" + ", f'sum(vllm:num_requests_{it}{{namespace="', inputs.scope.namespace, leaders, "})")
        for it in states
    )
    return inputs.concat(*[part for each in sums for part in each][1:])
