"""Reads the stack files and the quotas of a review, on both sides of the change."""

import contextlib
import json
import os
from dataclasses import replace
from pathlib import Path

from inferstack.checks.planning import plan_stack
from inferstack.checks.quotas import idle_limits
from inferstack.checks.summary import summarize
from inferstack.errors import Failure, Refusal
from inferstack.policy.capacity import read_capacity
from inferstack.policy.names import unknown_stacks
from inferstack.policy.quotas import QUOTAS_FILE, Quotas, load_quotas
from inferstack.review.effects import Effect
from inferstack.review.preview import Preview
from inferstack.review.report import (
    LimitsChange,
    Report,
    Summary,
    announced,
    report_on_plans,
    report_on_preview,
)
from inferstack.review.text import code
from inferstack.spec.load import load_stack, unseen_config
from inferstack.toolchain.stack_file import secrets_in
from inferstack.wording import counted

_HELD_BY_CLIENTS = ("apiKey", "apiKeys", "tlsCertificate")
_NEXT_TIME = "The change was held to the quotas of the base branch. Its own apply once it is merged."


def gather(stack: str, stack_file: Path, pack: Path, preview: Preview | None, base: Path | None) -> Report:
    """`pack` has the quotas that the change is held to. Without `preview` the review is offline."""
    errors: list[str] = []
    quotas, own = _quotas(pack, errors), _quotas(stack_file.parent / "policies", errors)
    from_elsewhere = pack.resolve() != (stack_file.parent / "policies").resolve()
    earlier = quotas if from_elsewhere else _quotas(base.parent / "policies", []) if base else None
    limits = (earlier.stated_for(stack), own.stated_for(stack)) if earlier and own else None
    if preview:
        planned = (
            _planned(stack_file, stack, [], []) if preview.errors and announced(preview) is None else None
        )
        report = report_on_preview(stack, preview, quotas, planned, limits)
        report = replace(report, errors=errors) if report.passed else report
    else:
        report = _offline(stack, stack_file, base, quotas, own, limits, errors)
    pending = from_elsewhere and limits and limits[0] != limits[1]
    return replace(
        report,
        errors=list(dict.fromkeys(report.errors)),
        notes=[*[_NEXT_TIME] * bool(pending), *report.notes],
    )


def _quotas(pack: Path, errors: list[str]) -> Quotas | None:
    try:
        return load_quotas(pack / QUOTAS_FILE) if pack.is_dir() else None
    except Refusal as refusal:
        errors.append(str(refusal))
        return None


def _offline(
    stack: str,
    file: Path,
    base: Path | None,
    quotas: Quotas | None,
    own: Quotas | None,
    limits: LimitsChange | None,
    errors: list[str],
) -> Report:
    before = None if base is None else _planned(base, stack, [], []) if base.exists() else {}
    if not file.exists():
        return _removed(
            stack, before, [*errors, *map(str, unknown_stacks(own, "", file.parent) if own else ())]
        )
    warnings: list[str] = []
    unseen = unseen_config(file)
    after = _planned(file, stack, warnings if unseen else errors, warnings)
    if own and after is not None and not unseen:
        errors += map(str, idle_limits(after, own, stack, file.parent))
    report = report_on_plans(stack, before, after, quotas, errors, warnings, limits)
    notes = [f"{code(file.name)} {unseen.message} Only a preview checks it whole."] if unseen else []
    if base and not base.exists():
        notes.append(f"There is no {code(base)} to compare with, so every deployment is shown as new.")
    return replace(
        report,
        notes=[*notes, *report.notes],
        headline="not checked, as it needs a preview" if unseen else "",
        for_clients=[*(_secrets_set_anew(base, file) if base and before else ()), *report.for_clients],
    )


def _removed(stack: str, before: Summary | None, errors: list[str]) -> Report:
    left = read_capacity(before or {})
    gpus = counted(sum(each.replicas * each.gpus_per_replica for each in left.values()), "GPU")
    held = f", with {', '.join(code(each.name) for each in left.values())} on {gpus}," if left else ""
    note = f"What it deployed{held} keeps running. Run `make down STACK={stack}` first."
    errors += [f"{stack} is still in DEPLOYED_STACKS.\n  Take it out there first."] * (
        stack in _deployed_stacks()
    )
    return Report(stack, None, None, errors=errors, notes=[note], headline="the stack file is removed")


def _deployed_stacks() -> list[str]:
    with contextlib.suppress(ValueError, TypeError):
        return [str(name).rpartition("/")[2] for name in json.loads(os.environ.get("DEPLOYED_STACKS", "[]"))]
    return []


def _secrets_set_anew(base: Path, file: Path) -> list[Effect]:
    """Encrypting one value twice gives two texts, so a new text may or may not be a new value."""
    old, new = secrets_in(base), secrets_in(file)
    keys = (f"inferstack:{key}" for key in _HELD_BY_CLIENTS)
    sentence = "{} is set anew or removed. If its value differs, clients may need the new one."
    return [Effect("Unknown", sentence.format(code(key))) for key in keys if old.get(key) != new.get(key)]


def _planned(stack_file: Path, stack: str, errors: list[str], warnings: list[str]) -> Summary | None:
    try:
        plan = plan_stack(load_stack(stack_file), stack_file.parent, stack)
    except (Refusal, Failure) as error:
        errors.append(str(error))
        return None
    warnings += [f"{each.path}: {warning}" for each in plan.deployments.values() for warning in each.warnings]
    return summarize(plan, [key.removeprefix("inferstack:") for key in secrets_in(stack_file)])
