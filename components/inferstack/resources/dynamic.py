"""What our dynamic providers share."""

import contextlib
import importlib
import sys
import threading
from collections.abc import Iterator
from typing import Any, TypeVar

import pulumi
from pulumi.runtime.rpc import UNKNOWN

from inferstack.errors import Failure, Refusal

T = TypeVar("T")

# Python prints an exception's module before its name, unless that is `builtins`.
_Shown = type("inferstack", (Failure,), {"__module__": "builtins"})
# States hold these names, and `refresh` uses them without running the program.
_RENAMED = {"inferstack.runai.watch:DownloadWatch": "inferstack.runai.watch:TrainingWatch"}
# Providers run in threads, and two that import one package from different ends see half of it.
_IMPORTING = threading.RLock()


@contextlib.contextmanager
def without_traceback() -> Iterator[None]:
    """Pulumi prints a provider's exception with its traceback; ours are meant for people."""
    try:
        yield
    except (Failure, Refusal) as error:
        sys.tracebacklimit = 0
        raise _Shown(str(error)) from None


def has_unknowns(value: object) -> bool:
    if isinstance(value, dict):
        return any(map(has_unknowns, value.values()))
    if isinstance(value, list):
        return any(map(has_unknowns, value))
    return value == UNKNOWN or type(value).__name__ == "Unknown"


def or_else(output: pulumi.Output[T], stand_in: T) -> pulumi.Output[T]:
    """A provider always gives its outputs, but the mocks of a user's test may only echo the inputs."""
    return output.apply(lambda value: stand_in if value is None else value)


def whole_numbers(value: Any) -> Any:
    """Undo the wire format, in which every number is a float."""
    if isinstance(value, dict):
        return {key: whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [whole_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def resolve(reference: str) -> Any:
    """The object that `module:name` stands for."""
    module, _, name = _RENAMED.get(reference, reference).partition(":")
    with _IMPORTING:
        return getattr(importlib.import_module(module), name)
