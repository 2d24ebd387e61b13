"""Who talks to whom: the edge's way to each replica, and the firewall rules that follow."""

import ipaddress
from collections.abc import Sequence
from dataclasses import replace

from inferstack.edge.planned import planned_backend
from inferstack.edge.values import Address, Backend
from inferstack.hosts.placement import Rank, Replica, place
from inferstack.plan.values import DeploymentPlan, StackPlan
from inferstack.spec.hosts import LOCALHOST, Host, HostsTarget

GATE_NAME = "gate.inferstack.internal"
"""The name in every gate's certificate. Each deployment has its own authority, which tells them apart."""
_TEMPLATE_TOKENS = 1024
"""Room for what a model's own template and system prompt put before the first message."""


def edge_machine(target: HostsTarget) -> Host | None:
    return next((host for host in target.hosts if target.edge_host in (None, host.address)), None)


def stack_edge_machine(plan: StackPlan) -> Host | None:
    target = plan.spec.targets[plan.edge_target]
    return edge_machine(target) if isinstance(target, HostsTarget) else None


def needs_gates(replicas: Sequence[Replica], target: HostsTarget, edge: Host | None) -> bool:
    """By the target's hosts and not the replicas' alone, so that scaling never changes the way in."""
    hosts = [*target.hosts, *(replica[0].host for replica in replicas)]
    return any(edge is None or host.label != edge.label for host in hosts)


def edge_bind(target: HostsTarget, host: Host) -> str:
    everywhere = "::" if ":" in host.address else "0.0.0.0"
    return target.edge_bind_address or ("127.0.0.1" if host.is_local else everywhere)


def endpoint(target: HostsTarget, host: Host, port: int) -> tuple[str, int]:
    """Where clients call the edge that listens on `port`."""
    bind, (address, outside) = edge_bind(target, host), host.from_outside(port)
    if not host.advertised_address and not ipaddress.ip_address(bind).is_unspecified:
        return bind, outside
    return "127.0.0.1" if address == LOCALHOST and host.is_local else address, outside


def must_answer_here(target: HostsTarget, host: Host) -> bool:
    """Whether `up` fails unless the endpoint itself answers where Pulumi runs."""
    on_loopback = ipaddress.ip_address(edge_bind(target, host)).is_loopback
    return not (on_loopback or target.private_endpoint or target.bastion)


def gate_place(leader: Rank, target: HostsTarget, edge: Host | None) -> tuple[str, int]:
    """Where the edge calls it."""
    host, port = leader.host, leader.ports.gate
    if edge and edge.label == host.label:
        return "127.0.0.1", port
    if edge and edge.private_address and edge in target.hosts and host.private_address:
        return host.private_address, port
    return host.from_outside(port)


def backend(
    plan: DeploymentPlan, replicas: Sequence[Replica], target: HostsTarget, edge: Host | None
) -> Backend:
    gated = needs_gates(replicas, target, edge)
    addresses = tuple(
        Address(*gate_place(leader, target, edge))
        if gated
        else Address("127.0.0.1", leader.ports.api, leader.ports.health)
        for leader, *_ in replicas
    )
    # Ollama queues what exceeds its slots, where the edge could have sent it to a free replica.
    slots = plan.spec.min_concurrency if plan.spec.engine == "ollama" else None
    return replace(
        planned_backend(plan, addresses),
        max_connections=plan.spec.max_connections or slots,
        tls_name=GATE_NAME if gated else None,
        authenticated=gated,
        knows_owner=True,
        body_that_fits=_body_that_fits(plan),
    )


def _body_that_fits(plan: DeploymentPlan) -> int | None:
    """A token is at least a byte, and a template adds less to a message than its JSON holds."""
    if plan.spec.engine != "ollama":
        return None
    added = len(f"{plan.spec.ollama.system or ''}{plan.spec.ollama.template or ''}".encode())
    return max(0, ((plan.max_model_len or 0) - added - _TEMPLATE_TOKENS) // 2)


def gates_of_other_targets(plan: StackPlan, name: str) -> list[tuple[str, int]]:
    """What the edge must reach beyond target `name`, if that is where it runs."""
    edge = stack_edge_machine(plan) if name == plan.edge_target else None
    return [
        gate_place(leader, target, edge)
        for other, target in plan.spec.targets.items()
        if edge and other != name and isinstance(target, HostsTarget)
        for replicas in place(target, plan.on_target(other), plan.name).values()
        for leader, *_ in replicas
    ]


def firewall_rules(plan: StackPlan, name: str, placed: dict[str, list[Replica]]) -> list[str]:
    target, edge = plan.spec.targets[name], stack_edge_machine(plan)
    assert isinstance(target, HostsTarget)
    source = f"the bastion {target.bastion.address}" if target.bastion else "where pulumi runs"
    rules = [f"TCP {h.port or 22} (SSH) on {h.address} from {source}" for h in target.hosts if not h.is_local]
    if edge and name == plan.edge_target and not edge.is_local:
        port, askers = plan.spec.edge.port, " and where pulumi runs" * must_answer_here(target, edge)
        rules.append(
            f"{_way_in(endpoint(target, edge, port), port, 'the endpoint')} from your clients{askers}"
        )
    for replica in (replica for replicas in placed.values() for replica in replicas):
        gate = gate_place(replica[0], target, edge)
        if gate[0] != "127.0.0.1":
            origin = f"the edge's host {edge.address}" if edge else "the edge's cluster"
            rules.append(f"{_way_in(gate, replica[0].ports.gate, 'TLS, authenticated')} from {origin}")
        members = list(dict.fromkeys(rank.host.rank_address for rank in replica))
        if len(members) > 1:
            rules.append(f"all TCP among {', '.join(members)}, and from nowhere else (not authenticated)")
    return list(dict.fromkeys(rules))


def _way_in(outside: tuple[str, int], listens: int, what: str) -> str:
    address, port = outside
    return f"TCP {port} ({what}{f', forwarded to {listens}' * (port != listens)}) on {address}"
