"""Runs the agent on a host: as a child process on this one, over SSH on any other."""

import contextlib
import json
import shlex
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from inferstack.errors import Failure
from inferstack.hosts.agent import FAILED
from inferstack.spec.hosts import Host, HostsTarget, SshServer

if TYPE_CHECKING:
    import paramiko

_PACKAGE = Path(__file__).parents[1]
_LOADER = 'import json,sys;request=json.loads(sys.stdin.buffer.read());exec(request["bootstrap"])'
_AGENT_FILES = (
    "errors.py",
    "ownership.py",
    "versions.py",
    "engines/scripts/*.py",
    "hosts/agent/*.py",
    *(f"hosts/scripts/{name}.py" for name in ("run_service", "start_cuda", "try_gpus")),
    *(
        f"toolchain/{name}.py"
        for name in ("cache", "conda", "download", "haproxy", "ollama", "programs", "uv")
    ),
    "toolchain/vllm*",
)

Item = TypeVar("Item")
Answer = TypeVar("Answer")


def shell_line(verb: str, description: str) -> str:
    return shlex.join(["python3", "-c", _LOADER, verb, description])


def standard_input(request: Mapping[str, Any]) -> str:
    """The agent itself travels with the request, secrets included, so none of it is in a command line."""
    return json.dumps({**request, **_agent()}, sort_keys=True)


@cache
def _agent() -> dict[str, Any]:
    found = (path for pattern in _AGENT_FILES for path in _PACKAGE.glob(pattern))
    files = {f"inferstack/{path.relative_to(_PACKAGE).as_posix()}": path.read_text() for path in found}
    for package in ("", "engines/", "hosts/", "hosts/scripts/", "toolchain/"):
        files[f"inferstack/{package}__init__.py"] = ""
    return {
        "agent": files,
        "loader": _LOADER,
        "bootstrap": (_PACKAGE / "hosts/scripts/bootstrap.py").read_text(),
    }


def ssh_connection(target: HostsTarget, host: Host) -> dict[str, Any] | None:
    """Without the private key. None for this machine."""
    if host.is_local:
        return None
    bastion = {"proxy": _server(target, target.bastion)} if target.bastion else {}
    return {**_server(target, host), **bastion}


def how_to_get_host_key(server: Mapping[str, Any]) -> str:
    scan = f"ssh-keyscan -t ed25519 -p {server['port']} {server['host']}"
    return f"Get it with `{scan}`, and confirm it with the machine's provider."


def with_private_key(connection: Mapping[str, Any], key: Any) -> dict[str, Any]:
    keyed = {**connection, "privateKey": key} if key is not None else dict(connection)
    return {**keyed, "proxy": with_private_key(keyed["proxy"], key)} if "proxy" in keyed else keyed


def _server(target: HostsTarget, server: SshServer) -> dict[str, Any]:
    host_key = server.host_key
    if not host_key:
        from inferstack.ssh import known_host_key

        host_key = known_host_key(server.address, server.port or 22)
    described = {"host": server.address, "port": server.port or 22, "user": server.user or target.user}
    return {**described, "hostKey": host_key} if host_key else described


def on_each(work: Callable[[Item], Answer], items: Iterable[Item]) -> list[Answer]:
    """All at once. If any fails, the rest still finish, and the failure names every one."""
    with ThreadPoolExecutor(max_workers=64) as pool:
        futures = [pool.submit(work, item) for item in items]
    failures = [str(future.exception()) for future in futures if isinstance(future.exception(), Failure)]
    if failures:
        raise Failure("\n".join(dict.fromkeys(failures)))
    return [future.result() for future in futures]


class Channel:
    """To one host. An SSH connection is opened on first use, and again if it breaks."""

    def __init__(self, connection: Mapping[str, Any] | None, private_key: str | None = None) -> None:
        self.connection = connection and with_private_key(connection, private_key)
        self._open = contextlib.ExitStack()
        self._transport: paramiko.Transport | None = None
        self._dialling = threading.Lock()
        self._sessions = threading.Semaphore(8)  # sshd allows 10 on one connection

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._open.close()

    def transport(self) -> "paramiko.Transport":
        from inferstack.ssh import connected

        assert self.connection
        for server in filter(None, (self.connection.get("proxy"), self.connection)):
            if not server.get("hostKey"):
                raise Failure(
                    f"{server['host']} has no hostKey and is not in ~/.ssh/known_hosts. "
                    + how_to_get_host_key(server)
                )
        with self._dialling:
            if not (self._transport and self._transport.is_active()):
                self._transport = self._open.enter_context(connected(self.connection))
            return self._transport

    def ask(self, verb: str, description: str, **request: Any) -> Any:
        stdin = standard_input(request)
        if self.connection:
            from inferstack.ssh import execute

            with self._sessions:
                status, output, errors = execute(self.transport(), shell_line(verb, description), stdin)
        else:
            command = [sys.executable, "-I", "-c", _LOADER, verb, description]
            done = subprocess.run(command, input=stdin, capture_output=True, text=True, check=False)
            status, output, errors = done.returncode, done.stdout, done.stderr
        if status:
            raise Failure(self._cause(status, errors))
        sys.stderr.writelines(f"{line}\n" for line in errors.splitlines() if line.startswith("inferstack: "))
        # A login script may have printed something first.
        answers = [line for line in output.splitlines() if line.startswith("{")]
        return json.loads(answers[-1]) if answers else None

    def _cause(self, status: int, errors: str) -> str:
        host = self.connection["host"] if self.connection else "localhost"
        if f"{FAILED} on " in errors:
            return errors.partition(f"{FAILED} on ")[2].strip()
        if status == -1:
            return f"{host}: the SSH connection broke. {errors}".strip()
        if status == 127:
            return f"{host}: it has no python3. Run `apt-get install python3` or `dnf install python3` there."
        return f"{host}: {' '.join(errors.strip().splitlines()[-3:])}"
