"""Finds and runs other programs."""

from __future__ import annotations

import os
import platform
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from inferstack.errors import Failure
from inferstack.toolchain.cache import say

_PROGRESS_SECONDS = 30
_LINES_SHOWN = 15
_SERVERS = ("/usr/local/sbin", "/usr/sbin")
_URL_PASSWORD = re.compile(r"://[^/@\s]+@")

_COLOUR, _CURSOR_MOVE = re.compile(r"\x1b\[[0-9;]*m"), re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class ProgramFailed(Failure):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


def find_program(name: str) -> Path | None:
    return next(all_programs(name), None)


def all_programs(name: str) -> Iterator[Path]:
    """On PATH, beside this Python, or where packages put servers, which a plain SSH session's PATH lacks."""
    folders = [*os.get_exec_path(), os.path.dirname(sys.executable), f"{Path.home()}/.local/bin", *_SERVERS]
    found = (shutil.which(name, path=folder) for folder in folders)
    return map(Path, dict.fromkeys(filter(None, found)))


def known_program(name: str, oldest: tuple[int, ...], first_unknown: tuple[int, ...]) -> Path | None:
    """An installed one whose version is in that range."""
    return next(
        (it for it in all_programs(name) if oldest <= version_of(it, "--version") < first_unknown), None
    )


def how_to_install(debian: str, rhel: str = "") -> str:
    """The command for this machine, given the packages' names."""
    line = f"dnf install {rhel or debian}" if find_program("dnf") else f"apt-get install {debian}"
    return f"`{'sudo ' * bool(os.geteuid())}{line}`"


def glibc_version() -> tuple[int, ...]:
    """Empty where the C library is another."""
    name, version = platform.libc_ver()
    return tuple(map(int, version.split(".")[:2])) if name == "glibc" else ()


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
