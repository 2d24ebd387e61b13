"""Draws cost against latency for `inferstack plan --plot`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from inferstack.errors import Failure, Problem, Refusal
from inferstack.plan.values import Curve, DeploymentPlan, Served

_FORMATS = (".svg", ".png", ".pdf")
_MOST_PANELS, _MOST_NAMED = 12, 8
_LATENCIES = {"per_token_ms": "Time per token, ms", "first_token_ms": "Time to the first token, ms"}


def check_plot_file(path: Path) -> None:
    if path.suffix.lower() not in _FORMATS:
        raise Refusal(
            Problem("--plot", f"{path.name!r} is not a picture.", f"End it in {' or '.join(_FORMATS)}.")
        )


def plot(plans: Iterable[DeploymentPlan], path: Path) -> None:
    shown = [plan for plan in plans if plan.performance]
    if not 0 < len(shown) <= _MOST_PANELS:
        message = f"draws 1 to {_MOST_PANELS} deployments with traffic on GPUs, and there are {len(shown)}."
        raise Refusal(Problem("--plot", message, "Give traffic to those that you want to see."))
    try:
        from matplotlib import rc_context
        from matplotlib.figure import Figure
    except ImportError:
        fix = "Install inferstack with its `plot` extra, or run `pip install matplotlib`."
        raise Refusal(Problem("--plot", "needs matplotlib.", fix)) from None
    with rc_context({"svg.fonttype": "none", "text.parse_math": False, "font.size": 9}):
        picture = Figure(figsize=(12, 4.2 * len(shown)), layout="constrained")
        rows = picture.subfigures(len(shown), squeeze=False)[:, 0]
        for row, plan in zip(rows, shown, strict=True):
            _draw(row, plan)
        try:
            picture.savefig(path)
        except OSError as error:
            raise Failure(f"{path} cannot be written: {error.strerror}.") from None


def _draw(row: Any, plan: DeploymentPlan) -> None:
    found, traffic, price = plan.performance, plan.spec.traffic, plan.target.gpu_hourly_cost
    assert found and traffic and plan.gpu

    def cost(served: Served, gpus: int) -> float:
        return served.cost_per_million(gpus * (price or 1))

    curves = found.curves()
    named = sorted(curves, key=lambda it: (not it.is_planned, -_points_ahead(it, curves)))[:_MOST_NAMED]
    row.suptitle(
        f"{plan.spec.model} on {plan.gpu.name}: {traffic.in_words}. Lines run from a light load to full."
    )
    panels = row.subplots(1, 2, sharey=True)
    for axes, (latency, label) in zip(panels, _LATENCIES.items(), strict=True):
        for curve in [*named, *(it for it in curves if it not in named)]:
            style = {"label": curve.layout} if curve in named else {"color": "0.85", "zorder": 0}
            points = [(getattr(it, latency), cost(it, curve.gpus)) for it in curve.points]
            axes.loglog(*zip(*points, strict=True), linewidth=2.6 if curve.is_planned else 1.2, **style)
        planned = cost(found.served, found.replicas * plan.topology.gpus_per_replica)
        axes.plot(
            getattr(found.served, latency), planned, "k*", markersize=13, label="Planned, at this traffic"
        )
        if goal := getattr(traffic, latency):
            axes.axvline(goal, color="black", linestyle=":", label="Goal")
        for axis in (axes.xaxis, axes.yaxis):
            axis.get_major_locator().set_params(subs=(1, 2, 5))
            axis.set_major_formatter("{x:,g}")
            axis.set_minor_formatter("")
        axes.set_xlabel(label)
        axes.grid(alpha=0.3)
    panels[0].set_ylabel(f"{'Cost of' if price else 'GPU-hours for'} a million output tokens")
    entries = {
        label: line for axes in panels for line, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    panels[1].legend(entries.values(), entries, loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False)


def _points_ahead(curve: Curve, curves: list[Curve]) -> int:
    """Its points that no other layout beats in both cost and time per token."""
    rivals = [
        (it.per_token_ms, it.cost_per_million(of.gpus)) for of in curves if of != curve for it in of.points
    ]
    own = ((it.per_token_ms, it.cost_per_million(curve.gpus)) for it in curve.points)
    return sum(not any(ms <= time and other <= cost for ms, other in rivals) for time, cost in own)
