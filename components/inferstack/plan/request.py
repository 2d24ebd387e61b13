"""What an engine's planner is given, and what it gives back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from inferstack.plan.adapters import Adapters
from inferstack.plan.engine import EngineBuild
from inferstack.plan.lock.values import LockedDeployment
from inferstack.plan.models.model import Model
from inferstack.plan.node_pool import NodePool
from inferstack.plan.values import Memory, Performance, Topology
from inferstack.spec.deployment import Deployment
from inferstack.spec.gpus import Gpu
from inferstack.tasks import Task


@dataclass(frozen=True)
class Request:
    path: str
    spec: Deployment
    model: Model
    gpu: Gpu | None
    pool: NodePool
    engine: EngineBuild
    locked: LockedDeployment | None
    """The layout to keep, where the lock file has one for these very settings."""
    seeks_fixes: bool = True
    """Whether a refusal searches for what works, which takes many trials."""
    draft: Model | None = None
    held: frozenset[str] = frozenset()
    """The keys, by their Python names, that the lock file gives a value."""
    held_flags: tuple[str, ...] | None = None
    """Our own flags, where the lock file holds them."""
    task: Task = "generate"
    adapters: Adapters = field(default_factory=Adapters)


@dataclass(frozen=True)
class Sizing:
    topology: Topology
    memory: Memory | None
    max_model_len: int | None
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    rejected: tuple[str, ...] = ()
    chosen: Mapping[str, Any] = field(default_factory=dict)
    """Values for keys that were left out, and that a goal or a failing default decides. By Python name."""
    flags: tuple[str, ...] = ()
    """The same for flags that have no key."""
    performance: Performance | None = None
