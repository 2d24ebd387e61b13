"""Reads `extraArgs` as vLLM's parser does."""

import contextlib
import itertools
import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from inferstack.plan.vllm.tables import aliases, every_flag

# These may have their value joined on, as in -qfp8.
_LETTER_FLAGS = {"q": "--quantization", "n": "--nnodes", "r": "--node-rank", "O": "--optimization-level"}


class Flag(NamedTuple):
    name: str
    """The full long form, however it was written."""
    value: str
    position: int
    written: str
    """As it was typed, but with dashes for underscores and no value."""
    field: str
    """`b` in `--a.b c`, vLLM's way to write JSON."""
    words: int
    """The values that it was given."""


def is_flag(word: str) -> bool:
    return bool(re.match(r"--?[A-Za-z]", word))


def read_flags(arguments: Sequence[str]) -> list[Flag]:
    flags = []
    for index, word in enumerate(arguments):
        if not is_flag(word):
            continue
        written, equals, value = word.partition("=")
        if word[1] in _LETTER_FLAGS and not equals and word[2:3] not in ("", "."):
            written, equals, value = word[:2], "=", word[2:]
        end = next((i for i in range(index + 1, len(arguments)) if is_flag(arguments[i])), len(arguments))
        values = [*([value] if equals else []), *arguments[index + 1 : end]]
        name, _, field = written.partition(".")
        name = name.split()[0].replace("_", "-")
        flags.append(Flag(_full_name(name), values[0] if values else "", index, name, field, len(values)))
    return flags


def json_of(flags: Iterable[Flag], name: str) -> dict[str, Any]:
    """The object that a flag is given, whole or field by field. What is not JSON is left out."""
    found: dict[str, Any] = {}
    for flag in (flag for flag in flags if flag.name == name):
        value: Any = flag.value
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
        for step in reversed(flag.field.split(".")) if flag.field else ():
            value = {step: value}
        found |= value if isinstance(value, dict) else {}
    return found


@lru_cache(maxsize=1024)
def _full_name(name: str) -> str:
    if name in every_flag():
        return name
    if not name.startswith("--") and name[1] in _LETTER_FLAGS:
        return _LETTER_FLAGS[name[1]]
    # argparse takes any unambiguous prefix. An ambiguous one fails, whichever flag it is taken for.
    longer = [known for known in (*every_flag(), *aliases()) if known.startswith(name)]
    nearest = min(longer, key=len, default=name)
    return aliases().get(nearest, nearest)


def lora_modules(arguments: Sequence[str]) -> list[str]:
    """The names after --lora-modules, each written as NAME=PATH or as JSON."""
    names = []
    for flag in (it for it in read_flags(arguments) if it.name == "--lora-modules"):
        following = itertools.takewhile(lambda word: not is_flag(word), arguments[flag.position + 1 :])
        for word in dict.fromkeys([flag.value, *following]):
            with contextlib.suppress(ValueError, KeyError, RecursionError):
                names.append(
                    str(json.loads(word)["name"]) if word.startswith("{") else word[: word.index("=")]
                )
    return names
