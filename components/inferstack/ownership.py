"""Who owns what a stack has made: its state, which is known by a random id. The same on every target."""

from __future__ import annotations

import os
from collections.abc import Mapping

Owner = Mapping[str, str]
"""An `id`, and a `name` for people."""

TAKE_OVER = "INFERSTACK_TAKE_OVER"
OWNER_HEADER = "X-Inferstack-Owner"
"""The rank script reads it, and stands alone."""
UNMARKED: Owner = {"id": "unmarked", "name": "a stack of this name that has left no mark"}


def ids_to_take_over() -> list[str]:
    return os.environ.get(TAKE_OVER, "").replace(",", " ").split()


def how_to_take_over(owner: Owner) -> str:
    return f"Only if that stack's state is lost, take over with `{TAKE_OVER}={owner['id']} make up`."
