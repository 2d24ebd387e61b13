"""A Pulumi resource's inputs as plain data, in which a value may be unknown."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Final

from inferstack.policy.devices import Devices


class Unknown:
    """A value that a preview does not have yet. Everything inside it is unknown too."""

    def __repr__(self) -> str:
        return "unknown"


UNKNOWN: Final = Unknown()

Number = int | Unknown


@dataclass(frozen=True)
class Resource:
    urn: str
    type: str
    inputs: Mapping[str, Any]
    provider: Mapping[str, Any] = field(default_factory=dict)
    """The inputs of its provider."""
    devices: Devices = field(default_factory=Devices)
    """How the names of its extended resources are read."""

    @property
    def name(self) -> str:
        return self.urn.split("::", 3)[-1]

    @property
    def stack(self) -> str:
        return self.urn.split("::")[0].removeprefix("urn:pulumi:")


def dig(value: Any, *path: str, default: Any = None) -> Any:
    """What lies at `path`: `default` where there is nothing, UNKNOWN where any step is unknown."""
    for key in path:
        if value is UNKNOWN:
            break
        value = value.get(key) if isinstance(value, Mapping) else None
    return default if value is None else value


def items(value: Any, *path: str) -> list[Any]:
    """The list at `path`. An unknown list reads as one unknown item."""
    found = dig(value, *path)
    return [UNKNOWN] if found is UNKNOWN else list(found) if isinstance(found, list | tuple) else []


def entries(value: Any, *path: str) -> Mapping[str, Any]:
    """The known part of the map at `path`."""
    found = dig(value, *path)
    return found if isinstance(found, Mapping) else {}


def text(value: Any, *path: str) -> str:
    """The string at `path`, or "" where it is absent or unknown."""
    found = dig(value, *path)
    return found if isinstance(found, str) else ""


def number(value: Any, *path: str, default: Number = UNKNOWN) -> Number:
    """The count at `path`. Anything but a whole number from 0 up is unknown, so that it fails closed."""
    found = dig(value, *path, default=default)
    try:
        amount = float(found)
    except (TypeError, ValueError):
        return UNKNOWN
    return int(amount) if amount >= 0 and amount.is_integer() else UNKNOWN


def total(*terms: Number) -> Number:
    known = [term for term in terms if isinstance(term, int)]
    return sum(known) if len(known) == len(terms) else UNKNOWN


def largest(*terms: Number) -> Number:
    known = [term for term in terms if isinstance(term, int)]
    return max(known, default=0) if len(known) == len(terms) else UNKNOWN


def product(left: Number, right: Number) -> Number:
    if left == 0 or right == 0:
        return 0
    return left * right if isinstance(left, int) and isinstance(right, int) else UNKNOWN


def maps_within(value: Any) -> Iterator[Mapping[str, Any]]:
    """Every map in `value`, at any depth."""
    if isinstance(value, Mapping):
        yield value
    if isinstance(value, Mapping | list):
        for child in value.values() if isinstance(value, Mapping) else value:
            yield from maps_within(child)
