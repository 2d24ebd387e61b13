"""Why a pod waits, how long that may last, and what mends it. `up`, `status` and `doctor` all read this."""

import math
import re
from dataclasses import dataclass
from typing import Literal

Stage = Literal["queue", "volume", "node", "start"]
Limit = Literal["admissionSeconds", "downloadSeconds", "schedulingSeconds", "timeoutSeconds"]
"""A setting of the watch."""

_MINUTE = 60
UNKNOWN_SECONDS = 20 * _MINUTE
NO_SECONDS = 45
"""For a refusal, which a controller that is just catching up may still take back."""


@dataclass(frozen=True)
class Cause:
    stage: Stage
    pattern: str
    """For the newest word from the cluster, written as `Reason: message`."""
    waits_for: str
    limit: float | Limit
    """Seconds in all, for one pod, before `up` fails."""
    advice: str = ""


_POOL = "Check the target's gpu, gpusPerNode, nodeSelector and tolerations."
_NO_STOCK = "The cloud has no such machine for you now. Check its GPU quota, and try other zones."
_PULL = "Check the image's name and tag, and the target's imagePullSecrets."
_DISK = "Give the nodes larger disks. With cache.mode perPod, a storageClass gives each pod its own."
_PULL_FAILED = "(ErrImagePull|ImagePullBackOff):.*"

CAUSES = (
    Cause("queue", r"^PodsReadyTimeout:", "Kueue, which evicted it", 0,
          "It must be ready within Kueue's waitForPodsReady.timeout. Have that raised."),
    Cause("queue", r"doesn't exist|does not exist|is inactive", "its queue", NO_SECONDS,
          "Create the LocalQueue here, with an active ClusterQueue, or correct kubernetes.queue."),
    Cause("queue", r"insufficient unused quota|topology", "Kueue's quota", "admissionSeconds",
          "Free or raise the quota, or admissionTimeoutSeconds. A rollout's spare replica needs quota too."),
    Cause("queue", r"unavailable in ClusterQueue|maximum capacity|doesn't match|untolerated taint",
          "a queue that can hold it", NO_SECONDS,
          "The ClusterQueue can never admit one replica. Have it widened."),
    Cause("queue", r"^SchedulingGated: .*kueue|^(?!SchedulingGated)", "Kueue", "admissionSeconds",
          "See its Workload, or raise admissionTimeoutSeconds."),

    Cause("volume", r"^FailedBinding:|storageclass\S* .* not found", "a storage class", 20,
          "Name one in the target's storageClass."),
    Cause("volume", r"^ProvisioningFailed:.*(InvalidArgument|AccessMode|access mode|[Oo]nly support)",
          "a volume that its class cannot make", 0,
          "The class does not offer the cache's accessMode or size."),
    Cause("volume", r"^ProvisioningFailed:.*(DeadlineExceeded|deadline exceeded|Aborted|not ready)"
          r"|^Provisioning(Succeeded)?:", "its volume to be made", 45 * _MINUTE,
          "See the storage driver's log."),
    Cause("volume", r"^ProvisioningFailed:", "its volume, whose driver failed", 10 * _MINUTE,
          "See the storage driver's log."),
    Cause("volume", r"^ExternalProvisioning:", "a storage driver to answer", 10 * _MINUTE,
          "Check that the class's driver is installed."),

    Cause("node", r"^MakingRoom:", "other pods to finish", "timeoutSeconds"),
    Cause("node", r"^(TriggeredScaleUp|Nominated):", "a new node", 25 * _MINUTE,
          "The node never became ready with its GPUs. See the autoscaler, and the driver's installer."),
    Cause("node", r"^FailedScaleUp:|^NotTriggerScaleUp:.*in backoff", "a node that the cloud refused", 90,
          _NO_STOCK),
    Cause("node", r"^InsufficientCapacityError:", "a node that is out of stock", 5 * _MINUTE, _NO_STOCK),
    Cause("node", r"^NotTriggerScaleUp:.*ephemeral-storage", "a node with disk", NO_SECONDS,
          f"{_DISK} An empty pool must tell the autoscaler its ephemeral-storage."),
    Cause("node", r"^NotTriggerScaleUp:|^FailedScheduling: Failed to schedule pod,",
          "a node that will not come", NO_SECONDS,
          f"{_POOL} Check the node pool's largest size and its disks."),
    Cause("node", r"^Unschedulable:.*Insufficient ephemeral-storage", "a node with disk",
          "schedulingSeconds", _DISK),
    Cause("node", r"^Unschedulable:", "a node", "schedulingSeconds", f"Free or add nodes. {_POOL}"),

    Cause("start", r"^Pulling:", "its image", 180 * _MINUTE, "Use a registry that is nearer."),
    Cause("start", r"^(InvalidImageName|ErrImageNeverPull):", "its image", 0, _PULL),
    Cause("start", r"^ImageInspectError:", "its image", 15,
          "Write the registry in `image`, as in docker.io/."),
    Cause("start", r"^SignatureValidationFailed:", "its image", 15, "The nodes' image policy refuses it."),
    Cause("start", _PULL_FAILED + "no space left", "disk for its image", NO_SECONDS, _DISK),
    Cause("start",
          _PULL_FAILED + "(?i:not ?found|denied|unauthorized|forbidden|manifest unknown|no match for)",
          "an image that the registry refuses", NO_SECONDS, _PULL),
    Cause("start", _PULL_FAILED + "no such host", "a registry that has no address", 2 * _MINUTE, _PULL),
    Cause("start", rf"{_PULL_FAILED}|^RegistryUnavailable:", "another pull of its image", 10 * _MINUTE,
          "Check that the nodes reach the registry, and its rate limit."),
    Cause("start", r"^CreateContainerConfigError:", "its settings", 15,
          "Check the Secrets that it names, and the UID."),
    Cause("start", r"^(Create|Run)ContainerError:", "the container runtime", 30),
    Cause("start", r'^FailedMount:.*((secret|configmap) ".*" not found|access denied)', "its volumes", 90),
    Cause("start", r"^(FailedMount|FailedAttachVolume):", "its volumes to be mounted", 10 * _MINUTE,
          "Check that the storage driver runs on the GPU nodes."),
    Cause("start", r"^FailedCreatePodSandBox:", "its network", 5 * _MINUTE),
    Cause("start", r"^Downloading:", "its download", "downloadSeconds"),
    Cause("start", r"^Initializing:", "an init container", "timeoutSeconds"),
    Cause("start", r"^Forming:", "the other pods of its group", 10 * _MINUTE,
          "They all run, and cannot reach it. Check the cluster's DNS, and its network policies."),
    # The rank script and the start-up probe end a start that makes no progress.
    Cause("start", r"^Loading:", "the model to load", math.inf),
    Cause("start", r"^(ContainerCreating|PodInitializing|CrashLoopBackOff):", "its containers",
          UNKNOWN_SECONDS),
)  # fmt: skip

_UNKNOWN: dict[Stage, str] = {
    "queue": "a scheduling gate",
    "volume": "its volume",
    "node": "the scheduler",
    "start": "its node",
}


def cause_of(stage: Stage, said: str) -> Cause:
    known = (it for it in CAUSES if it.stage == stage and re.search(it.pattern, said, re.DOTALL))
    return next(known, Cause(stage, "", _UNKNOWN[stage], UNKNOWN_SECONDS, "See `kubectl describe pod`."))
