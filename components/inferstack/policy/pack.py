"""The rules, as a Pulumi policy pack."""

import os
import threading
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from pulumi_policy import (
    EnforcementLevel,
    Policy,
    PolicyPack,
    ReportViolation,
    ResourceValidationArgs,
    ResourceValidationPolicy,
    StackValidationArgs,
    StackValidationPolicy,
)
from pulumi_policy.proxy import UnknownValueError

from inferstack.errors import Refusal, refuse_if_any
from inferstack.policy.judge import DESCRIPTIONS, Judge, Violation
from inferstack.policy.names import unknown_stacks
from inferstack.policy.quotas import OF_ANOTHER_COMMIT, Quotas, RuleName, load_quotas
from inferstack.policy.resource import UNKNOWN, Resource

_BAD_FILE = "quotas.yaml has a mistake."
_AT_THE_END: dict[RuleName, tuple[str, str]] = {
    "authenticated-endpoint": (
        "authenticated-endpoint-backend",
        "An endpoint leads to pods outside the stack.",
    ),
    "gpu-quota": ("gpu-quota-scaler", "Something sizes a workload outside the stack."),
}


def serve(quotas_file: Path) -> None:
    """Answer the engine until it ends this process."""
    PolicyPack(
        "inferstack", policies(quotas_file, os.environ.get("PULUMI_STACK", "")), EnforcementLevel.MANDATORY
    )


def policies(quotas_file: Path, stack: str) -> list[Policy]:
    try:
        quotas = load_quotas(quotas_file)
        refuse_if_any(unknown_stacks(quotas, stack, quotas_file.absolute().parents[1]))
    except Refusal as refusal:
        return [ResourceValidationPolicy("quotas-file", _BAD_FILE, partial(_refuse, refusal))]
    run, limits = _Run(quotas), quotas.limits(stack)
    found: list[Policy] = [
        ResourceValidationPolicy(
            rule, what, partial(run.validate, rule), EnforcementLevel(limits.level(rule))
        )
        for rule, what in DESCRIPTIONS.items()
    ]
    for rule, (name, what) in _AT_THE_END.items():
        level = EnforcementLevel(limits.level(rule))
        found.append(StackValidationPolicy(name, what, partial(run.finish, rule), level))
    if not os.environ.get(OF_ANOTHER_COMMIT):
        found.append(StackValidationPolicy("quotas-file", _BAD_FILE, run.check_names))
    return found


def _refuse(refusal: Refusal, args: ResourceValidationArgs, report: ReportViolation) -> None:
    if args.resource_type == "pulumi:pulumi:Stack":  # it comes first, so nothing else is made
        report(str(refusal), None)


class _Run:
    """The SDK asks once for each rule; the judge is asked once for each resource."""

    def __init__(self, quotas: Quotas) -> None:
        self._judge = Judge(quotas)
        self._lock = threading.Lock()
        self._verdicts: dict[str, list[Violation]] = {}

    def validate(self, rule: RuleName, args: ResourceValidationArgs, report: ReportViolation) -> None:
        with self._lock:
            if args.urn not in self._verdicts:
                provider = _plain(args.provider.props) if args.provider else {}
                resource = Resource(args.urn, args.resource_type, _plain(args.props), provider)
                self._verdicts[args.urn] = self._judge.admit(resource)
        for violation in self._verdicts[args.urn]:
            if violation.rule == rule:
                report(violation.message, None)

    def finish(self, rule: RuleName, _args: StackValidationArgs, report: ReportViolation) -> None:
        for violation in self._judge.finish():
            if violation.rule == rule:
                report(violation.message, violation.urn)

    def check_names(self, _args: StackValidationArgs, report: ReportViolation) -> None:
        for problem in self._judge.idle_limits():
            report(str(problem), None)


def _plain(value: Any) -> Any:
    """Left to the SDK, reading an unknown would skip the rule with a mere advisory."""

    def at(key: Any) -> Any:
        try:
            return _plain(value[key])
        except UnknownValueError:
            return UNKNOWN

    if isinstance(value, Mapping):
        return {key: at(key) for key in value}
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [at(index) for index in range(len(value))]
    return int(value) if isinstance(value, float) and value.is_integer() else value
