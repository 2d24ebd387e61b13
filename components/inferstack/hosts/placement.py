"""The ranks of each replica: their hosts, names and ports."""

import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from inferstack.errors import Problem, Refusal
from inferstack.hosts.seating import seat_replicas
from inferstack.plan.values import DeploymentPlan
from inferstack.spec.hosts import Host, HostsTarget

_PORT_BLOCKS, _BLOCK_SIZE = 1500, 8


@dataclass(frozen=True)
class Ports:
    api: int
    health: int
    group: int
    rendezvous: int
    gate: int

    @property
    def handshake(self) -> int:
        """Where data-parallel ranks report to their leader."""
        return self.gate + 2


@dataclass(frozen=True)
class Rank:
    """On its host a rank is known by `slot`, not by its replica's number, which other hosts can shift."""

    host: Host
    slot: int
    gpus: tuple[int, ...]
    """The indices that it asks for. The host keeps a running rank on those that it has."""
    ports: Ports

    @property
    def service(self) -> str:
        return f"rank-{self.slot}"


Replica = tuple[Rank, ...]


def hosts_of(replicas: Sequence[Replica]) -> list[Host]:
    return list({rank.host.label: rank.host for replica in replicas for rank in replica}.values())


def labels_of(replicas: Sequence[Replica]) -> tuple[tuple[str, ...], ...]:
    """Each replica's hosts, as a lock holds them."""
    return tuple(tuple(rank.host.label for rank in replica) for replica in replicas)


def services_of(replicas: Sequence[Replica]) -> list[list[tuple[str, str]]]:
    """Each replica's ranks, leader first, as a host's label and a service's name."""
    return [[(rank.host.label, rank.service) for rank in replica] for replica in replicas]


def place(target: HostsTarget, plans: Sequence[DeploymentPlan], stack: str) -> dict[str, list[Replica]]:
    """The replicas of each of a target's deployments, by name."""
    seats = seat_replicas(target, plans)
    blocks: dict[int, str] = {}
    placed: dict[str, list[Replica]] = {}
    for plan in sorted(plans, key=lambda plan: plan.identity):
        slots: Counter[str] = Counter()
        placed[plan.name] = []
        for group in seats[plan.name]:
            ranks = []
            for host, gpus in group:
                slot = slots[host.label]
                slots[host.label] += 1
                first = target.base_port + _block(f"{stack}/{plan.identity}/{slot}", blocks) * _BLOCK_SIZE
                ranks.append(Rank(host, slot, gpus, Ports(*range(first, first + 5))))
            placed[plan.name].append(tuple(ranks))
    return placed


def is_gate_port(target: HostsTarget, port: int) -> bool:
    """Whether some replica could have its gate there, now or after scaling."""
    block, offset = divmod(port - target.base_port, _BLOCK_SIZE)
    return 0 <= block < _PORT_BLOCKS and offset == Ports(*range(5)).gate


def _block(key: str, taken: dict[int, str]) -> int:
    """By hash, so that no other deployment's or stack's coming and going moves it."""
    start = zlib.crc32(key.encode())
    for step in range(_PORT_BLOCKS):
        if taken.setdefault((start + step) % _PORT_BLOCKS, key) == key:
            return (start + step) % _PORT_BLOCKS
    raise Refusal(Problem("deployments", f"need more than {_PORT_BLOCKS} sets of ports.", "Use fewer."))
