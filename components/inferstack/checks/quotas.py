"""The program's check of its whole plan against the quotas, before it registers anything.

The pack sees one resource at a time, so alone it would stop an update halfway.
"""

import difflib
import itertools
from collections.abc import Iterator
from pathlib import Path

from inferstack.checks.summary import summarize
from inferstack.errors import Problem, refuse_if_any
from inferstack.plan.values import StackPlan
from inferstack.policy.peak import announced_claims
from inferstack.policy.quotas import QUOTAS_FILE, Quotas, project_quotas
from inferstack.policy.usage import usage


def check_plan(plan: StackPlan, stack: str, directory: Path) -> None:
    """`directory` is the project's. Without a quotas file there is nothing to check."""
    if quotas := project_quotas(directory):
        limits = quotas.limits(stack)
        overruns = [
            Problem("deployments", f"[{found.rule}] {found.message}", found.fix)
            for found in usage(announced_claims(summarize(plan)), quotas, stack)
            if found.exceeded and limits.level(found.rule) == "mandatory"
        ]
        refuse_if_any([*_misspelt_names(plan, quotas, stack, directory), *overruns])


def _misspelt_names(plan: StackPlan, quotas: Quotas, stack: str, directory: Path) -> Iterator[Problem]:
    """A limit under a name that is one slip from the real one would silently hold nothing."""
    entries = {
        name for name in quotas.stacks if name == stack or not (directory / f"Pulumi.{name}.yaml").exists()
    }
    yield from _slips("stacks", {stack}, entries)
    deployments = {deployment.identity for deployment in plan.deployments.values()}
    yield from _slips(f"stacks.{stack}.deployments", deployments, set(quotas.limits(stack).deployments))
    pools = {claim.pool for claim in announced_claims(summarize(plan)) if claim.pool}
    for kind in sorted({kind for kind, _ in pools}):
        yield from _slips(kind, {name for of, name in pools if of == kind}, set(quotas.pools(kind)))


def _slips(section: str, real: set[str], listed: set[str]) -> Iterator[Problem]:
    for name, key in itertools.product(sorted(real - listed), sorted(listed - real)):
        if _one_slip(key, name):
            fix = f"Did you mean {name}? If not, give {name} an entry of its own."
            yield Problem(f"{QUOTAS_FILE}: {section}.{key}", "names nothing here.", fix)


def _one_slip(written: str, meant: str) -> bool:
    """Another case, two letters swapped, or a letter left out or doubled. `prod-2` is not `prod-1`."""
    one, other = written.lower().replace("_", "-"), meant.lower()
    changed = [line[2:] for line in difflib.ndiff(one, other) if line[0] in "+-"]
    swapped = len(changed) == 2 and changed[0] == changed[1]
    return all(map(str.isalpha, changed)) and (len(changed) <= 1 or swapped)
