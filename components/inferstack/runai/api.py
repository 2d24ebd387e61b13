"""Run:ai's REST API: tokens, retries, paging and errors."""

import base64
import json
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import requests
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from inferstack.errors import Failure
from inferstack.runai.values import Json

_TIMEOUT_SECONDS = (10, 60)
_PASSING = (429, 500, 502, 503, 504)
_RETRIES = 6
_PAGE = 500
_RENEW_EARLY_SECONDS = 60
_ASSUMED_TOKEN_SECONDS = 300
_LONGEST_PAUSE_SECONDS = 10
_LONGEST_REPLY_SHOWN = 600
_CREATE_SECONDS = 120


class NoAnswer(Failure):
    """No usable answer. The request may or may not have been acted on."""

    def __init__(self, message: str, retry_after_seconds: int = 0) -> None:
        super().__init__(message)
        self.retry_after_seconds = retry_after_seconds


class Rejected(Failure):
    """Run:ai said no."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


def polls(seconds: float) -> Iterator[float]:
    """Yield the time spent, at once and then after growing pauses, until `seconds` have passed."""
    start, pause = time.monotonic(), 0.25
    while True:
        yield time.monotonic() - start
        left = seconds - (time.monotonic() - start)
        if left <= 0:
            return
        time.sleep(min(pause, left))
        pause = min(pause * 1.5, _LONGEST_PAUSE_SECONDS)


class Api:
    """One tenant, as one client. `secrets` are tried in order, since the first may have been rotated."""

    def __init__(self, url: str, client_id: str, secrets: Sequence[str], *, patient: bool = True) -> None:
        self.url = url
        self.client_id = client_id
        self._secrets = tuple(secrets)
        self._token = ""
        self._renew_at = 0.0
        self._lock = threading.Lock()
        retry = Retry(
            total=_RETRIES if patient else 1,
            backoff_factor=0.5,
            backoff_jitter=0.25,
            status_forcelist=_PASSING,
            allowed_methods=("GET", "PATCH", "DELETE"),
            retry_after_max=60,
            raise_on_status=False,
            other=0,
        )
        self._session = requests.Session()
        self._session.mount(url, HTTPAdapter(max_retries=retry))
        for version in ("v1", "v2"):  # the only POSTs that are safe to repeat blindly
            repeating = HTTPAdapter(max_retries=retry.new(allowed_methods=("POST",)))
            self._session.mount(f"{url}/api/{version}/token", repeating)

    def token(self) -> str:
        with self._lock:
            if time.monotonic() >= self._renew_at:
                self._token, seconds = self._sign_in()
                self._renew_at = time.monotonic() + max(seconds - _RENEW_EARLY_SECONDS, seconds / 2)
            return self._token

    def call(self, method: str, path: str, body: Json | None = None, **query: Any) -> Any:
        for _ in range(2):
            headers = {"Authorization": f"Bearer {self.token()}"}
            reply = self._send(method, path, json=body, params=query, headers=headers)
            if reply.status_code != 401:
                break
            self._renew_at = 0  # it ended earlier than it said
        return self._read(reply, f"{method} {path}", body)

    def find(self, path: str, **query: Any) -> Json | None:
        try:
            return dict(self.call("GET", path, **query))
        except Rejected as error:
            if error.status == 404:
                return None
            raise

    def pages(self, path: str, key: str, **query: Any) -> Iterator[Json]:
        offset = 0
        while True:
            page = self.call("GET", path, limit=_PAGE, offset=offset, **query)
            yield from page.get(key) or ()
            following = int(page.get("next") or 0)
            if following <= offset:
                return
            offset = following

    def delete(self, path: str) -> None:
        try:
            self.call("DELETE", path)
        except Rejected as error:
            if error.status != 404:
                raise

    def create_once(self, path: str, body: Json, look_up: Callable[[], Json | None]) -> Json:
        """The API has no idempotency key, so every attempt first asks `look_up` whether the thing exists."""
        doubt: Failure | None = None
        for _ in polls(_CREATE_SECONDS):
            try:
                return look_up() or dict(self.call("POST", path, body))
            except NoAnswer as error:
                doubt = error
                time.sleep(error.retry_after_seconds)
            except Rejected as error:
                # A duplicate of our own lost request, which the listing has yet to show.
                if doubt is None or not _says_duplicate(error):
                    raise
                doubt = error
        raise NoAnswer(f"{doubt}\n  Run `up` again: it takes over anything that this attempt made.")

    def _sign_in(self) -> tuple[str, float]:
        for secret in self._secrets:
            form = {"grant_type": "client_credentials", "client_id": self.client_id, "client_secret": secret}
            reply = self._send("POST", "/api/v2/token", data=form)
            if reply.status_code in (404, 405):  # before 2.24
                body = {"grantType": "client_credentials", "clientID": self.client_id, "clientSecret": secret}
                reply = self._send("POST", "/api/v1/token", json=body)
            if reply.status_code in (400, 401):
                continue
            grant = self._read(reply, "a token request")
            token = grant.get("access_token") or grant.get("accessToken")
            if not token:
                raise Rejected(f"{self.url} answered a token request without a token.")
            return token, grant.get("expires_in") or grant.get("expiresIn") or _seconds_left(token)
        raise Rejected(
            f"Run:ai at {self.url} does not accept the client secret for {self.client_id}.\n"
            "  Check clientId, and set inferstack:runaiClientSecret or RUNAI_CLIENT_SECRET to its "
            "current secret.",
            401,
        )

    def _send(self, method: str, path: str, **options: Any) -> requests.Response:
        try:
            # A redirect leads to a sign-in page at best, and at worst takes the secret elsewhere.
            return self._session.request(
                method, self.url + path, timeout=_TIMEOUT_SECONDS, allow_redirects=False, **options
            )
        except requests.RequestException as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise Rejected(
                    f"The certificate of {self.url} is not trusted.\n"
                    "  Point REQUESTS_CA_BUNDLE at a file with your certificate authority."
                ) from None
            raise NoAnswer(f"Run:ai at {self.url} did not answer ({type(error).__name__}).") from None

    def _read(self, reply: requests.Response, asked: str, body: Json | None = None) -> Any:
        status = reply.status_code
        if status < 300:
            try:
                return reply.json() if reply.content else {}
            except ValueError:
                raise Rejected(
                    f"{self.url} did not answer {asked} with JSON. Is it a Run:ai tenant?"
                ) from None
        said = _complaint(reply)
        pairs = (body or {}).get("spec", {}).get("keyValuePairs", ())
        for secret in filter(None, (*self._secrets, self._token, *(pair["value"] for pair in pairs))):
            said = said.replace(secret, "[secret]")
        message = f"Run:ai answered {asked} with HTTP {status}: {said[:_LONGEST_REPLY_SHOWN]}"
        if status == 429 or status >= 500:
            pause = reply.headers.get("Retry-After", "")
            raise NoAnswer(message, min(int(pause), 60) if pause.isdecimal() else 0)
        if status == 403:
            message += (
                f"\n  Give {self.client_id} an access rule in the project's scope that covers inference and "
                "training workloads, data sources and credentials."
            )
        raise Rejected(message, status)


def _says_duplicate(error: Rejected) -> bool:
    return error.status == 409 or (error.status == 400 and "exist" in str(error).lower())


def _complaint(reply: requests.Response) -> str:
    try:
        error = reply.json()
    except ValueError:
        error = None
    if not isinstance(error, Mapping):
        return reply.reason or "no reason given"
    issues = [
        f"{issue.get('field')}: {issue.get('details')}" for issue in error.get("complianceIssues") or ()
    ]
    parts = [error.get(key) for key in ("message", "details", "error_description")]
    return "; ".join(str(part) for part in (*parts, *issues) if part) or reply.reason


def _seconds_left(token: str) -> float:
    try:
        claims = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
        return float(claims["exp"]) - time.time()
    except (IndexError, KeyError, TypeError, ValueError):
        return _ASSUMED_TOKEN_SECONDS
