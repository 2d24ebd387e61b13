"""Finds the limits in quotas.yaml that name nothing, and so would silently hold nothing."""

import difflib
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from inferstack.errors import Problem
from inferstack.policy.quotas import QUOTAS_FILE, Quotas
from inferstack.policy.workload import PoolKind
from inferstack.spec.base import did_you_mean


@dataclass(frozen=True)
class UsedNames:
    """What one stack has."""

    deployments: set[str]
    pools: set[tuple[PoolKind, str]]
    pools_with_gpus: set[tuple[PoolKind, str]]


def unknown_stacks(quotas: Quotas, stack: str, directory: Path) -> Iterator[Problem]:
    """`directory` has the pack. Unless it has stack files too, only a slip of `stack` can be seen."""
    files = {path.stem.removeprefix("Pulumi.") for path in directory.glob("Pulumi.*.yaml")}
    for name in sorted(quotas.stacks.keys() - files - {stack}):
        # An entry that only repeats `default` loses nothing.
        changes = quotas.limits(name).model_dump() != quotas.default.model_dump()
        if (files and changes) or (stack not in quotas.stacks and _one_slip(name, stack)):
            message = f"names no stack: there is no Pulumi.{name}.yaml."
            hint = "The `default` for every stack is a top-level key." if name == "default" else ""
            hint = hint or did_you_mean(name, filter(None, [stack, *files]))
            fix = f"{hint} Else remove it, or add the stack's file."
            yield Problem(f"{QUOTAS_FILE}: stacks.{name}", message, fix)


def unknown_names(quotas: Quotas, stack: str, used: UsedNames, *, whole: bool) -> Iterator[Problem]:
    """`whole` says that `used` is all that the stack has. Otherwise only a slip is taken for a mistake."""
    own = quotas.stacks[stack].deployments if stack in quotas.stacks else {}
    listed = quotas.limits(stack).deployments.keys()
    for name in sorted(listed - used.deployments):
        if (whole and name in own) or _slip_of(name, used.deployments - listed):
            section = f"stacks.{stack}" if name in own else "default"
            yield _names_nothing(f"{section}.deployments.{name}", name, used.deployments, stack)
    for kind in sorted({kind for kind, _ in used.pools}):
        pools, real = quotas.pools(kind), {name for of, name in used.pools if of == kind}
        unheld = any(of == kind and name not in pools for of, name in used.pools_with_gpus)
        for name in sorted(pools.keys() - real):
            if (whole and unheld and pools[name].shares.get(stack)) or _slip_of(name, real - pools.keys()):
                yield _names_nothing(f"{kind}.{name}", name, real - pools.keys(), stack)


def _names_nothing(path: str, name: str, real: Collection[str], stack: str) -> Problem:
    fix = f"{did_you_mean(name, real)} Else remove it, or give the real name an entry of its own."
    return Problem(f"{QUOTAS_FILE}: {path}", f"names nothing in stack {stack}.", fix.strip())


def _slip_of(written: str, real: Collection[str]) -> bool:
    return any(_one_slip(written, meant) for meant in real)


def _one_slip(written: str, meant: str) -> bool:
    """Another case, or one letter wrong, moved, missing or extra. `chat-b` is no slip of `chat-a`."""
    one, other = (re.split(r"[-_]", name.lower()) for name in (written, meant))
    differing = [pair for pair in zip(one, other, strict=False) if pair[0] != pair[1]]
    if len(one) != len(other) or len(differing) != 1:
        return one == other
    changed = [line for line in difflib.ndiff(*differing[0]) if line[0] in "+-"]
    signs = [line[0] for line in changed]
    letters = all(line[2].isalpha() for line in changed)
    return letters and len(signs) == len(set(signs)) and max(map(len, differing[0])) > 2
