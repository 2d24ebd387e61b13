"""Which hosts and GPUs each replica gets."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain

from inferstack.errors import Problem, Refusal
from inferstack.plan.values import DeploymentPlan
from inferstack.spec.hosts import Host, HostsTarget

_Seat = tuple[Host, tuple[int, ...]]
_Seats = dict[str, list[list[_Seat]]]
_Held = dict[str, list[list[Host]]]


def machines(target: HostsTarget) -> list[Host]:
    """Each host once: without GPUs, one machine may be listed as several nodes."""
    return list({host.label: host for host in target.hosts}.values())


def seat_replicas(target: HostsTarget, plans: Sequence[DeploymentPlan]) -> _Seats:
    """As without a lock, so that writing one changes nothing, unless that would move a locked replica."""
    held = _still_held(target, plans)
    try:
        afresh = _spread_or_pack(target, plans, {})
    except Refusal:
        return _spread_or_pack(target, plans, held)
    moved = [
        name
        for name, groups in held.items()
        if [[host for host, _ in group] for group in afresh[name][: len(groups)]] != groups
    ]
    try:
        return _spread_or_pack(target, plans, held) if moved else afresh
    except Refusal as refusal:
        in_the_way = _fewest_to_move(target, plans, held, moved)
        raise Refusal(_would_move(refusal.problems[0].path, in_the_way)) from None


def _fewest_to_move(
    target: HostsTarget, plans: Sequence[DeploymentPlan], held: _Held, moved: Sequence[str]
) -> list[DeploymentPlan]:
    moving = set(moved)
    for name in moved:
        with suppress(Refusal):
            _spread_or_pack(target, plans, {key: held[key] for key in held.keys() - (moving - {name})})
            moving.remove(name)
    return [plan for plan in plans if plan.name in moving]


def _allowed(target: HostsTarget, plan: DeploymentPlan) -> list[Host]:
    pinned = plan.spec.on_hosts
    return [host for host in machines(target) if not pinned or host.label in pinned or host.address in pinned]


def _still_held(target: HostsTarget, plans: Sequence[DeploymentPlan]) -> _Held:
    """The locked replicas whose hosts are all still listed, allowed, and large enough."""
    room = {host.label: len(target.gpus_of(host)) for host in target.hosts}
    held: _Held = {}
    for plan in sorted((it for it in plans if it.locked_hosts), key=lambda it: it.identity):
        need, allowed = plan.topology.gpus_per_node, {host.label: host for host in _allowed(target, plan)}
        groups = held[plan.name] = []
        for labels in plan.locked_hosts:
            is_whole = len(labels) == plan.topology.nodes and not (need and len(set(labels)) < len(labels))
            fits = is_whole and all(label in allowed and room[label] >= need for label in labels)
            if fits and len(groups) < plan.topology.replicas:
                groups.append([allowed[label] for label in labels])
                room |= {label: room[label] - need for label in labels}
    return held


def _spread_or_pack(target: HostsTarget, plans: Sequence[DeploymentPlan], held: _Held) -> _Seats:
    try:
        return _seat(target, plans, held, spread=True)
    except Refusal:
        return _seat(target, plans, held, spread=False)


def _seat(target: HostsTarget, plans: Sequence[DeploymentPlan], held: _Held, spread: bool) -> _Seats:
    """Spread: a deployment's replicas keep apart, and scaling one moves no other's first replicas."""
    free = {host.label: target.gpus_of(host) for host in target.hosts}
    room = {label: len(gpus) for label, gpus in free.items()}
    for plan in plans:
        for host in chain.from_iterable(held.get(plan.name, ())):
            room[host.label] -= plan.topology.gpus_per_node
    seats: _Seats = {plan.name: [] for plan in plans}
    used: Counter[tuple[str, str]] = Counter()
    turns = [(plan, number) for plan in plans for number in range(plan.topology.replicas)]
    turns.sort(
        key=lambda t: (not t[0].spec.on_hosts, t[1] * spread, -t[0].topology.gpus_per_node, t[0].identity)
    )
    for plan, number in turns:
        need, group = plan.topology.gpus_per_node, list[_Seat]()
        allowed, kept = _allowed(target, plan), held.get(plan.name, [])
        for node in range(plan.topology.nodes):
            if number < len(kept):
                host = kept[number][node]
            else:
                seated = {host.label for host, _ in group} if need else set()
                fitting = [host for host in allowed if room[host.label] >= need and host.label not in seated]
                if not fitting:
                    raise Refusal(_no_room(plan, number))
                host = min(fitting, key=lambda host: used[plan.name, host.label] if spread or not need else 0)
                room[host.label] -= need
            used[plan.name, host.label] += 1
            group.append((host, tuple(free[host.label][:need])))
            del free[host.label][:need]
        seats[plan.name].append(group)
    return seats


def _would_move(path: str, moving: Sequence[DeploymentPlan]) -> Problem:
    keys = ", ".join(f"deployments.{plan.identity}.hosts" for plan in moving)
    return Problem(
        path,
        f"fit only if replicas of {', '.join(plan.name for plan in moving)} leave their locked hosts.",
        f"Add hosts, or widen onHosts. Or remove {keys} from the lock file: a replica that moves is missing "
        "until it has loaded.",
    )


def _no_room(plan: DeploymentPlan, number: int) -> Problem:
    topology = plan.topology
    return Problem(
        f"{plan.path}.replicas",
        f"{topology.replicas} do not fit: after {number}, its hosts do not have {topology.nodes} with "
        f"{topology.gpus_per_node} free GPU(s) each.",
        f"Add hosts, widen onHosts or gpuIndices, or set replicas to {number}.",
    )
