"""What plain hosts cannot do, and what to warn of."""

import ipaddress
import re
from collections import Counter
from collections.abc import Iterator

from inferstack.errors import Problem, Refusal
from inferstack.hosts.builds import build_problems
from inferstack.hosts.network import edge_bind, edge_machine, firewall_rules, stack_edge_machine
from inferstack.hosts.placement import Replica, hosts_of, is_gate_port, labels_of, place
from inferstack.kinds import Findings
from inferstack.plan.downloads import gated_problems
from inferstack.plan.values import DeploymentPlan, StackPlan
from inferstack.plan.vllm import releases
from inferstack.spec.base import did_you_mean
from inferstack.spec.hosts import HostsTarget, is_ip_address
from inferstack.spec.scalars import version_key

_OLLAMA_NAME = re.compile(r"(\w[\w-]{0,79}/)?\w[\w.-]{0,79}(:\w[\w.-]{0,79})?", re.ASCII)
_NOT_HELD = "lock: its hosts are not as locked, so a later edit can move a replica. Run `inferstack lock`."
_PRIVATE_NETWORKS = (
    "10.0.0.0/8",
    "172.16.0.0/12",
    "192.168.0.0/16",
    "100.64.0.0/10",
    "127.0.0.0/8",
    "fc00::/7",
)


def check(plan: StackPlan, name: str) -> Findings:
    target, plans = plan.spec.targets[name], plan.on_target(name)
    assert isinstance(target, HostsTarget)
    problems = [*_pool_problems(plan, name, target), *(p for each in plans for p in _problems(each, target))]
    problems += [*_shared_gpu_problems(plan, name, target), *_advertising_problems(plan, name, target)]
    if problems or not target.hosts:
        unknown = f"targets.{name}: its firewall rules are listed in the preview, which reads hostsFrom."
        return Findings(tuple(problems), notes=() if target.hosts else (unknown,))
    try:
        placed = place(target, plans, plan.name)
    except Refusal as refusal:
        return Findings(refusal.problems)
    warnings = [(each.name, warning) for each in plans for warning in _warnings(placed[each.name])]
    if any(each.locked_hosts for each in plans):
        warnings += [(it.name, _NOT_HELD) for it in plans if labels_of(placed[it.name]) != it.locked_hosts]
    notes = [f"Firewall for {name}: allow {rule}." for rule in firewall_rules(plan, name, placed)]
    for each in plans:
        if cause := _opens_store(each):
            said = "vLLM opens an unauthenticated store on every interface, whatever privateAddress says."
            warnings.append((each.name, f"{cause}, {said} Firewall it as listed."))
            hosts = ", ".join(host.address for host in hosts_of(placed[each.name]))
            notes += [f"Firewall for {name}: deny all other inbound TCP on {hosts}."] * bool(hosts)
    return Findings(warnings=tuple(warnings), notes=tuple(notes))


def _opens_store(plan: DeploymentPlan) -> str | None:
    """Why the rank script cannot keep torch's store off the public interfaces."""
    alone = plan.spec.engine == "vllm" and plan.topology.nodes == 1
    causes = {
        "With data parallelism": plan.topology.data_parallel_size > 1,
        "With Ray": plan.topology.launcher == "ray",
        f"Before {releases.text(releases.FILE_STORE)}": alone
        and version_key(plan.engine_version) < releases.FILE_STORE,
        "With AITER": alone and plan.spec.env.get("VLLM_ROCM_USE_AITER", "").lower() in ("1", "true"),
    }
    return next((cause for cause, holds in causes.items() if holds), None)


def token_problems(target: HostsTarget, plans: list[DeploymentPlan]) -> list[Problem]:
    """What is wrong where there is no Hub token. A mirror may need none."""
    return [] if target.hub_endpoint else gated_problems(plans)


def _pool_problems(plan: StackPlan, name: str, target: HostsTarget) -> Iterator[Problem]:
    path, plans = f"targets.{name}", plan.on_target(name)
    has_gpus = any(each.gpu for each in plans)
    for label, count in Counter(host.label for host in target.hosts).items():
        if count > 1 and has_gpus:
            yield Problem(f"{path}.hosts", f"{label} is listed {count} times.", "List each machine once.")
    for address, count in Counter({h.label: h.private_address for h in target.hosts}.values()).items():
        if address and count > 1:
            yield Problem(
                f"{path}.hosts", f"{count} hosts have privateAddress {address}.", "Give each its own."
            )
    for number, host in enumerate(target.hosts):
        indices, per_node = host.gpu_indices, target.gpus_per_node or 1
        if indices is not None and (len(set(indices)), len(indices)) != (per_node, per_node):
            message = f"{list(indices)} is not {per_node} different GPU(s), as gpusPerNode says."
            yield Problem(f"{path}.hosts.{number}.gpuIndices", message, "Make the two agree.")
    if target.hosts and edge_machine(target) is None:
        known = did_you_mean(target.edge_host or "", (host.address for host in target.hosts))
        yield Problem(f"{path}.edgeHost", f"{target.edge_host} is not one of its hosts.", known)
    edge = stack_edge_machine(plan)
    local = [host.is_local for host in target.hosts]
    if plans and any(local) and not (edge and edge.is_local):
        yield Problem(
            f"{path}.hosts",
            "localhost cannot be reached from an edge on another machine.",
            "Run the edge on localhost, or name this machine by an address that SSH reaches.",
        )
    if any(local) and not all(local) and any(each.topology.nodes > 1 for each in plans):
        for number, host in enumerate(target.hosts):
            if host.is_local and not host.private_address:
                message = "is required: the other hosts cannot reach a rank on localhost."
                yield Problem(f"{path}.hosts.{number}.privateAddress", message, "Add this machine's address.")


def _advertising_problems(plan: StackPlan, name: str, target: HostsTarget) -> Iterator[Problem]:
    edge = edge_machine(target) if name == plan.edge_target else None
    for number, host in enumerate(target.hosts):
        path, runs_edge = f"targets.{name}.hosts.{number}", edge is not None and host.label == edge.label
        advertises = host.advertised_address or host.advertised_ports
        if advertises and runs_edge and ipaddress.ip_address(edge_bind(target, host)).is_loopback:
            fix = "Set the target's edgeBindAddress to 0.0.0.0, or advertise nothing."
            yield Problem(path, "advertises an outside address, but its edge listens only on loopback.", fix)
        for port in host.advertised_ports:
            if not (port == plan.spec.edge.port if runs_edge else is_gate_port(target, port)):
                yield Problem(
                    f"{path}.advertisedPorts",
                    f"{port} is not the port of {'the edge' if runs_edge else 'a gate'}.",
                    "Use one that `inferstack plan` lists for this host without advertisedPorts.",
                )


def _shared_gpu_problems(plan: StackPlan, name: str, target: HostsTarget) -> Iterator[Problem]:
    def gpus(pool: HostsTarget) -> set[tuple[str, int]]:
        return {(host.label, index) for host in pool.hosts for index in pool.gpus_of(host)}

    for other_name, other in plan.spec.targets.items():
        in_use = all(any(each.gpu for each in plan.on_target(pool)) for pool in (name, other_name))
        if other_name < name and isinstance(other, HostsTarget) and in_use:
            for label in sorted({label for label, _ in gpus(target) & gpus(other)}):
                message = f"{label} has GPUs that targets.{other_name} uses too."
                yield Problem(
                    f"targets.{name}.hosts", message, "Use one target, or divide them with gpuIndices."
                )


def _problems(plan: DeploymentPlan, target: HostsTarget) -> Iterator[Problem]:
    spec, own_build = plan.spec, target.python.environment or target.python.wheel_url
    if plan.model.kind == "pvc":
        yield Problem(
            f"{plan.path}.model", f"{spec.model} is a Kubernetes claim.", "Give a Hub id or a folder."
        )
    if spec.engine == "ollama" and not _OLLAMA_NAME.fullmatch(plan.served_name):
        message = f"{plan.served_name!r} is not a name that Ollama can give a model."
        yield Problem(f"{plan.path}.servedName", message, "Use letters, digits, dots and dashes.")
    if plan.topology.launcher == "ray" and not plan.gpu and not own_build:
        yield Problem(f"{plan.path}.launcher", "ray needs GPUs: vLLM refuses it on CPUs.", "Use native.")
    if spec.engine == "vllm":
        yield from build_problems(plan, target.python)
    known = [name for host in target.hosts for name in (host.label, host.address)]
    for pinned in spec.on_hosts if known else ():
        if pinned not in known:
            message = f"{pinned} is not one of its target's hosts."
            yield Problem(f"{plan.path}.onHosts", message, did_you_mean(pinned, known))


def _warnings(replicas: list[Replica]) -> Iterator[str]:
    spanning = hosts_of([replica for replica in replicas if len(hosts_of([replica])) > 1])
    exposed = [h.address for h in spanning if not h.private_address and not _is_private(h.rank_address)]
    if exposed:
        yield (
            f"No privateAddress is given for {', '.join(exposed)}. Ranks talk without authentication, "
            "so whoever reaches those ports can run code there. Set it, or firewall them as listed."
        )


def _is_private(address: str) -> bool:
    networks = map(ipaddress.ip_network, _PRIVATE_NETWORKS)
    return is_ip_address(address) and any(ipaddress.ip_address(address) in network for network in networks)
