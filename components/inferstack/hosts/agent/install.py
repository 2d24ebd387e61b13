"""Puts the engine, the supervisor and the weights on a host. All of it is cached and shared."""

from __future__ import annotations

import importlib.util
import os
import socket
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from inferstack.engines.scripts.download import TRANSIENT, is_complete
from inferstack.errors import Failure
from inferstack.hosts.agent.service import home, inherited_environment
from inferstack.toolchain import uv
from inferstack.toolchain.cache import build_once, cache_dir, short_digest
from inferstack.toolchain.ollama import ensure_ollama
from inferstack.toolchain.programs import ProgramFailed, run
from inferstack.toolchain.vllm import ensure_cpu_vllm, ensure_vllm

ENGINE_SCRIPTS = Path(__file__).parents[2] / "engines" / "scripts"
HOST_SCRIPTS = Path(__file__).parents[1] / "scripts"

SUPERVISOR = "supervisor==4.3.0"
HUB_CLIENT = "huggingface-hub==0.36.2"  # the last that runs on Python 3.9
S3_CLIENT = "boto3==1.40.0"
_PAUSES_SECONDS = (2, 10, 30)


def python_with(module: str, requirement: str, index_url: str | None) -> str:
    """This Python if it has the module, else an environment of ours that does."""
    if importlib.util.find_spec(module):
        return sys.executable
    return _environment_with([requirement], index_url)


def _environment_with(requirements: list[str], index_url: str | None) -> str:
    def build(folder: Path) -> None:
        uv.create_environment(folder / "env", sys.executable, index_url=index_url)
        uv.install(folder / "env", requirements, index_url=index_url)

    packages = "-".join(requirements).replace("==", "-")
    name = f"{packages}-{short_digest(sys.executable, str(sys.version_info[:2]))}"
    return str(build_once(name, build) / "env" / "bin" / "python")


def supervisor_python(description: dict[str, Any]) -> str:
    return python_with("supervisor", SUPERVISOR, description["indexUrl"])


def s3_python(description: dict[str, Any]) -> str:
    return _environment_with([HUB_CLIENT, S3_CLIENT], description["indexUrl"])


def has_amd_gpus(description: dict[str, Any]) -> bool:
    return bool(description["gpuPool"]) and not description["gpuPool"]["nvidia"]


def engine_program(description: dict[str, Any]) -> Path:
    wanted, gpu = description["install"], description["gpuPool"] is not None
    if wanted["engine"] == "ollama":
        return ensure_ollama(
            wanted["version"],
            gpu=gpu,
            amd=has_amd_gpus(description),
            any_installed=wanted["anyInstalled"],
            imports=description["model"]["kind"] != "ollama",
        )
    if wanted["environment"]:
        prefix = Path(wanted["environment"]).expanduser()
    elif gpu or wanted["wheelUrl"]:
        prefix = ensure_vllm(
            vllm_arguments(wanted), python=wanted["python"], index_url=description["indexUrl"]
        )
    else:
        prefix = ensure_cpu_vllm(wanted["version"])
    return prefix / "bin" / "vllm"


def vllm_arguments(wanted: dict[str, Any]) -> list[str]:
    """For `uv pip install`. They name the environment too, so the same settings must keep the same words."""
    arguments = [wanted["wheelUrl"] or f"vllm=={wanted['version']}"]
    arguments += [f"ray=={wanted['ray']}"] if wanted["ray"] else []
    arguments += [f"--extra-index-url={index}" for index in wanted.get("indexes", ())]
    return arguments + ([f"--torch-backend={wanted['torchBackend']}"] if wanted.get("torchBackend") else [])


def engine_path(program: Path) -> str:
    return os.pathsep.join([str(program.parent), "/usr/local/cuda/bin", "/usr/local/bin", os.defpath])


def engine_environment(description: dict[str, Any], program: Path) -> dict[str, str]:
    """What its ranks will run in, as far as finding libraries and compilers goes."""
    return {**inherited_environment(), "PATH": engine_path(program), **description["env"]}


def has_weights(model: dict[str, Any]) -> bool:
    return all(is_complete(folder, []) for folder in fetched_folders(model))


def model_cache(model: dict[str, Any]) -> Path:
    return Path(model.get("cache") or cache_dir() / "models").expanduser()


def weights_path(model: dict[str, Any]) -> Path:
    return model_cache(model) / str(model["folder"]) if model["kind"] == "hub" else Path(model["location"])


def fetched_folders(model: dict[str, Any]) -> list[Path]:
    folders = [model["folder"], *model.get("beside", ())] if model["kind"] == "hub" else []
    return [model_cache(model) / str(folder) for folder in folders]


def fetch_weights(
    description: dict[str, Any], program: Path, secrets: dict[str, Any], in_use: Iterable[str]
) -> None:
    """`in_use` are paths that serving ranks need. After failed updates they are not the newest."""
    model = description["model"]
    if model["kind"] != "hub":
        return
    python = str(program.with_name("python"))
    try:
        run([python, "-c", "import importlib.util as u; assert u.find_spec('huggingface_hub')"])
    except Failure:
        python = python_with("huggingface_hub", HUB_CLIENT, description["indexUrl"])
    env = {
        "HF_TOKEN": secrets.get("hubToken"),
        "HF_ENDPOINT": model["hubEndpoint"],
        "HF_HUB_DISABLE_TELEMETRY": "1",
    }
    if "s3" in model:
        python = s3_python(description)
        env |= {**model["s3"], **(secrets.get("s3") or {})}
    cache = model_cache(model)
    served = sorted(str(Path(path).relative_to(cache)) for path in in_use if cache in Path(path).parents)
    env["INFERSTACK_SERVED"] = served[0] if served else None
    location, revision, holder, *options = model["download"]
    # Two stacks of one name may share a cache, but never a host's folder.
    place = short_digest(socket.gethostname(), str(home()))
    command = [
        python,
        str(ENGINE_SCRIPTS / "download.py"),
        location,
        revision,
        str(cache),
        f"{holder}@{place}",
        *options,
    ]
    for pause in (*_PAUSES_SECONDS, None):
        try:
            run(command, env={name: value for name, value in env.items() if value})
        except ProgramFailed as error:
            if error.status != TRANSIENT or pause is None:
                raise Failure(str(error).splitlines()[-1].replace("inferstack: ", "")) from None
            time.sleep(pause)
        else:
            return
