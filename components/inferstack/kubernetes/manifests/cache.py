"""The model cache: its claim, the Hub token, and the Job that fills it."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from inferstack.engines.scripts.download import SERVED
from inferstack.engines.weights import (
    PERMANENT_FAILURE,
    download_arguments,
    download_script,
    weights_folder,
)
from inferstack.kubernetes.manifests.names import (
    COMPONENT,
    DEPLOYMENT,
    INSTANCE,
    STACK,
    Leaf,
    Manifest,
    Scope,
    object_name,
    present,
)
from inferstack.kubernetes.manifests.overrides import overridden
from inferstack.kubernetes.manifests.placement import beside_engines, scheduling
from inferstack.kubernetes.manifests.pods import MODELS, Weights
from inferstack.kubernetes.manifests.security import (
    HOME_ENV,
    HOME_MOUNT,
    HOME_VOLUME,
    PodIdentity,
    container_security,
)
from inferstack.kubernetes.manifests.variables import environment, literal
from inferstack.plan.downloads import download_bytes, gib_for_two_revisions
from inferstack.plan.values import DeploymentPlan
from inferstack.spec.kubernetes import Cache
from inferstack.spec.scalars import GIB

TOKEN_KEY = "token"
_SIZE_STEP_GIB = 10
_UNKNOWN_MODEL_BYTES = 50 * GIB
_ATTEMPTS = 4
_SERVED_KEY = "folder"
_DOWNLOAD_SETTING = re.compile(r"HF_\w+|\w+_proxy|SSL_CERT_\w+|REQUESTS_CA_BUNDLE", re.IGNORECASE)


@dataclass(frozen=True)
class TokenReference:
    name: Leaf
    key: Leaf = TOKEN_KEY
    optional: bool = False


def token_reference(name: str, existing_name: Leaf | None, existing_key: Leaf) -> TokenReference:
    """Our own Secret is optional, so that the Job is the same with a token and without."""
    own = TokenReference(name, optional=True)
    return own if existing_name is None else TokenReference(existing_name, existing_key)


def token_objects(scope: Scope, name: str, token: Leaf | None) -> list[Manifest]:
    if token is None:
        return []
    return [scope.object("v1", "Secret", name, type="Opaque", stringData={TOKEN_KEY: token})]


@dataclass(frozen=True)
class CacheObjects:
    """All that a model cache makes."""

    claim: Manifest | None
    """None where the claim is the user's, or where nothing is downloaded."""
    jobs: Mapping[str, Manifest]
    """By the deployment's identity."""

    def __iter__(self) -> Iterator[Manifest]:
        return filter(None, [self.claim, *self.jobs.values()])


def cache_objects(
    scope: Scope,
    name: str,
    downloads: Sequence[DeploymentPlan],
    *,
    identity: PodIdentity,
    token: TokenReference | None,
    settings: Cache,
    storage_class: Leaf | None,
    existing_claim: Leaf | None,
) -> CacheObjects:
    claim_name = name if existing_claim is None else existing_claim
    jobs = {
        plan.identity: _download_job(
            scope,
            plan,
            claim_name=claim_name,
            identity=identity,
            token=token,
            settings=settings,
            own_claim=existing_claim is None,
        )
        for plan in downloads
    }
    if existing_claim is not None or not downloads:
        return CacheObjects(None, jobs)
    spec = present(
        accessModes=[settings.access_mode],
        storageClassName=storage_class,
        resources={"requests": {"storage": settings.size or default_size(downloads)}},
    )
    return CacheObjects(scope.object("v1", "PersistentVolumeClaim", name, spec=spec), jobs)


def spans_nodes(plans: Sequence[DeploymentPlan]) -> bool:
    """Whether the pods of `plans`, which mount one claim, may run on different nodes."""
    pods = sum(plan.topology.nodes * (plan.max_replicas + plan.surge_replicas) for plan in plans)
    return pods > 1 and plans[0].target.nodes != 1


def default_size(plans: Iterable[DeploymentPlan]) -> str:
    """Room for two revisions of each model."""
    gib = gib_for_two_revisions(download_bytes(plans, _UNKNOWN_MODEL_BYTES))
    return f"{max(1, math.ceil(gib / _SIZE_STEP_GIB)) * _SIZE_STEP_GIB}Gi"


def weights_of(plan: DeploymentPlan, cache_claim: Leaf | None, may_change_group: bool = False) -> Weights:
    """Where a pod finds the model, whatever its source."""
    if plan.model.kind == "hub":
        return Weights(cache_claim, weights_folder(plan.model, MODELS), may_change_group)
    if plan.model.kind == "pvc":
        name, _, path = plan.model.location.partition("/")
        return Weights(name, f"{MODELS}/{path}".rstrip("/"))
    return Weights(None, plan.model.location)


def served_record(scope: Scope, plan: DeploymentPlan) -> Manifest:
    """Written once a revision has served, so that later downloads keep it until another has."""
    name, data = object_name(plan.identity, "served"), {_SERVED_KEY: weights_folder(plan.model, "")[1:]}
    return scope.object("v1", "ConfigMap", name, labels={DEPLOYMENT: plan.identity}, data=data)


def download_settings(plan: DeploymentPlan) -> dict[str, str]:
    """The part of a deployment's `env` that says how to reach the Hub."""
    return {name: value for name, value in plan.spec.env.items() if _DOWNLOAD_SETTING.fullmatch(name)}


def download_selector(identity: str) -> dict[str, str]:
    return {COMPONENT: "download", INSTANCE: object_name(identity, "download")}


def _download_job(
    scope: Scope,
    plan: DeploymentPlan,
    *,
    claim_name: Leaf,
    identity: PodIdentity,
    token: TokenReference | None,
    settings: Cache,
    own_claim: bool,
) -> Manifest:
    """It takes no GPU."""
    # Two namespaces may have claims on one volume. Within one, the name is this deployment's alone.
    holder = f"{scope.labels.get(STACK, '')}/{plan.identity}"
    holder += f"@{scope.namespace}" if isinstance(scope.namespace, str) else ""
    # The image asks for every GPU of its node, and a fast client would fill the pod's own disk.
    quiet = {"NVIDIA_VISIBLE_DEVICES": "void", "HF_XET_CHUNK_CACHE_SIZE_BYTES": "0"}
    variables = environment({**download_settings(plan), **HOME_ENV, **quiet, **settings.download_env})
    served = {"name": object_name(plan.identity, "served"), "key": _SERVED_KEY, "optional": True}
    variables.append({"name": SERVED, "valueFrom": {"configMapKeyRef": served}})
    if token:
        source = present(name=token.name, key=token.key, optional=token.optional or None)
        variables.append({"name": "HF_TOKEN", "valueFrom": {"secretKeyRef": source}})
    container = {
        "name": "download",
        "image": plan.image,
        "command": ["python3", "-u", "-c", literal(download_script())],
        "args": [literal(a) for a in download_arguments(plan, MODELS, holder)],
        "env": variables,
        "resources": {"requests": {"cpu": "100m", "memory": "1Gi"}},
        "securityContext": container_security(),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [{"name": "models", "mountPath": MODELS}, HOME_MOUNT],
    }
    placement = scheduling(plan)
    # A one-node volume is made where its first user runs, and that has to be in the pool.
    beside_engine = settings.access_mode == "ReadWriteOnce"
    if beside_engine:
        # Once it serves, no other node can mount it. Before that, there is no engine to join.
        term = {"weight": 100, "podAffinityTerm": beside_engines(scope)}
        together = {"podAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [term]}}
        placement["affinity"] = placement.get("affinity", {}) | together
    pod = {
        **identity.pod_fields(owns_volumes=own_claim or settings.change_group),
        **(placement if beside_engine else present(tolerations=placement.get("tolerations"))),
        "restartPolicy": "Never",
        "containers": [container],
        "volumes": [{"name": "models", "persistentVolumeClaim": {"claimName": claim_name}}, HOME_VOLUME],
    }
    metadata = {
        "labels": {**scope.labels, **download_selector(plan.identity)},
        # A mesh's sidecar would keep the Job from ever finishing.
        "annotations": {"sidecar.istio.io/inject": "false", "linkerd.io/inject": "disabled"},
    }
    rules = [
        {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [PERMANENT_FAILURE]}},
        {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
    ]
    spec = {
        "backoffLimit": _ATTEMPTS - 1,
        "podFailurePolicy": {"rules": rules},
        "template": overridden(
            {"metadata": metadata, "spec": pod}, settings.pod_overrides, download_selector(plan.identity)
        ),
    }
    name = object_name(plan.identity, "download")
    return scope.object("batch/v1", "Job", name, labels={DEPLOYMENT: plan.identity}, spec=spec)
