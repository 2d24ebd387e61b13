"""A project's GPU quota, as its tenant reports it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from inferstack.runai.values import Json
from inferstack.wording import counted


@dataclass(frozen=True)
class Quota:
    """GPUs that a project may count on, and those of them that are taken."""

    allowed: float
    taken: float

    def shortfall(self, project: str, needed: int, held: float) -> str | None:
        """Why `needed` GPUs cannot be had by workloads that hold `held` now, if they cannot."""
        others = max(self.taken - held, 0)
        if needed <= held or needed <= self.allowed - others:
            return None
        return (
            f"needs {counted(needed, 'GPU')}, "
            f"but project {project} has {max(self.allowed - others, 0):g} to spare: "
            f"a quota of {self.allowed:g}, less {others:g} that other workloads hold."
        )


QUOTA_FIX = "Lower replicas, ask for more quota, or set the target's preemptible: true."


def gpu_quota(project: Json, node_pools: Sequence[str], preemptible: bool) -> Quota | None:
    """None where there is no bound, or the tenant does not say."""
    pools = {(entry.get("nodePool") or {}).get("name"): entry for entry in project.get("resources") or ()}
    chosen = node_pools or project.get("defaultNodePools") or list(pools)
    bounds: list[Any] = [
        (pools[name].get("gpu") or {}).get("limit" if preemptible else "deserved")
        for name in chosen
        if name in pools
    ]
    status = project.get("status") or {}
    uses = [use for use in status.get("nodePoolQuotaStatuses") or () if use.get("nodePoolName") in chosen]
    if not pools and not preemptible:
        bounds = [(project.get("totalResources") or {}).get("gpuQuota")]
    if not status.get("nodePoolQuotaStatuses") and len(bounds) >= len(pools):
        uses = [status.get("quotaStatus") or {}]
    if not bounds or any(bound is None or bound < 0 for bound in bounds):
        return None
    kind = "allocated" if preemptible else "allocatedNonPreemptible"
    return Quota(sum(bounds), sum((use.get(kind) or {}).get("gpu") or 0 for use in uses))
