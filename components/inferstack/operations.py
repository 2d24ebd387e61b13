"""What `doctor`, `status`, `logs` and `restart` ask of a target, whatever its kind."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from inferstack.plan.values import DeploymentPlan, StackPlan


@dataclass(frozen=True)
class Workspace:
    plan: StackPlan
    project: str
    stack: str
    directory: Path
    secret: Callable[[str], str | None]
    """One of `SECRET_KEYS` in plain text, or None where it is not set."""


@dataclass(frozen=True)
class Check:
    """One thing that `doctor` looked at. A failed one has its fix."""

    subject: str
    ok: bool
    found: str
    fix: str = ""


@dataclass(frozen=True)
class ReplicaStatus:
    replica: int
    state: str
    restarts: int | None = None
    metrics: str = ""
    """The engine's Prometheus text, where it can be had."""
    log: str = ""
    """The leader's log, or at least its line with the KV cache size."""
    error: str = ""
    """Why the replica could not be looked at."""


class Operations(Protocol):
    """Each raises `Failure` where the target cannot be reached or does not allow it."""

    def doctor(self) -> Iterator[Check]:
        """Changes nothing."""

    def status(self, plan: DeploymentPlan) -> list[ReplicaStatus]: ...

    def logs(self, plan: DeploymentPlan, replica: int, rank: int, lines: int) -> str: ...

    def access_log(self, lines: int) -> str:
        """The end of the edge's output, where this target runs it."""

    def restart(self, plan: DeploymentPlan, replica: int) -> None:
        """Drain it, restart it whole, and return once it generates again."""
