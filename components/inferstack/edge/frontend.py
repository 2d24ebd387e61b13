"""The public port: who is calling, which route and which model."""

from collections.abc import Sequence

from inferstack.edge import body, metering
from inferstack.edge.addresses import host_and_port
from inferstack.edge.answers import HEALTH, NAMES_FILE, NOT_STORED
from inferstack.edge.limits import key_limits
from inferstack.edge.models import ServedModel
from inferstack.edge.replies import own_backend, refuse, refuse_early
from inferstack.edge.routes import ROUTES, SIMPLE_ROUTE
from inferstack.edge.secret_files import CERTIFICATE_FILE, KEYS_FILE, uses_tls
from inferstack.edge.syntax import Section, map_file
from inferstack.edge.uploads import upload_limits
from inferstack.edge.values import Site
from inferstack.spec.edge import Edge

POOLS_FILE = "pools.map"
"""By model and route."""
_ROUTES_FILE = "routes.map"
_FIELDS_FILE = "fields.map"
_MODELS_FILE = "models.map"
_DEFAULT_MODELS_FILE = "default-models.map"
_PROMPT_FILE = "has-prompt.regex"
_ORIGINS_FILE = "origins.list"
_HEAD_FILE = "whole-head.regex"

_LARGEST_FIRST_HEAD = 56 * 1024
# It begins at once, since HAProxy would skip blank lines, and is not HTTP/2, whose streams take buffers too.
_WHOLE_HEAD = r"\A(?![\r\n]|PRI)(?:[^\n]++\n)+?\r?\n"
_FIRST_LINE = r"field(1,\n)"

# The route and the model come from our own lists, so no line holds a client's text.
_ACCESS_LOG = (
    '{"time":%Ts.%ms,"client":"%ci","key":"%[var(txn.key)]","route":"%[var(txn.route)]",'
    f'"model":"%[var(txn.model),map({NAMES_FILE})]","backend":"%s","status":%ST,"ended":"%ts",'
    '"queueMs":%Tw,"connectMs":%Tc,"firstByteMs":%[var(txn.first_byte,-1)],"totalMs":%Tu,'
    '"requestBytes":%U,"responseBytes":%B'
)


def public_frontend(edge: Edge, models: Sequence[ServedModel], site: Site) -> Section:
    tls = f" ssl crt {CERTIFICATE_FILE} alpn http/1.1" if uses_tls(edge, site) else ""
    section = Section()
    section.add(
        "frontend public",
        f"bind {host_and_port(site.bind, edge.port)}{tls}",
        f"maxconn {edge.max_connections}",
        f"log-format '{_ACCESS_LOG}{metering.LOG_FIELDS * edge.meters}}}'",
        *_first_head(),
        "http-request set-var(txn.began) date(0,ms)",
        "http-response set-var(txn.first_byte) date(0,ms),sub(txn.began)",
        "# Exact paths, so that no other spelling reaches an engine.",
        f"http-request set-var(txn.route) path,map({_ROUTES_FILE})",
    )
    section.files[_ROUTES_FILE] = map_file({path: path for path in ROUTES})
    section.files[_HEAD_FILE] = f"{_WHOLE_HEAD}\n"
    section.include(_cors(edge))
    section.include(_keys())
    section.include(key_limits(edge))
    section.include(metering.token_limits(edge))
    section.include(upload_limits(edge))
    section.include(_reading(edge, models))
    section.include(_judging(edge))
    section.include(_simple_route(edge, models))
    section.add(
        "use_backend %[var(req.refusal)] if { var(req.refusal) -m found }",
        f"use_backend %[var(txn.model),concat(,txn.route),map({POOLS_FILE})]",
        "default_backend edge",
    )
    section.files[POOLS_FILE] = map_file(
        {f"{model.id}{path}": pool.name for model in models for path, pool in model.routes.items()}
    )
    return section


def _keys() -> Section:
    known = f"sha2(256),hex,map({KEYS_FILE}),set-var(txn.key) -m found"
    message = "Send a valid key as Authorization: Bearer KEY, or as x-api-key: KEY."
    return own_backend(
        "invalid_api_key",
        [*HEALTH, refuse(401, "invalid_api_key", message, "WWW-Authenticate Bearer", "Connection close")],
        f"!{{ http_auth_bearer,{known} }} !{{ req.hdr(x-api-key),{known} }}",
    )


def _first_head() -> list[str]:
    """HAProxy would read a head into a buffer as large as a body before any rule saw it, key or no key.

    So a connection is plain TCP until its first head has ended. Without a key, that request is its last.
    """
    most = _LARGEST_FIRST_HEAD
    return [
        "mode tcp",
        "tcp-request inspect-delay 10s",
        "# These rules run for each later request too, which has no raw bytes to wait for.",
        "tcp-request content accept if { var(sess.whole) -m found }",
        f"tcp-request content set-var(sess.read) req.len if {{ req.len gt {most} }}"
        f" || {{ req.payload(0,0) -m reg -f {_HEAD_FILE} }}",
        f"tcp-request content set-var(sess.whole) bool(1) if {{ var(sess.read) -m int le {most} }}"
        f" || {{ var(sess.read) -m found }} {{ req.payload(0,{most}) -m reg -f {_HEAD_FILE} }}",
        "tcp-request content switch-mode http if { var(sess.whole) -m found }",
        "tcp-request content set-log-level silent unless { var(sess.whole) -m found }",
        "tcp-request content reject unless { var(sess.whole) -m found }",
    ]


def _reading(edge: Edge, models: Sequence[ServedModel]) -> Section:
    names = {rf"\A{body.spellings(model.name)}\z": model.id for model in models}
    # Ollama's clients add the tag that a name without one stands for.
    for model in models:
        if model.pool.part("ollama") is model.pool and ":" not in model.name:
            names.setdefault(rf"\A{body.spellings(model.name + ':latest')}\z", model.id)
    lines = [
        f"http-request set-var(txn.model) req.body,map_regm({_FIELDS_FILE}),set-var(req.fields)"
        f",{_FIRST_LINE},map_reg({_MODELS_FILE}) if METH_POST {{ var(txn.route) -m found }}"
    ]
    if edge.balance == "affinity":
        lines += [
            "http-request set-var(txn.conversation) var(req.fields),xxh3",
            f"http-request set-var(txn.conversation) req.fhdr({edge.session_header}),xxh3",
        ]
    return Section(lines, {_FIELDS_FILE: map_file(body.FIELDS), _MODELS_FILE: map_file(names)})


def _judging(edge: Edge) -> Section:
    """One request counts once against a key's limits, so it may not start sequences without bound."""
    too_many = (
        f"One request may start {edge.max_sequences} sequences: its prompts times n. Send several requests."
    )
    uuid = "Callers share the cache of media, so a part may not name its own uuid. Leave it out."
    verdicts = {
        "too_many_sequences": too_many,
        "media_uuid_not_allowed": uuid,
        "responses_not_stored": NOT_STORED,
    }
    section = Section()
    section.add(
        "# The script clears the refusal last, so that a body on which it fails is refused.",
        f"http-request lua.judge_request {edge.max_sequences}"
        rf" if {{ var(req.fields) -m end \n{body.TO_BE_JUDGED} }} {{ var(txn.model) -m found }}"
        " { str(edge:too_many_sequences),set-var(req.refusal) -m found }",
        "http-request lua.end_upload if { var(txn.upload) -m found }",
    )
    for code, message in verdicts.items():
        section.include(own_backend(code, [refuse(400, code, message)]))
    return section


def _simple_route(edge: Edge, models: Sequence[ServedModel]) -> Section:
    choices = [model for model in models if SIMPLE_ROUTE in model.routes]
    choices.sort(key=lambda model: (model.name != edge.default_model, model.name != model.engine_name))
    if not choices:
        return Section()
    defaults = {
        name: allowed[0].id
        for name, key in edge.all_keys.items()
        if (allowed := [model for model in choices if model.allowed(key)])
    }
    section = Section([f"acl simple var(txn.route) -m str {SIMPLE_ROUTE}"])
    message = "The body must be a JSON object with a prompt that is not empty."
    lacking = f"simple METH_POST !{{ req.body -m reg -f {_PROMPT_FILE} }}"
    section.include(refuse_early(400, "missing_prompt", message, when=lacking))
    section.add(
        f"http-request set-var(txn.model) var(txn.key),map({_DEFAULT_MODELS_FILE})"
        r" if simple { var(req.fields) -m beg \n }"
    )
    section.files |= {_PROMPT_FILE: f"{body.HAS_PROMPT}\n", _DEFAULT_MODELS_FILE: map_file(defaults)}
    return section


def _cors(edge: Edge) -> Section:
    if not edge.cors_origins:
        return Section()
    anyone = "*" in edge.cors_origins
    known = "" if anyone else f" if {{ req.fhdr(origin) -m str -f {_ORIGINS_FILE} }}"
    allowed = "{ var(txn.origin) -m found }"
    preflight = (
        "http-request return status 204 hdr Access-Control-Allow-Methods 'GET, POST'"
        " hdr Access-Control-Allow-Headers %[req.fhdr(access-control-request-headers)]"
        " hdr Access-Control-Max-Age 3600 hdr Connection close"
    )
    section = Section(
        [
            # HAProxy 2.6 warns of a formatted value that comes after a rule that reads a header.
            f"http-after-response set-header Access-Control-Allow-Origin %[var(txn.origin)] if {allowed}",
            f"http-after-response set-header Access-Control-Expose-Headers Retry-After if {allowed}",
            "http-after-response add-header Vary Origin",
            f"http-request set-var(txn.origin) {'str(*)' if anyone else 'req.fhdr(origin)'}{known}",
        ],
        {} if anyone else {_ORIGINS_FILE: "".join(f"{origin}\n" for origin in edge.cors_origins)},
    )
    section.include(own_backend("preflight", [preflight], f"METH_OPTIONS {allowed}"))
    return section
