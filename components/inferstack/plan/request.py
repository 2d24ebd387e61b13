"""What an engine's planner is given, and what it gives back."""

from dataclasses import dataclass

from inferstack.plan.engine import EngineBuild
from inferstack.plan.lock.values import LockedDeployment
from inferstack.plan.models.finder import Model
from inferstack.plan.node_pool import NodePool
from inferstack.plan.values import Memory, Topology
from inferstack.spec.deployment import Deployment
from inferstack.spec.gpus import Gpu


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


@dataclass(frozen=True)
class Sizing:
    topology: Topology
    memory: Memory | None
    max_model_len: int | None
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    rejected: tuple[str, ...] = ()
