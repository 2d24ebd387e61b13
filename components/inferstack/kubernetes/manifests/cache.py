"""The model cache: its claim, its secrets, and the downloads that fill it or a pod's own volume."""

import math
import re
from collections.abc import Iterable, Sequence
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
from inferstack.kubernetes.manifests.pods import MODELS, OwnCopy, Weights
from inferstack.kubernetes.manifests.script import DOWNLOAD_COMMAND, SCRIPT_MOUNT
from inferstack.kubernetes.manifests.security import (
    HOME_ENV,
    HOME_MOUNT,
    HOME_VOLUME,
    PodIdentity,
    container_security,
)
from inferstack.kubernetes.manifests.sizing import pod_size
from inferstack.kubernetes.manifests.variables import environment, literal, secret_variable
from inferstack.plan.downloads import download_bytes, gib_for_two_revisions
from inferstack.plan.models.source import aws_settings
from inferstack.plan.values import DeploymentPlan
from inferstack.spec.kubernetes import Cache
from inferstack.spec.scalars import GIB, quantity_bytes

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


def s3_objects(scope: Scope, cache_name: str, credentials: Leaf | None) -> list[Manifest]:
    """`credentials` are the download's variables."""
    if credentials is None:
        return []
    return [
        scope.object("v1", "Secret", object_name(cache_name, "s3"), type="Opaque", stringData=credentials)
    ]


@dataclass(frozen=True)
class CacheLayout:
    """A model cache in its place: its objects, and where each deployment's pods find their weights."""

    scope: Scope
    name: str
    identity: PodIdentity
    token: TokenReference | None
    settings: Cache
    storage_class: Leaf | None
    existing_claim: Leaf | None

    @property
    def claim_name(self) -> Leaf:
        return self.name if self.existing_claim is None else self.existing_claim

    @property
    def is_shared(self) -> bool:
        return self.settings.mode == "shared"

    @property
    def _may_change_group(self) -> bool:
        return self.existing_claim is None or self.settings.change_group

    def objects(self, downloads: Sequence[DeploymentPlan]) -> list[Manifest]:
        if not downloads or not self.is_shared:
            return []
        return [*filter(None, [self.claim(downloads)]), *map(self.job, downloads)]

    def claim(self, downloads: Sequence[DeploymentPlan]) -> Manifest | None:
        """None where it is the user's."""
        if self.existing_claim is not None:
            return None
        spec = self._claim_spec(self.settings.access_mode, self.settings.size or default_size(downloads))
        return self.scope.object("v1", "PersistentVolumeClaim", self.name, spec=spec)

    def weights(self, plan: DeploymentPlan) -> Weights:
        if not plan.fetched:
            return weights_of(plan)
        folder = weights_folder(plan.model, MODELS)
        if not self.is_shared:
            return Weights(None, folder, own=self._own_copy(plan))
        return Weights(self.claim_name, folder, self._may_change_group, compiled=self._compiled(plan))

    def job(self, plan: DeploymentPlan) -> Manifest:
        """It takes no GPU."""
        container = self._container(plan, ["python3", "-u", "-c", literal(download_script())])
        served = {"name": object_name(plan.identity, "served"), "key": _SERVED_KEY, "optional": True}
        container["env"].append({"name": SERVED, "valueFrom": {"configMapKeyRef": served}})
        container["args"] += [f"--make={folder}" for folder in filter(None, [self._compiled(plan)])]
        if plan.defaults.image_gib and not plan.spec.kubernetes.queue:
            container["resources"]["requests"]["ephemeral-storage"] = f"{plan.defaults.image_gib}Gi"
        # A one-node volume is made where its first user runs, and that has to be in the pool.
        beside_engine = self.settings.access_mode == "ReadWriteOnce"
        placement = scheduling(plan, in_pool=beside_engine)
        if beside_engine:
            # Once it serves, no other node can mount it. Before that, there is no engine to join.
            term = {"weight": 100, "podAffinityTerm": beside_engines(self.scope)}
            together = {"podAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [term]}}
            placement["affinity"] = placement.get("affinity", {}) | together
        models = {"name": "models", "persistentVolumeClaim": {"claimName": self.claim_name}}
        pod = {
            **self.identity.pod_fields(owns_volumes=self._may_change_group),
            **placement,
            "restartPolicy": "Never",
            "containers": [container],
            "volumes": [models, HOME_VOLUME],
        }
        selector = download_selector(plan.identity)
        # A mesh's sidecar would keep the Job from ever finishing.
        no_mesh = {"sidecar.istio.io/inject": "false", "linkerd.io/inject": "disabled"}
        metadata = {
            "labels": {**self.scope.labels, **selector},
            "annotations": no_mesh | plan.defaults.pod_annotations,
        }
        rules = [
            {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [PERMANENT_FAILURE]}},
            {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
        ]
        spec = {
            "backoffLimit": _ATTEMPTS - 1,
            "podFailurePolicy": {"rules": rules},
            "template": overridden(
                {"metadata": metadata, "spec": pod}, self.settings.pod_overrides, selector
            ),
        }
        name = object_name(plan.identity, "download")
        return self.scope.object("batch/v1", "Job", name, labels={DEPLOYMENT: plan.identity}, spec=spec)

    def _holder(self, plan: DeploymentPlan) -> str:
        """Two namespaces may have claims on one volume. Within one, the name is this deployment's alone."""
        place = f"@{self.scope.namespace}" if isinstance(self.scope.namespace, str) else ""
        return f"{self.scope.labels.get(STACK, '')}/{plan.identity}{place}"

    def _compiled(self, plan: DeploymentPlan) -> str | None:
        """Compiled code is run, so only a claim of our own holds it, and a pod sees only its deployment's."""
        kept = plan.defaults.keeps_compiled and self.existing_claim is None and plan.target.kind == "lws"
        return f".inferstack/compiled/{object_name(plan.identity)}" if kept else None

    def _claim_spec(self, access_mode: str, size: str) -> Manifest:
        return present(
            accessModes=[access_mode],
            storageClassName=self.storage_class,
            resources={"requests": {"storage": size}},
        )

    def _own_copy(self, plan: DeploymentPlan) -> OwnCopy:
        download = self._container(plan, list(DOWNLOAD_COMMAND))
        download["volumeMounts"].append(SCRIPT_MOUNT)
        # The engine's requests cover it, since it has ended by then.
        download["resources"]["requests"]["memory"] = min("1Gi", pod_size(plan).memory, key=quantity_bytes)
        gib = math.ceil(gib_for_two_revisions(download_bytes([plan], _UNKNOWN_MODEL_BYTES)) / 2)
        size = self.settings.size or f"{max(1, gib)}Gi"
        if self.storage_class is None:
            return OwnCopy({"emptyDir": {}}, download, math.ceil(quantity_bytes(size) / GIB))
        template = {"spec": self._claim_spec("ReadWriteOnce", size)}
        return OwnCopy({"ephemeral": {"volumeClaimTemplate": template}}, download, 0)

    def _container(self, plan: DeploymentPlan, command: list[str]) -> Manifest:
        # The image asks for every GPU of its node, and a fast client would fill the pod's own disk.
        quiet = {"NVIDIA_VISIBLE_DEVICES": "void", "HF_XET_CHUNK_CACHE_SIZE_BYTES": "0"}
        wanted = download_settings(plan)
        from_s3 = any(it.source.kind == "s3" for it in plan.fetched)
        wanted |= aws_settings(plan.spec.env) if from_s3 else {}
        variables = environment({**wanted, **HOME_ENV, **quiet, **self.settings.download_env})
        secrets = aws_settings(plan.spec.kubernetes.env_from_secrets) if from_s3 else {}
        variables += [secret_variable(name, it.name, it.key) for name, it in secrets.items()]
        if self.token:
            source = present(name=self.token.name, key=self.token.key, optional=self.token.optional or None)
            variables.append({"name": "HF_TOKEN", "valueFrom": {"secretKeyRef": source}})
        given = self.settings.s3_secret
        credentials = {"name": given} if given else {"name": object_name(self.name, "s3"), "optional": True}
        return {
            "name": "download",
            "image": plan.image,
            "command": command,
            "args": [literal(word) for word in download_arguments(plan, MODELS, self._holder(plan))],
            "env": variables,
            **present(envFrom=[{"secretRef": credentials}] * from_s3),
            "resources": {"requests": {"cpu": "100m", "memory": "1Gi"}},
            "securityContext": container_security(),
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "volumeMounts": [{"name": "models", "mountPath": MODELS}, HOME_MOUNT],
        }


def spans_nodes(plans: Sequence[DeploymentPlan]) -> bool:
    """Whether the pods of `plans`, which mount one claim, may run on different nodes."""
    pods = sum(plan.topology.nodes * (plan.max_replicas + plan.surge_replicas) for plan in plans)
    return pods > 1 and plans[0].target.nodes != 1


def default_size(plans: Iterable[DeploymentPlan]) -> str:
    """Room for two revisions of each model."""
    gib = gib_for_two_revisions(download_bytes(plans, _UNKNOWN_MODEL_BYTES))
    return f"{max(1, math.ceil(gib / _SIZE_STEP_GIB)) * _SIZE_STEP_GIB}Gi"


def weights_of(plan: DeploymentPlan) -> Weights:
    """Where a pod finds a model that is not downloaded."""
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
