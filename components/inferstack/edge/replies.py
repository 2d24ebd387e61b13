"""What the edge answers by itself, in a shape that OpenAI's and Anthropic's clients both read."""

import json

from inferstack.edge.syntax import Section

UNKNOWN_MODEL_FILE = "unknown-model.map"

_JSON = "content-type application/json"
_TYPES = {
    401: "authentication_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}

# Failures that HAProxy finds itself.
_FAILURES = (
    (400, "bad_request", "The request is not valid HTTP."),
    (408, "request_timeout", "The request did not arrive in time."),
    (500, "internal_error", "The edge failed to handle the request."),
    (502, "bad_gateway", "The replica stopped before it answered."),
    (503, "model_unavailable", "No replica of this model is free to take the request."),
    (504, "gateway_timeout", "The replica sent nothing for too long."),
)


def error_body(status: int, code: str, message: str) -> str:
    kind = _TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
    return compact(
        {"type": "error", "error": {"message": message, "type": kind, "param": None, "code": code}}
    )


def refuse(status: int, code: str, message: str, *headers: str) -> str:
    """The start of a rule; its condition follows. `message` is our own text, never a user's."""
    return f"http-request return {_reply(status, code, message, *headers)}"


def hand_over(name: str, condition: str) -> str:
    """For the public port, whose answers HAProxy counts only in a backend. No further rule of it runs."""
    return f"http-request allow if {condition} {{ str(edge:{name}),set-var(req.refusal) -m found }}"


def own_backend(name: str, rules: list[str], *conditions: str) -> Section:
    lines = [hand_over(name, condition) for condition in conditions]
    return Section(lines, backends=[f"backend edge:{name}", *rules])


def refuse_early(status: int, code: str, message: str, *headers: str, when: str) -> Section:
    return own_backend(code, [refuse(status, code, message, *headers)], when)


def failure_replies() -> list[str]:
    return [
        f"http-error {_reply(status, code, message, *['Retry-After 5'] * (status == 503))}"
        for status, code, message in _FAILURES
    ]


def from_map(status: int, file: str, variable: str = "txn.key") -> str:
    """The start of a rule that answers with a line of `file`, by default the caller's."""
    return f"http-request return status {status} {_JSON} lf-string %[var({variable}),map({file})]"


def answer(document: object) -> str:
    """The start of a rule that answers with our own JSON, in which `%[...]` is filled in."""
    return f"http-request return status 200 {_JSON} lf-string '{compact(document)}'"


def _reply(status: int, code: str, message: str, *headers: str) -> str:
    body = error_body(status, code, message).replace("'", r"\u0027")
    return f"status {status} {_JSON} string '{body}'" + "".join(f" hdr {header}" for header in headers)


def compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))
