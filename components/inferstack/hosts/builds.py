"""Which build of vLLM a host installs, and where its makers publish it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import unquote

from inferstack import versions
from inferstack.engines.vllm import stock_cuda_major_version
from inferstack.errors import Problem
from inferstack.plan.values import DeploymentPlan
from inferstack.spec.hosts import PythonSetup
from inferstack.spec.scalars import version_key

LAST_FOR_CUDA_12 = "0.32.0"
ROCM_VARIANTS = {
    **dict.fromkeys(range(14, 19), "rocm700"),
    **dict.fromkeys((19, 20), "rocm721"),
    **dict.fromkeys((21, 22), "rocm722"),
    **dict.fromkeys(range(23, 33), "rocm723"),
    **dict.fromkeys((33, 34), "rocm100"),
    **dict.fromkeys((35, 36), "rocm101"),
}
"""By vLLM's minor version."""

_CUDA_12_VARIANT = "cu129"
_WHEEL = re.compile(r"/vllm-(?P<version>\d[\d.]*\d)[^/+-]*\+[^/-]*?(?P<variant>cu\d{3}|rocm\d+)[^/]*$")
_NEEDS_NEWER_LLGUIDANCE = (0, 22)
"""Which has no wheel for the glibc that vLLM's own is built for."""


@dataclass(frozen=True)
class Build:
    python: str
    cuda_major_version: int | None = None
    """None for ROCm and CPUs, and where the build is the user's and does not say."""
    indexes: tuple[str, ...] = ()
    """To look in before the default one."""
    torch_backend: str | None = None
    oldest_glibc: str | None = None


def vllm_build(plan: DeploymentPlan, setup: PythonSetup) -> Build:
    wheel_url = unquote(setup.wheel_url or "")
    by_wheel = versions.ROCM_PYTHON if "-cp314-" in wheel_url else None
    python, indexes = setup.version or by_wheel or plan.defaults.python_version, setup.extra_index_url
    if not plan.gpu or setup.environment:
        return Build(python, setup.cuda_major_version, indexes)
    version, variant = _version_and_variant(plan, setup)
    # The user's index stands for all the public ones.
    public = variant if not setup.index_url else None
    if not plan.gpu.nvidia:
        own = (f"{versions.VLLM_WHEELS}/rocm/{version}/{public}",) if public else ()
        return Build(python, None, indexes or own, oldest_glibc="2.35" if variant and not wheel_url else None)
    stock = stock_cuda_major_version(version)
    cuda = setup.cuda_major_version or (int(variant[2:4]) if variant else None if wheel_url else stock)
    backend = public if cuda != stock else None
    own = (f"{versions.VLLM_WHEELS}/{version}/{backend}",) if backend and not wheel_url else ()
    glibc = "2.31" if version_key(version) >= _NEEDS_NEWER_LLGUIDANCE else "2.28"
    return Build(python, cuda, indexes or own, backend, None if wheel_url else glibc)


def build_problems(plan: DeploymentPlan, setup: PythonSetup) -> Iterator[Problem]:
    path, gpu, version = f"targets.{plan.target_name}.python", plan.gpu, plan.engine_version
    cuda, installs = setup.cuda_major_version, not setup.environment and (gpu or setup.wheel_url)
    if setup.extra_index_url and not installs:
        message = "applies only to a vLLM that is installed for GPUs, or from wheelUrl."
        yield Problem(f"{path}.extraIndexUrl", message, "Remove it.")
    if cuda and not (gpu and gpu.nvidia):
        yield Problem(f"{path}.cudaMajorVersion", "applies only to NVIDIA's cards.", "Remove it.")
    if setup.download_kernels and not (installs and gpu and gpu.nvidia):
        yield Problem(
            f"{path}.downloadKernels", "applies only to a vLLM that is installed for CUDA.", "Remove it."
        )
    if gpu and (wheel := _WHEEL.search(unquote(setup.wheel_url or ""))) and not setup.environment:
        needed = f"cu{cuda or ''}" if gpu.nvidia else "rocm"
        if not wheel["variant"].startswith(needed):
            message = f"is a build for {wheel['variant']}, and this target needs one for {needed}."
            yield Problem(
                f"{path}.wheelUrl", message, "Name another wheel, or correct gpu or cudaMajorVersion."
            )
    if not gpu or setup.environment or setup.wheel_url or setup.index_url or setup.extra_index_url:
        return
    variant = _version_and_variant(plan, setup)[1]
    if gpu.nvidia:
        if cuda not in (None, stock_cuda_major_version(version)) and not variant:
            yield Problem(
                f"{path}.cudaMajorVersion",
                f"vLLM {version}, which {plan.path} runs, has no known build for CUDA {cuda}.",
                f"Set its engineVersion to {LAST_FOR_CUDA_12}, the last that has one, or remove this key."
                if cuda == 12
                else "Remove this key, or name such a build in python.wheelUrl.",
            )
    elif not variant:
        message = f"{gpu.name} needs another build of vLLM {version} than PyPI's, and none is known."
        fix = "Set the target's python.extraIndexUrl, python.wheelUrl or python.environment to one."
        yield Problem(f"targets.{plan.target_name}.gpu", message, fix)
    else:
        needed = versions.ROCM_PYTHON if version_key(version) >= versions.VLLM_WITH_ROCM_PYTHON else "3.12.15"
        chosen = vllm_build(plan, setup).python
        if version_key(chosen)[:2] != version_key(needed)[:2]:
            message = f"is {chosen}, and vLLM {version} for ROCm has wheels for no Python but {needed[:4]}."
            yield Problem(f"{path}.version", message, f"Set it to {needed}.")


def _version_and_variant(plan: DeploymentPlan, setup: PythonSetup) -> tuple[str, str | None]:
    """The variant is vLLM's name for a build, such as cu129. It is None for the default one."""
    assert plan.gpu
    version, kind = plan.engine_version, "cu" if plan.gpu.nvidia else "rocm"
    if setup.wheel_url:
        found = _WHEEL.search(unquote(setup.wheel_url))
        return (found["version"], found["variant"]) if found and kind in found["variant"] else (version, None)
    if not plan.gpu.nvidia:
        return version, ROCM_VARIANTS.get(version_key(version)[1]) if plan.gpu.amd else None
    has_one = stock_cuda_major_version(version) == 13 and version_key(version) <= version_key(
        LAST_FOR_CUDA_12
    )
    return version, _CUDA_12_VARIANT if setup.cuda_major_version == 12 and has_one else None
