"""Adds up claims on GPUs against the quotas, for the pack, the precheck and the review alike."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

from inferstack.policy.gpu_types import OTHER
from inferstack.policy.quotas import Quotas, RuleName
from inferstack.policy.workload import PoolKind
from inferstack.wording import HOURS_PER_MONTH, counted

_MOST_TERMS_SHOWN = 12
_POOL_WORDS: dict[PoolKind, str] = {"namespaces": "namespace", "runaiProjects": "Run:ai project"}


@dataclass(frozen=True)
class GpuClaim:
    """The most GPUs that one workload holds at once."""

    title: str
    deployment: str
    replicas: int
    surge: int
    gpus_per_replica: int | Fraction
    gpu_types: tuple[str, ...] = ()
    """Empty where it may land on any. It then counts against every type."""
    pool: tuple[PoolKind, str] | None = None

    @property
    def gpus(self) -> int:
        return math.ceil((self.replicas + self.surge) * self.gpus_per_replica)

    def __str__(self) -> str:
        replicas = counted(self.replicas, "replica")
        if self.surge:
            replicas = f"({replicas} + {self.surge} surge)"
        each = f"{float(self.gpus_per_replica):g} GPU{'s' * (self.gpus_per_replica != 1)}"
        return f"{self.title}: {replicas} x {each} = {self.gpus}"


@dataclass(frozen=True)
class Usage:
    """One limit, and what stands against it."""

    subject: str
    key: str
    """Where the limit is, or would be, in the quotas file."""
    limit: float
    terms: tuple[tuple[float, str], ...]
    """Each amount with its arithmetic."""
    rule: RuleName = "gpu-quota"
    unpriced: tuple[str, ...] = ()

    @property
    def used(self) -> float:
        return sum(amount for amount, _ in self.terms)

    @property
    def exceeded(self) -> bool:
        return self.used > self.limit or bool(self.unpriced)

    @property
    def message(self) -> str:
        if self.unpriced:
            return f"{self.subject} cannot be checked: there is no price for {', '.join(self.unpriced)}."
        terms = sorted(self.terms, reverse=True)
        if len(terms) > _MOST_TERMS_SHOWN:
            rest = terms[_MOST_TERMS_SHOWN:]
            terms[_MOST_TERMS_SHOWN:] = [(left := sum(a for a, _ in rest), f"{len(rest)} more = {left:,.0f}")]
        addition = " + ".join(f"{amount:,.0f}" for amount, _ in terms) + " = " if len(terms) > 1 else ""
        unit = "a month" if self.rule == "monthly-budget" else "GPU" if self.used == 1 else "GPUs"
        needed = f"{addition}{self.used:,.0f} {unit}"
        headline = f"{self.subject} needs {needed} at its peak, over its limit of {self.limit:,.0f}."
        return "\n".join([headline, *(f"    {how}" for _, how in terms)])

    @property
    def fix(self) -> str:
        if self.unpriced:
            return "Add it to gpuHourlyCosts in quotas.yaml."
        return (
            f"Take away {self.used - self.limit:,.0f}, or ask the owners of quotas.yaml to raise {self.key}."
        )


def usage(claims: Iterable[GpuClaim], quotas: Quotas, stack: str) -> list[Usage]:
    """Every limit that bears on the claims, exceeded or not."""
    held = [claim for claim in claims if claim.gpus]
    limits, entry = quotas.limits(stack), f"stacks.{stack}"
    found = [_gpus(f"Stack {stack}", f"{entry}.gpus", limits.gpus, held)]
    found += _pools(held, quotas, stack)
    for name, limit in limits.gpu_types.items():
        typed = [claim for claim in held if _may_be(name, claim, limits.gpu_types)]
        found.append(_gpus(f"GPU type {name}", f"{entry}.gpuTypes.{name}", limit, typed))
    by_deployment = defaultdict(list)
    for claim in held:
        by_deployment[claim.deployment].append(claim)
    for name, own in by_deployment.items():
        if (most := limits.deployments.get(name, limits.gpus_per_deployment)) is not None:
            found.append(_gpus(f"Deployment {name}", f"{entry}.deployments.{name}", most, own))
    if limits.monthly_budget is not None:
        found.append(_budget(held, quotas, f"{entry}.monthlyBudget", limits.monthly_budget))
    return found


def _may_be(name: str, claim: GpuClaim, limited: Collection[str]) -> bool:
    """Any card can be described by its memory instead of its name, which must not lift its limit."""
    unnamed = OTHER in claim.gpu_types and OTHER not in limited
    return unnamed or name in (claim.gpu_types or (name,))


def _gpus(subject: str, key: str, limit: int, claims: Sequence[GpuClaim]) -> Usage:
    return Usage(subject, key, limit, tuple((claim.gpus, str(claim)) for claim in claims))


def _pools(claims: Sequence[GpuClaim], quotas: Quotas, stack: str) -> Iterator[Usage]:
    for kind, name in dict.fromkeys(claim.pool for claim in claims if claim.pool):
        pool = quotas.pools(kind).get(name)
        if pool or quotas.limits(stack).listed_pools_only:
            inside = [claim for claim in claims if claim.pool == (kind, name)]
            subject = f"The share of {stack} in {_POOL_WORDS[kind]} {name}"
            yield _gpus(
                subject, f"{kind}.{name}.shares.{stack}", pool.shares.get(stack, 0) if pool else 0, inside
            )


def _budget(claims: Sequence[GpuClaim], quotas: Quotas, key: str, budget: float) -> Usage:
    prices, terms, unpriced = quotas.gpu_hourly_costs, [], []
    for claim in claims:
        types = claim.gpu_types or tuple(prices) or ("any GPU",)
        unpriced += [name for name in types if name not in prices]
        price = max(prices.get(name, 0) for name in types)
        cost = claim.gpus * price * HOURS_PER_MONTH
        terms.append((cost, f"{claim}, x {price:g} an hour x {HOURS_PER_MONTH} hours = {cost:,.0f}"))
    return Usage("The budget", key, budget, tuple(terms), "monthly-budget", tuple(dict.fromkeys(unpriced)))
