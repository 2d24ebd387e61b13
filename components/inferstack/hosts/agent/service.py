"""One supervised process. Its folder has `staged/`, what it should run, and `active/`, what it does."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from inferstack.engines.scripts.rank import OWNER_HEADER
from inferstack.errors import Failure
from inferstack.hosts.agent import boot
from inferstack.hosts.agent.loopback import call
from inferstack.hosts.scripts import run_service
from inferstack.toolchain.cache import short_digest, write_file
from inferstack.toolchain.programs import run

MARK_FILE = "owner.json"
"""In a stack's folder."""
_SUPERVISOR_MARKER = "INFERSTACK_SUPERVISOR"
_INHERITED = ("HOME", "LANG", "LD_LIBRARY_PATH", "LOGNAME", "PATH", "USER")
_LOG_TAIL_BYTES = 512 * 1024


def home() -> Path:
    chosen = os.environ.get("INFERSTACK_HOME")
    return Path(chosen or Path.home() / ".local" / "share" / "inferstack").resolve()


def all_services() -> Iterator[Service]:
    """Those of every stack of this user."""
    return (Service(found.parent) for found in sorted(home().glob("*/*/*/staged")))


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_text(encoding="utf-8"))
    except FileNotFoundError:
        return None


def port_problem(address: str, port: int) -> str | None:
    with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((address, port))
        except OSError as error:
            return f"port {port} on {address} cannot be used: {error.strerror}"
    return None


def inherited_environment() -> dict[str, str]:
    """What a service gets of the login's."""
    return {name: os.environ[name] for name in _INHERITED if name in os.environ}


def _parent_of(pid: int) -> int:
    """A container may have no `ps`, and macOS has no /proc."""
    if Path("/proc/self/stat").exists():
        return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
    return int(run(["ps", "-o", "ppid=", "-p", str(pid)]))


class Service:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.name = "/".join(folder.parts[-3:])

    @property
    def staged(self) -> Any:
        return read_json(self.folder / "staged" / "service.json")

    @property
    def active(self) -> Any:
        return read_json(self.folder / "active" / "service.json")

    @property
    def running(self) -> bool:
        return bool(self._supervisors())

    @property
    def ready(self) -> bool:
        """Of a rank: whether it is in service."""
        port = (self.active or {}).get("env", {}).get("INFERSTACK_HEALTH_PORT")
        owner = read_json(self.folder.parents[1] / MARK_FILE)
        headers = {OWNER_HEADER: owner["id"]} if owner else {}
        return bool(port) and self.running and call(int(port), "/ready", headers=headers)[0] == 200

    def stage(
        self, settings: dict[str, Any], files: Mapping[str, str], how: dict[str, Any], scripts: list[Path]
    ) -> None:
        """`settings` and `files` make the revision. `how` and `scripts` may change without a restart."""
        revision = hashlib.sha256(json.dumps([settings, files], sort_keys=True).encode()).hexdigest()[:16]
        # Short, because Ray and vLLM put sockets there.
        scratch = f"/tmp/inferstack-{short_digest(str(self.folder))}"
        service = {**settings, **how, "revision": revision, "scratch": scratch}
        staged = self.folder / "staged"
        shutil.rmtree(staged, ignore_errors=True)
        for script in (Path(run_service.__file__), *scripts):
            write_file(staged / script.name, script.read_text(encoding="utf-8"))
        for name, text in files.items():
            write_file(staged / name, text)
        if settings.get("check"):
            run(settings["check"], cwd=staged)
        # The scripts need no package, and an environment in a checkout can move or be deleted.
        python = shlex.quote(os.path.realpath(service["python"]))
        write_file(self.folder / "python", f'#!/bin/sh\nexec {python} "$@"\n', 0o700)
        write_file(staged / "service.json", json.dumps(service))

    def outdate(self) -> None:
        """The next rollout restarts it."""
        write_file(self.folder / "active" / "service.json", json.dumps({**self.active, "revision": ""}))

    def start(self, extra_env: Mapping[str, str]) -> None:
        """Run what is staged. A running proxy reloads; anything else must have been stopped."""
        service, active = self.staged, self.active
        reloading = self.running and active["command"] == service["command"] and "check" in service
        if reloading and active["revision"] == service["revision"]:
            return
        if not reloading:
            self.stop()
        held = [port for _, port in active["listens"]] if reloading else []
        for address, port in service["listens"]:
            problem = port not in held and port_problem(address, port)
            if problem:
                raise Failure(f"{problem}.")
        self._copy_staged({**service, "env": {**service["env"], **extra_env}})
        if reloading:
            self._reload()
        else:
            self._launch(service)

    def stop(self) -> None:
        active = self.active
        if active and active["startAtBoot"]:
            boot.disable(self.name)
        for pid in self._supervisors():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)
        deadline = time.monotonic() + (active["stopSeconds"] if active else 0) + 10
        while self.running and time.monotonic() < deadline:
            time.sleep(0.2)
        for pid in self._supervisors():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        run_service.kill_leftovers(self.folder)
        if active:
            shutil.rmtree(active["scratch"], ignore_errors=True)
        shutil.rmtree(self.folder / "active", ignore_errors=True)

    def remove(self) -> None:
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    def log(self) -> str:
        with contextlib.suppress(FileNotFoundError), (self.folder / "service.log").open("rb") as log:
            log.seek(max(0, os.fstat(log.fileno()).st_size - _LOG_TAIL_BYTES))
            return log.read().decode(errors="replace")
        return ""

    def last_logged(self, words: str) -> str:
        with (
            contextlib.suppress(FileNotFoundError),
            (self.folder / "service.log").open(errors="replace") as log,
        ):
            return "".join([line for line in log if words in line][-1:])
        return ""

    def _supervisors(self) -> list[int]:
        return run_service.marked_processes(_SUPERVISOR_MARKER, self.folder)

    def _copy_staged(self, service: dict[str, Any]) -> None:
        """File by file: the folder is a running proxy's working directory."""
        active = self.folder / "active"
        names = {path.name for path in (self.folder / "staged").iterdir()}
        for name in names - {"service.json"}:
            write_file(active / name, (self.folder / "staged" / name).read_text(encoding="utf-8"))
        write_file(active / "service.json", json.dumps(service))
        for path in active.iterdir():
            if path.name not in names:
                path.unlink()

    def _reload(self) -> None:
        # Only HAProxy's master, which is supervisord's child, takes the signal.
        before = run_service.marked_processes(run_service.MARKER, self.folder)
        for pid in before:
            with contextlib.suppress(Failure, OSError):  # it has just ended
                if _parent_of(pid) in self._supervisors():
                    os.kill(pid, signal.SIGUSR2)
        for _ in range(100):
            if set(run_service.marked_processes(run_service.MARKER, self.folder)) - set(before):
                return
            time.sleep(0.1)
        self.stop()
        self.start({})

    def _launch(self, service: dict[str, Any]) -> None:
        (self.folder / "starts").unlink(missing_ok=True)
        with contextlib.suppress(FileNotFoundError):
            (self.folder / "service.log").replace(self.folder / "previous.log")
        write_file(self.folder / "supervisord.conf", self._supervisor_config(service))
        env = {**inherited_environment(), _SUPERVISOR_MARKER: str(self.folder)}
        command = [service["python"], "-m", "supervisor.supervisord", "-c", "supervisord.conf"]
        managed = service["startAtBoot"] and boot.enable(
            self.name, self.folder, command, env, service["stopSeconds"]
        )
        if not managed:
            with (self.folder / "service.log").open("ab") as log:
                subprocess.Popen(
                    command,
                    cwd=self.folder,
                    env=env,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=log,
                    start_new_session=True,
                )
        for _ in range(600):
            if run_service.start_times(self.folder):
                return
            time.sleep(0.1)
        raise Failure(f"supervisord did not start {self.name}:\n{self.log()[-1000:]}")

    def _supervisor_config(self, service: dict[str, Any]) -> str:
        # Paths are relative, because supervisord reads `;` and `%` in them as its own syntax.
        return f"""\
[supervisord]
nodaemon=true
silent=true
logfile=supervisord.log
logfile_maxbytes=1MB
logfile_backups=1
pidfile=supervisord.pid
childlogdir=.

[program:service]
command=./python -I active/run_service.py
autorestart=true
startsecs=0
stopwaitsecs={service["stopSeconds"]}
redirect_stderr=true
stdout_logfile=service.log
stdout_logfile_maxbytes=50MB
stdout_logfile_backups=2
"""
