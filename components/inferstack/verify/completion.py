"""One real request, of the kind that a model is for."""

import functools
import operator

import requests

from inferstack.errors import Failure
from inferstack.tasks import PROBES, Task

_LONGEST_REPLY_SHOWN = 500


def direct_session() -> requests.Session:
    """A session for addresses that we planned or forwarded, which no ambient proxy can reach."""
    session = requests.Session()
    session.trust_env = False
    return session


def require_token(
    base_url: str,
    model: str,
    task: Task = "generate",
    *,
    key: str | None = None,
    session: requests.Session | None = None,
    timeout_seconds: float = 60,
) -> None:
    """Raise `Failure`, with the server's own words, unless `model` does its task at `base_url`."""
    probe = PROBES[task]
    try:
        reply = (session or direct_session()).post(
            base_url + probe.path,
            json={"model": model, **probe.body},
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=(10, timeout_seconds),
        )
    except requests.Timeout:
        raise Failure(f"{model} gave no {probe.gives} within {timeout_seconds:.0f} s.") from None
    except requests.exceptions.SSLError as error:
        raise Failure(f"TLS to {model} failed: {error}") from None
    except requests.RequestException as error:
        raise Failure(f"{model} did not answer ({type(error).__name__}).") from None
    try:
        generated = reply.ok and functools.reduce(operator.getitem, probe.proof, reply.json())
    except (ValueError, LookupError, TypeError):
        generated = False
    if not generated:
        said = reply.text[:_LONGEST_REPLY_SHOWN].strip()
        raise Failure(f"{model} generated no {probe.gives}: HTTP {reply.status_code} {said}")
