"""Real serving runs of vLLM, each as the stack file that describes it."""

import csv
import json
import re
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from benchmarks.planner_startups import engine_config_of
from inferstack.plan.node_pool import NodePool
from inferstack.plan.remedies import changed
from inferstack.plan.vllm.divisibility import split_fault
from inferstack.plan.vllm.engine_config import EngineConfig
from inferstack.plan.vllm.memory import estimate
from inferstack.plan.vllm.search import Trial, pinned_layout
from inferstack.spec.base import parse
from inferstack.spec.deployment import Deployment
from inferstack.spec.kubernetes import LwsTarget
from inferstack.spec.scalars import GIB

FIGURES = {"output_tokens_per_s": "tokens a second", "tpot_ms": "time per token", "ttft_ms": "first token"}
# For a checkpoint whose config is that of its unquantized original.
_QUANTIZED = {
    "fp8": {"quant_method": "modelopt", "quant_algo": "FP8"},
    "nvfp4": {"quant_method": "modelopt", "quant_algo": "NVFP4"},
    "int4": {"quant_method": "awq", "bits": 4, "group_size": 128, "zero_point": True},
}


@dataclass(frozen=True, eq=False)
class Run:
    row: dict[str, str]
    deployment: Deployment
    target: LwsTarget

    @property
    def source(self) -> str:
        return self.row["source"]

    def figures(self, prefix: str = "") -> dict[str, float]:
        """What was measured, or with `aic_` what AIConfigurator answered."""
        return {name: float(self.row[prefix + name]) for name in FIGURES if self.row[prefix + name]}

    @cached_property
    def sized(self) -> tuple[EngineConfig, Trial]:
        config = engine_config_of(self.deployment, self.target)
        layout = pinned_layout(self.deployment, NodePool("", config.node_size))
        return config, Trial(layout, estimate(config, layout))


def read_runs(data: Path, scratch: Path) -> list[Run]:
    with (data / "serving.csv").open() as rows:
        return [
            _run(row, _config(data / row["config_file"], row["quantization"], scratch))
            for row in csv.DictReader(rows)
        ]


@cache
def _config(path: Path, quantization: str, scratch: Path) -> Path:
    config = json.loads(path.read_text())
    stated = "quantization_config" in config | config.get("text_config", {})
    stated |= path.with_name("hf_quant_config.json").exists()
    if quantization not in _QUANTIZED or (stated and (quantization != "nvfp4" or "NVFP4" in str(path))):
        return path
    written = scratch / f"{path.parent.name}-{path.stem}-{quantization}.json"
    # Beside shared experts, 4-bit checkpoints leave alone the few matrices whose widths fit no group.
    kept = ["shared_experts", "layers.0.mlp"] * (quantization == "int4" and "n_shared_experts" in config)
    described = _QUANTIZED[quantization] | {"modules_to_not_convert": kept}
    written.write_text(json.dumps(config | {"quantization_config": described}))
    return written


def _run(row: dict[str, str], config: Path) -> Run:
    release, cache_gib = re.match(r"0\.\d+\.\d+", row["vllm_version"]), row["kv_cache_gib_per_gpu"]
    traffic = {
        "inputTokens": row["input_tokens"],
        "outputTokens": row["output_tokens"],
        "concurrency": row["concurrency"],
        "requestsPerSecond": row["request_rate"],
        "requests": row["num_prompts"],
    }
    settings = {
        "model": row["model"],
        "modelConfig": str(config),
        "trustRemoteCode": True,
        "toolParser": "none",
        "engineVersion": release and release[0],
        # Many ran on a vendor's build, or before their model's first release.
        "image": "example.com/vllm:unknown",
        "tensorParallelSize": row["tp"],
        "pipelineParallelSize": row["pp"],
        "dataParallelSize": row["dp"],
        "expertParallel": row["expert_parallel"] == "true",
        "replicas": row["replicas"] or 1,
        "kvCacheDtype": row["kv_cache_dtype"],
        "maxModelLen": int(row["input_tokens"]) + int(row["output_tokens"]),
        "maxNumSeqs": row["max_num_seqs"],
        "maxNumBatchedTokens": row["max_num_batched_tokens"],
        "gpuMemoryUtilization": row["gpu_memory_utilization"],
        "extraArgs": cache_gib and [f"--kv-cache-memory-bytes={int(float(cache_gib) * GIB)}"],
        "traffic": {key: value for key, value in traffic.items() if value},
    }
    deployment = parse(Deployment, {key: value for key, value in settings.items() if value})
    run = Run(row, deployment, parse(LwsTarget, {"kind": "lws", "gpu": row["gpu"], "gpusPerNode": 8}))
    engine, trial = run.sized
    if engine.facts.experts and split_fault(engine, trial.layout):
        # That vLLM raises an error for slices of these experts, so the row is wrong about it.
        return Run(row, changed(deployment, {"expert_parallel": True}), run.target)
    return run
