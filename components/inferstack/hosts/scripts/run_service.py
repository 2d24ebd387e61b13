"""What supervisord starts in a service's folder: clears up after the last run, then becomes the service."""

from __future__ import annotations

import contextlib
import json
import os
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

MARKER = "INFERSTACK_SERVICE"
"""Set, to the service's folder, in every process that it starts. Only those are ever killed."""
_RECENT_SECONDS, _LONGEST_PAUSE_SECONDS = 120, 30


def marked_processes(name: str, folder: Path) -> list[int]:
    mark = f"{name}={folder}"
    if not Path("/proc/self/environ").exists():
        listing = subprocess.run(
            ["ps", "-axEww", "-o", "pid=,command="], capture_output=True, text=True
        ).stdout
        return [int(line.split()[0]) for line in listing.splitlines() if f" {mark} " in f"{line} "]
    found = []
    for entry in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            if os.fsencode(mark) in Path("/proc", entry, "environ").read_bytes().split(b"\0"):
                found.append(int(entry))
    return found


def kill_leftovers(folder: Path) -> None:
    """Ray's and vLLM's processes outlive a rank that was killed, and would keep its GPUs and ports."""
    for _ in range(300):
        leftovers = marked_processes(MARKER, folder)
        if not leftovers:
            return
        for pid in leftovers:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.1)


def start_times(folder: Path) -> list[float]:
    with contextlib.suppress(FileNotFoundError):
        return [float(line) for line in (folder / "starts").read_text().split()]
    return []


def main() -> None:
    folder = Path.cwd()
    service = json.loads((folder / "active" / "service.json").read_text())
    kill_leftovers(folder)
    recent = sum(time.time() - start < _RECENT_SECONDS for start in start_times(folder)[-6:])
    with contextlib.suppress(OSError), (folder / "starts").open("a") as starts:  # a full disk stops nothing
        print(time.time(), file=starts)
    time.sleep(min(2**recent - 2, _LONGEST_PAUSE_SECONDS) if recent else 0)
    scratch = Path(service["scratch"])
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir(mode=0o700)  # fails if another user has taken the name
    env = {**os.environ, "TMPDIR": str(scratch), "RAY_TMPDIR": str(scratch), **service["env"]}
    # Without SPT_NOENV, a process that sets its title overwrites the environment that we find it by.
    env.update({MARKER: str(folder), "SPT_NOENV": "1"})
    env.pop("INFERSTACK_SUPERVISOR", None)
    # The usual 1024 files are too few for Ray and for many streams, and RDMA locks its buffers.
    for limit in (resource.RLIMIT_NOFILE, resource.RLIMIT_MEMLOCK):
        most = resource.getrlimit(limit)[1]
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(limit, (most, most))
    os.chdir(folder / "active")
    os.execve(service["command"][0], service["command"], env)


if __name__ == "__main__":
    main()
