"""Whether a port of another machine can be reached."""

from __future__ import annotations

import socket

_SECONDS = 8


def why_unreachable(address: str, port: int, *, refusal_will_do: bool = False) -> str | None:
    try:
        socket.create_connection((address, port), timeout=_SECONDS).close()
    except OSError as error:
        if not (refusal_will_do and isinstance(error, ConnectionRefusedError)):
            return error.strerror or str(error)
    return None
