"""How close the planner comes to what vLLM logged in real start-ups.

    python -m benchmarks.planner_accuracy [--rows] [DATA]

DATA holds startups.json, startups-recent.json and their configs. An older row is predicted with constants
that were fitted without its model's family, and a recent one without its source. The exit status is 1 where a
target is missed.
"""

import argparse
import statistics
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from benchmarks.planner_startups import Startup, read_recent, read_startups
from inferstack.errors import Refusal
from inferstack.plan.node_pool import NodePool
from inferstack.plan.standalone import plan_deployment
from inferstack.plan.values import Memory
from inferstack.plan.vllm.engine_config import EngineConfig
from inferstack.plan.vllm.memory import estimate
from inferstack.plan.vllm.overhead import FITTED, Calibration, graph_bytes
from inferstack.plan.vllm.search import pinned_layout
from inferstack.spec.scalars import GIB

DATA = Path(__file__).parents[2] / "shared" / "data"
MEAN_WEIGHTS_TARGET, MEAN_TOKENS_TARGET, WORST_TOKENS_TARGET = 0.005, 0.02, 0.10
RECENT_WEIGHTS_TARGET, RECENT_CACHE_TARGET = 0.015, 0.03
LARGE_CACHE_GIB = 5

_BUDGET_CONSTANTS = ("libraries_gib", "nvswitch_gib", "image_embeddings")
_RECENT_CONSTANTS = ("shared_memory_gib", "blackwell_experts_gib", "across_nodes_gib", "draft_hidden_states")
_GRAPH_CONSTANTS = ("graphs_gib", "graphs_per_layer_gib", "graphs_for_experts_gib")


def predict(config: EngineConfig, fitted: Calibration) -> Memory:
    """As one data-parallel rank logs it."""
    layout = pinned_layout(config.spec, NodePool("", config.node_size))
    memory = estimate(config, layout, fitted).memory
    tokens, requests = memory.kv_cache_tokens // layout.dp, memory.max_concurrency / layout.dp
    return replace(memory, kv_cache_tokens=tokens, max_concurrency=requests)


def fit(startups: Sequence[Startup]) -> Calibration:
    """Least squares. The model is linear in each constant, so a unit step gives its column."""

    def graphs_gib(config: EngineConfig, fitted: Calibration) -> float:
        return (
            graph_bytes(config, len(config.facts.layers) // (config.spec.pipeline_parallel_size or 1), fitted)
            / GIB
        )

    fitted = replace(FITTED, **dict.fromkeys((*_GRAPH_CONSTANTS, *_BUDGET_CONSTANTS), 0.0))
    fitted = _least_squares(startups, fitted, _GRAPH_CONSTANTS, graphs_gib, "cuda_graph_gib")
    return _least_squares(startups, fitted, _BUDGET_CONSTANTS, cache_gib, "kv_cache_gib")


def fit_recent(startups: Sequence[Startup]) -> Calibration:
    """The constants for what the older rows lack, from the memory that is neither weights nor cache."""

    def held_gib(config: EngineConfig, fitted: Calibration) -> float:
        memory = predict(config, fitted)
        return memory.weights_gib + memory.kv_cache_gib

    usable = [it for it in startups if it.observed["held_gib"] and it.row["outcome"] == "started"]
    start = replace(FITTED, **dict.fromkeys(_RECENT_CONSTANTS, 0.0))
    return _least_squares(usable, start, _RECENT_CONSTANTS, held_gib, "held_gib")


def cache_gib(config: EngineConfig, fitted: Calibration) -> float:
    return predict(config, fitted).kv_cache_gib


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


def left_out_by_source(startups: Sequence[Startup]) -> list[tuple[Startup, dict[str, float]]]:
    origins = {it.row["origin"] for it in startups}
    fits = {origin: fit_recent([it for it in startups if it.row["origin"] != origin]) for origin in origins}
    return [(it, errors(it, fits[it.row["origin"]])) for it in startups]


def recent_misses(results: Sequence[tuple[Startup, dict[str, float]]]) -> list[str]:
    """Of the rows whose config is the model's own. The cache is in tokens where the log has them."""
    matching = [found for startup, found in results if startup.row["config_match"] == "exact"]
    caches = [found.get("KV tokens", found.get("KV memory")) for found in matching]
    weights = statistics.fmean(abs(found["weights"]) for found in matching if "weights" in found)
    cache = statistics.median(abs(error) for error in caches if error is not None)
    print(f"Recent rows whose config matches: mean on weights {weights:.2%}, median on cache {cache:.2%}")
    figures = {"weights": (weights, RECENT_WEIGHTS_TARGET), "KV cache": (cache, RECENT_CACHE_TARGET)}
    return [
        f"recent {name}: {it:.2%} is over {target:.1%}"
        for name, (it, target) in figures.items()
        if it > target
    ]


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
        print(
            f"    {row['model'][-44:]:44} {row['vllm_version']!s:8.8} TP {row['tp']} PP {row['pp']}  {shown}"
        )
    for name in dict.fromkeys(name for _, found in results for name in found):
        sizes = [abs(found[name]) for _, found in results if name in found]
        print(
            f"  {name:12} mean {statistics.fmean(sizes):6.2%}   median {statistics.median(sizes):6.2%}",
            end="",
        )
        print(f"   worst {max(sizes):6.2%}   of {len(sizes)}")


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
    recent = read_recent(arguments.data)
    by_source = left_out_by_source(recent)
    for match, title in (("exact", "whose config matches"), ("same-dimensions", "with a sibling's config")):
        rows = [pair for pair in by_source if (pair[0].row["config_match"], pair[0].row["dp"]) == (match, 1)]
        _report(f"Recent rows {title}, each source left out in turn", rows, arguments.rows)
    _report("Data-parallel rows", [pair for pair in by_source if pair[0].row["dp"] > 1], arguments.rows)
    fitted = asdict(fit(main_rows)) | {name: getattr(fit_recent(recent), name) for name in _RECENT_CONSTANTS}
    print("Fitted to all:", {name: round(value, 3) for name, value in fitted.items()})
    failures, startups = [*misses(results), *recent_misses(by_source)], [*startups, *recent]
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
