"""Keeps our own checks from waking a deployment that has scaled to zero."""

from collections.abc import Mapping
from typing import Any


def may_ask(model: str, settings: Mapping[str, Any], *, probing: bool) -> bool:
    """`sleepers` has the revisions behind each name that may sleep. A new one is awake for this `up`."""
    if model not in settings.get("sleepers", {}):
        return True
    proven = {it for each in settings.get("earlier", {}).get("sleepers", {}).values() for it in each}
    return not probing and not proven.issuperset(settings["sleepers"][model])
