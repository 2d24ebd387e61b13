"""Reads what `pulumi preview --json` printed, in either of its forms, however far it got.

The event stream (PULUMI_ENABLE_STREAMING_JSON_PREVIEW) is whole. The default digest leaves out policy
violations and, without `--show-sames`, unchanged resources.
"""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from inferstack.policy.resource import UNKNOWN, Resource, dig, entries, items, text

_UNKNOWN_TEXT = "04da6b54-80e4-46f7-96ec-b56ff0331ba9"
_SIGNATURE = "4dabf18193072939515e22adb298388d"
_COLOURS = re.compile(r"<\{%.*?%\}>|\x1b\[[0-9;]*m")
# A replacement is announced three times; these are the other two.
_ECHOES = ("create-replacement", "delete-replaced", "discard-replaced", "remove-pending-replace", "refresh")


@dataclass(frozen=True)
class Step:
    op: str
    old: Resource | None
    new: Resource | None
    parent: str = ""
    retained: bool = False
    """A delete only forgets it."""
    old_outputs: Mapping[str, Any] = field(default_factory=dict)

    @property
    def resource(self) -> Resource:
        found = self.new or self.old
        assert found
        return found

    @property
    def changes(self) -> bool:
        return self.op not in ("same", "read", "discard")

    @property
    def only_checks_again(self) -> bool:
        """A watcher whose probe failed, as it does where the preview may not reach what runs."""
        same = self.old and self.new and self.old.inputs == self.new.inputs
        return bool(same) and self.op == "update" and self.resource.type.endswith(":Watcher")


@dataclass(frozen=True)
class Finding:
    """A policy violation."""

    rule: str
    mandatory: bool
    message: str


@dataclass
class Preview:
    steps: list[Step] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    policies_ran: bool = False
    """Whether `findings` is the pack's own verdict."""
    ended: bool = False
    """Whether Pulumi got as far as its summary."""
    hidden_sames: bool = False

    @property
    def stack(self) -> str | None:
        return self.steps[0].resource.stack if self.steps else None


def read_preview(output: str) -> Preview:
    """Whatever in `output` is not JSON is what Pulumi printed when it could not even start."""
    preview, stray = Preview(), []
    for document in _documents(output):
        if isinstance(document, str):
            stray.append(document)
        elif "sequence" in document:
            read_event(document, preview)
        else:
            _read_digest(document, preview)
    if not preview.ended and not preview.errors:
        preview.errors.append(without_colours("\n".join(stray)).strip() or "Pulumi's output stops short.")
    return preview


def without_colours(message: str) -> str:
    return _COLOURS.sub("", message)


def _documents(output: str) -> Iterator[dict[str, Any] | str]:
    decoder, position = json.JSONDecoder(), 0
    while position < len(output):
        end = output.find("\n", position)
        end = len(output) if end < 0 else end
        if output.startswith("{", position):
            try:
                document, end = decoder.raw_decode(output, position)
            except (ValueError, RecursionError):
                return  # cut off; the rest is resource inputs, not a message
            yield document
        elif line := output[position:end].strip():
            yield line
        position = end + 1


def read_event(event: Mapping[str, Any], preview: Preview) -> None:
    if metadata := entries(event, "resourcePreEvent", "metadata"):
        _add_step(preview, metadata, metadata.get("old"), metadata.get("new"))
    elif violation := entries(event, "policyEvent"):
        # The SDK puts the rule's description on the first line.
        description, _, detail = without_colours(text(violation, "message")).strip().partition("\n")
        mandatory = text(violation, "enforcementLevel") != "advisory"
        preview.findings.append(Finding(text(violation, "policyName"), mandatory, detail or description))
    elif diagnostic := entries(event, "diagnosticEvent"):
        _add_diagnostic(preview, diagnostic)
    elif summary := entries(event, "summaryEvent"):
        preview.ended = True
        preview.policies_ran = bool(summary.get("PolicyPacks"))


def _read_digest(digest: Mapping[str, Any], preview: Preview) -> None:
    for step in items(digest, "steps"):
        _add_step(preview, step, dig(step, "oldState"), dig(step, "newState"))
    for diagnostic in items(digest, "diagnostics"):
        _add_diagnostic(preview, diagnostic)
    preview.ended = preview.ended or "changeSummary" in digest or "duration" in digest
    shown = sum(step.op == "same" for step in preview.steps)
    preview.hidden_sames = dig(digest, "changeSummary", "same", default=0) > shown


def _add_step(preview: Preview, step: Any, old: Any, new: Any) -> None:
    op, urn = text(step, "op"), text(step, "urn")
    if op in _ECHOES or not (old or new):
        return
    providers = (s.resource for s in preview.steps if s.resource.type.startswith("pulumi:providers:"))
    provider = next((p.inputs for p in providers if text(step, "provider").startswith(f"{p.urn}::")), {})

    def resource(state: Any) -> Resource | None:
        return (
            Resource(urn, text(state, "type"), _plain(entries(state, "inputs")), provider) if state else None
        )

    preview.steps.append(
        Step(
            op,
            resource(old),
            resource(new),
            parent=text(new or old, "parent"),
            retained=True in (dig(old, "retainOnDelete"), dig(old, "inputs", "retain")),
            old_outputs=_plain(entries(old, "outputs")) if text(old, "type") == "pulumi:pulumi:Stack" else {},
        )
    )


def _add_diagnostic(preview: Preview, diagnostic: Any) -> None:
    message = re.sub(r"^(error|warning): ", "", without_colours(text(diagnostic, "message")).strip())
    found = {"error": preview.errors, "warning": preview.warnings}.get(text(diagnostic, "severity"))
    if found is not None and message and message not in found:
        found.append(message)


def _plain(value: Any) -> Any:
    """A secret is as unknown to the review as a value that is yet to be computed."""
    if isinstance(value, Mapping):
        return UNKNOWN if _SIGNATURE in value else {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return UNKNOWN if value in (_UNKNOWN_TEXT, "[secret]") else value
