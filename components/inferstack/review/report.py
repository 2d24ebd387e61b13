"""Gathers what a review says, from a preview or, without one, from two plans."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, get_args

from inferstack.policy.capacity import Capacity, announced_claims, read_capacity
from inferstack.policy.inventory import Inventory
from inferstack.policy.judge import Judge
from inferstack.policy.peak import STACK_COMPONENT, counted_claims, with_reservations
from inferstack.policy.quotas import Quotas, RuleName
from inferstack.policy.resource import Resource, entries
from inferstack.policy.rules import encryption
from inferstack.policy.usage import Usage, usage
from inferstack.review.clients import (
    client_changes,
    cut_off,
    limit_changes,
    no_longer_served,
    refused_changes,
)
from inferstack.review.credentials import credential_effects
from inferstack.review.diff import diff_lines
from inferstack.review.effects import Effect, effects
from inferstack.review.preview import Finding, Preview

Summary = Mapping[str, Any]
LimitsChange = tuple[Mapping[str, str], Mapping[str, str]]

_OFFLINE = (
    "This is the offline plan, from the stack files alone. Restarts, the outages that they cause, "
    "the resource diff and most rules need a preview."
)
_DIGEST = (
    "This preview leaves out unchanged resources, so hand-written ones may be missing from the quota. "
    "Set `PULUMI_ENABLE_STREAMING_JSON_PREVIEW=true`."
)
_NO_VERDICT = (
    "The preview holds no verdict of the policy pack, so its rules were run on the preview's resources."
)
_NO_QUOTAS = "No quota was checked, as no policies/quotas.yaml could be read."
_CHECKS_AGAIN = "The preview could not get a token from everything that runs, so `up` would check again."
_PLANNED = (
    "The program did not get as far as its plan, so the figures after the change are from the stack file."
)


@dataclass(frozen=True)
class Report:
    stack: str
    before: Mapping[str, Capacity] | None
    """None where it could not be found out."""
    after: Mapping[str, Capacity] | None
    usage_before: Sequence[Usage] = ()
    usage_after: Sequence[Usage] = ()
    effects: Sequence[Effect] | None = None
    """None without a preview that ran to its end."""
    findings: Sequence[Finding] = ()
    errors: Sequence[str] = ()
    warnings: Sequence[str] = ()
    diff: Sequence[str] = ()
    notes: Sequence[str] = field(default_factory=tuple)
    for_clients: Sequence[Effect] = ()
    """Outages of a way in, and changes to access, engines and quotas."""
    rules_off: Sequence[str] = ()
    headline: str = ""
    """In place of the verdict, where nothing could be planned."""

    @property
    def blocked(self) -> bool:
        return any(finding.mandatory for finding in self.findings)

    @property
    def passed(self) -> bool:
        return not self.blocked and not self.errors


def announced(preview: Preview) -> Summary | None:
    """The plan that the previewed program made."""
    found = [step.new for step in preview.steps if step.new and step.new.type == STACK_COMPONENT]
    if found:
        return {name: entry for each in found for name, entry in entries(each.inputs, "capacity").items()}
    return _deployed(preview) if preview.hidden_sames and not _errors(preview) else None


def report_on_preview(
    stack: str,
    preview: Preview,
    quotas: Quotas | None,
    planned: Summary | None,
    limits: LimitsChange | None = None,
) -> Report:
    """`planned` stands in where the program failed before it announced its plan.

    Without `limits`, those of the last update are compared with those of this one.
    """
    before, after, errors = _deployed(preview), announced(preview), _errors(preview)
    notes, findings = [_DIGEST] * preview.hidden_sames, preview.findings
    new = [step.new for step in preview.steps if step.new]
    if after is None and not errors:
        after = {}  # a program of hand-written resources alone
    elif after is None and planned is not None:
        after = planned
        notes.append(_PLANNED)
    if quotas and new and not preview.policies_ran and not findings:
        findings = _judged(new, quotas, stack, whole=not preview.hidden_sames and not errors)
        notes.append(_NO_VERDICT)
    if not errors and not any(f.mandatory for f in findings):
        errors = preview.errors  # "preview failed", for a reason that is not in the output
    was, now = _priced(before, quotas), _priced(after, quotas)
    changes = _for_clients(was, now, limits or _limits_in(preview))
    if not _errors(preview):
        changes = [
            *credential_effects(preview.steps, explained=_edge_differs(was or {}, now or {})),
            *changes,
        ]
    if any(step.only_checks_again for step in preview.steps):
        notes.append(_CHECKS_AGAIN)
    return Report(
        stack,
        was,
        now,
        usage_before=_usage([step.old for step in preview.steps if step.old], before, quotas, stack),
        usage_after=_usage(new, after, quotas, stack),
        effects=None if _errors(preview) or now is None else effects(was or {}, now, preview.steps),
        findings=list(dict.fromkeys(findings)),
        errors=errors,
        warnings=preview.warnings,
        diff=list(diff_lines(preview.steps)),
        notes=[*[_NO_QUOTAS] * (quotas is None), *notes],
        rules_off=_rules_off(quotas, stack),
        for_clients=changes,
    )


def report_on_plans(
    stack: str,
    before: Summary | None,
    after: Summary | None,
    quotas: Quotas | None,
    errors: Sequence[str] = (),
    warnings: Sequence[str] = (),
    limits: LimitsChange | None = None,
) -> Report:
    used = _usage((), after, quotas, stack)
    levels = {found.rule: quotas.limits(stack).level(found.rule) for found in used} if quotas else {}
    findings = [
        Finding(found.rule, levels[found.rule] == "mandatory", f"{found.message}\n  {found.fix}")
        for found in used
        if found.exceeded and levels[found.rule] != "disabled"
    ]
    was, now = _priced(before, quotas), _priced(after, quotas)
    if quotas and (level := quotas.limits(stack).level("encrypted-endpoint")) != "disabled":
        in_the_clear = encryption.of_plan(list((now or {}).values()))
        findings += [Finding("encrypted-endpoint", level == "mandatory", message) for message in in_the_clear]
    return Report(
        stack,
        was,
        now,
        usage_before=_usage((), before, quotas, stack),
        usage_after=used,
        findings=findings,
        errors=errors,
        warnings=warnings,
        notes=[*[_NO_QUOTAS] * (quotas is None), _OFFLINE],
        rules_off=_rules_off(quotas, stack),
        for_clients=[
            *(no_longer_served(was, now) if was and now is not None else ()),
            *_for_clients(was, now, limits),
        ],
    )


def _priced(summary: Summary | None, quotas: Quotas | None) -> dict[str, Capacity] | None:
    """At the quotas' prices where they have one, as the change under review could lower its own."""
    if summary is None:
        return None
    prices = quotas.gpu_hourly_costs if quotas else {}
    return {
        key: each.model_copy(update={"gpu_hourly_cost": prices.get(each.gpu or "", each.gpu_hourly_cost)})
        for key, each in read_capacity(summary).items()
    }


def _for_clients(
    was: Mapping[str, Capacity] | None, now: Mapping[str, Capacity] | None, limits: LimitsChange | None
) -> list[Effect]:
    found = [*cut_off(was or {}, now), *client_changes(was or {}, now)] if now else []
    refused = dict.fromkeys(refused_changes(was or {}, now or {}))
    return [*refused, *found, *(limit_changes(*limits) if limits else ())]


def _edge_differs(was: Mapping[str, Capacity], now: Mapping[str, Capacity]) -> bool:
    """In its keys, its certificate or the deployments whose credentials it holds."""
    return {key: each.way_in for key, each in was.items()} != {key: each.way_in for key, each in now.items()}


def _limits_in(preview: Preview) -> LimitsChange | None:
    for step in preview.steps:
        if step.old and step.new and step.new.type == STACK_COMPONENT and "limits" in step.old.inputs:
            return entries(step.old.inputs, "limits"), entries(step.new.inputs, "limits")
    return None


def _rules_off(quotas: Quotas | None, stack: str) -> list[str]:
    return [rule for rule in get_args(RuleName) if quotas and quotas.limits(stack).level(rule) == "disabled"]


def _errors(preview: Preview) -> list[str]:
    """Without the line that a mandatory violation, too, ends in."""
    return [error for error in preview.errors if error != "preview failed"]


def _deployed(preview: Preview) -> Summary | None:
    """What the last update that finished exported; else what the last one that began meant to do."""
    for step in preview.steps:
        if "capacity" in step.old_outputs:
            return entries(step.old_outputs, "capacity")
    begun = [step.old for step in preview.steps if step.old and step.old.type == STACK_COMPONENT]
    merged = {name: entry for each in begun for name, entry in entries(each.inputs, "capacity").items()}
    return merged if preview.steps else None


def _usage(
    resources: Sequence[Resource], summary: Summary | None, quotas: Quotas | None, stack: str
) -> list[Usage]:
    if quotas is None or summary is None:
        return []
    inventory = Inventory(quotas.devices)
    for resource in resources:
        inventory.add(resource)
    return usage(
        with_reservations(counted_claims(inventory, quotas.limits(stack).objects), announced_claims(summary)),
        quotas,
        stack,
    )


def _judged(resources: Sequence[Resource], quotas: Quotas, stack: str, whole: bool) -> list[Finding]:
    judge, limits = Judge(quotas), quotas.limits(stack)
    violations = [violation for resource in resources for violation in judge.admit(resource)]
    return [
        Finding(violation.rule, limits.level(violation.rule) == "mandatory", violation.message)
        for violation in violations + (judge.finish() if whole else [])
        if limits.level(violation.rule) != "disabled"
    ]
