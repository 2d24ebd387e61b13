"""Whether this host has the GPUs that the plan counts on, and whether they can be used. Changes nothing."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from inferstack.errors import Failure
from inferstack.hosts.agent import HostCheck, gpus, install
from inferstack.hosts.agent.service import all_services
from inferstack.hosts.agent.unit import Unit
from inferstack.toolchain.programs import run

ROOT = Path("/")
"""Of /dev and /sys."""

_MEMORY_TOLERANCE = 0.97
_FIELDS = "index,memory.total,memory.used,driver_version,compute_cap,mig.mode.current,name"
_START_FABRIC_MANAGER = (
    "Install the nvidia-fabricmanager package of the driver's exact version, and run "
    "`sudo systemctl enable --now nvidia-fabricmanager`. In a container, ask the provider."
)
_CUDA_FAILURES = {
    None: (
        "libcuda.so.1 cannot be loaded",
        "Install the whole driver. A container needs its `compute` capability.",
    ),
    100: ("CUDA finds no GPU", "Check that this user may open /dev/nvidia*."),
    802: ("CUDA waits for the NVLink fabric (error 802)", _START_FABRIC_MANAGER),
    803: (
        "the driver's library and kernel module differ (error 803)",
        "Reboot, or remove any cuda-compat package.",
    ),
    804: (
        "CUDA's compatibility library does not support this card (error 804)",
        "Remove the cuda-compat package.",
    ),
}


class Card(NamedTuple):
    name: str
    capability: float | None
    gib: float | None
    """None for a card that shares the host's memory."""
    used_gib: float | None = None
    driver: str = ""
    fault: tuple[str, str] | None = None
    """What keeps it from being used, and the fix."""


def check(unit: Unit) -> Iterator[HostCheck]:
    description, pool = unit.description, unit.description["gpuPool"]
    try:
        cards = _nvidia_cards() if pool["nvidia"] else _amd_cards()
    except Failure as error:
        fix = f"Install {'the NVIDIA' if pool['nvidia'] else 'the ROCm'} driver, or say `gpu: none`."
        yield "GPUs", False, " ".join(str(error).split()), fix
        return
    found = f"it has {len(cards)} GPU(s), and the target uses numbers {pool['indices']}"
    yield "GPUs", cards.keys() >= {*pool["indices"]}, found, "Correct gpusPerNode or gpuIndices."
    ours = {index: cards[index] for index in pool["indices"] if index in cards}
    for index, card in ours.items():
        if card.fault:
            yield "GPUs", False, f"GPU {index} {card.fault[0]}", card.fault[1]
        yield from _type(card, description)
    yield from _free(unit, ours)
    if pool["nvidia"] and ours:
        yield from _cuda(description, next(iter(ours.values())).driver)


def _nvidia_cards() -> dict[int, Card]:
    cards = {}
    for index, total, used, driver, capability, mig, name in _query(_FIELDS):
        fault = None
        if mig == "Enabled":
            fault = (
                "is divided by MIG",
                f"Run `sudo nvidia-smi -i {index} -mig 0`, or leave it out of gpuIndices.",
            )
        elif _number(total) is None and "N/A" not in total:
            fault = f"does not tell its memory: {total}", "Give this user or container the whole GPU."
        cards[int(index)] = Card(name, _number(capability), _gib(total), _gib(used), driver, fault)
    return cards


def _query(fields: str) -> list[list[str]]:
    commas = fields.count(",")
    listed = run(["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"])
    rows = (line.split(", ", commas) for line in listed.splitlines())
    return [row for row in rows if len(row) > commas and row[0].isdigit()]


def _number(text: str) -> float | None:
    return float(text.split()[0]) if text[:1].isdigit() else None


def _gib(text: str) -> float | None:
    mib = _number(text)
    return None if mib is None else mib / 1024


def _amd_cards() -> dict[int, Card]:
    """From the kernel, because ROCm's own tools come with vLLM."""
    kfd, cards = ROOT / "dev/kfd", list[Card]()
    if not kfd.exists():
        raise Failure("/dev/kfd is missing")
    for node in sorted(ROOT.glob("sys/class/kfd/kfd/topology/nodes/*"), key=lambda path: int(path.name)):
        facts = _properties(node)
        device = ROOT / f"dev/dri/renderD{facts.get('drm_render_minor')}"
        if not (facts.get("simd_count") and device.exists()):
            continue  # a CPU, or a GPU of another container
        closed = [f"/{it.relative_to(ROOT)}" for it in (kfd, device) if not os.access(it, os.R_OK | os.W_OK)]
        fault = f"is closed to this user: {', '.join(closed)}", "Run `sudo usermod -aG render,video $USER`."
        major, minor, step = (facts["gfx_target_version"] // unit % 100 for unit in (10000, 100, 1))
        gib = sum(_properties(bank).get("size_in_bytes", 0) for bank in node.glob("mem_banks/*")) / 2**30
        name = f"gfx{major}{minor}{step:x}"
        cards.append(Card(name, float(f"{major}.{minor}"), gib or None, fault=fault if closed else None))
    return dict(enumerate(cards))


def _properties(folder: Path) -> dict[str, int]:
    with contextlib.suppress(OSError):
        pairs = map(str.split, (folder / "properties").read_text().splitlines())
        return {pair[0]: int(pair[1]) for pair in pairs if len(pair) == 2 and pair[1].isdigit()}
    return {}


def _type(card: Card, description: dict[str, Any]) -> Iterator[HostCheck]:
    """A better card than the planned one passes."""
    pool, planned, fix = description["gpuPool"], description["gpuType"], "Correct the target's gpu."
    if card.gib is not None:
        found = f"{card.name} has {card.gib:.1f} GiB, and the plan counts on {pool['memoryGiB']} ({planned})"
        yield "GPU type", card.gib >= pool["memoryGiB"] * _MEMORY_TOLERANCE, found, fix
    elif not card.fault:
        yield "GPU type", True, f"{card.name} does not tell its memory, so that was not compared", ""
    if card.capability is not None:
        wanted = pool["computeCapability"]
        found = f"{card.name} has compute capability {card.capability}, and {planned} has {wanted}"
        yield "GPU type", card.capability >= wanted, found, fix


def _free(unit: Unit, cards: dict[int, Card]) -> Iterator[HostCheck]:
    pool, held = unit.description["gpuPool"], {each: gpus.held_by(each) for each in all_services()}
    theirs = {i for each, some in held.items() if each.folder.parents[1] != unit.mark.folder for i in some}
    preferred = [index for rank in unit.ranks.values() for index in rank["gpus"]]
    free = [index for index in dict.fromkeys([*preferred, *pool["indices"]]) if index not in theirs]
    found = f"other stacks leave {len(free)} GPU(s), and it needs {len(preferred)}"
    yield "free GPUs", len(free) >= len(preferred), found, "Scale one of the stacks down."
    # What this stack's own ranks hold, they give back before the new ones start.
    for index in sorted({*free[: len(preferred)]}.intersection(cards).difference(*held.values())):
        card = cards[index]
        if card.gib and card.used_gib:
            found = (
                f"other programs hold {card.used_gib:.1f} of GPU {index}'s {card.gib:.1f} GiB, "
                f"and {unit.description['deployment']} needs {pool['freeGiB']} free"
            )
            fix = "Stop what `nvidia-smi` lists, choose other gpuIndices, or lower gpuMemoryUtilization."
            yield (
                "GPU memory",
                card.gib - card.used_gib >= min(pool["freeGiB"], card.gib * _MEMORY_TOLERANCE),
                found,
                fix,
            )


def _cuda(description: dict[str, Any], driver: str) -> Iterator[HostCheck]:
    pool, env = description["gpuPool"], install.engine_environment(description, Path("/usr/bin/env"))
    command = [sys.executable, "-I", str(install.HOST_SCRIPTS / "start_cuda.py")]
    try:
        started = json.loads(subprocess.run(command, env=env, capture_output=True, timeout=120).stdout)
    except (subprocess.TimeoutExpired, ValueError):
        yield "CUDA", False, "starting CUDA hangs or crashes", "Look for Xid errors in `dmesg`, and reboot."
        return
    status, oldest, cuda = started["status"], pool["oldestDriver"], pool["cudaMajorVersion"]
    if _waits_for_fabric():
        status = 802
    unknown = f"cuInit fails with error {status}", "Run `sudo modprobe nvidia_uvm`, or reboot."
    found, fix = _CUDA_FAILURES.get(status, unknown) if status != 0 else ("CUDA starts", "")
    yield "CUDA", status == 0, found, fix
    if oldest:
        major, fix = int(driver.split(".")[0]), "Upgrade the driver."
        if cuda == 13 and major >= 525:
            last = pool["lastForCuda12"]
            fix += f" Or set the target's python.cudaMajorVersion to 12, and engineVersion to {last}."
        found = f"its driver is {driver}, and {f'CUDA {cuda}' if cuda else 'Ollama'} needs {oldest} or newer"
        # NVIDIA's compatibility package lets an older driver run a newer CUDA.
        yield "driver", major >= oldest or bool(cuda and started["cuda"] >= cuda), found, fix


def _waits_for_fabric() -> bool:
    with contextlib.suppress(Failure):  # an older driver lacks the field
        return any(state in ("Not Started", "In Progress") for _, state in _query("index,fabric.state"))
    return False
