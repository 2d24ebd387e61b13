"""The wording of a fix, and the search for the longest context that works."""

import bisect
from collections.abc import Callable, Mapping

from inferstack.spec.deployment import Deployment

Change = Mapping[str, object]
"""Settings of a deployment by their Python names. None removes one."""

_LENGTH_STEP = 256


def changed(spec: Deployment, change: Change) -> Deployment:
    fields = Deployment.model_fields
    usual = {key: fields[key].get_default(call_default_factory=True) for key in change}
    return spec.model_copy(update={key: usual[key] if it is None else it for key, it in change.items()})


def stack_key(field: str) -> str:
    return Deployment.model_fields[field].alias or field


def describe(spec: Deployment, change: Change, target_change: str = "") -> str:
    """As `set maxModelLen 8192 and remove dtype`."""
    real = {
        key: value
        for key, value in change.items()
        if getattr(changed(spec, {key: value}), key) != getattr(spec, key)
    }
    settings = [f"{stack_key(key)} {str(value).lower()}" for key, value in real.items() if value is not None]
    removed = [stack_key(key) for key, value in real.items() if value is None]
    steps = [("set", [*settings, *filter(None, [target_change])]), ("remove", removed)]
    return ", and ".join(f"{verb} {' and '.join(things)}" for verb, things in steps if things)


def alternatives(fixes: list[str]) -> str:
    text = ". Or ".join(dict.fromkeys(fixes))
    return f"{text[0].upper()}{text[1:]}." if text else ""


def largest_that(limit: int, works: Callable[[int], bool]) -> int:
    """The largest number up to `limit` that works, or 0."""
    return bisect.bisect_left(range(1, limit + 1), True, key=lambda number: not works(number))


def longest_length(below: int, works: Callable[[int], bool]) -> int:
    """The longest context under `below`, in round steps, that works, or 0."""
    return _LENGTH_STEP * largest_that((below - 1) // _LENGTH_STEP, lambda steps: works(steps * _LENGTH_STEP))
