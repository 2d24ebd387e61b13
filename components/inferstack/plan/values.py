"""What the planner decides."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Literal, NamedTuple, TypeVar

from pydantic import BeforeValidator, Field, PlainSerializer

from inferstack.errors import Problem, Refusal
from inferstack.kinds import KINDS
from inferstack.plan.flags import lora_modules
from inferstack.spec.base import Spec
from inferstack.spec.deployment import Deployment
from inferstack.spec.gpus import Gpu as Gpu
from inferstack.spec.scalars import Count, Positive, Version
from inferstack.spec.stack import AnyTarget, Stack, kind_names
from inferstack.spec.target import TargetBase
from inferstack.tasks import Task

Launcher = Literal["native", "ray"]
Words = Annotated[
    tuple[str, ...],
    BeforeValidator(lambda it: it.split() if isinstance(it, str) else it),
    PlainSerializer(" ".join),
]
"""One line in a lock file."""
TargetT = TypeVar("TargetT", bound=TargetBase)


@dataclass(frozen=True)
class ModelSource:
    kind: Literal["hub", "s3", "folder", "pvc", "ollama"]
    location: str
    """A Hub id, `s3://bucket/path`, an absolute path, `claim/path` or an Ollama tag."""
    revision: str | None = None
    """A commit where one is known, else the branch or tag that the user gave."""
    gated: bool = False
    checkpoint_bytes: int | None = None
    store: tuple[tuple[str, str], ...] = ()
    """The deployment's variables that say where its S3 store is."""

    @property
    def is_remote(self) -> bool:
        """Whether we download it, and a lock pins it."""
        return self.kind in ("hub", "s3")


@dataclass(frozen=True)
class Artifact:
    """A set of weights that a replica loads: where it comes from, and so how it gets there."""

    role: Literal["model", "draft", "adapter"]
    source: ModelSource
    extra_files: tuple[str, ...] = ()
    """Patterns of files to fetch beside the usual ones."""
    name: str = ""
    """What clients call an adapter."""

    @property
    def is_fetched(self) -> bool:
        """Whether we download it into the target's cache. Anything else is the user's to put in place."""
        return self.source.is_remote

    @property
    def key(self) -> str:
        """The setting that names it."""
        return {"model": "model", "draft": "speculative.model", "adapter": f"adapters.{self.name}"}[self.role]


@dataclass(frozen=True)
class Topology:
    """`nodes` and `gpus_per_node` describe one replica. On CPUs they are PP x DP, and 0."""

    tensor_parallel_size: int
    pipeline_parallel_size: int
    nodes: int
    gpus_per_node: int
    replicas: int
    launcher: Launcher
    data_parallel_size: int = 1

    @property
    def ranks_per_node(self) -> int:
        """The data-parallel ranks that a node has a part in."""
        return max(self.data_parallel_size // self.nodes, 1)

    @property
    def gpus_per_replica(self) -> int:
        return self.nodes * self.gpus_per_node

    @property
    def total_gpus(self) -> int:
        return self.gpus_per_replica * self.replicas

    def to_json(self) -> dict[str, int | str]:
        return {
            "tensorParallelSize": self.tensor_parallel_size,
            "pipelineParallelSize": self.pipeline_parallel_size,
            "dataParallelSize": self.data_parallel_size,
            "nodes": self.nodes,
            "gpusPerNode": self.gpus_per_node,
            "replicas": self.replicas,
            "totalGpus": self.total_gpus,
            "launcher": self.launcher,
        }


@dataclass(frozen=True)
class Memory:
    """GiB figures are for the tightest GPU; tokens and concurrency for one replica, over all its ranks."""

    weights_gib: float
    overhead_gib: float
    kv_cache_gib: float
    kv_cache_tokens: int
    max_concurrency: float

    def to_json(self) -> dict[str, float]:
        return {
            "weightsGiB": round(self.weights_gib, 3),
            "kvCacheGiB": round(self.kv_cache_gib, 3),
            "kvCacheTokens": self.kv_cache_tokens,
            "maxConcurrency": round(self.max_concurrency, 2),
        }


class Served(NamedTuple):
    """Means over a run, for all replicas together."""

    first_token_ms: float
    per_token_ms: float
    output_tokens_per_second: float
    in_flight: float
    """The requests that one replica has, running or waiting."""

    def cost_per_million(self, hourly_cost: float) -> float:
        """Of output tokens."""
        return hourly_cost * 1e6 / (3600 * self.output_tokens_per_second)


class Curve(NamedTuple):
    """One replica of a layout, from a light load to a full one."""

    layout: str
    gpus: int
    points: tuple[Served, ...]
    is_planned: bool


@dataclass(frozen=True)
class Performance:
    served: Served
    max_requests_per_second: float
    replicas: int
    """Those that the figures are for. With autoscaling, as many as the traffic brings up."""
    scale_at: float | None
    """The requests in flight on a replica at which autoscaling adds one, unless the user says when."""
    unmeasured: tuple[str, ...]
    """What it has that no measured run had."""
    runners_up: tuple[str, ...]
    over_run: Callable[[int], Served] = field(compare=False, repr=False)
    """The same load for this many requests."""
    curves: Callable[[], list[Curve]] = field(compare=False, repr=False)
    """Of every layout that fits."""


class Defaults(Spec):
    """What a replica gets from us, under whatever its deployment and target say. A lock holds all of it."""

    env: tuple[Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*=[^\x00]*$")], ...]
    """As NAME=value. It is a list because a pod's variables have an order."""
    flags: tuple[str, ...] = ()
    node_labels: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """The values that mean the target's card. A node that has one of these labels must have such a value."""
    other_node_labels: dict[str, Words] = Field(default_factory=dict)
    """Values that mean another card."""
    pod_annotations: dict[str, str] = Field(default_factory=dict)
    image_gib: Count = 0
    """The disk that a node needs for the image, where that is known."""
    disk_gib: Count = 0
    """An engine's share of that, as its node holds the image once."""
    longest_start_seconds: Positive | None = None
    """In a pod: the most that a start may take while it waits for its group or reads weights."""
    checks_card: bool = False
    rdma_env: dict[str, str] = Field(default_factory=dict)
    """For pods that take an InfiniBand or RoCE device."""
    keeps_compiled: bool = False
    """Whether what vLLM compiles outlives a pod."""
    cpus: Positive
    memory_gib: Annotated[int, Field(ge=1)]
    """For each node of a replica, beside its shared memory."""
    shared_memory_gib: Annotated[int, Field(ge=1)]
    python_version: Version
    ray_version: Version
    lock_memory: bool = False
    """Whether Run:ai's pods that have RDMA devices get `IPC_LOCK`."""

    @property
    def variables(self) -> dict[str, str]:
        return dict(variable.split("=", 1) for variable in self.env)


class Parsers(Spec):
    """What vLLM is told to read a model's text with. A lock holds it, so `auto` keeps its meaning."""

    tools: str | None = None
    reasoning: str | None = None
    tokenizer_mode: str | None = None
    """Where the model's tool calls need one."""


def most_replicas(spec: Deployment) -> int:
    return spec.autoscaling.max_replicas if spec.autoscaling else spec.replicas


@dataclass(frozen=True)
class DeploymentPlan:
    name: str
    spec: Deployment
    target_name: str
    target: AnyTarget
    gpu: Gpu | None
    model: ModelSource
    topology: Topology
    memory: Memory | None
    """None where the planner cannot size the cache."""
    max_model_len: int | None
    """None leaves it to the engine."""
    engine_version: str
    image: str
    startup_timeout_seconds: int
    defaults: Defaults
    parsers: Parsers = field(default_factory=Parsers)
    draft: ModelSource | None = None
    """The model that proposes tokens, where `speculative` names one."""
    task: Task = "generate"
    adapters: tuple[Artifact, ...] = ()
    serving_flags: tuple[str, ...] = ()
    """vLLM's flags for the task, and for the room that the adapters need."""
    config_digest: str | None = None
    """Of the user's own `config.json`, where it is planned from one."""
    may_take_media: bool = False
    """True too where nothing is known of the model."""
    locked_hosts: tuple[tuple[str, ...], ...] = ()
    """The hosts that the lock holds for each replica, leader first."""
    surge_replicas: int = 0
    """Extra replicas that the pool has room for during a rollout."""
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    """Things to know that need no action."""
    rejected: tuple[str, ...] = ()
    """Each smaller layout, and why it lost."""
    performance: Performance | None = None
    """None without `traffic` or replicas, and where speed cannot be predicted."""

    def target_as(self, kind: type[TargetT]) -> TargetT:
        """A program of the user's may hand a component a plan for another kind."""
        if not isinstance(self.target, kind):
            fix = f"Plan it for {' or '.join(kind_names(kind))}."
            raise Refusal(Problem(self.path, f"is planned for a {self.target.kind} target.", fix))
        return self.target

    @property
    def path(self) -> str:
        return f"deployments.{self.name}"

    @property
    def artifacts(self) -> tuple[Artifact, ...]:
        """The model first. Another is fetched only if the model is, and then into the same cache."""
        drafts = [Artifact("draft", self.draft)] if self.draft else []
        return (Artifact("model", self.model, self.spec.extra_files), *drafts, *self.adapters)

    @property
    def fetched(self) -> tuple[Artifact, ...]:
        return tuple(artifact for artifact in self.artifacts if artifact.is_fetched)

    @property
    def identity(self) -> str:
        """The name that resources are named after. It survives a rename."""
        return self.spec.identity(self.name)

    @property
    def served_name(self) -> str:
        return self.spec.served_name or self.name

    @property
    def adapter_names(self) -> tuple[str, ...]:
        """With those that `extraArgs` loads."""
        return (*(adapter.name for adapter in self.adapters), *lora_modules(self.spec.extra_args))

    @property
    def cost_per_million_tokens(self) -> float | None:
        found, price = self.performance, self.target.gpu_hourly_cost
        if not found or price is None:
            return None
        return found.served.cost_per_million(price * found.replicas * self.topology.gpus_per_replica)

    @property
    def sleeps(self) -> bool:
        """Whether it scales to zero. With `replicas: 0` it is paused, and nothing wakes it."""
        scaling = self.spec.autoscaling
        return bool(scaling and scaling.min_replicas == 0 and self.topology.replicas)

    @property
    def wake_timeout_seconds(self) -> int | None:
        given = self.spec.autoscaling and self.spec.autoscaling.wake_timeout_seconds
        return (given or self.startup_timeout_seconds) if self.sleeps else None

    @property
    def max_replicas(self) -> int:
        return most_replicas(self.spec)


@dataclass(frozen=True)
class StackPlan:
    spec: Stack
    deployments: Mapping[str, DeploymentPlan]
    edge_target: str
    notes: tuple[str, ...] = ()
    """Things to know that belong to no one deployment, such as firewall rules."""
    name: str = ""
    """The stack's name, where it is known."""

    @property
    def uses_edge(self) -> bool:
        return any(KINDS[plan.target.kind].behind_edge for plan in self.deployments.values())

    def on_target(self, name: str) -> list[DeploymentPlan]:
        return [plan for plan in self.deployments.values() if plan.target_name == name]
