"""Whether replicas fit on a target's nodes."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self


class Demand(NamedTuple):
    """Replicas of one shape."""

    nodes: int
    gpus_per_node: int
    replicas: int

    @property
    def gpus(self) -> int:
        return self.nodes * self.gpus_per_node * self.replicas


@dataclass(frozen=True)
class NodePool:
    path: str
    gpus_per_node: int
    """0 where there are no GPUs. Such a pool has no limit."""
    nodes: int | None = None
    nodes_key: str = "nodes"
    """The setting that gives its size."""
    taken: tuple[Demand, ...] = ()
    rdma: bool = False
    """Whether the target is known to give a replica InfiniBand or RoCE between its nodes."""

    def with_taken(self, *demands: Demand) -> Self:
        replicas: Counter[tuple[int, int]] = Counter()
        for demand in (*self.taken, *demands):
            replicas[demand.nodes, demand.gpus_per_node] += demand.replicas
        return replace(self, taken=tuple(Demand(*shape, count) for shape, count in replicas.items()))

    def holds(self, *demands: Demand) -> bool:
        return self.nodes is None or self.nodes_needed(*demands) <= self.nodes

    def nodes_needed(self, *demands: Demand) -> int:
        if not self.gpus_per_node:
            return 0
        wanted = [demand for demand in (*self.taken, *demands) if demand.replicas]
        return max([_pack(wanted, self.gpus_per_node), *(demand.nodes for demand in wanted)])


def _pack(demands: Iterable[Demand], node_size: int) -> int:
    """Best fit, largest pods first. It counts nodes by their free GPUs, so replicas cost no time."""
    pods: Counter[int] = Counter()
    for demand in demands:
        pods[demand.gpus_per_node] += demand.nodes * demand.replicas
    nodes_by_free: Counter[int] = Counter()
    for size, left in sorted(pods.items(), reverse=True):
        for free in [*sorted(free for free in nodes_by_free if free >= size), None]:
            each = (free or node_size) // size
            while left and (free is None or nodes_by_free[free]):
                placed = min(each, left)
                used = left // placed if free is None else min(left // placed, nodes_by_free[free])
                if free is not None:
                    nodes_by_free[free] -= used
                nodes_by_free[(free or node_size) - placed * size] += used
                left -= used * placed
    return nodes_by_free.total()
