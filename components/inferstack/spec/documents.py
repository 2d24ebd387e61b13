"""Reads YAML and JSON files strictly and within limits.

Scalars are typed as Pulumi types them (YAML 1.2, plus Go's octal), so that `inferstack plan` and
`pulumi up` see the same values: `no`, `on` and `1:30` are text, and `1e5` is a number.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from inferstack.errors import Problem, Refusal
from inferstack.spec.scalars import WrittenFloat, WrittenInt

MAX_YAML_BYTES = 2**20
MAX_JSON_BYTES = 16 * 2**20
MAX_DEPTH = 32
MAX_VALUES = 200_000

_TOO_DEEP = f"is nested deeper than the limit of {MAX_DEPTH} levels."
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,18}|0x[0-9a-f]{1,16}|0o[0-7]{1,21}|0b[01]{1,64})", re.IGNORECASE)
_OCTAL = re.compile(r"[-+]?0[0-7]{1,21}")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_DATE = re.compile(r"\d{4}-\d\d?-\d\d?([Tt ]\d\d?:\d\d?:\d\d?[\d.Z+:-]*)?")
_ODD_SPACE = re.compile(r"^[ -]*(?:[^\s#]+: *)?([\u00a0\u2000-\u200b\u202f\u3000\ufeff])", re.MULTILINE)


def read_text(path: Path, max_bytes: int) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise Refusal(Problem(str(path), f"cannot be read: {error.strerror}.", "Check the path.")) from None
    except ValueError:
        raise Refusal(Problem(repr(str(path)), "is not a path.")) from None
    if len(data) > max_bytes:
        raise Refusal(Problem(str(path), f"is over the limit of {max_bytes // 2**20} MiB."))
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Refusal(Problem(f"{path}:{line}", "is not UTF-8 text.", "Save the file as UTF-8.")) from None


def read_json(path: Path) -> Any:
    return parse_json(read_text(path, MAX_JSON_BYTES), str(path))


def parse_json(text: str, name: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        cause = "it ends too soon" if error.msg.startswith("Unterminated") else error.msg.removesuffix(" at")
        if re.search(r"^<{7} ", text, re.MULTILINE):
            cause = "it holds the markers of a merge conflict"
        raise Refusal(Problem(name, f"is not JSON at line {error.lineno}: {cause}.")) from None
    except (RecursionError, ValueError):
        raise Refusal(Problem(name, "is nested too deeply, or holds a number that is too long.")) from None


def read_yaml(path: Path) -> Any:
    """The file's one document. Map keys are always text."""
    text = read_text(path, MAX_YAML_BYTES)
    if odd := _ODD_SPACE.search(text):
        line = text.count("\n", 0, odd.start(1)) + 1
        message = f"has a no-break or invisible space (U+{ord(odd[1]):04X}), which YAML takes for a letter."
        raise Refusal(Problem(f"{path}:{line}", message, "Retype it as an ordinary space."))
    try:
        return _Builder(path, yaml.parse(text, _LOADER)).document()
    except yaml.MarkedYAMLError as error:
        raise Refusal(_syntax_problem(path, text, error)) from None
    except yaml.YAMLError:
        raise Refusal(Problem(str(path), "holds a control character.", "Save it as UTF-8 text.")) from None


def _syntax_problem(path: Path, text: str, error: yaml.MarkedYAMLError) -> Problem:
    # The line itself is not shown: it may hold a secret.
    number = error.problem_mark.line if error.problem_mark else 0
    nearby = "\n".join(text.splitlines()[max(number - 1, 0) : number + 1])
    fix = "Check the indentation, and quote any value that holds a colon, a bracket or a #."
    if "nesting" in str(error.problem):
        return Problem(f"{path}:{number + 1}", _TOO_DEEP)
    if re.search(r"^ *\t", nearby, re.MULTILINE):
        fix = "Indent with spaces: YAML allows no tab there."
    elif re.search("[\u2018\u2019\u201c\u201d]", nearby):
        fix = "Replace the curly quotes with straight ones."
    elif re.search(r"^```", text, re.MULTILINE):
        fix = "Remove the ``` lines of the Markdown fence."
    elif re.search(r"^(<{7}|={7}|>{7})", text, re.MULTILINE):
        fix = "Resolve the merge conflict."
    return Problem(f"{path}:{number + 1}", f"is not YAML: {error.problem}.", fix)


class _Builder:
    """Builds values from parser events, so that a limit stops the reading when it is passed."""

    def __init__(self, path: Path, events: Iterator[Any]) -> None:
        self._path = path
        self._events = events
        self._values = 0
        self._deepest = 0
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        """Each anchor's value, with its size and height once aliases are expanded."""

    def document(self) -> Any:
        found = None
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                value = self._value(next(self._events), 0)
                if found is not None and value is not None:
                    raise self._refusal(event, "starts a second document.", "Remove the --- line.")
                found = value if found is None else found
        return found

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._refusal(
                    event, f"*{event.anchor} names no finished anchor.", "Quote it if it is text."
                )
            value, size, height = self._anchors[event.anchor]
            self._count(event, size, depth + height)
            return value
        before, deepest_outside, self._deepest = self._values, self._deepest, depth
        self._count(event, 1, depth)
        if isinstance(event, yaml.ScalarEvent):
            self._count(event, len(event.value) // 100, depth)
            value = self._scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(item, depth + 1) for item in self._until(yaml.SequenceEndEvent)]
        else:
            value = self._mapping(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = value, self._values - before, self._deepest - depth
        self._deepest = max(self._deepest, deepest_outside)
        return value

    def _mapping(self, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key in self._until(yaml.MappingEndEvent):
            if not isinstance(key, yaml.ScalarEvent):
                raise self._refusal(key, "has a list, map or alias as a key.", "Quote it if it is text.")
            if key.value in own:
                raise self._refusal(key, f"repeats the key {key.value[:60]!r}.", "Keep one of the two.")
            value = self._value(next(self._events), depth)
            if key.value != "<<" or key.style:
                own[key.value] = value
                continue
            for source in value if isinstance(value, list) else [value]:
                if not isinstance(source, dict):
                    raise self._refusal(key, "merges something that is not a map.")
                merged = source | merged
        return merged | own

    def _scalar(self, event: Any) -> Any:
        text: str = event.value
        if (event.tag and not event.tag.startswith("tag:yaml.org,2002:")) or "python/" in (event.tag or ""):
            raise self._refusal(event, "has a YAML tag.", "Quote a value that starts with !.")
        if (event.tag or "").endswith(":str") or (event.style and not event.tag):
            return text
        if text in _WORDS:
            return _WORDS[text]
        if _DATE.fullmatch(text):
            raise self._refusal(event, "has an unquoted date, which Pulumi rewrites.", "Put it in quotes.")
        digits = text if text.startswith("_") else text.replace("_", "")
        if _INTEGER.fullmatch(digits):
            return WrittenInt(int(digits, 0), text)
        if _OCTAL.fullmatch(digits):
            if int(digits, 8) != int(digits):
                message = "has a number with a leading zero, which Pulumi reads as octal."
                raise self._refusal(event, message, "Drop the zero, or quote the value if it is text.")
            return WrittenInt(int(digits), text)
        if _FLOAT.fullmatch(digits) and abs(float(digits)) != float("inf"):
            return WrittenFloat(float(digits), text)
        return text

    def _until(self, end: type) -> Iterator[Any]:
        while not isinstance(event := next(self._events), end):
            yield event

    def _count(self, event: Any, values: int, depth: int) -> None:
        self._values += values
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise self._refusal(event, _TOO_DEEP)
        if self._values > MAX_VALUES:
            raise self._refusal(event, f"passes the limit of {MAX_VALUES:,} values, aliases expanded.")

    def _refusal(self, event: Any, message: str, fix: str = "") -> Refusal:
        return Refusal(Problem(f"{self._path}:{event.start_mark.line + 1}", message, fix))
