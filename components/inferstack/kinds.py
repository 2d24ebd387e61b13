"""What each kind of target can do, as far as the planner and the edge need to know."""

from dataclasses import dataclass

from inferstack.errors import Problem


@dataclass(frozen=True)
class Kind:
    keys: tuple[str, ...]
    """The keys of a deployment and of `edge` that it acts on, each with all below it. Others are refused."""
    kubernetes: bool = False
    """Whether it makes Kubernetes objects, and so renders and needs that provider."""
    surges: bool = False
    """Whether a rollout can start a new replica before it stops an old one."""
    engines: tuple[str, ...] = ("vllm",)
    behind_edge: bool = True
    """Whether its deployments are served through the edge, and it can run one."""

    def supports(self, key: str) -> bool:
        return any(f"{key}.".startswith(f"{known}.") for known in self.keys)


@dataclass(frozen=True)
class Findings:
    """What a kind's own rules say of a plan."""

    problems: tuple[Problem, ...] = ()
    warnings: tuple[tuple[str, str], ...] = ()
    """Pairs of a deployment's name and a warning."""
    notes: tuple[str, ...] = ()


_EVERYWHERE = (
    "model", "revision", "modelConfig", "target", "engine", "engineVersion", "launcher", "servedName",
    "replicas", "maxModelLen", "minConcurrency", "tensorParallelSize", "pipelineParallelSize",
    "expertParallel", "dtype", "quantization", "kvCacheDtype", "gpuMemoryUtilization", "maxNumBatchedTokens",
    "maxNumSeqs", "cpuKvCacheGiB", "mediaDomains", "extraArgs", "env", "startupTimeoutSeconds",
    "drainSeconds", "hangTimeoutSeconds", "protect", "renamedFrom", "edge.target", "extraFiles",
    "trustRemoteCode", "toolParser", "reasoningParser", "speculative", "task", "adapters",
)  # fmt: skip
_BEHIND_THE_EDGE = (
    "weight", "backup", "maxConnections", "edge.port", "edge.metricsPort", "edge.balance",
    "edge.maxLoadPercent", "edge.sessionHeader", "edge.keys", "edge.defaultModel", "edge.tls.enabled",
    "edge.tls.hostNames", "edge.tls.rotation", "edge.tls.authorityRotation", "edge.corsOrigins",
    "edge.maxBodySize", "edge.maxSequences", "edge.maxConnections", "edge.maxQueuedRequests",
    "edge.queueTimeoutSeconds", "edge.idleTimeoutSeconds", "edge.threads", "edge.metering", "aliases",
)  # fmt: skip
_IN_CONTAINERS = ("image", "resources")
_ON_KUBERNETES = (
    *_EVERYWHERE, *_BEHIND_THE_EDGE, *_IN_CONTAINERS, "kubernetes.envFromSecrets", "kubernetes.podOverrides",
    "edge.kubernetes", "edge.tls.secretName",
)  # fmt: skip

KINDS = {
    "lws": Kind(
        (
            *_ON_KUBERNETES,
            "autoscaling",
            "kubernetes.queue",
            "kubernetes.admissionTimeoutSeconds",
            "kubernetes.topologyKey",
        ),
        kubernetes=True,
        surges=True,
    ),
    "kserve": Kind(_ON_KUBERNETES, kubernetes=True, surges=True),
    "runai": Kind((*_EVERYWHERE, *_IN_CONTAINERS), behind_edge=False),
    "hosts": Kind((*_EVERYWHERE, *_BEHIND_THE_EDGE, "onHosts", "ollama"), engines=("vllm", "ollama")),
}
