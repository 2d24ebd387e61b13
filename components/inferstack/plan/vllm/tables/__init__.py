"""What each vLLM release has: flags, parsers, architectures and more. `make reference` writes the tables.

A table gives each name the runs of releases that have it, as first-last, under the key "".
Its other entries have their own runs, or "" where those are the same.
"""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from inferstack.spec.scalars import version_key


@cache
def table(name: str) -> dict[str, Any]:
    return dict(json.loads(Path(__file__).with_name(f"{name}.json").read_text()))


@cache
def every_flag() -> frozenset[str]:
    """Those of any release."""
    flags = table("flags")
    return frozenset([*flags, *(f"--no-{name[2:]}" for name, kinds in flags.items() if "switch" in kinds)])


@cache
def aliases() -> dict[str, str]:
    return {alias: [*flags][-1] for alias, flags in table("aliases").items()}


def runs(section: str, name: str, entry: str = "") -> list[tuple[str, str]]:
    """The first and last version of each run of releases that has it."""
    entries = table(section).get(name, {})
    spans = (entries[entry] or entries[""]) if entry in entries else ""
    return [(first, last) for first, _, last in (span.partition("-") for span in spans.split())]


@dataclass(frozen=True)
class VllmRelease:
    """A version of vLLM as the tables know it. One that they lack is read as the nearest that they have."""

    version: str
    stock: bool = True

    @property
    def is_sure(self) -> bool:
        """Whether the tables are of this very build, so that what they lack can be refused."""
        return self.stock and self.version in table("sources")["vllm"]

    @property
    def is_before_the_tables(self) -> bool:
        return _key(self.version) < _key(table("sources")["vllm"][0])

    def has(self, section: str, name: str, entry: str = "") -> bool:
        return _has(self.version, section, name, entry)

    def names(self, section: str) -> list[str]:
        return [name for name in table(section) if self.has(section, name)]

    def entries(self, section: str, name: str) -> list[str]:
        return [entry for entry in table(section).get(name, ()) if entry and self.has(section, name, entry)]

    def came_in(self, section: str, name: str, entry: str = "") -> str | None:
        """The first later release that has it."""
        key = _nearest(self.version)
        return next((first for first, _ in runs(section, name, entry) if _key(first) > key), None)

    def history(self, section: str, name: str, entry: str = "") -> str:
        """A sentence on the releases that have what this one lacks. Empty if none has."""
        if later := self.came_in(section, name, entry):
            return f"It came in {later}."
        earlier = runs(section, name, entry)
        return f"It was last in {earlier[-1][1]}." if earlier else ""


_key = cache(version_key)


@cache
def _has(version: str, section: str, name: str, entry: str) -> bool:
    return any(_key(first) <= _nearest(version) <= _key(last) for first, last in runs(section, name, entry))


@cache
def _nearest(version: str) -> tuple[int, ...]:
    known = [_key(each) for each in table("sources")["vllm"]]
    return max((key for key in known if key <= _key(version)), default=known[0])
