"""SSH with a pinned host key. A connection is a map in the form that pulumi-command takes.

It refuses what that provider refuses, so that a check that passes means that the provider can log in.
"""

import contextlib
import io
import logging
import os
import socket
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import paramiko
from cryptography.hazmat.primitives import serialization

from inferstack.errors import Failure

Connection = Mapping[str, Any]

_DIAL_SECONDS = 15
_KEY_TYPES = (paramiko.Ed25519Key, paramiko.ECDSAKey, paramiko.RSAKey)

logging.getLogger("paramiko").addHandler(logging.NullHandler())  # it would print tracebacks


class Unreachable(Failure):
    """Trying again may help."""


class _Transport(paramiko.Transport):
    """Keeps the host key algorithms that the server offers, which paramiko does not tell."""

    offered_algorithms: tuple[str, ...] = ()

    def _really_parse_kex_init(self, message: paramiko.Message, ignore_first_byte: bool = False) -> Any:
        parsed = super()._really_parse_kex_init(message, ignore_first_byte)  # type: ignore[misc]
        if not ignore_first_byte:  # with it, the message is our own
            self.offered_algorithms = tuple(parsed["server_key_algo_list"])
        return parsed


def known_host_key(address: str, port: int) -> str | None:
    known = paramiko.HostKeys()
    with contextlib.suppress(OSError):
        # Line by line: paramiko would give up on the whole file at, say, @cert-authority.
        for line in (Path.home() / ".ssh" / "known_hosts").read_text(errors="replace").splitlines():
            with contextlib.suppress(paramiko.SSHException, paramiko.hostkeys.InvalidHostKey, ValueError):
                entry = (
                    None if line.startswith(("#", "@")) else paramiko.hostkeys.HostKeyEntry.from_line(line)
                )
                if entry:
                    for name in entry.hostnames:
                        known.add(name, entry.key.get_name(), entry.key)
    keys: Mapping[str, paramiko.PKey] = known.lookup(address if port == 22 else f"[{address}]:{port}") or {}
    return max(
        (f"{key.get_name()} {key.get_base64()}" for key in keys.values()), default=None, key=_preference
    )


def _preference(key: str) -> tuple[bool, bool]:
    return key.startswith("ssh-ed25519"), key.startswith("ecdsa")


@contextlib.contextmanager
def connected(connection: Connection) -> Iterator[paramiko.Transport]:
    address, port = connection["host"], int(connection.get("port", 22))
    seconds = connection.get("perDialTimeout") or _DIAL_SECONDS
    _require_live_agent()
    with contextlib.ExitStack() as stack:
        try:
            if connection.get("proxy"):
                bastion = stack.enter_context(connected(connection["proxy"]))
                link: Any = bastion.open_channel("direct-tcpip", (address, port), ("", 0), timeout=seconds)
            else:
                link = socket.create_connection((address, port), timeout=seconds)
            transport = stack.enter_context(_Transport(link))
            _verify(transport, connection, seconds)
            _log_in(transport, connection)
        except (OSError, EOFError, paramiko.SSHException) as error:
            cause = getattr(error, "strerror", None) or getattr(error, "text", None) or error
            raise Unreachable(f"{address} cannot be reached on port {port}: {cause}.") from None
        transport.set_keepalive(15)
        yield transport


def execute(transport: paramiko.Transport, command: str, stdin: str) -> tuple[int, str, str]:
    """The exit status, standard output and standard error. The status is -1 if the connection broke."""
    try:
        with transport.open_session(timeout=_DIAL_SECONDS) as channel:
            channel.exec_command(command)
            errors: list[bytes] = []
            reader = threading.Thread(target=lambda: errors.append(channel.makefile_stderr("rb").read()))
            reader.start()
            with contextlib.suppress(OSError):  # it ended without reading; its own words say why
                channel.sendall(stdin.encode())
                channel.shutdown_write()
            output = channel.makefile("rb").read()
            reader.join()
            texts = (each.decode(errors="replace") for each in (output, b"".join(errors)))
            return channel.recv_exit_status(), next(texts), next(texts)
    except (OSError, EOFError, paramiko.SSHException) as error:
        return -1, "", str(error)


def _require_live_agent() -> None:
    """The provider gives up at a dead socket, even where it has a private key."""
    path = os.environ.get("SSH_AUTH_SOCK")
    if not path:
        return
    with socket.socket(socket.AF_UNIX) as probe:
        try:
            probe.connect(path)
        except OSError as error:
            raise Failure(
                f"SSH_AUTH_SOCK names {path}, where no SSH agent answers ({error.strerror or error}). "
                "Run `unset SSH_AUTH_SOCK`, or point it at an agent that runs."
            ) from None


def _verify(transport: _Transport, connection: Connection, seconds: float) -> None:
    kind, _, pinned = (connection.get("hostKey") or "").partition(" ")
    if kind:
        kinds = ("rsa-sha2-512", "rsa-sha2-256") if kind == "ssh-rsa" else (kind,)
        options = transport.get_security_options()
        options.key_types = (*kinds, *(other for other in options.key_types if other not in kinds))
    transport.start_client(timeout=seconds)
    offered = transport.get_remote_server_key()
    if kind == "ssh-rsa" and kind not in transport.offered_algorithms:
        raise Failure(
            f"{connection['host']} is pinned by an RSA key. Pulumi's command provider checks one only with "
            "SHA-1, which this server does not offer. Put its ed25519 or ECDSA key in hostKey."
        )
    if kind and offered.get_base64() != pinned.split()[0]:
        raise Failure(
            f"{connection['host']} shows a host key that is not the pinned one: {offered.fingerprint}. "
            "If the machine was reinstalled, confirm that key and put it in hostKey."
        )


def _log_in(transport: paramiko.Transport, connection: Connection) -> None:
    """With the private key or else the agent: once the key is refused, the provider never asks the agent."""
    user, given = connection.get("user", "root"), connection.get("privateKey")
    with contextlib.closing(paramiko.Agent()) as agent:
        keys = [_private_key(given)] if given else agent.get_keys()
        for key in keys:
            with contextlib.suppress(paramiko.AuthenticationException):
                transport.auth_publickey(user, key)
                return
    if given:
        raise Failure(
            f"{connection['host']} refused inferstack:sshPrivateKey for user {user}. While that is set, the "
            "SSH agent is not asked: authorize this key there, or unset it and add every key to the agent."
        )
    tried = f"refused {len(keys)} SSH key(s)" if keys else "needs an SSH key"
    raise Failure(
        f"{connection['host']} {tried} for user {user}. "
        "Set the secret inferstack:sshPrivateKey, or add the key to your SSH agent."
    )


def _private_key(text: str) -> paramiko.PKey:
    with contextlib.suppress(ValueError, TypeError):  # the provider reads PKCS #8, and paramiko does not
        formats = serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH
        loaded = serialization.load_pem_private_key(text.encode(), None)
        text = loaded.private_bytes(*formats, serialization.NoEncryption()).decode()
    for key_type in _KEY_TYPES:
        with contextlib.suppress(paramiko.SSHException, ValueError, IndexError):
            return key_type.from_private_key(io.StringIO(text))
    raise Failure("The SSH private key cannot be read. A key with a passphrase belongs in your SSH agent.")
