"""Pieces of HAProxy's configuration. Free text never stands in haproxy.cfg, only in the files beside it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

_KEYWORDS_AT_MARGIN = ("global", "defaults", "resolvers ", "frontend ", "backend ")


@dataclass
class Section:
    """Lines of haproxy.cfg, with the files that they name."""

    lines: list[str] = field(default_factory=list)
    files: dict[str, str] = field(default_factory=dict)
    backends: list[str] = field(default_factory=list)
    """The lines of whole sections that `lines` name. They go last."""

    def add(self, *lines: str) -> None:
        self.lines += lines

    def include(self, other: "Section") -> None:
        self.lines += other.lines
        self.files |= other.files
        self.backends += other.backends

    def text(self) -> str:
        lines = [*self.lines, *self.backends]
        return "".join(
            f"\n{line}\n" if line.startswith(_KEYWORDS_AT_MARGIN) else f"    {line}\n" for line in lines
        ).lstrip()


def map_file(entries: Mapping[str, object]) -> str:
    return "".join(f"{key} {value}\n" for key, value in entries.items())


def key_acl(acl: str, keys: Iterable[str]) -> list[str]:
    """A line for each, since HAProxy reads at most 64 words in a line."""
    return [f"acl {acl} var(txn.key) -m str {key}" for key in keys]
