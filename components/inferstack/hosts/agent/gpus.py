"""Hands out a host's GPUs, so that no two ranks share one, whichever stacks they belong to."""

from __future__ import annotations

import json
import time
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager

from inferstack.errors import Failure
from inferstack.hosts.agent.service import Service, all_services, home, read_json
from inferstack.toolchain.cache import locked, write_file

_RELEASE_SECONDS = 1800


def held_by(service: Service) -> list[int]:
    return list(read_json(service.folder / "gpus.json") or [])


def handing_out() -> AbstractContextManager[None]:
    """While this is held, no rank gets a GPU."""
    return locked(home() / ".gpus.lock")


def claim(
    service: Service, preferred: Sequence[int], pool: Sequence[int], wanted: Collection[str]
) -> list[int]:
    """`wanted` names this stack's services that stay. Pulumi deletes the rest last: too late."""
    stack = service.name.partition("/")[0]
    deadline = time.monotonic() + _RELEASE_SECONDS
    while True:
        with handing_out():
            holders = [other for other in all_services() if other.name != service.name and held_by(other)]
            taken = {index for holder in holders for index in held_by(holder)}
            candidates = dict.fromkeys([*held_by(service), *preferred, *pool])
            free = [index for index in candidates if index in pool and index not in taken]
            if len(free) >= len(preferred):
                chosen = sorted(free[: len(preferred)])
                write_file(service.folder / "gpus.json", json.dumps(chosen))
                return chosen
        ours = [each for each in holders if each.name.startswith(f"{stack}/") and {*held_by(each)} & {*pool}]
        leaving = [holder for holder in ours if wanted and holder.name not in wanted]
        if leaving:
            leaving[0].remove()
        elif ours and time.monotonic() < deadline and len(free) + sum(map(_surplus, ours)) >= len(preferred):
            time.sleep(2)  # another deployment of this stack is about to shrink
        else:
            names = ", ".join(f"{holder.name} has {held_by(holder)}" for holder in holders)
            raise Failure(f"{len(preferred)} GPU(s) are needed but only {free} are free: {names}.")


def _surplus(service: Service) -> int:
    return max(0, len(held_by(service)) - int((service.staged or {}).get("gpuCount", 0)))
