"""What the edge answers by itself, in the shapes of OpenAI's API."""

import json
from collections.abc import Sequence

from inferstack.edge.pools import ModelPool
from inferstack.edge.syntax import Section
from inferstack.spec.edge import Edge

MODEL_LISTS_FILE = "model-lists.map"
UNKNOWN_MODEL_FILE = "unknown-model.map"

_JSON = "content-type application/json"
_TYPES = {401: "authentication_error", 429: "rate_limit_error"}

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
    kind = _TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
    return _compact({"error": {"message": message, "type": kind, "param": None, "code": code}})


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


def from_map(status: int, file: str) -> str:
    """The start of a rule that answers with the caller's line in `file`."""
    return f"http-request return status {status} {_JSON} lf-string %[var(txn.key),map({file})]"


def one_model(json_name: str) -> str:
    return f"http-request return status 200 {_JSON} lf-string '{_compact(_model(json_name))}'"


def reply_files(edge: Edge, pools: Sequence[ModelPool]) -> dict[str, str]:
    """A key is told only of its own models. One that it may not use looks like one that is not there."""
    lists, unknown = [], []
    for name, key in edge.all_keys.items():
        models = [pool.served_name for pool in pools if key.may_use(pool.served_name)]
        message = f"This key has no such model. Its models are: {', '.join(models) or 'none'}."
        lists.append(f"{name} {_compact({'object': 'list', 'data': [_model(model) for model in models]})}\n")
        unknown.append(f"{name} {error_body(404, 'model_not_found', message)}\n")
    return {MODEL_LISTS_FILE: "".join(lists), UNKNOWN_MODEL_FILE: "".join(unknown)}


def _reply(status: int, code: str, message: str, *headers: str) -> str:
    body = error_body(status, code, message).replace("'", r"\u0027")
    return f"status {status} {_JSON} string '{body}'" + "".join(f" hdr {header}" for header in headers)


def _model(name: str) -> dict[str, object]:
    return {"id": name, "object": "model", "created": 0, "owned_by": "inferstack"}


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))
