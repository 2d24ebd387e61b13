"""Markdown in which other people's text stays text."""

import re

_LONGEST_SPAN = 240
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def code(value: object) -> str:
    """A code span, safe in a table too."""
    shown = " ".join(_CONTROL.sub(" ", str(value)).split()).replace("`", "'").replace("|", "\u00a6")
    return f"`{shown[:_LONGEST_SPAN]}{'...' * (len(shown) > _LONGEST_SPAN)}`" if shown else ""


def fenced(lines: list[str], room: int, language: str = "text") -> str:
    """A code block of at most about `room` bytes. It says how much it left out."""
    every = _CONTROL.sub(" ", "\n".join(lines)).replace("```", "'''").split("\n")
    return "\n".join(
        [f"```{language}", *within([line[:500] for line in every], room, "({} more lines)"), "```"]
    )


def within(lines: list[str], room: int, more: str) -> list[str]:
    """The first `lines` that fit in `room` bytes, then `more` with the number of the rest."""
    for index, line in enumerate(lines):
        room -= len(line.encode()) + 1
        if room < 0:
            return [*lines[:index], more.format(len(lines) - index)]
    return lines


def size(amount: int) -> str:
    return f"{amount / 2**30:,.1f} GiB" if amount >= 2**30 else f"{amount / 2**20:,.0f} MiB"
