"""Shows that an installed vLLM works on this host's GPUs, before its weights are fetched."""

from __future__ import annotations

import json
import os
import shutil
from pathlib import Path
from typing import Any

from inferstack.errors import Failure
from inferstack.hosts.agent import gpus, install
from inferstack.hosts.agent.service import all_services
from inferstack.toolchain.programs import how_to_install, run, version_of
from inferstack.toolchain.vllm import can_download_kernels, download_kernels, has_kernels

_OLDEST_TOOLKIT = (12, 8)
"""FlashInfer passes nvcc an option that came with it."""
_HAS_DEEP_GEMM = (9, 10, 12)
"""Major compute capabilities."""


def prove(description: dict[str, Any], program: Path) -> list[str]:
    """Raises `Failure` if it cannot work. Returns warnings. An environment that runs is left alone."""
    pool = description["gpuPool"]
    if not pool or description["install"]["engine"] != "vllm" or is_in_use(program):
        return []
    found = _try_gpus(description, program) if program.with_name("python").exists() else {}
    if description["install"]["environment"] and "torch" not in found:
        return [f"{program} has no Python with torch beside it, so it was not tried on the GPUs."]
    _require_working(description, program, found)
    # Only now, because the `vllm` command fails obscurely where it finds no GPU.
    prefix = program.parents[1]
    if pool["downloadKernels"] and can_download_kernels(prefix) and not has_kernels(prefix):
        download_kernels(prefix, description["indexUrl"])
        found = _try_gpus(description, program)
        _require_working(description, program, found)
    return _kernel_warnings(description, program, found) if pool["nvidia"] else []


def is_in_use(program: Path) -> bool:
    return any(
        str(program) in (each.active or {}).get("needs", ()) and each.running for each in all_services()
    )


def toolkit_settings(description: dict[str, Any], program: Path) -> dict[str, str]:
    """Hides a CUDA toolkit that vLLM would compile with and die of. The user's own CUDA_HOME stands."""
    pool, own = description["gpuPool"], {"CUDA_HOME", "CUDA_PATH"} & description["env"].keys()
    if not (pool and pool["nvidia"]) or own or not can_download_kernels(program.parents[1]):
        return {}
    return {"CUDA_HOME": "/nonexistent"} if _toolkit_problem(description, program) else {}


def _toolkit_problem(description: dict[str, Any], program: Path) -> str | None:
    env, cuda = install.engine_environment(description, program), description["gpuPool"]["cudaMajorVersion"]
    nvcc = _nvcc(env)
    if not nvcc:
        return None
    version = version_of(nvcc, "--version")[:2]
    if version < _OLDEST_TOOLKIT or version[0] > (cuda or version[0]):
        return f"{nvcc} is of CUDA {'.'.join(map(str, version))}, which does not suit this vLLM"
    if not shutil.which(env.get("CXX", "c++"), path=env["PATH"]):
        return f"{nvcc} has no C++ compiler, which {how_to_install('g++', 'gcc-c++')} gives it"
    return None


def _nvcc(env: dict[str, str]) -> str | None:
    home = env.get("CUDA_HOME") or env.get("CUDA_PATH")
    return shutil.which("nvcc", path=os.path.join(home, "bin") if home else env["PATH"])


def _try_gpus(description: dict[str, Any], program: Path) -> dict[str, Any]:
    """Computing takes memory on a GPU, so only those that no rank has are used, and none is given out."""
    pool = description["gpuPool"]
    platform, variable = (
        ("cuda", "CUDA_VISIBLE_DEVICES") if pool["nvidia"] else ("hip", "HIP_VISIBLE_DEVICES")
    )
    with gpus.handing_out():
        held = {index for each in all_services() for index in gpus.held_by(each)}
        free = [index for index in pool["indices"] if index not in held]
        env = {
            **install.engine_environment(description, program),
            **toolkit_settings(description, program),
            variable: ",".join(map(str, free or pool["indices"])),
            "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        }
        count = min(len(free), sum(len(rank["gpus"]) for rank in description["ranks"]))
        script = install.HOST_SCRIPTS / "try_gpus.py"
        said = run([program.with_name("python"), script, platform, str(count)], env=env, cwd=Path("/"))
    return dict(json.loads([line for line in said.splitlines() if line.startswith('{"')][-1]))


def _require_working(description: dict[str, Any], program: Path, found: dict[str, Any]) -> None:
    pool, where = description["gpuPool"], program.parents[1]
    built_for = found.get("cuda" if pool["nvidia"] else "hip")
    if "torch" in found and not built_for:
        platform = "CUDA" if pool["nvidia"] else "ROCm"
        raise Failure(
            f"{where} has torch {found['torch']}, which is not built for {platform}."
            "\n  Name an index with the right builds of vLLM and torch in the target's python.extraIndexUrl."
        )
    if "error" in found:
        wanted, fix = pool["cudaMajorVersion"], "Check the driver, and the target's python settings."
        if pool["nvidia"] and built_for and wanted and not built_for.startswith(f"{wanted}."):
            fix = (
                f"Its torch is for CUDA {built_for}. Name an index for CUDA {wanted} in python.extraIndexUrl."
            )
        raise Failure(f"The vLLM in {where} cannot use the GPUs: {found['error'][:600].strip()}\n  {fix}")
    if not found["headers"] and not description["install"]["environment"]:
        raise Failure(
            f"The Python of {where} has no Python.h, which Triton compiles against.\n"
            f"  Run {how_to_install('python3-dev', 'python3-devel')}, or remove python.version."
        )


def _kernel_warnings(description: dict[str, Any], program: Path, found: dict[str, Any]) -> list[str]:
    if not can_download_kernels(program.parents[1]):
        return []
    warnings, problem = [], _toolkit_problem(description, program)
    if found.get("flashinfer") is False:
        own = description["install"]["environment"]
        fix = "Run `vllm download-kernels` there." if own else "Set the target's python.downloadKernels."
        warnings.append(f"vLLM runs without FlashInfer's kernels, and may be slower. {fix}")
    nvcc = _nvcc(install.engine_environment(description, program))
    too_old = not nvcc or version_of(nvcc, "--version") < (12, 9)
    if problem or (too_old and int(description["gpuPool"]["computeCapability"]) in _HAS_DEEP_GEMM):
        cause = problem or "there is no CUDA toolkit of 12.9 or newer"
        warnings.append(
            f"{cause}, so kernels that are compiled at start-up, such as DeepGEMM's for FP8, are off. "
            f"They need the toolkit of CUDA {found['cuda']} in /usr/local/cuda."
        )
    return warnings
