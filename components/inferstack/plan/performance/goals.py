"""Finds the layout and replicas with the fewest GPUs that meet the goals of some traffic."""

import bisect
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from inferstack.plan.performance.queueing import serve
from inferstack.plan.performance.replica import ReplicaModel
from inferstack.plan.values import Served
from inferstack.spec.traffic import Traffic
from inferstack.wording import counted

HEADROOM = 1.2
"""The goals are to hold at this many times the traffic."""
MOST_REPLICAS = 10_000
_HALVINGS = 20
_SLACK = 1.05
"""The least latency takes endless replicas, so a goal that is suggested is this much above it."""

Counts = Callable[[ReplicaModel], range]
"""How many of a replica there may be."""


class Option(NamedTuple):
    replica: ReplicaModel
    copies: int
    served: Served

    @property
    def gpus(self) -> int:
        return self.copies * self.replica.trial.layout.gpus

    def __str__(self) -> str:
        return f"{counted(self.gpus, 'GPU')}, as {counted(self.copies, 'replica')} of {self.replica}"


def load_in_replicas(replica: ReplicaModel, traffic: Traffic) -> float:
    """With fewer than this, requests queue for a place in a batch."""
    if traffic.concurrency:
        return traffic.concurrency / replica.most_running
    return (traffic.requests_per_second or 0) / replica.most_per_second


def missed(served: Served, traffic: Traffic) -> dict[str, tuple[float, float]]:
    """By its key, each goal that is missed and the figure that misses it."""
    pairs = {
        "firstTokenMs": (traffic.first_token_ms, served.first_token_ms),
        "perTokenMs": (traffic.per_token_ms, served.per_token_ms),
    }
    return {key: (goal, figure) for key, (goal, figure) in pairs.items() if goal and figure > goal}


def meets(replica: ReplicaModel, count: int, traffic: Traffic, scale: float) -> bool:
    keeps_up = load_in_replicas(replica, traffic) * scale <= count
    return keeps_up and not missed(serve(replica, count, traffic, scale), traffic)


def fewest(replica: ReplicaModel, counts: range, traffic: Traffic, scale: float = HEADROOM) -> int | None:
    if not counts or not meets(replica, counts[-1], traffic, scale):
        return None
    low = high = max(counts[0], math.ceil(load_in_replicas(replica, traffic) * scale))
    while high < counts[-1] and not meets(replica, high, traffic, scale):
        low, high = high + 1, min(2 * high, counts[-1])
    return low + bisect.bisect_left(range(low, high), True, key=lambda it: meets(replica, it, traffic, scale))


def ranked(replicas: Sequence[ReplicaModel], counts: Counts, traffic: Traffic) -> list[Option]:
    """The cheapest first. Failing any with headroom, those without; failing those, any that is overloaded."""

    def option(replica: ReplicaModel, count: int) -> Option:
        return Option(replica, count, serve(replica, count, traffic))

    for scale in (HEADROOM, 1):
        if found := [option(it, n) for it in replicas if (n := fewest(it, counts(it), traffic, scale))]:
            return sorted(found, key=_order)
    at_most = (option(it, counts(it)[-1]) for it in replicas if counts(it))
    found = [it for it in at_most if not missed(it.served, traffic)]
    return sorted(found, key=lambda it: -it.served.output_tokens_per_second)


def _order(option: Option) -> tuple[float, ...]:
    """At one price, the simplest to run, and then the quickest."""
    layout, served = option.replica.trial.layout, option.served
    seconds = served.first_token_ms + served.per_token_ms * option.replica.reply
    return option.gpus, layout.nodes, layout.pp, seconds


def nearest(replicas: Sequence[ReplicaModel], counts: Counts, traffic: Traffic) -> dict[str, int]:
    """The goals to raise, and to what, for the layout that misses them by the least."""
    misses = (missed(serve(it, counts(it)[-1], traffic), traffic) for it in replicas if counts(it))
    least = min(misses, key=lambda it: max(figure / goal for goal, figure in it.values()))
    return {key: math.ceil(figure * _SLACK) for key, (_, figure) in least.items()}


def scaling_threshold(replica: ReplicaModel, count: int, traffic: Traffic) -> float:
    """The requests in flight on a replica at which it has just its headroom left."""
    steady = traffic.model_copy(update={"requests": None})
    low, high = 0.0, count / load_in_replicas(replica, steady)
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if meets(replica, count, steady, middle) else (low, middle)
    return max(round(serve(replica, count, steady, high / HEADROOM).in_flight, 1), 1)
