"""Turns the events of a Pulumi run into a few lines: what it waits for, what it did, and why it failed."""

import re
import time
from collections.abc import Iterator, Mapping
from typing import Any

from inferstack.policy.resource import entries, text
from inferstack.review.preview import Preview, read_event, without_colours

_QUIET_SECONDS = 20
_MOST_NAMES = 3
_DONE = {
    "create": "created",
    "update": "updated",
    "replace": "replaced",
    "delete": "deleted",
    "same": "unchanged",
}
_SAYS_NOTHING = re.compile(r"(preview|update|destroy) failed|using pulumi-\S+ from \$PATH.*", re.DOTALL)
# By the end of a resource's name.
_WAITS = {
    "-download": "the download for {}",
    "-checks": "the checks of {}",
    "-ready": "a token from {}",
    "-started": "a token from {}",
    "-may-sleep": "KEDA to take over {}",
    "-url": "the URL of {}",
    "-address": "the address of {}",
    "-serving": "a token from {}",
}


class Progress:
    def __init__(self) -> None:
        self._seen = Preview()
        self._running: dict[str, str] = {}
        self._said: set[str] = set()
        self._changes: Mapping[str, int] = {}
        self._started = self._spoke = time.monotonic()

    def read(self, event: Mapping[str, Any]) -> Iterator[str]:
        if begun := entries(event, "resourcePreEvent"):
            step = begun["metadata"]
            if not begun.get("planning") and step["op"] != "same" and "inferstack:index:" not in step["type"]:
                self._running[step["urn"]] = step["op"]
        elif ended := entries(event, "resOutputsEvent") or entries(event, "resOpFailedEvent"):
            self._running.pop(ended["metadata"]["urn"], None)
        elif summary := entries(event, "summaryEvent"):
            self._changes = entries(summary, "resourceChanges")
        else:
            read_event(event, self._seen)
            yield from self._news(entries(event, "diagnosticEvent"))

    def while_quiet(self) -> Iterator[str]:
        now = time.monotonic()
        # Less often as it goes on, so that a wait of an hour is still a screen.
        if now - self._spoke >= max(_QUIET_SECONDS, (now - self._started) / 8):
            self._spoke = now
            waits = [_wait(urn, op) for urn, op in self._running.items() if "pulumi:pulumi:Stack" not in urn]
            more = f" and {len(waits) - _MOST_NAMES} more" * (len(waits) > _MOST_NAMES)
            yield f"  {self._elapsed()}: waiting for {', '.join(waits[:_MOST_NAMES]) or 'Pulumi'}{more}"

    def outcome(self) -> Iterator[str]:
        for finding in dict.fromkeys(self._seen.findings):
            if not finding.mandatory:
                yield f"[advisory] {finding.rule}: {finding.message}"
        yield "Resources:"
        yield from (f"    {count} {_DONE.get(op, op)}" for op, count in self._changes.items())
        yield f"Duration: {self._elapsed()}"

    def causes(self) -> list[str]:
        """Of a failure. Empty where Pulumi never began."""
        violations = [f"[{f.rule}] {f.message}" for f in dict.fromkeys(self._seen.findings) if f.mandatory]
        errors = (re.sub(r"^Exception calling application: |^inferstack: ", "", e) for e in self._seen.errors)
        return [*(error for error in errors if not _SAYS_NOTHING.fullmatch(error)), *violations]

    def _news(self, diagnostic: Mapping[str, Any]) -> Iterator[str]:
        message, severity = without_colours(text(diagnostic, "message")).strip(), text(diagnostic, "severity")
        # The update repeats what its preview said.
        new = message and message not in self._said and not _SAYS_NOTHING.fullmatch(message)
        if new and severity not in ("error", "debug"):
            self._said.add(message)
            self._spoke = time.monotonic()
            yield f"warning: {message}" if severity == "warning" else f"  {message}"

    def _elapsed(self) -> str:
        minutes, seconds = divmod(round(time.monotonic() - self._started), 60)
        return f"{minutes} min {seconds} s" if minutes else f"{seconds} s"


def _wait(urn: str, op: str) -> str:
    name = urn.rpartition("::")[2]
    for ending, words in _WAITS.items() if op != "delete" else ():
        if name.endswith(ending):
            return words.format(name.removesuffix(ending))
    return f"{name} to be {_DONE.get(op, 'changed')}"
