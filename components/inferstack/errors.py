"""The two ways in which inferstack says no. Neither is ever shown with a traceback."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from typing import Self


@dataclass(frozen=True)
class Problem:
    """One thing wrong with the input: where, the value with the rule it breaks, and what works."""

    path: str
    message: str
    fix: str = ""

    def __str__(self) -> str:
        line = f"{self.path}: {self.message}" if self.path else self.message
        return f"{line}\n  {self.fix}" if self.fix else line


class _ForPeople(Exception):
    """In a Pulumi program it is a `RunError` too, which is the one kind that Pulumi prints as it is."""

    def __new__(cls, *arguments: Any) -> Self:
        run_error = getattr(sys.modules.get("pulumi"), "RunError", None)
        own: Any = cls
        return super().__new__(_also(own, run_error) if run_error else cls, *arguments)


@functools.cache
def _also(own: Any, other: Any) -> Any:
    return own if issubclass(own, other) else type(own.__name__, (own, other), {"__module__": own.__module__})


class Refusal(_ForPeople):
    """The input cannot work. Raised before anything changes, with every problem found."""

    def __init__(self, *problems: Problem) -> None:
        self.problems = tuple(dict.fromkeys(problems))
        super().__init__(*self.problems)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


class Failure(_ForPeople):
    """Something outside went wrong while working. The message names the place and the cause."""


def refuse_if_any(problems: Iterable[Problem]) -> None:
    found = tuple(problems)
    if found:
        raise Refusal(*found)
