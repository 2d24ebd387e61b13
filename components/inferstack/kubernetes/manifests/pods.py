"""The pod that runs one node of a replica, for any controller."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from inferstack.engines import launch
from inferstack.engines.vllm import vllm_launch
from inferstack.kubernetes.manifests.names import (
    COMPONENT,
    DEPLOYMENT,
    GPU_TYPE,
    Leaf,
    Manifest,
    Scope,
    engine_selector,
    label_value,
    present,
)
from inferstack.kubernetes.manifests.overrides import overridden
from inferstack.kubernetes.manifests.placement import engine_scheduling
from inferstack.kubernetes.manifests.script import SCRIPT_COMMAND, SCRIPT_MOUNT, script_volume
from inferstack.kubernetes.manifests.security import (
    HOME_ENV,
    HOME_MOUNT,
    HOME_VOLUME,
    PodIdentity,
    container_security,
)
from inferstack.kubernetes.manifests.sizing import container_resources, pod_size, uses_rdma
from inferstack.kubernetes.manifests.variables import environment, field_variable, literal, secret_variable
from inferstack.plan.values import DeploymentPlan
from inferstack.spec.kubernetes import KubernetesTarget

MODELS = "/models"
_COMPILED = "/compiled"
ENGINE_CONTAINER = "vllm"
_STARTUP_PERIOD_SECONDS = 2


@dataclass(frozen=True)
class OwnCopy:
    """How a pod gets weights that it shares with no other."""

    volume: Manifest
    download: Manifest
    """An init container."""
    node_disk_gib: int


@dataclass(frozen=True)
class Weights:
    claim: Leaf | None
    """Mounted at `MODELS`. None for a folder in the image."""
    folder: str
    may_change_group: bool = False
    """Whether the kubelet may give every file on the claim to the pod's group, which cannot be undone."""
    own: OwnCopy | None = None
    compiled: str | None = None
    """A folder on the claim in which pods may keep what they compile."""


def workload_labels(plan: DeploymentPlan) -> dict[str, str]:
    """What the policy pack reads from a workload."""
    return {DEPLOYMENT: plan.identity} | ({GPU_TYPE: label_value(plan.gpu.name)} if plan.gpu else {})


def probes(plan: DeploymentPlan) -> Manifest:
    def probe(path: str, period: int, failures: int, **more: int) -> Manifest:
        action = {"path": path, "port": launch.HEALTH_PORT}
        timing = {"periodSeconds": period, "timeoutSeconds": 5, "failureThreshold": failures}
        return {"httpGet": action, **timing, **more}

    # The rank script's own deadline comes first, because it can say what it was waiting for.
    longest = plan.defaults.longest_start_seconds or plan.startup_timeout_seconds
    attempts = math.ceil((longest + 60) / _STARTUP_PERIOD_SECONDS)
    return {
        "startupProbe": probe(launch.READY_PATH, _STARTUP_PERIOD_SECONDS, attempts),
        # Ready ends an old replica, so the edge's own checks get time to see the new one first.
        "readinessProbe": probe(launch.READY_PATH, 2, 3, successThreshold=3),
        "livenessProbe": probe(launch.LIVE_PATH, 10, 6),
    }


def engine_pod(
    scope: Scope,
    plan: DeploymentPlan,
    *,
    role: str,
    identity: PodIdentity,
    weights: Weights,
    place: Sequence[Manifest],
    container_name: str = ENGINE_CONTAINER,
) -> Manifest:
    """A pod template, with the user's overrides. `role` is leader or worker.

    `place` holds the variables that only the controller can give: rank, leader and any Ray token.
    """
    start, rdma = vllm_launch(plan, weights.folder), plan.target_as(KubernetesTarget).rdma
    options = plan.spec.kubernetes
    fabric = plan.defaults.rdma_env if rdma and uses_rdma(plan) and not rdma.is_efa else {}
    kept = {"INFERSTACK_COMPILED": _COMPILED} if weights.compiled else {}
    variables = {**HOME_ENV, **fabric, **kept, **start.env}
    plain = {k: v for k, v in variables.items() if k not in options.env_from_secrets}
    mounts = [{"name": "shm", "mountPath": "/dev/shm"}, HOME_MOUNT, SCRIPT_MOUNT]
    shared_memory = {"medium": "Memory", "sizeLimit": pod_size(plan).shared_memory}
    volumes = [{"name": "shm", "emptyDir": shared_memory}, HOME_VOLUME, script_volume(plan)]
    if weights.claim is not None:
        mounts.append({"name": "models", "mountPath": MODELS, "readOnly": True})
        # Otherwise the kubelet gives every file on a user's own claim to the pod's group.
        source = present(claimName=weights.claim, readOnly=plan.model.kind == "pvc" or None)
        volumes.append({"name": "models", "persistentVolumeClaim": source})
    if weights.compiled:
        mounts.append({"name": "models", "mountPath": _COMPILED, "subPath": weights.compiled})
    if weights.own:
        mounts.append({"name": "models", "mountPath": MODELS, "readOnly": True})
        volumes.append({"name": "models", **weights.own.volume})
    ports = {"http": launch.API_PORT} if role == "leader" else {}
    container = {
        "name": container_name,
        "image": plan.image,
        "command": list(SCRIPT_COMMAND),
        "args": [literal(word) for word in start.argv],
        "env": [
            *environment(plain),
            *(secret_variable(name, ref.name, ref.key) for name, ref in options.env_from_secrets.items()),
            field_variable(launch.ADDRESS, "status.podIP"),
            *place,
        ],
        "ports": [
            {"name": n, "containerPort": p} for n, p in {**ports, "health": launch.HEALTH_PORT}.items()
        ],
        "resources": container_resources(plan, weights.own.node_disk_gib if weights.own else 0),
        **probes(plan),
        "securityContext": container_security(
            lock_memory=bool(rdma and uses_rdma(plan) and rdma.lock_memory)
        ),
        # A group is rebuilt as soon as it crashes, and its logs go with it. This stays in the pod's status.
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": mounts,
    }
    annotations = {"kubectl.kubernetes.io/default-container": container_name, **plan.defaults.pod_annotations}
    if rdma and rdma.networks and uses_rdma(plan):
        annotations["k8s.v1.cni.cncf.io/networks"] = ",".join(rdma.networks)
    selector = {**engine_selector(plan.identity), COMPONENT: role}
    template = {
        "metadata": {"labels": {**scope.labels, **selector}, "annotations": annotations},
        "spec": {
            **identity.pod_fields(
                owns_volumes=plan.model.kind != "pvc" and (weights.may_change_group or weights.claim is None)
            ),
            **engine_scheduling(scope, plan),
            "terminationGracePeriodSeconds": plan.spec.drain_seconds + launch.STOP_MARGIN_SECONDS,
            **present(initContainers=weights.own and [weights.own.download]),
            "containers": [container],
            "volumes": volumes,
        },
    }
    return overridden(template, options.pod_overrides, selector)
