"""A deployment's speed, for people and for programs."""

from typing import Any

from inferstack.plan.performance.errors import FOUR_IN_FIVE, MEDIAN
from inferstack.plan.values import DeploymentPlan, Performance
from inferstack.wording import counted, figure


def performance_json(plan: DeploymentPlan) -> dict[str, Any]:
    if not (found := plan.performance):
        return {"performance": None}
    figures = _figures(plan, found)
    return {
        "performance": {key: value and float(f"{value:.5g}") for key, value in figures.items()},
        "performanceBasis": {
            "replicas": found.replicas,
            "medianError": MEDIAN,
            "fourInFiveWithin": FOUR_IN_FIVE,
            "unmeasured": list(found.unmeasured),
            "runnersUp": list(found.runners_up),
            "scalesAtRequestsInFlight": found.scale_at,
        },
    }


def performance_rows(plan: DeploymentPlan) -> dict[str, list[str]]:
    found, traffic = plan.performance, plan.spec.traffic
    if not traffic:
        return {}
    if not found:
        return {"Traffic": [traffic.in_words]}
    shown = {
        key: f"{figure(value)} {_UNITS[key]} (\u00b1{MEDIAN[key]:.0%})"
        for key, value in _figures(plan, found).items()
        if value is not None
    }
    scaled = f", on {counted(found.replicas, 'replica')}" * (found.replicas != plan.topology.replicas)
    outside = f"Outside what was measured, so these may be further off: {'; '.join(found.unmeasured)}."
    return {
        "Traffic": [traffic.in_words + scaled],
        "Speed": [
            f"{shown.pop('firstTokenMs')}, {shown.pop('perTokenMs')}",
            *shown.values(),
            "These are means, each with its median error against real runs.",
            *[outside] * bool(found.unmeasured),
        ],
        "Scaling": [f"at {found.scale_at:g} requests running or waiting on a replica"]
        if found.scale_at
        else [],
        "Next best": list(found.runners_up),
    }


_UNITS = {
    "outputTokensPerSecond": "output tokens a second",
    "firstTokenMs": "ms to the first token",
    "perTokenMs": "ms a token",
    "maxRequestsPerSecond": "requests a second at most",
    "costPerMillionTokens": "for a million output tokens",
}


def _figures(plan: DeploymentPlan, found: Performance) -> dict[str, float | None]:
    served = found.served
    speeds = (served.output_tokens_per_second, served.first_token_ms, served.per_token_ms)
    return dict(
        zip(_UNITS, (*speeds, found.max_requests_per_second, plan.cost_per_million_tokens), strict=True)
    )
