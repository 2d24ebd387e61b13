"""The backend for whatever goes to no pool: the lists of models, and the reason for a refusal."""

import hashlib
from collections.abc import Callable, Sequence

from inferstack.edge import replies
from inferstack.edge.models import ServedModel, json_text
from inferstack.edge.replies import compact, error_body, from_map, refuse
from inferstack.edge.routes import ROUTES, SIMPLE_ROUTE
from inferstack.edge.syntax import Section, map_file
from inferstack.spec.edge import Edge

NAMES_FILE = "names.map"
GRANTS_FILE = "grants.list"
GRANTED = f"acl granted var(txn.key),concat(/,txn.model) -m str -f {GRANTS_FILE}"
HEALTH = (
    "acl health path /health /",
    "http-request set-log-level silent if METH_GET health",
    "http-request return status 503 hdr Connection close if METH_GET health { stopping }",
    "http-request return status 200 content-type text/plain string ok hdr Connection close"
    " if METH_GET health",
)
"""It says that the edge runs, and nothing of what is behind it."""
NOT_STORED = (
    "Responses are not stored, because the next request may go to another replica. "
    "Send the whole conversation as input, without previous_response_id, conversation or background."
)

_LISTS_FILE = "model-lists.map"
_OLLAMA_LISTS_FILE = "ollama-lists.map"
_HEX_NAMES_FILE = "hex-names.map"
_WRONG_ROUTE_FILE = "wrong-route.map"
_OLLAMA_MODELS_FILE = "ollama-models.list"
_VERSION_FILE = "ollama-version.map"
_NEVER = "2999-01-01T00:00:00Z"


def own_answers(edge: Edge, models: Sequence[ServedModel]) -> Section:
    routes = ", ".join(path for path in ROUTES if any(path in model.routes for model in models))
    unknown_model = from_map(404, replies.UNKNOWN_MODEL_FILE)
    section = Section(files=_files(edge, models))
    section.add(
        "backend edge",
        *HEALTH,
        GRANTED,
        "acl list path /v1/models /v1/models/",
        "acl lookup path_beg /v1/models/",
        "http-request set-var(txn.route) str(/v1/models) if METH_GET list || METH_GET lookup",
        from_map(200, _LISTS_FILE) + " if METH_GET list",
        f"http-request set-var(txn.model) path,bytes(11),url_dec,hex,map({_HEX_NAMES_FILE})"
        " if METH_GET lookup",
        replies.answer(_listed(f"%[var(txn.model),map({NAMES_FILE})]")) + " if METH_GET lookup granted",
        f"{unknown_model} if METH_GET lookup",
    )
    section.include(_ollama_answers(edge, models))
    section.add(
        refuse(404, "responses_not_stored", NOT_STORED) + " if { path_beg /v1/responses/ /v1/conversations }",
        refuse(404, "unknown_url", f"No such route. GET /v1/models, or POST to one of: {routes}.")
        + " unless { var(txn.route) -m found }",
        refuse(405, "method_not_allowed", "This route takes POST.", "Allow POST") + " unless METH_POST",
        refuse(404, "unknown_url", "Ollama does not serve this model. Call it under /v1.")
        + " if granted { var(txn.route) -m beg /api/ }"
        + f" !{{ var(txn.model) -m str -f {_OLLAMA_MODELS_FILE} }}",
        from_map(400, _WRONG_ROUTE_FILE, "txn.model") + " if granted",
        f"{unknown_model} if {{ var(txn.model) -m found }}",
        refuse(400, "invalid_body", "The body must be one JSON object, with at most one string named model.")
        + " unless { var(req.fields) -m found }",
        refuse(400, "missing_model", "The body names no model. GET /v1/models lists them.")
        + r" if { var(req.fields) -m beg \n }"
        + f" !{{ var(txn.route) -m str {SIMPLE_ROUTE} }}",
        unknown_model,
    )
    return section


def _files(edge: Edge, models: Sequence[ServedModel]) -> dict[str, str]:
    """A key is told only of its own models. One that it may not use looks like one that is not there."""

    def unknown(own: list[ServedModel]) -> str:
        names = ", ".join(model.name for model in own) or "none"
        return error_body(404, "model_not_found", f"This key has no such model. Its models are: {names}.")

    def wrong_route(model: ServedModel) -> str:
        message = f"The task of {model.name} is {model.task}. It takes only: {', '.join(model.routes)}."
        return error_body(400, "wrong_task", message)

    grants = (f"{name}/{m.id}\n" for name, key in edge.all_keys.items() for m in models if m.allowed(key))
    return {
        _LISTS_FILE: _by_key(
            edge, models, lambda own: compact({"object": "list", "data": [_listed(m.name) for m in own]})
        ),
        replies.UNKNOWN_MODEL_FILE: _by_key(edge, models, unknown),
        GRANTS_FILE: "".join(grants),
        _OLLAMA_MODELS_FILE: "".join(f"{model.id}\n" for model in models if model.pool.has_ollama),
        NAMES_FILE: map_file({model.id: json_text(model.name) for model in models}),
        _HEX_NAMES_FILE: map_file({model.name.encode().hex().upper(): model.id for model in models}),
        _WRONG_ROUTE_FILE: map_file({model.id: wrong_route(model) for model in models}),
    }


def _by_key(edge: Edge, models: Sequence[ServedModel], line: Callable[[list[ServedModel]], str]) -> str:
    return map_file(
        {name: line([m for m in models if m.allowed(key)]) for name, key in edge.all_keys.items()}
    )


def _listed(name: str) -> dict[str, object]:
    return {"id": name, "object": "model", "created": 0, "owned_by": "inferstack"}


def _ollama_answers(edge: Edge, models: Sequence[ServedModel]) -> Section:
    """Every model stays loaded, so one list answers both `tags` and `ps`."""
    own = [model for model in models if model.pool.has_ollama]
    running = (it.engine_version for model in own for it in model.pool.backends if it.engine == "ollama")
    version = next(running, "") or "0.0.0"
    return Section(
        [
            "http-request set-var(txn.route) path if METH_GET { path /api/tags /api/ps /api/version }",
            from_map(200, _OLLAMA_LISTS_FILE) + " if METH_GET { path /api/tags /api/ps }",
            from_map(200, _VERSION_FILE, "txn.route") + " if METH_GET { path /api/version }",
        ],
        {
            _OLLAMA_LISTS_FILE: _by_key(
                edge, own, lambda listed: compact({"models": list(map(_tag, listed))})
            ),
            _VERSION_FILE: map_file({"/api/version": compact({"version": version})}),
        },
    )


def _tag(model: ServedModel) -> dict[str, object]:
    """The edge does not know the weights, so the digest is that of the name."""
    return {
        "name": model.name,
        "model": model.name,
        "digest": hashlib.sha256(model.engine_name.encode()).hexdigest(),
        "size": 0,
        "modified_at": "1970-01-01T00:00:00Z",
        "expires_at": _NEVER,
        "context_length": model.pool.backends[0].context_tokens or 0,
        "details": {"format": "gguf"},
    }
