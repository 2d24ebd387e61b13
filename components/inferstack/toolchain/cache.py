"""The cache outside the checkout, filled once and safe to interrupt."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path

_ONLY_LISTING: ContextVar[list[str] | None] = ContextVar("ONLY_LISTING", default=None)
"""While it holds a list, `build_once` adds to that and builds nothing."""


def cache_dir() -> Path:
    chosen = os.environ.get("INFERSTACK_CACHE")
    if chosen:
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "inferstack"


def say(message: str) -> None:
    print(f"inferstack: {message}", file=sys.stderr, flush=True)


def short_digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:12]


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as handle:
        fcntl.flock(handle, fcntl.LOCK_EX)
        yield


def built(name: str) -> Path | None:
    """The folder that `build_once` completed under this name, if any."""
    folder = cache_dir() / "tools" / name
    return folder if (folder / ".complete").exists() else None


def build_once(name: str, builder: Callable[[Path], object]) -> Path:
    """The folder for `name`, which `builder` fills unless an earlier call ran to its end.

    It is built where it stays, because Python environments cannot be moved.
    """
    folder = cache_dir() / "tools" / name
    if built(name):
        return folder
    if (wanted := _ONLY_LISTING.get()) is not None:
        wanted.append(name)
        return folder
    with locked(folder.parent / f".{name}.lock"):
        if not built(name):
            say(f"setting up {name} (once) ...")
            started = time.monotonic()
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            builder(folder)
            (folder / ".complete").touch()
            say(f"{name} is ready after {time.monotonic() - started:.0f} s")
    return folder


def missing_for(install: Callable[[], object]) -> list[str]:
    """The names that `install` would build. It is run without building anything."""
    wanted: list[str] = []
    token = _ONLY_LISTING.set(wanted)
    try:
        install()
    finally:
        _ONLY_LISTING.reset(token)
    return wanted


def write_file(path: Path, text: str, mode: int = 0o600) -> None:
    """Replace `path` in one step, so that no reader sees half of it or a looser mode."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "w", encoding="utf-8") as handle:
        handle.write(text)
    partial.replace(path)
