"""Which version and image of an engine a deployment runs, and how its nodes find each other."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from inferstack import versions
from inferstack.errors import Problem
from inferstack.plan.flags import read_flags
from inferstack.plan.values import Launcher
from inferstack.plan.vllm import releases
from inferstack.plan.vllm.tables import VllmRelease
from inferstack.spec.deployment import Deployment
from inferstack.spec.gpus import Gpu
from inferstack.spec.scalars import version_key

_NAMES_A_MODEL = ("--tokenizer", "--speculative-config", "--spec-model", "--lora-modules")
_HUB_ID = re.compile(r'(?:^|["= ])(\w[\w.-]*/[\w.-]+)(?:$|[" ])')

_IMAGE = re.compile(r"[a-z0-9][\w.:/-]*(@sha256:[0-9a-f]{64})?", re.ASCII)
# vLLM's own versions all start with 0; a vendor's image has version numbers of its own.
_VERSION_TAG = re.compile(r":v?(0\.\d+\.\d+(?:\.post\d+|rc\d+)?)(?:[-_.+][\w.-]*)?(?:@.*)?$")


@dataclass(frozen=True)
class EngineBuild:
    """A version of an engine, and the image that holds it."""

    version: str
    image: str
    own_python: bool = False
    """Whether a host runs it from the user's environment or wheel."""

    @cached_property
    def release(self) -> VllmRelease:
        """Another image or build may have patches and plugins, so the tables are not sure of it."""
        tag = rf"(^|/)vllm/vllm-openai(-cpu|-rocm)?:v{re.escape(self.version)}(-(cu\d+|x86_64|aarch64))*(@|$)"
        return VllmRelease(self.version, stock=not self.own_python and bool(re.search(tag, self.image)))

    @property
    def key(self) -> tuple[int, ...]:
        return version_key(self.version)


def choose_engine(spec: Deployment, gpu: Gpu | None) -> EngineBuild:
    if spec.engine == "ollama":
        return EngineBuild(spec.engine_version or versions.OLLAMA, "")
    version = spec.engine_version or _tagged_version(spec) or (versions.VLLM if gpu else versions.VLLM_CPU)
    build = "-cpu" if not gpu else "-rocm" if gpu.amd else ""
    return EngineBuild(version, spec.image or f"docker.io/vllm/vllm-openai{build}:v{version}")


def choose_launcher(spec: Deployment, engine: EngineBuild, nodes: int) -> Launcher:
    if spec.launcher != "auto":
        return spec.launcher
    return "native" if nodes == 1 or engine.key >= releases.NATIVE_MULTI_NODE else "ray"


def can_launch(spec: Deployment, engine: EngineBuild, nodes: int, gpu: Gpu | None) -> bool:
    may_use_ray = spec.launcher == "ray" or (spec.launcher == "auto" and gpu is not None)
    return nodes == 1 or may_use_ray or engine.key >= releases.NATIVE_MULTI_NODE


def image_problems(spec: Deployment, engine: EngineBuild, path: str) -> Iterator[Problem]:
    where = f"{path}.engineVersion"
    if spec.image and not _IMAGE.fullmatch(spec.image):
        yield Problem(f"{path}.image", "is not an image reference.", "Write it as registry/name:tag.")
    tagged = _tagged_version(spec)
    if tagged and version_key(tagged) != engine.key and re.search(r"(^|/)vllm/vllm-openai", engine.image):
        yield Problem(
            where, f"{engine.version} contradicts the image's tag, {tagged}.", "Remove engineVersion."
        )


def vllm_warnings(spec: Deployment, engine: EngineBuild) -> Iterator[str]:
    if spec.image and not spec.engine_version and not _tagged_version(spec):
        yield f"image: its tag names no vLLM version, so {engine.version} is assumed. Set engineVersion."
    if engine.key[:2] > releases.NEWEST_READ:
        yield f"engineVersion: {engine.version} is planned as {releases.text(releases.NEWEST_READ)}."
    for flag in read_flags(spec.extra_args) if "HF_HUB_OFFLINE" not in spec.env else ():
        if flag.name in _NAMES_A_MODEL and (found := _HUB_ID.search(flag.value)):
            yield (
                f"extraArgs: {found[1]} looks like a Hub id, and only `model` and `speculative.model` are "
                'downloaded. Give a path, or set HF_HUB_OFFLINE: "0" in env to fetch it at every start.'
            )
    if engine.key < releases.V1_ENGINE:
        yield f"engineVersion: vLLM before {releases.text(releases.V1_ENGINE)} is only roughly modelled."


def _tagged_version(spec: Deployment) -> str | None:
    found = _VERSION_TAG.search(spec.image or "")
    return found[1] if found and version_key(found[1]) >= releases.OLDEST else None
