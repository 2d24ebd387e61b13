"""The public port: who is calling, which route and which model."""

from collections.abc import Sequence

from inferstack.edge import body, replies
from inferstack.edge.addresses import host_and_port
from inferstack.edge.limits import key_limits
from inferstack.edge.pools import ModelPool
from inferstack.edge.replies import own_backend, refuse, refuse_early
from inferstack.edge.secret_files import CERTIFICATE_FILE, KEYS_FILE, uses_tls
from inferstack.edge.syntax import Section, map_file
from inferstack.edge.values import Site
from inferstack.spec.edge import Edge
from inferstack.spec.scalars import quantity_bytes

OPENAI_ROUTES = ("/v1/chat/completions", "/v1/completions", "/v1/embeddings", "/v1/responses")
SIMPLE_ROUTE = "/api/inference"
OLLAMA_ROUTES = ("/api/generate", "/api/chat", "/api/embed", SIMPLE_ROUTE)

NAMES_FILE = "names.map"
_ROUTES_FILE = "routes.map"
_FIELDS_FILE = "fields.map"
_MODELS_FILE = "models.map"
_HEX_NAMES_FILE = "hex-names.map"
_GRANTS_FILE = "grants.list"
_OLLAMA_POOLS_FILE = "ollama-pools.map"
_DEFAULT_POOLS_FILE = "default-pools.map"
_MEMBERS_FILE = "added-members.map"
_PROMPT_FILE = "has-prompt.regex"
_ORIGINS_FILE = "origins.list"
_HEAD_FILE = "whole-head.regex"
_COSTLY_FILE = "may-be-costly.regex"

_BODY_SECONDS = 120
_LONGEST_URL = 8 * 1024
_LARGEST_HEADERS = 40 * 1024
_LARGEST_FIRST_HEAD = 56 * 1024
# It begins at once, since HAProxy would skip blank lines, and is not HTTP/2, whose streams take buffers too.
_WHOLE_HEAD = r"\A(?![\r\n]|PRI)(?:[^\n]++\n)+?\r?\n"
_FIRST_LINE = r"field(1,\n)"

# The route and the model come from our own lists, so no line holds a client's text.
_ACCESS_LOG = (
    '{"time":%Ts.%ms,"client":"%ci","key":"%[var(txn.key)]","route":"%[var(txn.route)]",'
    f'"model":"%[var(txn.pool),map({NAMES_FILE})]","backend":"%s","status":%ST,"ended":"%ts",'
    '"queueMs":%Tw,"connectMs":%Tc,"firstByteMs":%[var(txn.first_byte,-1)],"totalMs":%Tu,'
    '"requestBytes":%U,"responseBytes":%B}'
)


def public_frontend(edge: Edge, pools: Sequence[ModelPool], site: Site) -> Section:
    tls = f" ssl crt {CERTIFICATE_FILE} alpn http/1.1" if uses_tls(edge, site) else ""
    section = Section()
    section.add(
        "frontend public",
        f"bind {host_and_port(site.bind, edge.port)}{tls}",
        f"maxconn {edge.max_connections}",
        f"log-format '{_ACCESS_LOG}'",
        *_first_head(),
        "http-request set-var(txn.began) date(0,ms)",
        "http-response set-var(txn.first_byte) date(0,ms),sub(txn.began)",
        "# Exact paths, so that no other spelling reaches an engine.",
        f"http-request set-var(txn.route) path,map({_ROUTES_FILE})",
    )
    section.files[_ROUTES_FILE] = map_file({route: route for route in (*OPENAI_ROUTES, *OLLAMA_ROUTES)})
    section.files[_HEAD_FILE] = f"{_WHOLE_HEAD}\n"
    section.include(_cors(edge))
    section.include(
        refuse_early(
            401,
            "invalid_api_key",
            "Send a valid key as Authorization: Bearer KEY.",
            "WWW-Authenticate Bearer",
            "Connection close",
            when=f"!{{ http_auth_bearer,sha2(256),hex,map({KEYS_FILE}),set-var(txn.key) -m found }}",
        )
    )
    section.include(key_limits(edge))
    section.include(_reading(edge, pools))
    section.include(_cost(edge))
    section.include(_simple_route(edge, pools))
    section.add(
        "use_backend %[var(req.refusal)] if { var(req.refusal) -m found }",
        f"use_backend %[var(txn.pool),map({_OLLAMA_POOLS_FILE})] if {{ var(txn.route) -m beg /api/ }}",
        "use_backend %[var(txn.pool)]",
        "default_backend edge",
    )
    section.files[_OLLAMA_POOLS_FILE] = map_file(
        {pool.name: pool.ollama.name for pool in pools if pool.ollama}
    )
    return section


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


def _cost(edge: Edge) -> Section:
    """One request counts once against a key's limits, so it may not start sequences without bound."""
    too_many = (
        f"One request may start {edge.max_sequences} sequences: its prompts times n. Send several requests."
    )
    uuid = "Callers share the cache of media, so a part may not name its own uuid. Leave it out."
    section = Section(files={_COSTLY_FILE: f"{body.MAY_BE_COSTLY}\n"})
    section.add(
        "http-request set-var(req.verdict) str(unread) if { var(txn.pool) -m found }"
        f" {{ req.body -m reg -f {_COSTLY_FILE} }}",
        f"http-request lua.judge_request {edge.max_sequences} if {{ var(req.verdict) -m found }}",
    )
    verdict = "{{ var(req.verdict) -m str {} }}".format
    section.include(refuse_early(400, "media_uuid_not_allowed", uuid, when=verdict("uuid")))
    section.include(refuse_early(400, "too_many_sequences", too_many, when=verdict("too-many unread")))
    return section


def own_answers(edge: Edge, pools: Sequence[ModelPool]) -> Section:
    """The backend for whatever goes to no pool: the list of models, and the reason for a refusal."""
    routes = ", ".join((*OPENAI_ROUTES, *(OLLAMA_ROUTES if any(pool.ollama for pool in pools) else ())))
    grants = [
        f"{name}/{p.name}" for name, key in edge.all_keys.items() for p in pools if key.may_use(p.served_name)
    ]
    unknown_model = replies.from_map(404, replies.UNKNOWN_MODEL_FILE)
    section = Section(files=replies.reply_files(edge, pools))
    section.files[_GRANTS_FILE] = "".join(f"{grant}\n" for grant in grants)
    section.files[_HEX_NAMES_FILE] = map_file({p.served_name.encode().hex().upper(): p.name for p in pools})
    section.add(
        "backend edge",
        f"acl granted var(txn.key),concat(/,txn.pool) -m str -f {_GRANTS_FILE}",
        "acl list path /v1/models /v1/models/",
        "acl lookup path_beg /v1/models/",
        "http-request set-var(txn.route) str(/v1/models) if METH_GET list || METH_GET lookup",
        replies.from_map(200, replies.MODEL_LISTS_FILE) + " if METH_GET list",
        f"http-request set-var(txn.pool) path,bytes(11),url_dec,hex,map({_HEX_NAMES_FILE})"
        " if METH_GET lookup",
        replies.one_model(f"%[var(txn.pool),map({NAMES_FILE})]") + " if METH_GET lookup granted",
        f"{unknown_model} if METH_GET lookup",
        refuse(404, "unknown_url", f"No such route. GET /v1/models, or POST to one of: {routes}.")
        + " unless { var(txn.route) -m found }",
        refuse(405, "method_not_allowed", "This route takes POST.", "Allow POST") + " unless METH_POST",
        refuse(400, "invalid_body", "The body must be one JSON object, with at most one string named model.")
        + " unless { var(req.fields) -m found }",
        refuse(404, "unknown_url", "Ollama does not serve this model. Call it under /v1.") + " if granted",
        refuse(400, "missing_model", "The body names no model. GET /v1/models lists them.")
        + r" if { var(req.fields) -m beg \n }"
        + f" !{{ var(txn.route) -m str {SIMPLE_ROUTE} }}",
        unknown_model,
    )
    return section


def _reading(edge: Edge, pools: Sequence[ModelPool]) -> Section:
    models = {rf"\A{body.spellings(pool.served_name)}\z": pool.name for pool in pools}
    # Ollama's clients add the tag that a name without one stands for.
    for pool in pools:
        if pool.ollama is pool and ":" not in pool.served_name:
            models.setdefault(rf"\A{body.spellings(pool.served_name + ':latest')}\z", pool.name)
    section = _size_limits(quantity_bytes(edge.max_body_size))
    section.add(
        f"http-request set-var(txn.pool) req.body,map_regm({_FIELDS_FILE}),set-var(req.fields)"
        f",{_FIRST_LINE},map_reg({_MODELS_FILE}) if METH_POST {{ var(txn.route) -m found }}"
    )
    section.files |= {
        _FIELDS_FILE: map_file({body.FIELDS: body.FIELDS_FOUND}),
        _MODELS_FILE: map_file(models),
        NAMES_FILE: map_file({pool.name: pool.json_name for pool in pools}),
    }
    return section


def _size_limits(largest: int) -> Section:
    message, long_head = f"The body is larger than {largest} bytes.", "The URL or the headers are too long."
    answer = replies.error_body(413, "request_too_large", message)
    section = own_backend(
        "request_too_large",
        [
            refuse(413, "request_too_large", message) + " if { req.hdr(expect) -m found }",
            "# A client that is still sending would see a broken pipe, and not the answer.",
            f"http-request set-var-fmt(txn.too_large) '{answer}'",
            "http-request use-service lua.refuse_after_body",
        ],
        f"{{ req.body_size gt {largest} }}",
    )
    # A huge head would fill the buffer, and the wait would end before the body has.
    heads = (f"{{ url,length gt {_LONGEST_URL} }}", f"{{ req.hdrs,length gt {_LARGEST_HEADERS} }}")
    section.include(own_backend("head_too_large", [refuse(413, "request_too_large", long_head)], *heads))
    section.add(
        f"http-request wait-for-body time {_BODY_SECONDS}s",
        replies.hand_over("request_too_large", f"{{ req.body_len gt {largest} }}"),
    )
    return section


def _simple_route(edge: Edge, pools: Sequence[ModelPool]) -> Section:
    choices = sorted((p for p in pools if p.ollama), key=lambda pool: pool.served_name != edge.default_model)
    if not choices:
        return Section()
    defaults = {
        name: allowed[0].name
        for name, key in edge.all_keys.items()
        if (allowed := [pool for pool in choices if key.may_use(pool.served_name)])
    }
    section = Section([f"acl simple var(txn.route) -m str {SIMPLE_ROUTE}"])
    message = "The body must be a JSON object with a prompt that is not empty."
    lacking = f"simple METH_POST !{{ req.body -m reg -f {_PROMPT_FILE} }}"
    section.include(refuse_early(400, "missing_prompt", message, when=lacking))
    section.add(
        f"http-request set-var(txn.added_model) var(txn.key),map({_DEFAULT_POOLS_FILE})"
        rf",set-var(txn.pool),map({_MEMBERS_FILE}) if simple {{ var(req.fields) -m beg \n }}"
    )
    section.files |= {
        _PROMPT_FILE: f"{body.HAS_PROMPT}\n",
        _DEFAULT_POOLS_FILE: map_file(defaults),
        _MEMBERS_FILE: map_file({pool.name: f',"model":"{pool.json_name}"' for pool in choices}),
    }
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
