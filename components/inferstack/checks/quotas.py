"""The program's check of its whole plan against the quotas, before it registers anything.

The pack sees one resource at a time, so alone it would stop an update halfway.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from inferstack.checks.summary import summarize
from inferstack.errors import Problem, refuse_if_any
from inferstack.plan.values import StackPlan
from inferstack.policy.capacity import announced_claims
from inferstack.policy.names import UsedNames, unknown_names, unknown_stacks
from inferstack.policy.quotas import Quotas, project_quotas
from inferstack.policy.usage import usage

_STOCK_PROGRAM = "from inferstack.stack import InferenceStack InferenceStack.from_config().export()"


def check_plan(plan: StackPlan, stack: str, directory: Path) -> Quotas | None:
    """The quotas that the plan met. `directory` is the project's, which may have no policy pack."""
    if quotas := project_quotas(directory):
        limits, summary = quotas.limits(stack), summarize(plan)
        overruns = [
            Problem("deployments", f"[{found.rule}] {found.message}", found.fix)
            for found in usage(announced_claims(summary), quotas, stack)
            if found.exceeded and limits.level(found.rule) == "mandatory"
        ]
        refuse_if_any([*idle_limits(summary, quotas, stack, directory), *overruns])
    return quotas


def idle_limits(summary: Mapping[str, Any], quotas: Quotas, stack: str, directory: Path) -> Iterator[Problem]:
    claims = list(announced_claims(summary))
    used = UsedNames(
        {claim.deployment for claim in claims},
        {claim.pool for claim in claims if claim.pool},
        {claim.pool for claim in claims if claim.pool and claim.gpus},
    )
    yield from unknown_stacks(quotas, stack, directory)
    yield from unknown_names(quotas, stack, used, whole=_only_plans(directory / "__main__.py"))


def _only_plans(program: Path) -> bool:
    """A program of the user's own may add workloads, which only the pack sees."""
    return not program.exists() or program.read_text("utf-8", "replace").split() == _STOCK_PROGRAM.split()
