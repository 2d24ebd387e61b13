"""Reads and writes lock files."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from inferstack.errors import Failure, Problem, Refusal
from inferstack.plan.lock.values import FORMAT, Lock
from inferstack.spec.base import parse
from inferstack.spec.documents import read_json
from inferstack.spec.stack import Stack

_RESTORE = (
    "Restore it from version control, or upgrade inferstack if a newer one wrote it. "
    "To lock afresh, which may restart replicas, delete it first."
)


def lock_path(directory: Path, stack_name: str) -> Path:
    return directory / f"inferstack.{stack_name}.lock"


def read_stack_lock(stack: Stack, directory: Path, stack_name: str | None) -> Lock | None:
    if not stack_name:
        return None
    return read_lock(lock_path(directory, stack_name), stack)


def read_lock(path: Path, stack: Stack | None = None) -> Lock | None:
    """The lock at `path`, if there is one. Format 1 can be read only beside its stack's deployments."""
    if not os.path.exists(path):
        return None
    with _as_damaged():
        document = read_json(path)
        version = document.get("version") if isinstance(document, dict) else None
        if version == 1 and stack:
            from inferstack.plan.lock.migration import FormatOne, migrate  # few plans need it

            return migrate(parse(FormatOne, document, str(path)), stack, path.parent)
        if version == FORMAT or not isinstance(version, int) or version < 1:
            return parse(Lock, document, str(path))
    fix = "Upgrade inferstack." if version > FORMAT else "Run `inferstack lock` on its stack file."
    raise Refusal(Problem(str(path), f"has format {version}, and this reads {FORMAT}.", fix))


def write_lock(lock: Lock, path: Path) -> bool:
    """Writes it unless the file says the same already, and tells which."""
    document = lock.model_dump(by_alias=True, exclude_defaults=True)
    if os.path.exists(path) and _canonical(read_json(path)) == _canonical(document):
        return False
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_text(json.dumps(document, indent=2) + "\n")
        draft.replace(path)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise Failure(f"{path} cannot be written: {error.strerror}.") from None
    return True


def _canonical(document: object) -> str:
    return json.dumps(document, sort_keys=True)


@contextmanager
def _as_damaged() -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        raise Refusal(*(Problem(p.path, p.message, _RESTORE) for p in refusal.problems)) from None
