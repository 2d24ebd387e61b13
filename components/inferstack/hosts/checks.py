"""The checks on every host, for `up` and for `doctor`."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from inferstack.errors import Failure
from inferstack.hosts.agent.reaching import why_unreachable
from inferstack.hosts.channel import Channel, on_each, ssh_connection
from inferstack.hosts.description import Description, StackHosts, as_text, describe_all, describe_edge
from inferstack.hosts.network import endpoint, gate_place, must_answer_here
from inferstack.hosts.placement import Replica
from inferstack.hosts.seating import machines
from inferstack.operations import Check
from inferstack.plan.values import DeploymentPlan
from inferstack.spec.edge import Edge


def hosts_to_check(
    in_stack: StackHosts,
    placed: Sequence[tuple[DeploymentPlan, Sequence[Replica]]],
    edge: Edge | None,
    gates: Sequence[tuple[str, int]] = (),
) -> dict[str, Any]:
    """By label: how to reach each host, what it will run, and the addresses and ports that it must reach."""
    units: dict[str, list[Description]] = {host.label: [] for host in in_stack.target.hosts}
    peers: dict[str, set[tuple[str, int]]] = {label: set() for label in units}
    for plan, replicas in placed:
        for label, description in describe_all(in_stack, plan, replicas).items():
            units[label].append(description)
        for replica in replicas:
            for rank in replica:
                others = {each.host.rank_address for each in replica} - {rank.host.rank_address}
                # A port that nothing listens on: the ranks need all of them.
                peers[rank.host.label] |= {(address, rank.ports.gate + 1) for address in others}
            gate = gate_place(replica[0], in_stack.target, in_stack.edge)
            if in_stack.edge and in_stack.edge.label in peers and gate[0] != "127.0.0.1":
                peers[in_stack.edge.label].add(gate)
    public: dict[str, dict[str, Any]] = {}
    if edge and in_stack.edge:
        peers[in_stack.edge.label].update(gates)
        units[in_stack.edge.label].append(describe_edge(in_stack, in_stack.edge, edge))
        if must_answer_here(in_stack.target, in_stack.edge):
            public[in_stack.edge.label] = {
                "endpoint": list(endpoint(in_stack.target, in_stack.edge, edge.port))
            }
    return {
        host.label: {
            "connection": ssh_connection(in_stack.target, host),
            "descriptions": [as_text(description) for description in units[host.label]],
            "peers": [list(peer) for peer in sorted(peers[host.label])],
            **public.get(host.label, {}),
        }
        for host in machines(in_stack.target)
        if units[host.label]
    }


def endpoint_is_closed(address: str, port: int, cause: str) -> tuple[str, str]:
    """What was found, and the fix."""
    return (
        f"{address} does not answer on port {port} from here: {cause}",
        f"Allow TCP {port} on {address} from your clients and from this machine. If the provider forwards "
        "another address or port, set the host's advertisedAddress and advertisedPorts. If it is meant to be "
        "closed to this machine, set the target's privateEndpoint.",
    )


def check_hosts(hosts: Mapping[str, Any], private_key: str | None) -> tuple[list[Check], dict[str, str]]:
    """The findings, and the IP address that each host's ranks will use.

    A host's entry may have a `claim`: the `owner` that asks, and the ids that it may `takeOver`.
    """
    addresses: dict[str, str] = {}
    ray_paths: dict[str, set[str]] = {}

    def check(label: str) -> list[Check]:
        host, checks = hosts[label], []
        try:
            with Channel(host.get("connection"), private_key) as channel:
                for number, text in enumerate(host["descriptions"]):
                    answer = channel.ask(
                        "check", text, peers=[] if number else host["peers"], **host.get("claim", {})
                    )
                    checks += [Check(f"{label} {what}", *rest) for what, *rest in answer["findings"]]
                    description = json.loads(text)
                    if description.get("nodes", 1) > 1:
                        addresses[label] = answer["address"]
                        if description["install"].get("ray"):
                            ray_paths.setdefault(description["deployment"], set()).add(answer["weights"])
        except Failure as error:
            checks.append(Check(f"{label} login", False, str(error), "Mend that, or remove the host."))
            return checks
        if "endpoint" in host:
            # Nothing may listen yet, and a refusal shows that the way is open.
            address, port = host["endpoint"]
            cause = why_unreachable(address, port, refusal_will_do=True)
            found, fix = endpoint_is_closed(address, port, cause) if cause else (f"port {port} is open", "")
            checks.append(Check(f"{label} endpoint", not cause, found, fix))
        return checks

    checks = [each for found in on_each(check, hosts) for each in found]
    for deployment, paths in ray_paths.items():
        found = f"Ray needs one path to the weights on every host, and they are at {', '.join(sorted(paths))}"
        checks.append(
            Check(f"{deployment} weights", len(paths) == 1, found, "Set the target's modelDirectory.")
        )
    return list(dict.fromkeys(checks)), addresses
