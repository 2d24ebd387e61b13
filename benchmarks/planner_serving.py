"""How close the planner comes to the speed of real serving runs, beside AIConfigurator.

    python -m benchmarks.planner_serving [--sources] [--fit] [DATA]

DATA holds serving.csv and its configs. Each run is predicted with constants that were fitted without its
source, and every source has the same weight. The exit status is 1 where a target is missed.
"""

import argparse
import math
import random
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy

from benchmarks.planner_accuracy import DATA
from benchmarks.planner_runs import FIGURES, Run, read_runs
from inferstack.errors import Refusal
from inferstack.plan.performance import errors, measured
from inferstack.plan.performance.calibration import FITTED, Efficiencies
from inferstack.plan.performance.goals import load_in_replicas
from inferstack.plan.performance.queueing import serve
from inferstack.plan.performance.replica import ReplicaModel
from inferstack.plan.standalone import plan_deployment

TARGETS = {"output_tokens_per_s": 0.12, "tpot_ms": 0.12, "ttft_ms": 0.30}
# Every fit starts from these round guesses, and keeps one where its runs say little of it.
PRIOR = Efficiencies(
    arithmetic=0.85, blackwell_arithmetic=1, narrow_gain=0.8, expert_arithmetic=0.6, weight_bandwidth=0.85,
    overlap=2, expert_evenness=2, block_us=20, routing_us=30, eager_block_us=200,
    activation_passes=10, sequence_us=15, link_us=5, link_bandwidth=0.6, pcie_us=20,
    pcie_bandwidth=0.3, request_ms=10, prompt_token_us=3, steps_waited=1,
)  # fmt: skip
_SHARES = ("arithmetic", "narrow_gain", "bandwidth")
_PULL_TO_PRIOR = 0.002
_OUTLIER = 0.15
"""A run that is off by more than this counts for less and less. Some were not run as they are described."""
_SCATTER = {"output_tokens_per_s": 1, "tpot_ms": 1, "ttft_ms": 2}
"""Queues and warm-up scatter the first token about twice as widely, so it counts for less."""
_RUNS_OF_A_SOURCE, _ITERATIONS, _NUDGE = 80, 8, 0.01

Errors = Mapping[Run, Mapping[str, float]]


def predict(run: Run, fitted: Efficiencies) -> dict[str, float]:
    traffic = run.deployment.traffic
    assert traffic
    served = serve(ReplicaModel(*run.sized, traffic, fitted), run.deployment.replicas, traffic)
    return dict(
        zip(
            FIGURES,
            (served.output_tokens_per_second, served.per_token_ms, served.first_token_ms),
            strict=True,
        )
    )


def fit(runs: Sequence[Run]) -> Efficiencies:
    """Gauss-Newton on the logarithms of the constants and of the figures, with Cauchy weights."""
    chosen = []
    for source in sorted({run.source for run in runs}):
        own = [run for run in runs if run.source == source]
        chosen += random.Random(0).sample(own, min(len(own), _RUNS_OF_A_SOURCE))
    counts = Counter(run.source for run in chosen)
    # A source of three runs is one anecdote, and must not steer a constant as one of a hundred does.
    weights = numpy.array([1 / (counts[run.source] + 30) for run in chosen for _ in run.figures()])

    def residuals(logs: numpy.ndarray) -> numpy.ndarray:
        fitted = Efficiencies(*numpy.exp(logs).tolist())
        pairs = ((predict(run, fitted), run.figures()) for run in chosen)
        return numpy.array(
            [math.log(ours[name] / it) / _SCATTER[name] for ours, real in pairs for name, it in real.items()]
        )

    prior = logs = numpy.log(PRIOR)
    most = numpy.array([0 if name.endswith(_SHARES) else math.inf for name in Efficiencies._fields])
    for _ in range(_ITERATIONS):
        found, unit = residuals(logs), numpy.eye(len(logs))
        slopes = numpy.array([(found - residuals(logs - _NUDGE * it)) / _NUDGE for it in unit])
        weighted = slopes * weights / (1 + (found / _OUTLIER) ** 2)
        pull = weighted @ found + _PULL_TO_PRIOR * (logs - prior)
        free = (logs < most) | (pull > 0)
        curvature = (weighted @ slopes.T + _PULL_TO_PRIOR * unit)[numpy.ix_(free, free)]
        logs = logs.copy()
        logs[free] -= numpy.linalg.solve(curvature, pull[free]).clip(-0.5, 0.5)
        logs = numpy.minimum(logs, most)
    return Efficiencies(*numpy.exp(logs).tolist())


def errors_of(run: Run, answer: Mapping[str, float]) -> dict[str, float]:
    return {name: answer[name] / real - 1 for name, real in run.figures().items() if name in answer}


def quantile(errors: Errors, figure: str, share: float = 0.5) -> float:
    """Of the errors' sizes, with every source weighted alike."""
    sizes = sorted((abs(found[figure]), run.source) for run, found in errors.items() if figure in found)
    counts = Counter(source for _, source in sizes)
    reached = numpy.cumsum([1 / counts[source] / len(counts) for _, source in sizes])
    return sizes[int(numpy.searchsorted(reached, share - 1e-9))][0] if sizes else math.nan


def unanswered(runs: Sequence[Run]) -> list[str]:
    """Through the whole planner, as a user's stack file goes."""
    reasons = []
    for run in runs:
        try:
            if not plan_deployment("run", run.deployment, run.target).performance:
                reasons.append(f"{run.row['model']} has no prediction")
        except Refusal as refusal:
            reasons.append(str(refusal))
    return reasons


def stale_statements(runs: Sequence[Run], ours: Errors) -> Iterator[str]:
    """Where what the planner holds, or tells its users, is no longer what the runs say."""
    for name, value in fit(runs)._asdict().items():
        if not math.isclose(value, getattr(FITTED, name), rel_tol=0.05):
            yield f"calibration.py: {name} now fits as {value:.3g}"
    full = {run: found for run, found in ours.items() if is_saturated(run)}
    figures = {
        "outputTokensPerSecond": (ours, "output_tokens_per_s"),
        "perTokenMs": (ours, "tpot_ms"),
        "firstTokenMs": (ours, "ttft_ms"),
        "maxRequestsPerSecond": (full, "output_tokens_per_s"),
    }
    for key, (found, figure) in figures.items():
        for share, stated in ((0.5, errors.MEDIAN), (0.8, errors.FOUR_IN_FIVE)):
            if abs((real := quantile(found, figure, share)) - stated[key]) > 0.02:
                yield f"errors.py: {share:.0%} of the runs have {key} within {real:.2f}"
    configs = [run.sized[0] for run in runs]
    covered = {it.gpu.name for it in configs if it.gpu}, {it.facts.model_type for it in configs}
    if covered != (measured.CARDS, measured.FAMILIES):
        yield f"measured.py: the runs cover {covered}"


def is_saturated(run: Run) -> bool:
    traffic = run.deployment.traffic
    assert traffic
    return load_in_replicas(ReplicaModel(*run.sized, traffic), traffic) >= run.deployment.replicas


def main() -> int:
    parser = argparse.ArgumentParser(description="Measure the planner against real serving runs.")
    parser.add_argument("data", nargs="?", type=Path, default=DATA)
    parser.add_argument("--sources", action="store_true", help="print each source's errors")
    parser.add_argument("--fit", action="store_true", help="only print the constants that fit all runs")
    arguments = parser.parse_args()
    if not (arguments.data / "serving.csv").exists():
        print(f"Skipped: {arguments.data}/serving.csv is absent.")
        return 0
    with tempfile.TemporaryDirectory() as scratch:
        runs = read_runs(arguments.data, Path(scratch))
        if arguments.fit:
            print("\n".join(f"{name} = {value:.3g}" for name, value in fit(runs)._asdict().items()))
            return 0
        failures = unanswered(runs)
        sources = list(dict.fromkeys(run.source for run in runs))
        fits = {source: fit([run for run in runs if run.source != source]) for source in sources}
        ours = {run: errors_of(run, predict(run, fits[run.source])) for run in runs}
    theirs = {run: errors_of(run, run.figures("aic_")) for run in runs if run.figures("aic_")}
    both = {run: ours[run] for run in theirs}
    print(
        f"Serving runs: {len(runs) - len(failures)} of {len(runs)} answered. AIConfigurator: {len(theirs)}."
    )
    mended = sum(run.deployment.expert_parallel != (run.row["expert_parallel"] == "true") for run in runs)
    print(f"{mended} are taken as expert parallel against their label, as vLLM could not start otherwise.")
    print(
        f"{'Error':18}{'median':>8}{'4 in 5':>8}{'target':>8}   On its runs:{'ours':>6}{'AIConfigurator':>16}"
    )
    for figure, title in FIGURES.items():
        median, beside, rival = (quantile(it, figure) for it in (ours, both, theirs))
        most = quantile(ours, figure, 0.8)
        print(f"{title:18}{median:8.1%}{most:8.1%}{TARGETS[figure]:8.0%}{beside:21.1%}{rival:16.1%}")
        failures += [f"{title}: {median:.1%} is over {TARGETS[figure]:.0%}"] * (median > TARGETS[figure])
        failures += [f"{title}: {beside:.1%} is over AIConfigurator's {rival:.1%}"] * (beside > rival)
    full = {run: found for run, found in ours.items() if is_saturated(run)}
    print(
        f"{'when saturated':18}", *(f"{quantile(full, 'output_tokens_per_s', it):7.1%}" for it in (0.5, 0.8))
    )
    failures += stale_statements(runs, ours)
    for source in sources if arguments.sources else ():
        own = {run: found for run, found in ours.items() if run.source == source}
        print(
            f"  {source:12}{len(own):5}",
            *(f"{it} {quantile(own, name):6.1%}" for name, it in FIGURES.items()),
        )
    print("\n".join(dict.fromkeys(failures)) or "Targets met.")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
