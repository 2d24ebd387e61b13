"""Keeps the files of a local backend usable after a full disk or a killed run."""

import contextlib
import json
import os
import re
import shutil
import socket
from pathlib import Path
from typing import Any

from inferstack.errors import Failure
from inferstack.toolchain.cache import say, write_file

# The state, its backup, and the copies in the history, with room to grow.
_COPIES, _MARGIN_BYTES = 8, 2**20
# A Run:ai workload that is not in the state would hold its GPUs unnoticed.
_SAFE_TO_FORGET = re.compile(r"pulumi-python:dynamic/inferstack:(?!Runai)|command:remote:Command")


def require_room(state: Path) -> None:
    """Pulumi overwrites the state in place, so a full disk cuts it short."""
    needed, free = _COPIES * state.stat().st_size + _MARGIN_BYTES, shutil.disk_usage(state).free
    if free < needed:
        raise Failure(
            f"The disk that holds {state} has {free / 2**20:.1f} MiB free, and saving the state safely "
            f"takes {needed / 2**20:.1f} MiB. Free some space."
        )


def mend(state: Path) -> None:
    """`state` is `.pulumi/stacks/PROJECT/STACK.json`. Nothing is touched while a run holds it."""
    root, project, stack = state.parents[2], state.parent.name, state.stem
    locks = list(root.glob(f"locks/*/{project}/{stack}/*.json"))
    if not all(map(_is_stale, locks)):
        return
    saved = _checkpoint(state)
    if saved is None:
        copies = [
            *state.parent.glob(f"{stack}.json.bak"),
            *root.glob(f"history/{project}/{stack}/*.checkpoint.json"),
        ]
        saved = _restore(state, copies)
    latest = saved.get("checkpoint", {}).get("latest") or {}
    pending = latest.get("pending_operations") or []
    unsafe = [each for each in pending if not _SAFE_TO_FORGET.match(each["resource"]["type"])]
    if unsafe != pending:
        latest["pending_operations"] = unsafe
        write_file(state, json.dumps(saved, indent=4))
    for lock in locks:
        say(f"the last run of {stack} was killed, so its lock is removed")
        lock.unlink(missing_ok=True)


def _restore(state: Path, copies: list[Path]) -> Any:
    for copy in sorted(copies, key=lambda path: path.stat().st_mtime, reverse=True):
        if saved := _checkpoint(copy):
            shutil.copy(state, state.parents[3] / f"{state.stem}.damaged")
            write_file(state, json.dumps(saved, indent=4))
            say(f"{state} was cut short, so it is restored from {copy.name}. `make up` brings it up to date.")
            return saved
    raise Failure(f"{state} is damaged, and so are its copies. Delete it, and see Lost state in the manual.")


def _checkpoint(path: Path) -> Any:
    with contextlib.suppress(ValueError):
        return json.loads(path.read_bytes())
    return None


def _is_stale(lock: Path) -> bool:
    try:
        holder = json.loads(lock.read_bytes())
        if holder["hostname"] == socket.gethostname():
            os.kill(holder["pid"], 0)
    except (ProcessLookupError, FileNotFoundError):
        return True
    except (PermissionError, ValueError):
        pass  # another user's run, or one that is just writing it
    return False
