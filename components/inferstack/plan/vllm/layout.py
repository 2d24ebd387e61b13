"""How one replica is cut between GPUs, and how those sit on nodes."""

from typing import NamedTuple

from inferstack.plan.node_pool import Demand
from inferstack.wording import split


class Layout(NamedTuple):
    """DP ranks, each of PP stages, each of TP GPUs. A stage's experts are shared by all the ranks."""

    tp: int
    pp: int
    nodes: int
    gpus_per_node: int
    dp: int = 1

    @property
    def gpus(self) -> int:
        """Processes, on CPUs."""
        return self.tp * self.pp * self.dp

    @property
    def expert_gpus(self) -> int:
        return self.tp * self.dp

    def demand(self, replicas: int) -> Demand:
        return Demand(self.nodes, self.gpus_per_node, replicas)

    def __str__(self) -> str:
        return split(self.tp, self.pp, self.dp)


def layout_on_nodes(tp: int, pp: int, node_size: int, dp: int = 1) -> Layout:
    """The fewest equal nodes that keep each rank and each of its stages together, or cut it evenly."""
    if not node_size:
        return Layout(tp, pp, pp * dp, 0, dp)
    gpus = tp * pp * dp
    each = next(
        n
        for n in range(min(gpus, node_size), 0, -1)
        if gpus % n == 0 and all(0 in (n % group, group % n) for group in (tp, tp * pp))
    )
    return Layout(tp, pp, gpus // each, each, dp)
