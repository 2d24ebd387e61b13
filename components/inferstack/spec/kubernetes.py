"""Settings of a target of the Kubernetes kinds."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from inferstack.spec.base import Spec
from inferstack.spec.kubernetes_values import (
    HostName,
    LabelKey,
    LabelValue,
    NamespaceName,
    ObjectName,
    PodOverrides,
    SecretKey,
    VariableName,
)
from inferstack.spec.monitoring import OptionalMonitoring
from inferstack.spec.scalars import ONE_OR_MORE, Name, Positive, Quantity, Text, UnixId
from inferstack.spec.target import TargetBase


class Cache(Spec):
    """Where downloaded models are kept. Pods have it at /models."""

    mode: Literal["shared", "perPod"] = "shared"
    """`perPod` needs no shared volume: each pod downloads to its node's disk, or to one of `storageClass`."""
    size: Quantity | None = None
    """Without it: room for two revisions of every model. A claim grows but never shrinks."""
    existing_claim: ObjectName | None = None
    """Download into this claim, and never resize or delete it."""
    change_group: bool = False
    """Let the kubelet give every file on `existingClaim` to the pods' group, so that they can write there."""
    access_mode: Literal["ReadWriteMany", "ReadWriteOnce"] = "ReadWriteMany"
    """`ReadWriteOnce` is refused where pods may run on more than one node."""
    retain: bool = True
    """Keep the claim on `destroy`, so that a later `up` downloads nothing."""
    download_env: dict[VariableName, Text] = Field(default_factory=dict)
    """Environment of the download, such as `HF_ENDPOINT` or `HTTPS_PROXY`."""
    s3_secret: ObjectName | None = None
    """A Secret whose keys are the download's `AWS_ACCESS_KEY_ID`, `AWS_SECRET_ACCESS_KEY` and the like."""
    pod_overrides: PodOverrides = Field(default_factory=dict)
    """Merged into the download's pod template, as a deployment's are. The container is named `download`."""

    @model_validator(mode="after")
    def _existing_is_left_alone(self) -> Self:
        shared = ("existing_claim", "change_group", "access_mode", "retain", "pod_overrides")
        edited = self.model_dump(by_alias=True, include=set(shared), exclude_defaults=True)
        if self.mode == "perPod" and edited:
            raise ValueError(
                f"has mode: perPod, and so no use for {' or '.join(edited)}.\nRemove one of them."
            )
        if self.existing_claim and not self.retain:
            raise ValueError("has retain: false, but an existingClaim is never deleted.\nRemove one of them.")
        return self


class Security(Spec):
    """Who the pods run as. They always meet Pod Security `restricted`, unless `rdma` locks memory."""

    run_as_user: Annotated[UnixId, Field(ge=1)] | None = None
    """Without it: 1000, or on OpenShift the project's own. There, a fixed one gets `nonroot-v2`."""
    run_as_group: UnixId | None = None
    """Also the group of the volumes. Without it: `runAsUser`."""
    supplemental_groups: Annotated[tuple[UnixId, ...], ONE_OR_MORE] = ()
    """More groups, such as the nodes' `render` group, which may own AMD's devices."""
    service_account_annotations: dict[LabelKey, Text] = Field(default_factory=dict)
    """For a cloud identity that may read `s3://` models, such as `eks.amazonaws.com/role-arn`."""
    pod_security: Literal["restricted", "baseline", "privileged"] | None = None
    """The level that a namespace made by this stack enforces. Without it: the strictest that fits."""
    network_policy: bool = True
    """Let only a replica's own pods and the edge reach the engine, whose ports ask for no key."""
    metrics_namespaces: Annotated[tuple[NamespaceName, ...], ONE_OR_MORE] = ()
    """Namespaces whose pods may reach the engine's and the edge's metrics, and so the engine's API too."""


class Rdma(Spec):
    """InfiniBand or RoCE for replicas that span nodes."""

    resource_name: LabelKey
    """The device plugin's resource, such as `rdma/ib`. `vpc.amazonaws.com/efa` needs an image made for it."""
    devices_per_pod: Positive = 1
    """How many of it each pod takes."""
    networks: Annotated[tuple[Text, ...], ONE_OR_MORE] = ()
    """Multus network attachments."""
    lock_memory: bool = True
    """Add `IPC_LOCK`, which Pod Security `restricted` and `baseline` forbid. It works only for UID 0."""

    @property
    def is_efa(self) -> bool:
        return self.resource_name == "vpc.amazonaws.com/efa"


class Toleration(Spec):
    """As in Kubernetes."""

    key: LabelKey | None = None
    """The taint's key. Without it: every taint."""
    operator: Literal["Exists", "Equal"] | None = None
    """Without it: `Equal` where there is a `value`, else `Exists`."""
    value: LabelValue | None = None
    """The taint's value."""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None
    """Without it: every effect."""
    toleration_seconds: int | None = None
    """How long a pod stays after a `NoExecute` taint appears."""


class KubernetesTarget(TargetBase):
    """What `lws` and `kserve` share."""

    renamed_from: Name | None = None
    """The name it was first deployed under. Its objects keep that name, so a rename replaces nothing."""
    context: Text | None = None
    """The kubeconfig context. Without it: the current one."""
    namespace: NamespaceName | None = None
    """Made if it is missing, and never deleted. Without it: `inferstack-<stack>`."""
    storage_class: ObjectName | None = None
    """The class of the model cache. Without it: the cluster's default, or with `perPod` the node's disk."""
    openshift: bool = False
    """Leave the UID to OpenShift's security context constraints."""
    cluster_domain: HostName = "cluster.local"
    """The cluster's DNS domain."""
    cache: Cache = Cache()
    """The model cache."""
    hf_token_secret: SecretKey | None = None
    """A Secret with the Hub token, in place of `inferstack:hfToken`."""
    security: Security = Security()
    """UID, Pod Security and network policy."""
    image_pull_secrets: Annotated[tuple[ObjectName, ...], ONE_OR_MORE] = ()
    """For every pod."""
    node_selector: dict[LabelKey, LabelValue] = Field(default_factory=dict)
    """Narrows the nodes that have this `gpu`. With a label that names a card, it alone decides."""
    tolerations: Annotated[tuple[Toleration, ...], ONE_OR_MORE] = ()
    """Beside the one for the GPU's own taint."""
    monitoring: OptionalMonitoring = None
    """`true`, or its settings. It needs the Prometheus Operator."""
    rdma: Rdma | None = None
    """Without it, NCCL uses TCP between nodes."""
    scheduling_timeout_seconds: Positive = 600
    """How long a pod may fit no node before `up` fails. At 600, an autoscaler's no ends it sooner."""


class LwsTarget(KubernetesTarget):
    """A Kubernetes cluster with the LeaderWorkerSet controller."""

    kind: Literal["lws"] = "lws"
