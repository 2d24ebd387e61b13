"""What a target needs before it can download its models: room, and a token."""

import math
from collections.abc import Iterable

from inferstack.errors import Problem
from inferstack.plan.values import DeploymentPlan
from inferstack.spec.scalars import GIB

_HEADROOM_PERCENT = 110
_SLOW_BYTES_PER_SECOND = 5 * 2**20
_USUAL_BYTES_PER_SECOND = 500e6
_FLOOR_SECONDS = 4 * 3600


def download_bytes(plans: Iterable[DeploymentPlan], unknown_bytes: int = 0) -> int:
    """One copy of each revision that `plans` download."""
    models = {artifact.source for plan in plans for artifact in plan.fetched}
    return sum(model.checkpoint_bytes or unknown_bytes for model in models)


def download_seconds(plan: DeploymentPlan) -> int:
    """The most that a slow download may take. The clients give up by themselves on one that stalls."""
    return _FLOOR_SECONDS + download_bytes([plan]) // _SLOW_BYTES_PER_SECOND


def wake_seconds(weights_bytes: int, downloads: bool) -> float:
    """A scrape and KEDA's poll, imports, the weights at a file store's usual speed, and CUDA graphs.

    A pod with a copy of its own downloads it and compiles as well.
    """
    reading = weights_bytes / _USUAL_BYTES_PER_SECOND
    return 30 + 30 + reading + 60 + (reading + 85) * downloads


def gib_for_two_revisions(one_revision_bytes: int) -> int:
    return math.ceil(2 * one_revision_bytes * _HEADROOM_PERCENT / (100 * GIB))


def gated_problems(plans: Iterable[DeploymentPlan], other_way: str = "") -> list[Problem]:
    """What is wrong where there is no Hub token. `other_way` is the kind's own way to give one."""
    ways = ["run `pulumi config set --secret inferstack:hfToken`", "set HF_TOKEN", other_way]
    fix = f"Accept its licence on the Hub. Then {', or '.join(filter(None, ways))}."
    return [
        Problem(
            f"{plan.path}.{it.key}",
            f"{it.source.location} is gated, and there is no Hugging Face token.",
            fix,
        )
        for plan in plans
        for it in plan.fetched
        if it.source.gated
    ]
