"""HTTP to a port on this host."""

from __future__ import annotations

import http.client
import json
from collections.abc import Mapping


def call(
    port: int,
    path: str,
    body: object = None,
    *,
    timeout: float = 10,
    method: str = "",
    headers: Mapping[str, str] | None = None,
) -> tuple[int, str]:
    """The status is 0 where there was no answer."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=timeout)
    try:
        text = json.dumps(body) if body else None
        connection.request(
            method or ("POST" if body else "GET"),
            path,
            text,
            {"Content-Type": "application/json", **(headers or {})},
        )
        reply = connection.getresponse()
        return reply.status, reply.read().decode(errors="replace")
    except (OSError, http.client.HTTPException) as error:
        return 0, str(error)
    finally:
        connection.close()
