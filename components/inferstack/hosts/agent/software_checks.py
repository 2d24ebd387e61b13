"""Whether this host can fetch and run the programs that a unit lacks. Changes nothing."""

from __future__ import annotations

import functools
import os
import re
import resource
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from inferstack.errors import Failure
from inferstack.hosts.agent import HostCheck, boot, install, proof
from inferstack.hosts.agent.ollama_store import bytes_to_import
from inferstack.hosts.agent.unit import Unit
from inferstack.toolchain import conda, download, haproxy, uv
from inferstack.toolchain.cache import missing_for
from inferstack.toolchain.programs import find_program, glibc_version, how_to_install
from inferstack.toolchain.vllm import can_download_kernels, has_kernels

ROOT = Path("/")
"""Of /dev."""
KERNELS_SITE = "https://flashinfer.ai/whl"

_TORCH_SITE, _HUB = "https://download.pytorch.org/whl", "https://huggingface.co"
_OLLAMA_REGISTRY = "https://registry.ollama.ai"
_MIB = 2**20
_LEAST_SHARED_MEMORY, _LEAST_LOCKED_MEMORY = 256 * _MIB, 1024 * _MIB
"""One of vLLM's queues between its processes takes 240 MiB."""
_FIRST_WITH_KERNELS = (0, 32)


def missing_programs(unit: Unit) -> list[str]:
    """By the names of their folders in the cache."""
    description = unit.description

    def everything() -> None:
        install.supervisor_python(description)
        if unit.proxies:
            haproxy.ensure_haproxy()
        if unit.ranks:
            install.engine_program(description)
            if "s3" in description["model"]:
                install.s3_python(description)
            elif "ollama" in description["model"] and not install.has_weights(description["model"]):
                install.python_with("huggingface_hub", install.HUB_CLIENT, description["indexUrl"])

    missing = missing_for(everything)
    return missing + (missing_for(uv.ensure_uv) if _has(missing, "supervisor|huggingface|vllm") else [])


def check(unit: Unit, missing: list[str]) -> Iterator[HostCheck]:
    description = unit.description
    yield from _sources(description, missing)
    if _has(missing, "uv|ollama|haproxy"):
        absent = " ".join(name for name in ("tar", "gzip") if not find_program(name))
        yield (
            "programs",
            not absent,
            f"it {'lacks ' + absent if absent else 'has tar'}",
            f"Run {how_to_install(absent)}.",
        )
    if _has(missing, "supervisor|huggingface") and _lacks_distutils():
        found = "its Python has no distutils, without which uv cannot use a Python before 3.10"
        yield "programs", False, found, f"Run {how_to_install('python3-distutils')}."
    if not unit.ranks:
        return
    yield from _weights(description["model"])
    if description["install"]["engine"] == "vllm" and description["gpuPool"]:
        yield from _for_vllm(description, _has(missing, "vllm"))
        yield from _limits(description)


def _has(missing: list[str], names: str) -> bool:
    return any(re.match(f"({names})\\b", name) for name in missing)


def _lacks_distutils() -> bool:
    """Debian 11 packages it apart."""
    return (
        sys.version_info < (3, 10)
        and not Path(os.__file__).with_name("distutils").joinpath("dist.py").exists()
    )


def _sources(description: dict[str, Any], missing: list[str]) -> Iterator[HostCheck]:
    """PyPI is not tried, because only uv and pip know which index their own settings name."""
    github, mirror = download.github(), "name a mirror in INFERSTACK_GITHUB_MIRROR"
    if description["indexUrl"] and _has(missing, "supervisor|huggingface|vllm"):
        yield _site(description["indexUrl"], "Python packages", "correct python.indexUrl")
    if _has(missing, "uv") and not uv.any_installer():
        yield _site(github, "uv", f"run {how_to_install('python3-pip')}")
    if _has(missing, "ollama") and (install.has_amd_gpus(description) or not conda.installed_installer()):
        yield _site(github, "Ollama", mirror)
    if _has(missing, "haproxy") and not haproxy.is_packaged():
        yield _site(haproxy.source_site(), "HAProxy's source", "install HAProxy 2.6 or newer, with Lua")
        if not conda.installed_installer():
            yield _site(github, "micromamba, to build HAProxy", mirror)


def _weights(model: dict[str, Any]) -> Iterator[HostCheck]:
    if (
        model["kind"] == "hub"
        and not model["location"].startswith("s3://")
        and not install.has_weights(model)
    ):
        site, otherwise = model["hubEndpoint"] or os.environ.get("HF_ENDPOINT") or _HUB, "set hubEndpoint"
    elif model["kind"] == "ollama" and model["location"].count("/") < 2 and bytes_to_import(model):
        site, otherwise = _OLLAMA_REGISTRY, "name a Hub model or a folder"
    else:
        return
    subject, ok, found, fix = _site(site, "the weights", otherwise)
    # Their clients may trust other certificate authorities than this Python does.
    yield subject, ok or "CERTIFICATE_VERIFY_FAILED" in found, found, fix


def _for_vllm(description: dict[str, Any], is_missing: bool) -> Iterator[HostCheck]:
    wanted, pool = description["install"], description["gpuPool"]
    programs: list[Path] = []
    missing_for(lambda: programs.append(install.engine_program(description)))
    (program,) = programs
    if is_missing:
        for index in wanted.get("indexes", ()):
            yield _site(index, "vLLM", "name a mirror in python.extraIndexUrl")
        if wanted.get("torchBackend"):
            yield _site(_TORCH_SITE, "torch", "name a mirror in python.indexUrl")
        if oldest := oldest_glibc(pool, download.architecture("x86_64", "aarch64")):
            found = (
                f"its glibc is {'.'.join(map(str, glibc_version())) or 'missing'}, and vLLM needs {oldest}"
            )
            fix = "Use Ubuntu 22.04, Debian 12 or newer, or name a vLLM of your own in python.environment."
            yield "system", glibc_version() >= _numbers(oldest), found, fix
    prefix = program.parents[1]
    can = _numbers(wanted["version"]) >= _FIRST_WITH_KERNELS if is_missing else can_download_kernels(prefix)
    if pool["downloadKernels"] and can and not has_kernels(prefix) and not proof.is_in_use(program):
        yield _site(KERNELS_SITE, "FlashInfer's kernels", "set python.downloadKernels to false")
    yield _compiler(install.engine_environment(description, program))


def oldest_glibc(pool: dict[str, Any], machine: str) -> str | None:
    """On Arm, tilelang's wheels need a newer one than the rest."""
    oldest: str | None = pool["oldestGlibc"]
    return "2.34" if (oldest, machine) == ("2.31", "aarch64") else oldest


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def _site(url: str, what: str, otherwise: str) -> HostCheck:
    silence = _why_silent(url)
    found = (
        f"it {'cannot reach' if silence else 'reaches'} {url}, for {what}{f': {silence}' if silence else ''}"
    )
    if silence and "CERTIFICATE_VERIFY_FAILED" in silence:
        return "Internet", False, found, f"Run {how_to_install('ca-certificates')}, or {otherwise}."
    return "Internet", not silence, found, f"Let it through the firewall or proxy, or {otherwise}."


@functools.cache
def _why_silent(url: str) -> str | None:
    return download.why_silent(url) if url.startswith("http") else None


def _compiler(env: dict[str, str]) -> HostCheck:
    """Triton builds its launchers at start-up, and looks for a compiler in this order."""
    named = env.get("CC") or shutil.which("gcc", path=env["PATH"]) or shutil.which("clang", path=env["PATH"])
    fix = f"Run {how_to_install('build-essential', 'gcc gcc-c++')}."
    try:
        command = [*shlex.split(named or "gcc"), "-E", "-x", "c", "-"]
        done = subprocess.run(command, input=b"#include <stdlib.h>", env=env, capture_output=True)
    except OSError:
        return "compiler", False, "Triton needs a C compiler, and there is none", fix
    found = f"Triton compiles with {named}{', which finds no C headers' * bool(done.returncode)}"
    return "compiler", not done.returncode, found, fix


def _limits(description: dict[str, Any]) -> Iterator[HostCheck]:
    spans = description["nodes"] > 1
    if (spans or any(len(rank["gpus"]) > 1 for rank in description["ranks"])) and (ROOT / "dev/shm").is_dir():
        size = shutil.disk_usage(ROOT / "dev/shm").total
        found = (
            f"/dev/shm has {size // _MIB} MiB, and several GPUs need {_LEAST_SHARED_MEMORY // _MIB} or more"
        )
        fix = "Start the container with `--shm-size 16g`, or run `sudo mount -o remount,size=16G /dev/shm`."
        yield "shared memory", size >= _LEAST_SHARED_MEMORY, found, fix
    if (
        spans
        and any(ROOT.glob("dev/infiniband/uverbs*"))
        and description["env"].get("NCCL_IB_DISABLE") != "1"
    ):
        limit, fix = _locked_memory(description["startAtBoot"])
        amount = "any amount" if limit is None else f"{limit // _MIB} MiB"
        found = f"it has RDMA devices, which need locked memory, and services may lock {amount}"
        fix += ' To do without RDMA, put NCCL_IB_DISABLE: "1" in env.'
        yield "locked memory", limit is None or limit >= _LEAST_LOCKED_MEMORY, found, fix


def _locked_memory(at_boot: bool) -> tuple[int | None, str]:
    """The hard limit that a rank will have, and how to lift it."""
    try:
        if at_boot and boot.has_systemd():
            return boot.locked_memory_limit(), (
                "Set LimitMEMLOCK=infinity with `sudo systemctl edit user@.service`, and reboot."
            )
    except Failure:
        pass  # services are then started from this login
    capabilities = re.search(r"CapEff:\s*(\w+)", (ROOT / "proc/self/status").read_text())
    exempt = capabilities and int(capabilities[1], 16) >> 14 & 1  # CAP_IPC_LOCK
    hard = resource.getrlimit(resource.RLIMIT_MEMLOCK)[1]
    return None if exempt or hard == resource.RLIM_INFINITY else hard, (
        "Put `* hard memlock unlimited` in /etc/security/limits.conf, or start the container with "
        "`--ulimit memlock=-1`."
    )
