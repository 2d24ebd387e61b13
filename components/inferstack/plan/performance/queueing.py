"""Mean latencies and throughput of some replicas, under a closed or an open load."""

import math

from inferstack.plan.performance.replica import Pace, ReplicaModel
from inferstack.plan.values import Served
from inferstack.spec.traffic import ROUNDS, RUN_SECONDS, Traffic

_BUSIEST = 0.95
"""The steady-state formulas are held here, as no run is long enough to reach what they give beyond it."""
_HALVINGS = 16


def serve(replica: ReplicaModel, replicas: int, traffic: Traffic, scale: float = 1) -> Served:
    """With `scale` times the traffic, shared evenly."""
    run = traffic.requests and max(traffic.requests * scale, 1)
    if traffic.concurrency:
        clients = min(max(traffic.concurrency * scale, 1), run or math.inf)
        busy = min(replicas, clients)
        first, each, rate = _closed(replica, clients / busy, run and run / busy)
        in_flight = clients
    else:
        busy = min(replicas, run or math.inf)
        first, each, rate = _open(
            replica, (traffic.requests_per_second or 0) * scale / busy, run and run / busy
        )
        in_flight = rate * busy * (first + each * (replica.reply - 1))
    return Served(1000 * first, 1000 * each, rate * busy * replica.reply, in_flight / replicas)


def _closed(replica: ReplicaModel, clients: float, run: float | None) -> tuple[float, float, float]:
    """Of one replica: the time to the first token and for each later one, and requests a second."""
    requests, running = run or ROUNDS * clients, min(clients, replica.most_running)
    pace, admitted = replica.pace(running), min(clients, replica.most_admitted)
    # The clients start together, so the first prompts wait for each other. Without chunks, all rounds do.
    in_step = not replica.config.chunks_prompts
    burst = (1 if in_step else clients / requests) * _burst_wait(replica, admitted)
    turns = _turns_waited(clients, running) + (requests - clients) * (clients / running - 1)
    # Those that are admitted and then preempted do their waiting after the first token.
    preempted = _turns_waited(admitted, running)
    first = replica.first_token(running, pace) + burst + (turns - preempted) * pace.request / requests
    each = _per_token(pace, 1 if in_step else running / requests)
    each += preempted * pace.request / (run or ROUNDS * admitted) / replica.reply
    return first, each, run / _run_seconds(replica, running, run) if run else running / pace.request


def _open(replica: ReplicaModel, arrivals: float, run: float | None) -> tuple[float, float, float]:
    """The same for Poisson arrivals."""
    most, capacity = replica.most_running, replica.most_per_second
    requests = run or max(arrivals * RUN_SECONDS, 1)
    first_turn = min(most, requests)
    running = _running_at(replica, arrivals, first_turn)
    pace, queued = replica.pace(running), requests - first_turn
    # Prompts queue for the step as in M/D/1, and requests for a place in the batch as in Sakasegawa's M/D/c.
    prompting = arrivals * replica.burst(most) / most
    taken, busy = min(prompting, _BUSIEST), min(arrivals / capacity, _BUSIEST)
    wait = pace.prompt * taken / (2 * (1 - taken))
    wait += busy ** (math.sqrt(2 * (most + 1)) - 1) / (2 * capacity * (1 - busy)) * queued / requests
    # What arrives faster than it is served piles up.
    wait += max(1 / capacity - 1 / arrivals, 0) * queued**2 / (2 * requests)
    wait += max(1 - 1 / prompting, 0) * _burst_wait(replica, first_turn)
    first, each = replica.first_token(running, pace) + wait, _per_token(pace, running / requests)
    if not run:
        return first, each, min(arrivals, capacity)
    last_ends = run / arrivals + replica.pace((1 + running) / 2).request
    return first, each, run / max(last_ends, _run_seconds(replica, first_turn, run))


def _running_at(replica: ReplicaModel, arrivals: float, most: float) -> float:
    """By Little's law, a request runs beside those that arrive while one is served."""
    low, high = 1.0, most
    for _ in range(_HALVINGS):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if 1 + arrivals * replica.pace(middle).request > middle else (low, middle)
    return high


def _per_token(pace: Pace, last_turn: float) -> float:
    """The share of the requests that are in a run's last turn see only half as many prompts come in."""
    return pace.decode + pace.stall * (1 - last_turn / 2)


def _burst_wait(replica: ReplicaModel, requests: float) -> float:
    """Of requests that arrive at once, for the prompts before theirs."""
    return replica.burst(requests) * max(1 - replica.lanes / requests, 0) / 2


def _turns_waited(requests: float, running: float) -> float:
    """By requests that arrive at once, added up."""
    turns = requests // running
    return running * turns * (turns - 1) / 2 + (requests - turns * running) * turns


def _run_seconds(replica: ReplicaModel, running: float, requests: float) -> float:
    """The last turn is not full, and so is faster."""
    turns, rest = divmod(requests, running)
    return turns * replica.pace(running).request + min(rest, 1) * replica.pace(max(rest, 1)).request
