"""Finds and runs other programs."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from inferstack.errors import Failure
from inferstack.toolchain.cache import say

_PROGRESS_SECONDS = 30
_LINES_SHOWN = 15
_URL_PASSWORD = re.compile(r"://[^/@\s]+@")

_COLOUR, _CURSOR_MOVE = re.compile(r"\x1b\[[0-9;]*m"), re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class ProgramFailed(Failure):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


def find_program(name: str) -> Path | None:
    """On PATH, beside this Python, or where packages put servers, which a plain SSH session's PATH lacks."""
    extra = [
        str(Path(sys.executable).parent),
        str(Path.home() / ".local/bin"),
        "/usr/local/sbin",
        "/usr/sbin",
    ]
    found = shutil.which(name, path=os.pathsep.join([os.environ.get("PATH", os.defpath), *extra]))
    return Path(found) if found else None


def version_of(*command: str | Path, env: Mapping[str, str] | None = None) -> tuple[int, ...]:
    """The first version number that it prints; empty if the program does not run."""
    try:
        said = subprocess.run(
            command,
            env={**os.environ, **(env or {})},
            capture_output=True,
            text=True,
            timeout=60,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired):
        return ()
    found = re.search(r"(\d+)\.(\d+)(?:\.(\d+))?", said.stdout + said.stderr)
    return tuple(int(part) for part in found.groups("0")) if found and not said.returncode else ()


def run(
    command: Sequence[str | Path],
    *,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    given: str | None = None,
) -> str:
    """Its output. `env` is added to ours, and `given` is its input. A long run says that it goes on."""
    name = " ".join([Path(command[0]).name, *(str(word) for word in command[1:2] if len(str(word)) < 20)])
    try:
        process = subprocess.Popen(
            command,
            env={**os.environ, **(env or {})},
            cwd=cwd,
            stdin=subprocess.DEVNULL if given is None else subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
        )
    except OSError as error:
        raise Failure(f"Cannot run {command[0]}: {error.strerror}.") from None
    started = time.monotonic()
    try:
        while True:
            try:
                output, errors = process.communicate(given, timeout=_PROGRESS_SECONDS)
                break
            except subprocess.TimeoutExpired:
                given = None  # it is sent once
                say(f"  {name} is still running ({time.monotonic() - started:.0f} s)")
    finally:
        process.kill()
    if process.returncode:
        text = _COLOUR.sub("", errors.strip() or output.strip())
        lines = [_CURSOR_MOVE.split(line)[-1] for line in text.splitlines()]  # without progress bars
        said = "\n".join([line for line in lines if line.strip()][-_LINES_SHOWN:])
        raise ProgramFailed(f"{name} failed:\n{_URL_PASSWORD.sub('://***@', said)}", process.returncode)
    return output
