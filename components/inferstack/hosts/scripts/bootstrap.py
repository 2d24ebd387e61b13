"""Unpacks the host agent from `request`, which the one-line command read from standard input, and runs it.

This file alone must run on Python 3.6, which is RHEL 8's `python3`.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any


def boot(request: Any) -> None:
    if sys.version_info < (3, 9):  # noqa: UP036
        for newer in filter(None, (shutil.which(f"python3.{minor}") for minor in range(9, 20))):
            command = [newer, "-c", request["loader"], *sys.argv[1:]]
            sys.exit(subprocess.run(command, input=json.dumps(request).encode()).returncode)
        sys.exit(
            "its python3 is older than 3.9. Install a newer one beside it, as `dnf install python3.12` does."
        )
    sys.dont_write_bytecode = True
    # In memory where there is such a place, so that a full disk can still be reported.
    in_memory = "/dev/shm" if Path("/dev/shm").is_dir() else None
    with tempfile.TemporaryDirectory(prefix="inferstack-", dir=in_memory) as folder:
        for name, text in request["agent"].items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_text(text, encoding="utf-8")
        sys.path.insert(0, folder)
        from inferstack.hosts.agent.main import main

        sys.exit(main(sys.argv[1], sys.argv[2], request))


if __name__ == "__main__":
    boot(globals()["request"])
