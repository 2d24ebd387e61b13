"""Mean latencies and throughput of some replicas, under a closed or an open load."""

import math

from inferstack.plan.performance.replica import Pace, Replica
from inferstack.plan.values import Served
from inferstack.spec.traffic import ROUNDS, RUN_SECONDS, Traffic

_BUSIEST = 0.95
"""The steady-state formulas are held here, as no run is long enough to reach what they give beyond it."""
_HALVINGS = 16


def serve(replica: Replica, replicas: int, traffic: Traffic, scale: float = 1) -> Served:
    """With `scale` times the traffic, shared evenly."""
    lanes = float(replicas * replica.lanes)
    requests = traffic.requests and traffic.requests * scale
    if traffic.concurrency:
        clients = min(traffic.concurrency * scale, requests or math.inf)
        lanes = min(lanes, clients)
        first, each, rate = _closed(replica, clients / lanes, requests and requests / lanes)
        in_flight = clients
    else:
        arrivals = (traffic.requests_per_second or 0) * scale
        lanes = min(lanes, requests or math.inf)
        first, each, rate = _open(replica, arrivals / lanes, requests and requests / lanes)
        in_flight = rate * lanes * (first + each * (replica.reply - 1))
    return Served(1000 * first, 1000 * each, rate * lanes * replica.reply, in_flight / replicas)


def _closed(replica: Replica, clients: float, run: float | None) -> tuple[float, float, float]:
    """One lane: the time to the first token and for each later one, and requests a second."""
    requests, batch = run or ROUNDS * clients, min(clients, replica.most_running)
    pace, admitted = replica.pace(batch), min(clients, replica.most_admitted)
    # The clients start together, so the first prompts wait for each other. Without chunks, all rounds do.
    together = clients / requests if replica.chunks_prompts else 1
    burst = together * (admitted - 1) / 2 * replica.prompt_in_a_burst(admitted)
    turns = _turns_waited(clients, batch) + (requests - clients) * (clients / batch - 1)
    # Those that are admitted and then preempted do their waiting after the first token.
    preempted = _turns_waited(admitted, batch)
    first = replica.first_token(batch, pace) + burst + (turns - preempted) * pace.request / requests
    each = _per_token(pace, batch / requests if replica.chunks_prompts else 1)
    each += preempted * pace.request / (run or ROUNDS * admitted) / replica.reply
    return first, each, requests / _run_seconds(replica, batch, run) if run else batch / pace.request


def _per_token(pace: Pace, last_turn: float) -> float:
    """The share of the requests that are in a run's last turn see only half as many prompts come in."""
    return pace.decode + pace.stall * (1 - last_turn / 2)


def _turns_waited(requests: float, batch: float) -> float:
    """By requests that arrive at once, added up."""
    turns = requests // batch
    return batch * turns * (turns - 1) / 2 + (requests - turns * batch) * turns


def _run_seconds(replica: Replica, batch: float, requests: float) -> float:
    """The last turn is not full, and so is faster."""
    turns, rest = divmod(requests, batch)
    return turns * replica.pace(batch).request + min(rest, 1) * replica.pace(max(rest, 1)).request


def _open(replica: Replica, arrivals: float, run: float | None) -> tuple[float, float, float]:
    """The same for Poisson arrivals."""
    most, requests = replica.most_running, run or max(arrivals * RUN_SECONDS, 1)
    capacity = most / replica.full.request
    batch = _batch_at(replica, arrivals, min(most, requests))
    pace = replica.pace(batch)
    # Prompts queue for the step as in M/D/1, and requests for a place in the batch as in Sakasegawa's M/D/c.
    prompting = min(arrivals * replica.prompt_in_a_burst(most), _BUSIEST)
    busy = min(arrivals / capacity, _BUSIEST)
    queued = max(requests - most, 0)
    wait = pace.prompt * prompting / (2 * (1 - prompting))
    wait += busy ** (math.sqrt(2 * (most + 1)) - 1) / (2 * capacity * (1 - busy)) * queued / requests
    # What arrives faster than it is served piles up.
    wait += max(1 / capacity - 1 / arrivals, 0) * queued**2 / (2 * requests)
    wait += max(replica.prompt_in_a_burst(most) - 1 / arrivals, 0) * (min(most, requests) - 1) / 2
    first, each = replica.first_token(batch, pace) + wait, _per_token(pace, batch / requests)
    if not run:
        return first, each, min(arrivals, capacity)
    seconds = max(
        run / arrivals + replica.pace((1 + batch) / 2).request, _run_seconds(replica, min(most, run), run)
    )
    return first, each, run / seconds


def _batch_at(replica: Replica, arrivals: float, most: float) -> float:
    """By Little's law, a request shares its steps with those that arrive while one is served."""
    low, high = 1.0, most
    for _ in range(_HALVINGS):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if 1 + arrivals * replica.pace(middle).request > middle else (low, middle)
    return high
