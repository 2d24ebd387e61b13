"""The JSON that tells a host what to run. It holds no secret, so previews and policies can read it."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from inferstack.edge.values import HAPROXY_ENV
from inferstack.engines import launch
from inferstack.engines.launch import Launch
from inferstack.engines.ollama import ollama_launch, ollama_recipe
from inferstack.engines.vllm import vllm_launch
from inferstack.engines.weights import download_arguments, weights_folder
from inferstack.hosts.agent.rank_inputs import CACHE_MARK
from inferstack.hosts.builds import LAST_FOR_CUDA_12, vllm_build
from inferstack.hosts.network import edge_bind, gate_place, needs_gates
from inferstack.hosts.placement import Rank, Replica, hosts_of
from inferstack.plan.downloads import download_bytes
from inferstack.plan.models.source import aws_settings
from inferstack.plan.values import DeploymentPlan
from inferstack.plan.vllm import releases
from inferstack.spec.edge import Edge
from inferstack.spec.hosts import Host, HostsTarget
from inferstack.spec.scalars import version_key

Description = dict[str, Any]

FORMAT = 1
EDGE_SERVICE = "haproxy"
RAY_FILES = {"RAY_AUTH_TOKEN_PATH": "ray-token"}
RAY_TLS_FILES = {
    "RAY_TLS_CA_CERT": "ca.crt",
    "RAY_TLS_SERVER_CERT": "ray.crt",
    "RAY_TLS_SERVER_KEY": "ray.key",
}

_MODEL_ARGUMENT = 2
_EDGE_STOP_SECONDS = 5
_OLDEST_DRIVER_BY_CUDA: dict[int | None, int] = {11: 450, 12: 525, 13: 580}
_OLLAMA_NEEDS_DRIVER_550 = (0, 30, 11)


@dataclass(frozen=True)
class StackHosts:
    """A `hosts` target, with the project and the stack that use it."""

    project: str
    stack: str
    name: str
    target: HostsTarget
    edge: Host | None
    """The machine that runs the stack's edge, if a host does."""

    @property
    def folder(self) -> str:
        return f"{self.project}.{self.stack}"


def engine_unit(plan: DeploymentPlan) -> str:
    return f"model-{plan.identity}"


def gate_service(leader: Rank) -> str:
    return f"gate-{leader.slot}"


def gate_bind(in_stack: StackHosts, leader: Rank) -> str:
    """A public address is often not on any interface, so for one the gate takes them all."""
    address, _ = gate_place(leader, in_stack.target, in_stack.edge)
    if address in ("127.0.0.1", leader.host.private_address):
        return address
    return "::" if ":" in address else "0.0.0.0"


def describe_engine(
    in_stack: StackHosts, plan: DeploymentPlan, replicas: Sequence[Replica], host: Host
) -> Description:
    started = ollama_launch(plan) if plan.spec.engine == "ollama" else _vllm_launch(plan)
    ray_tls = started.needs_ray_token and in_stack.target.ray_tls
    here = [
        (number, position, replica)
        for number, replica in enumerate(replicas)
        for position, rank in enumerate(replica)
        if rank.host.label == host.label
    ]
    gated = needs_gates(replicas, in_stack.target, in_stack.edge)
    leaders = [replica[0] for _, position, replica in here if gated and position == 0]
    return {
        **_unit(in_stack, host, "engine", engine_unit(plan)),
        "deployment": plan.identity,
        "gpuType": plan.gpu.name if plan.gpu else "none",
        "gpuPool": _gpu_pool(in_stack.target, plan, host),
        "address": host.rank_address if plan.topology.nodes > 1 else "127.0.0.1",
        "install": _install(in_stack.target, plan, host),
        "model": _model(in_stack, plan),
        "argv": list(started.argv),
        "env": {**started.env, **({"RAY_USE_TLS": "1"} if ray_tls else {})},
        "fileEnv": {**(RAY_FILES if started.needs_ray_token else {}), **(RAY_TLS_FILES if ray_tls else {})},
        "nodes": plan.topology.nodes,
        "stopSeconds": plan.spec.drain_seconds + launch.STOP_MARGIN_SECONDS,
        "ranks": [_rank(*place, plan.topology.data_parallel_size > 1) for place in here],
        "gate": {"tls": True, "authenticated": True} if gated else None,
        "proxies": [
            {"service": gate_service(leader), "listens": [[gate_bind(in_stack, leader), leader.ports.gate]]}
            for leader in leaders
        ],
    }


def describe_edge(in_stack: StackHosts, host: Host, edge: Edge) -> Description:
    listens = [[edge_bind(in_stack.target, host), edge.port], ["127.0.0.1", edge.private_port]]
    return {
        **_unit(in_stack, host, "edge", "edge"),
        "stopSeconds": _EDGE_STOP_SECONDS,
        "ranks": [],
        "proxies": [{"service": EDGE_SERVICE, "listens": listens, "env": dict(HAPROXY_ENV)}],
    }


def describe_all(
    in_stack: StackHosts, plan: DeploymentPlan, replicas: Sequence[Replica]
) -> dict[str, Description]:
    return {host.label: describe_engine(in_stack, plan, replicas, host) for host in hosts_of(replicas)}


def as_text(description: Description) -> str:
    return json.dumps(description, sort_keys=True, separators=(",", ":"))


def _vllm_launch(plan: DeploymentPlan) -> Launch:
    """The cache's path is the host's to fill in: as the model's argument, and for `CACHE_MARK` elsewhere."""
    folder = weights_folder(plan.model, CACHE_MARK) if plan.fetched else plan.model.location
    started = vllm_launch(plan, folder)
    argv = (*started.argv[:_MODEL_ARGUMENT], plan.model.location, *started.argv[_MODEL_ARGUMENT + 1 :])
    return replace(started, argv=argv)


def _unit(in_stack: StackHosts, host: Host, role: str, unit: str) -> Description:
    return {
        "inferstack": FORMAT,
        "role": role,
        "stack": in_stack.folder,
        "unit": unit,
        "target": in_stack.name,
        "host": host.label,
        # On the user's own machine nothing is added to what starts at boot.
        "startAtBoot": not host.is_local,
        "indexUrl": in_stack.target.python.index_url,
        **({"cache": in_stack.target.cache_directory} if in_stack.target.cache_directory else {}),
    }


def _rank(number: int, position: int, replica: Replica, data_parallel: bool) -> Description:
    rank, leader = replica[position], replica[0]
    members = " ".join(f"{each.host.rank_address}/{each.slot}" for each in replica)
    listens = [["127.0.0.1", rank.ports.health]]
    if position == 0:
        listens += [["127.0.0.1", port] for port in (rank.ports.api, rank.ports.group, rank.ports.rendezvous)]
    env = {
        launch.RANK: position,
        launch.LEADER: leader.host.rank_address,
        "INFERSTACK_GROUP": hashlib.sha256(members.encode()).hexdigest()[:12],
        "INFERSTACK_BIND": "127.0.0.1",
        "INFERSTACK_HEALTH_PORT": rank.ports.health,
        "INFERSTACK_API_PORT": leader.ports.api,
        "INFERSTACK_GROUP_PORT": leader.ports.group,
        "INFERSTACK_RENDEZVOUS_PORT": leader.ports.rendezvous,
    }
    if data_parallel:
        env["INFERSTACK_HANDSHAKE_PORT"] = leader.ports.handshake
        listens += [["127.0.0.1", leader.ports.handshake]] * (position == 0)
    return {
        "replica": number,
        "rank": position,
        "service": rank.service,
        "gpus": list(rank.gpus),
        "listens": listens,
        "env": {name: str(value) for name, value in env.items()},
    }


def _gpu_pool(target: HostsTarget, plan: DeploymentPlan, host: Host) -> Description | None:
    if not plan.gpu:
        return None
    pool = {
        "indices": target.gpus_of(host),
        "memoryGiB": plan.gpu.memory_gib,
        "freeGiB": round(_free_gib_needed(plan, plan.gpu.memory_gib), 1),
        "computeCapability": plan.gpu.compute_capability,
        "nvidia": plan.gpu.nvidia,
    }
    if plan.spec.engine == "ollama":
        newer = version_key(plan.engine_version) >= _OLLAMA_NEEDS_DRIVER_550
        return {**pool, "cudaMajorVersion": None, "oldestDriver": 550 if newer else 531}
    setup, build = target.python, vllm_build(plan, target.python)
    kernels = not setup.index_url if setup.download_kernels is None else setup.download_kernels
    return {
        **pool,
        "cudaMajorVersion": build.cuda_major_version,
        "oldestDriver": _OLDEST_DRIVER_BY_CUDA.get(build.cuda_major_version),
        "lastForCuda12": LAST_FOR_CUDA_12,
        "oldestGlibc": build.oldest_glibc,
        "downloadKernels": kernels and plan.gpu.nvidia and not setup.environment,
    }


def _free_gib_needed(plan: DeploymentPlan, total_gib: float) -> float:
    """The plan's capacity counts on vLLM's whole share, and most releases refuse to start with less."""
    if plan.spec.engine == "ollama":
        return plan.memory.weights_gib if plan.memory else 0
    usual = 0.92 if version_key(plan.engine_version) >= releases.UTILIZATION_92 else 0.9
    return total_gib * (plan.spec.gpu_memory_utilization or usual)


def _install(target: HostsTarget, plan: DeploymentPlan, host: Host) -> Description:
    chosen = {"engine": plan.spec.engine, "version": plan.engine_version}
    if plan.spec.engine == "ollama":
        return {**chosen, "anyInstalled": host.is_local and not plan.spec.engine_version}
    python, build = target.python, vllm_build(plan, target.python)
    # A rank restarts when any of this changes, so what the usual case does not need is left out.
    unusual = {"indexes": list(build.indexes), "torchBackend": build.torch_backend}
    return {
        **chosen,
        **{key: value for key, value in unusual.items() if value},
        "environment": python.environment,
        "wheelUrl": python.wheel_url,
        "python": build.python,
        "ray": (python.ray_version or plan.defaults.ray_version) if plan.topology.launcher == "ray" else None,
    }


def _model(in_stack: StackHosts, plan: DeploymentPlan) -> Description:
    model = plan.model
    described: Description = {
        "kind": "hub" if model.is_remote else model.kind,
        "location": model.location,
        "bytes": model.checkpoint_bytes,
    }
    described["cache"] = in_stack.target.model_directory
    if model.is_remote:
        location, revision, _, *options = download_arguments(plan, "", f"{in_stack.folder}/{plan.identity}")
        described |= {
            "folder": weights_folder(model, "").lstrip("/"),
            "download": [location, revision, *options],
            "hubEndpoint": in_stack.target.hub_endpoint,
        }
        if any(it.source.kind == "s3" for it in plan.fetched):
            described["s3"] = aws_settings(plan.spec.env)
        if beside := [weights_folder(it.source, "").lstrip("/") for it in plan.fetched[1:]]:
            described |= {"beside": beside, "bytes": download_bytes([plan])}
    if plan.spec.engine == "ollama":
        return {**described, "ollama": ollama_recipe(plan)}
    return {**described, "argument": _MODEL_ARGUMENT}
