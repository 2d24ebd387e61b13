"""Real start-ups of vLLM, each as the stack file that describes it."""

import json
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from inferstack.plan.deployment import engine_build, resolve_target
from inferstack.plan.models.finder import ModelFinder
from inferstack.plan.request import Request
from inferstack.plan.vllm.engine_config import EngineConfig
from inferstack.plan.vllm.planner import config_for
from inferstack.spec.base import parse
from inferstack.spec.deployment import Deployment
from inferstack.spec.gpus import find_gpu
from inferstack.spec.kubernetes import LwsTarget

# Where a source names no card, its memory tells the generation.
_CAPABILITY_BY_GIB = {14.56: 7.5, 139.72: 9.0}
# The 48 GB rows ran with ECC off, which leaves more than the catalogue's figure.
_A6000_WITHOUT_ECC_GIB = 47.4
_VERSION_BY_ENGINE = {"V0": "0.6.4", "V1": "0.9.2"}
_FINDER = ModelFinder(Path("."), {})


@dataclass(frozen=True)
class Startup:
    row: dict[str, Any]
    deployment: Deployment
    target: LwsTarget

    @property
    def family(self) -> str:
        """The maker of the base model, so that quantized copies go with their original."""
        return str(self.row["config_file"]).partition("--")[0]

    @property
    def observed(self) -> dict[str, Any]:
        seen = dict(self.row["observed"])
        both = seen["weights_gib"] and seen["kv_cache_gib"]
        return seen | {"held_gib": seen["weights_gib"] + seen["kv_cache_gib"] if both else None}

    @cached_property
    def engine_config(self) -> EngineConfig:
        return engine_config_of(self.deployment, self.target)


def engine_config_of(spec: Deployment, target: LwsTarget) -> EngineConfig:
    resolved, model = resolve_target("", target), _FINDER.find(spec, "")
    assert model.facts
    engine = engine_build("", spec, resolved, None)
    return config_for(Request("", spec, model, resolved.gpu, resolved.pool, engine, None), model.facts, spec)


def read_startups(data: Path) -> list[Startup]:
    """Every row of startups.json that has a config."""
    rows = json.loads((data / "startups.json").read_text())
    return [_older(row, data) for row in rows if row["config_file"]]


def read_recent(data: Path) -> list[Startup]:
    rows = json.loads((data / "startups-recent.json").read_text())
    return [_recent(row, data) for row in rows]


def _older(row: dict[str, Any], data: Path) -> Startup:
    card = find_gpu({"H100": "H100-80GB"}.get(row["gpu"], row["gpu"] or ""))
    memory = row["gpu_total_gib"] or (
        _A6000_WITHOUT_ECC_GIB if row["gpu"] == "RTX A6000" else card and card.memory_gib
    )
    settings = {
        "modelConfig": str(data / "models" / row["config_file"]),
        "engineVersion": row["vllm_version"] or _VERSION_BY_ENGINE[row["engine"]],
        "expertParallel": "Expert parallel on" in (row["note"] or ""),
        "extraArgs": ["--enforce-eager"] if row["enforce_eager"] else [],
        "env": {"VLLM_USE_V1": "0"} if row["engine"] == "V0" else {},
    }
    capability = card.compute_capability if card else _CAPABILITY_BY_GIB[memory]
    return _startup(row, settings, {"memoryGiB": memory, "computeCapability": capability})


def _recent(row: dict[str, Any], data: Path) -> Startup:
    # A development build counts from the last release, and one that calls itself 0.1 says nothing.
    release = re.match(r"0\.\d\d\.\d+(rc\d+)?", row["vllm_version"])
    arguments = list(row["extra_args"])
    if "--quantization" in arguments:  # the row has it as a field too
        del arguments[arguments.index("--quantization") : arguments.index("--quantization") + 2]
    settings = {
        "model": re.sub(r"[^\w./-]+", "-", row["model"]).strip("-"),
        "modelConfig": str(data / row["config_file"]),
        **({"engineVersion": release[0]} if release else {"image": "example.com/vllm:unknown"}),
        "expertParallel": row["expert_parallel"],
        "extraArgs": arguments + ["--enforce-eager"] * row["enforce_eager"],
    }
    if row["quantization"] == "compressed-tensors" and "nvidia--" in row["config_file"]:
        settings["quantization"] = None  # the sibling's config is of another method
    card = find_gpu(row["gpu"])
    gpu = {
        "memoryGiB": row["gpu_total_gib"] or row["gpu_total_assumed_gib"],
        "computeCapability": row["compute_capability"] or (card and card.compute_capability),
        "resourceName": card.resource_name if card else "nvidia.com/gpu",
    }
    return _startup(row, settings, gpu)


def _startup(row: dict[str, Any], settings: dict[str, Any], gpu: dict[str, Any]) -> Startup:
    tp, pp, dp = row["tp"] or 1, row["pp"] or 1, row.get("dp") or 1
    settings = {
        "model": row["model"],
        "tensorParallelSize": tp,
        "pipelineParallelSize": pp,
        "dataParallelSize": dp,
        "dtype": row["dtype"],
        "quantization": None if row["quantization"] == "none" else row["quantization"],
        "kvCacheDtype": row["kv_cache_dtype"],
        "gpuMemoryUtilization": row["gpu_memory_utilization"],
        "maxModelLen": row["max_model_len"],
        "maxNumBatchedTokens": row["max_num_batched_tokens"],
        "maxNumSeqs": row["max_num_seqs"],
    } | settings
    return Startup(
        row,
        parse(Deployment, {key: value for key, value in settings.items() if value is not None}),
        parse(LwsTarget, {"kind": "lws", "gpu": gpu, "gpusPerNode": tp * pp * dp // (row["nodes"] or 1)}),
    )
