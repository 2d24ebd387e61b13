"""Calls the endpoint as a client would, from this machine."""

import contextlib
import socket
import ssl
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal
from urllib.parse import urlsplit

from requests.adapters import HTTPAdapter
from requests.utils import DEFAULT_CA_BUNDLE_PATH

from inferstack.errors import Failure
from inferstack.tasks import Task
from inferstack.verify.completion import direct_session, require_token

_CONNECT_SECONDS, _ANSWER_SECONDS = 3, 15
_UNKNOWN_ISSUER = (2, 18, 19, 20, 21)
"""OpenSSL's codes."""

Call = tuple[str, Task, str]
"""A model, its task, and a key."""


@dataclass(frozen=True)
class UrlTrial:
    outcome: Literal["works", "broken", "silent", "untried"]
    remark: str = ""


def try_url(url: str, address: str, trusted: Sequence[str], call: Call | None) -> UrlTrial:
    """`address` is tried where the name leads nowhere yet. `trusted` are certificates beside the system's."""
    parts = urlsplit(url)
    name, port = parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
    trial = UrlTrial("silent", f"{url} cannot be reached from here, so it was not tried.")
    for place in dict.fromkeys(filter(None, [name, address])):
        try:
            socket.create_connection((place, port), _CONNECT_SECONDS).close()
        except ConnectionRefusedError:
            trial = UrlTrial("broken", f"{url} refuses connections at {place}.")
            continue
        except OSError:
            continue
        found = _ask(url, place, port, trusted, call)
        if place != name and found.outcome == "works":
            return UrlTrial(
                "works",
                f"{url} answers at {place}, but its name does not lead there from here. {found.remark}",
            )
        return found
    return trial


def _ask(url: str, place: str, port: int, trusted: Sequence[str], call: Call | None) -> UrlTrial:
    parts, doubt = urlsplit(url), ""
    context = _trusting(trusted)
    try:
        if parts.scheme == "https":
            context, doubt = _handshake(place, port, parts.hostname or "", context)
        with direct_session() as session:
            session.headers["Host"] = parts.netloc
            session.mount("https://", _Adapter(context, parts.hostname or ""))
            base = f"{parts.scheme}://{f'[{place}]' if ':' in place else place}:{port}"
            # The key goes only to what has answered as the edge does.
            reply = session.get(f"{base}/v1/models", timeout=_ANSWER_SECONDS, allow_redirects=False)
            if reply.status_code != 401 or "invalid_api_key" not in reply.text:
                said = f"{url} answers HTTP {reply.status_code}, and that is not the edge's answer."
                guarded = reply.status_code in (401, 403) or (reply.is_redirect and parts.scheme == "https")
                return (
                    UrlTrial("untried", f"{said} It was not tried further.")
                    if guarded
                    else UrlTrial("broken", said)
                )
            if call and not doubt:
                require_token(base, call[0], call[1], key=call[2], session=session)
    except ssl.SSLCertVerificationError as error:
        return UrlTrial("broken", f"Clients will reject the certificate of {url}: {error.verify_message}")
    except OSError as error:
        return UrlTrial("broken", f"{url} does not answer ({type(error).__name__}).")
    except Failure as failure:
        return UrlTrial("broken", f"At {url}, {failure}")
    return UrlTrial("works", doubt and f"{url} leads to the edge. {doubt}")


def _trusting(certificates: Sequence[str]) -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.load_verify_locations(DEFAULT_CA_BUNDLE_PATH)
    context.verify_flags = context.verify_flags & ~ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
    for text in certificates:
        with contextlib.suppress(ssl.SSLError):
            context.load_verify_locations(cadata=text)
    return context


def _handshake(place: str, port: int, name: str, context: ssl.SSLContext) -> tuple[ssl.SSLContext, str]:
    """A context that accepts it, and any doubt. A private issuer is no fault, but a wrong name is."""

    def shake(using: ssl.SSLContext) -> bytes:
        with (
            socket.create_connection((place, port), _ANSWER_SECONDS) as plain,
            using.wrap_socket(plain, server_hostname=name) as secure,
        ):
            return secure.getpeercert(binary_form=True) or b""

    try:
        shake(context)
    except ssl.SSLCertVerificationError as error:
        if error.verify_code not in _UNKNOWN_ISSUER:
            raise
    else:
        return context, ""
    blind = ssl.create_default_context()
    blind.check_hostname, blind.verify_mode = False, ssl.CERT_NONE
    context = _trusting([ssl.DER_cert_to_PEM_cert(shake(blind))])
    shake(context)
    return (
        context,
        "Its certificate's issuer is not trusted here, so no key was sent and no token was asked for.",
    )


class _Adapter(HTTPAdapter):
    """Checks the URL's name, at whichever address."""

    def __init__(self, context: ssl.SSLContext, name: str) -> None:
        self._checks: dict[str, Any] = {"ssl_context": context, "server_hostname": name}
        super().__init__()

    def init_poolmanager(self, *args: Any, **kwargs: Any) -> None:
        super().init_poolmanager(*args, **kwargs | self._checks)
