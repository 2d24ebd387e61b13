"""Whether this host can run a unit. Changes nothing."""

from __future__ import annotations

import os
import shutil
import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from inferstack.errors import Failure
from inferstack.hosts.agent import gpus, install
from inferstack.hosts.agent.mark import HOW_TO_COEXIST
from inferstack.hosts.agent.ollama_store import bytes_to_import, import_level
from inferstack.hosts.agent.service import all_services, home, port_problem
from inferstack.hosts.agent.unit import AgentRequest, Unit, resolved_address
from inferstack.ownership import how_to_take_over
from inferstack.toolchain.cache import cache_dir
from inferstack.toolchain.programs import run

HostCheck = tuple[str, bool, str, str]
"""The subject, whether it is well, what was found, and the fix."""

_GIB = 2**30
_SERVICE_BYTES = 128 * 2**20
_CUDA_ENGINE_BYTES = 12 * _GIB
_OLDEST_DRIVER_BY_CUDA = {11: 450, 12: 525, 13: 580}
_MEMORY_TOLERANCE = 0.97
_SMALLEST_QUANTIZED_SHARE = 0.25


def check(unit: Unit, request: AgentRequest) -> dict[str, Any]:
    findings = [*_owner(unit, request), *_ports(unit), *_disk(unit), *_peers(request.get("peers", []))]
    facts = {}
    if unit.ranks:
        findings += [*_gpus(unit), *_memory(unit), *_paths(unit)]
        facts = {
            "address": resolved_address(unit.description["address"]),
            "weights": str(install.weights_path(unit.description["model"])),
        }
        unusable = port_problem(facts["address"], 0)
        if facts["address"].startswith("127.") and unit.description["address"] != facts["address"]:
            unusable = "loopback"
        found = f"{facts['address']} is {'not ' if unusable else ''}an address of one of its interfaces"
        findings.append(
            ("address", not unusable, found, "Set its privateAddress to one that `ip address` shows.")
        )
    return {"findings": findings, **facts}


def _owner(unit: Unit, request: AgentRequest) -> Iterator[HostCheck]:
    """`doctor` reads no state, and so names no owner."""
    rival = "owner" in request and unit.mark.rival(request["takeOver"])
    if rival:
        fix = f"{HOW_TO_COEXIST} {how_to_take_over(rival)}"
        yield "owner", False, f"{unit.mark.folder} belongs to {rival['name']}", fix


def _ports(unit: Unit) -> Iterator[HostCheck]:
    """Another stack keeps its ports while it is down, because it will want them back."""
    started = [(port, each) for each in all_services() if each.active for _, port in each.active["listens"]]
    taken = []
    for wanted in (*unit.ranks.values(), *unit.proxies.values()):
        for address, port in wanted["listens"]:
            holders = [each for held, each in started if held == port]
            if any(each.folder.parent == unit.folder for each in holders):
                continue
            others = [each for each in holders if each.running or each.folder.parents[1] != unit.mark.folder]
            taken.append(
                f"port {port} is in use by {others[0].name}" if others else port_problem(address, port)
            )
    setting = "edge.port" if unit.description["role"] == "edge" else "the target's basePort"
    found = "; ".join(filter(None, taken))
    yield "ports", not found, found or "its ports are free", f"Stop what holds it, or change {setting}."


def _disk(unit: Unit) -> Iterator[HostCheck]:
    needs = [(home(), _SERVICE_BYTES)]
    if unit.ranks:
        model, wanted = unit.description["model"], unit.description["install"]
        needed = bytes_to_import(model) if "ollama" in model else 0
        if model["kind"] == "hub":
            files = [each for folder in install.fetched_folders(model) for each in folder.rglob("*")]
            have = sum(each.stat().st_size for each in files if each.is_file())
            needed += max(0, (model["bytes"] or 0) - have)
        needs += [(install.model_cache(model), needed)] * bool(needed)
        installed = wanted.get("environment") or any(
            cache_dir().glob(f"tools/{wanted['engine']}-*/.complete")
        )
        if wanted["engine"] == "vllm" and not installed:
            needs.append((cache_dir(), _CUDA_ENGINE_BYTES))
    by_disk: dict[int, tuple[Path, int]] = {}
    for folder, size in needs:
        existing = next(path for path in (folder, *folder.parents) if path.exists())
        first, total = by_disk.get(existing.stat().st_dev, (existing, 0))
        by_disk[existing.stat().st_dev] = (first, total + size)
    for folder, size in by_disk.values():
        free = shutil.disk_usage(folder).free
        found = f"the disk at {folder} has {free / _GIB:.2f} GiB free, and {size / _GIB:.2f} GiB are needed"
        yield "disk", free >= size, found, "Free some space, or set the target's modelDirectory."


def _memory(unit: Unit) -> Iterator[HostCheck]:
    """Only the weights are counted, so what this refuses is sure not to fit."""
    description, model = unit.description, unit.description["model"]
    if description["gpuPool"] or not model["bytes"]:
        return
    share = _SMALLEST_QUANTIZED_SHARE if "ollama" in model and import_level(model) else 1
    needed = model["bytes"] * share * len(unit.ranks) / description["nodes"]
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    found = (
        f"it has {total / _GIB:.1f} GiB, and the weights of {description['deployment']}'s replicas on it "
        f"take {needed / _GIB:.1f} GiB"
    )
    yield "memory", total >= needed, found, "Lower replicas, or use a smaller model or more hosts."


def _paths(unit: Unit) -> Iterator[HostCheck]:
    model, wanted = unit.description["model"], unit.description["install"]
    if model["kind"] == "folder":
        there = Path(model["location"]).is_dir()
        found = f"the folder {model['location']} {'exists' if there else 'does not exist'}"
        yield "model", there, found, "Put the model at that path on every host."
    for name in ("vllm", "ray") if wanted.get("environment") else ():
        program = Path(wanted["environment"], "bin", name).expanduser()
        if name == "vllm" or wanted["ray"]:
            there = os.access(program, os.X_OK)
            found = f"{program} {'exists' if there else 'does not exist'}"
            yield "environment", there, found, f"Install {name} there, or remove python.environment."


def _gpus(unit: Unit) -> Iterator[HostCheck]:
    description, pool = unit.description, unit.description["gpuPool"]
    if not pool:
        return
    if not pool["nvidia"]:
        there = Path("/dev/kfd").exists()
        yield "GPUs", there, f"/dev/kfd {'exists' if there else 'is missing'}", "Install the ROCm driver."
        return
    try:
        listed = run(
            ["nvidia-smi", "--query-gpu=index,memory.total,driver_version,name", "--format=csv,noheader"]
        )
    except Failure as error:
        yield "GPUs", False, " ".join(str(error).split()), "Install the NVIDIA driver, or say `gpu: none`."
        return
    cards = {
        int(row[0]): row for row in (line.split(", ", 3) for line in listed.splitlines()) if len(row) == 4
    }
    missing = [index for index in pool["indices"] if index not in cards]
    found = f"it has {len(cards)} GPU(s), and the target uses numbers {pool['indices']}"
    yield "GPUs", not missing, found, "Correct gpusPerNode or gpuIndices."
    for memory, driver, name in sorted({tuple(cards[i][1:]) for i in pool["indices"] if i in cards}):
        gib = int(memory.split()[0]) / 1024 if memory[0].isdigit() else pool["memoryGiB"]
        found = (
            f"{name} has {gib:.1f} GiB, and the plan counts on {pool['memoryGiB']} ({description['gpuType']})"
        )
        yield "GPU type", gib >= pool["memoryGiB"] * _MEMORY_TOLERANCE, found, "Correct the target's gpu."
        oldest = _OLDEST_DRIVER_BY_CUDA.get(pool["cudaMajorVersion"])
        if oldest:
            found = f"its driver is {driver}, and CUDA {pool['cudaMajorVersion']} needs {oldest} or newer"
            fix = "Upgrade the driver, or choose an engineVersion or python.wheelUrl built for an older CUDA."
            yield "driver", int(driver.split(".")[0]) >= oldest, found, fix
    if description["install"]["engine"] == "vllm":
        compiler = description["env"].get("CC") or shutil.which("gcc") or shutil.which("clang")
        found = f"Triton builds its launchers with {compiler or 'a C compiler, and there is none'}"
        yield "compiler", bool(compiler), found, "Install gcc."
    others = [each for each in all_services() if each.folder.parent.parent != unit.folder.parent]
    free = set(pool["indices"]) - {index for other in others for index in gpus.held_by(other)}
    need = sum(len(rank["gpus"]) for rank in unit.ranks.values())
    found = f"other stacks leave {len(free)} GPU(s), and it needs {need}"
    yield "free GPUs", len(free) >= need, found, "Scale one of the stacks down."


def _peers(peers: list[list[Any]]) -> Iterator[HostCheck]:
    """A refusal proves the way open, and nothing listens yet."""

    def reach(peer: list[Any]) -> HostCheck:
        address, port = peer
        try:
            socket.create_connection((address, port), timeout=8).close()
        except ConnectionRefusedError:
            pass
        except OSError as error:
            fix = "Apply the firewall rules that `inferstack plan` lists, and check the address."
            return (
                "network",
                False,
                f"it cannot reach {address} on port {port}: {error.strerror or error}",
                fix,
            )
        return "network", True, f"it reaches {address} on port {port}", ""

    with ThreadPoolExecutor(max_workers=32) as pool:
        yield from pool.map(reach, peers)
