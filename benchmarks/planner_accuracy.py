"""How close the planner comes to what vLLM logged in real start-ups.

    python -m benchmarks.planner_accuracy [--rows] [DATA]

DATA holds startups.json and models/. Each row is predicted with constants that were fitted
without its model's family. The exit status is 1 where a target is missed.
"""

import argparse
import json
import statistics
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from inferstack.errors import Refusal
from inferstack.plan.deployment import resolve_target
from inferstack.plan.models.finder import ModelFinder
from inferstack.plan.standalone import plan_deployment
from inferstack.plan.values import Memory
from inferstack.plan.vllm.engine_config import EngineConfig
from inferstack.plan.vllm.memory import estimate
from inferstack.plan.vllm.options import read_options
from inferstack.plan.vllm.overhead import FITTED, Calibration, graph_bytes
from inferstack.plan.vllm.support import quantization_of
from inferstack.spec.base import parse
from inferstack.spec.deployment import Deployment
from inferstack.spec.gpus import find_gpu
from inferstack.spec.kubernetes import LwsTarget
from inferstack.spec.scalars import GIB, version_key

DATA = Path(__file__).parents[2] / "shared" / "data"
MEAN_WEIGHTS_TARGET, MEAN_TOKENS_TARGET, WORST_TOKENS_TARGET = 0.005, 0.02, 0.10
LARGE_CACHE_GIB = 5

_BUDGET_CONSTANTS = ("libraries_gib", "nvswitch_gib", "image_embeddings")
_GRAPH_CONSTANTS = ("graphs_gib", "graphs_per_layer_gib", "graphs_for_experts_gib")
# Where a source names no card, its memory tells the generation.
_CAPABILITY_BY_GIB = {14.56: 7.5, 139.72: 9.0}
# The 48 GB rows ran with ECC off, which leaves more than the catalogue's figure.
_A6000_WITHOUT_ECC_GIB = 47.4
_VERSION_BY_ENGINE = {"V0": "0.6.4", "V1": "0.9.2"}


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
        return dict(self.row["observed"])

    @cached_property
    def engine_config(self) -> EngineConfig:
        spec = self.deployment
        model = ModelFinder(Path("."), {}).find(spec, "")
        assert model.facts and spec.engine_version
        quantization, _ = quantization_of(model, spec)
        gpu = resolve_target("", self.target).gpu
        return EngineConfig(
            spec, read_options(spec, ""), model.facts, quantization, gpu, version_key(spec.engine_version)
        )


def read_startups(data: Path) -> list[Startup]:
    """Every row that has a config, as the stack file that describes it."""
    rows = json.loads((data / "startups.json").read_text())
    return [_startup(row, data) for row in rows if row["config_file"]]


def _startup(row: dict[str, Any], data: Path) -> Startup:
    card = find_gpu({"H100": "H100-80GB"}.get(row["gpu"], row["gpu"] or ""))
    memory = row["gpu_total_gib"] or (
        _A6000_WITHOUT_ECC_GIB if row["gpu"] == "RTX A6000" else card and card.memory_gib
    )
    tp, pp = row["tp"] or 1, row["pp"] or 1
    settings = {
        "model": row["model"],
        "modelConfig": str(data / "models" / row["config_file"]),
        "engineVersion": row["vllm_version"] or _VERSION_BY_ENGINE[row["engine"]],
        "tensorParallelSize": tp,
        "pipelineParallelSize": pp,
        "expertParallel": "Expert parallel on" in (row["note"] or ""),
        "dtype": row["dtype"],
        "quantization": None if row["quantization"] == "none" else row["quantization"],
        "kvCacheDtype": row["kv_cache_dtype"],
        "gpuMemoryUtilization": row["gpu_memory_utilization"],
        "maxModelLen": row["max_model_len"],
        "maxNumBatchedTokens": row["max_num_batched_tokens"],
        "maxNumSeqs": row["max_num_seqs"],
        "extraArgs": ["--enforce-eager"] if row["enforce_eager"] else [],
        "env": {"VLLM_USE_V1": "0"} if row["engine"] == "V0" else {},
    }
    gpu = {
        "memoryGiB": memory,
        "computeCapability": card.compute_capability if card else _CAPABILITY_BY_GIB[memory],
    }
    return Startup(
        row,
        parse(Deployment, {key: value for key, value in settings.items() if value is not None}),
        parse(LwsTarget, {"kind": "lws", "gpu": gpu, "gpusPerNode": tp * pp // (row["nodes"] or 1)}),
    )


def predict(config: EngineConfig, fitted: Calibration) -> Memory:
    return estimate(
        config, config.spec.tensor_parallel_size or 1, config.spec.pipeline_parallel_size or 1, fitted
    ).memory


def fit(startups: Sequence[Startup]) -> Calibration:
    """Least squares. The model is linear in each constant, so a unit step gives its column."""

    def cache_gib(config: EngineConfig, fitted: Calibration) -> float:
        return predict(config, fitted).kv_cache_gib

    def graphs_gib(config: EngineConfig, fitted: Calibration) -> float:
        return (
            graph_bytes(config, config.facts.layers // (config.spec.pipeline_parallel_size or 1), fitted)
            / GIB
        )

    fitted = Calibration(**dict.fromkeys(asdict(FITTED), 0.0))
    fitted = _least_squares(startups, fitted, _GRAPH_CONSTANTS, graphs_gib, "cuda_graph_gib")
    return _least_squares(startups, fitted, _BUDGET_CONSTANTS, cache_gib, "kv_cache_gib")


def _least_squares(
    startups: Sequence[Startup],
    start: Calibration,
    names: Sequence[str],
    model: Callable[[EngineConfig, Calibration], float],
    observation: str,
) -> Calibration:
    configs = [startup.engine_config for startup in startups]
    base = [model(config, start) for config in configs]
    residuals = [startup.observed[observation] - value for startup, value in zip(startups, base, strict=True)]
    columns = {
        name: [
            model(config, replace(start, **{name: 1.0})) - value
            for config, value in zip(configs, base, strict=True)
        ]
        for name in names
    }
    values = dict.fromkeys(names, 0.0)
    for _ in range(200):  # coordinate descent
        for name, column in columns.items():
            step = sum(c * r for c, r in zip(column, residuals, strict=True)) / (
                sum(c * c for c in column) or 1
            )
            values[name] += step
            residuals = [r - step * c for c, r in zip(column, residuals, strict=True)]
    return replace(start, **values)


def complete_v1(startups: Sequence[Startup]) -> list[Startup]:
    return [startup for startup in startups if startup.row["complete"] and startup.row["engine"] == "V1"]


def errors(startup: Startup, fitted: Calibration) -> dict[str, float]:
    """Signed relative errors, for what the log shows."""
    memory, observed = predict(startup.engine_config, fitted), startup.observed
    blocks = observed["gpu_blocks"]
    pairs = {
        "weights": (memory.weights_gib, observed["weights_gib"]),
        "KV memory": (memory.kv_cache_gib, observed["kv_cache_gib"]),
        "KV tokens": (memory.kv_cache_tokens, observed["kv_cache_tokens"] or (blocks and 16 * blocks)),
        "concurrency": (
            memory.max_concurrency,
            observed["max_concurrency"] if startup.row["engine"] == "V1" else None,
        ),
    }
    return {name: predicted / real - 1 for name, (predicted, real) in pairs.items() if real and real > 0}


def left_out_errors(startups: Sequence[Startup]) -> list[tuple[Startup, dict[str, float]]]:
    families = {startup.family for startup in startups}
    fits = {family: fit([other for other in startups if other.family != family]) for family in families}
    return [(startup, errors(startup, fits[startup.family])) for startup in startups]


def refusal_of(startup: Startup) -> Refusal | None:
    try:
        plan_deployment("row", startup.deployment, startup.target)
    except Refusal as refusal:
        return refusal
    return None


def served(startup: Startup) -> bool:
    """One row started, but rejected prompts of the length that it was started for."""
    return startup.row["outcome"] == "started" and "were rejected" not in (startup.row["note"] or "")


def misses(results: Sequence[tuple[Startup, dict[str, float]]]) -> list[str]:
    large = [found for startup, found in results if startup.observed["kv_cache_gib"] > LARGE_CACHE_GIB]
    figures = {
        "mean error on weights": (
            statistics.fmean(abs(e["weights"]) for _, e in results),
            MEAN_WEIGHTS_TARGET,
        ),
        "mean error on KV tokens": (
            statistics.fmean(abs(e["KV tokens"]) for _, e in results),
            MEAN_TOKENS_TARGET,
        ),
        "worst error on KV tokens": (max(abs(e["KV tokens"]) for e in large), WORST_TOKENS_TARGET),
    }
    return [
        f"{name}: {value:.2%} is over {target:.1%}"
        for name, (value, target) in figures.items()
        if value > target
    ]


def _report(title: str, results: Sequence[tuple[Startup, dict[str, float]]], each_row: bool) -> None:
    print(f"{title} ({len(results)} rows)")
    for startup, found in results if each_row else ():
        row = startup.row
        shown = "  ".join(f"{name} {value:+.2%}" for name, value in found.items())
        print(f"    {row['model'][-44:]:44} {row['vllm_version']} TP {row['tp']} PP {row['pp']}  {shown}")
    for name in dict.fromkeys(name for _, found in results for name in found):
        sizes = [abs(found[name]) for _, found in results if name in found]
        print(f"  {name:12} mean {statistics.fmean(sizes):6.2%}   worst {max(sizes):6.2%}   of {len(sizes)}")


def main() -> int:
    parser = argparse.ArgumentParser(description="Measure the planner against real start-ups.")
    parser.add_argument("data", nargs="?", type=Path, default=DATA)
    parser.add_argument("--rows", action="store_true", help="print each row's errors")
    arguments = parser.parse_args()
    if not (arguments.data / "startups.json").exists():
        print(f"Skipped: {arguments.data}/startups.json is absent.")
        return 0
    startups = read_startups(arguments.data)
    main_rows = complete_v1(startups)
    results = left_out_errors(main_rows)
    _report("Complete V1 rows, each family left out in turn", results, arguments.rows)
    for engine in ("V1", "V0"):
        others = [s for s in startups if s not in main_rows and s.row["engine"] == engine and served(s)]
        _report(f"Other {engine} rows that served", [(s, errors(s, FITTED)) for s in others], arguments.rows)
    print("Fitted to all:", {name: round(value, 3) for name, value in asdict(fit(main_rows)).items()})
    failures = misses(results)
    failures += [
        f"served, but refused: {refusal}" for s in startups if served(s) and (refusal := refusal_of(s))
    ]
    print(
        "\n".join(failures)
        or f"Targets met. None of the {sum(map(served, startups))} that served is refused."
    )
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
