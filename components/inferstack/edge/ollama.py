"""The rules of a pool that has Ollama replicas: what a caller may set, and how long a prompt may be."""

from inferstack.edge import body
from inferstack.edge.frontend import SIMPLE_ROUTE
from inferstack.edge.pools import ModelPool
from inferstack.edge.replies import refuse
from inferstack.edge.secret_files import KEYS_FILE
from inferstack.edge.syntax import Section, key_acl, map_file
from inferstack.spec.edge import Edge

_GUARD_FILE = "leaves-ollama-alone.regex"
_TRIAL_POOLS_FILE = "trial-pools.map"


def ollama_rules(edge: Edge) -> Section:
    trusted = key_acl("trusted", (name for name, key in edge.all_keys.items() if key.allow_ollama_overrides))
    overrides = (
        "This key may not set keep_alive, or options that load the model anew such as num_ctx. "
        "Leave them out, or use a key with allowOllamaOverrides."
    )
    return Section(
        [
            *trusted,
            refuse(400, "override_not_allowed", overrides)
            + f" unless {'trusted || ' * bool(trusted)}{{ req.body -m reg -f {_GUARD_FILE} }}",
            f"http-request set-path /api/generate if {{ var(txn.route) -m str {SIMPLE_ROUTE} }}",
            "# On loopback, Ollama answers 403 to any other name.",
            "http-request set-header Host localhost",
            "http-request set-var(req.bearer) http_auth_bearer",
            """http-request set-var-fmt(txn.added_members) '%[var(txn.added_model)],"truncate":false'"""
            " if { var(txn.route) -m beg /api/ }",
            "filter lua.add_members",
            "http-request set-header Content-Length %[req.body_len,add(req.added)]"
            " if { var(txn.added_members),length,set-var(req.added) -m found }"
            " { hdr(content-length) -m found }",
        ],
        {_GUARD_FILE: f"{body.LEAVES_OLLAMA_ALONE}\n"},
    )


def length_rules(edge: Edge, pool: ModelPool) -> list[str]:
    """They try a /v1 request that may be too long on a native route first, and so come after the affinity."""
    sizes = [backend.body_that_fits for backend in pool.backends if backend.body_that_fits is not None]
    if not (pool.ollama and sizes):
        return []
    lines = [f"acl long req.body_len gt {min(sizes)}", "acl long req.body -m sub base64"]
    condition = f"{{ var(txn.route) -m beg /v1/ }} long {{ nbsrv({pool.ollama.name}) gt 0 }}"
    primaries = [name for it in pool.members() if not it.backend.backup for name, _ in it.servers]
    if primaries and all(backend.backup for backend in pool.ollama.backends):
        lines += [f"acl spared srv_is_up({name})" for name in primaries]
        condition += " !spared"
    seconds = edge.queue_timeout_seconds + edge.idle_timeout_seconds
    too_long = "The prompt is longer than this model takes. Shorten it."
    return [
        *lines,
        f"http-request set-var(req.length) str(unknown) if {condition}",
        f"http-request lua.try_length {edge.private_port} {pool.ollama.name} {seconds}"
        " if { var(req.length) -m found }",
        refuse(400, "context_length_exceeded", too_long) + " if { var(req.length) -m str too-long }",
        refuse(503, "model_unavailable", "No replica is free to measure the prompt.", "Retry-After 5")
        + " if { var(req.length) -m str unknown }",
    ]


def trial_entrance(pools: list[ModelPool]) -> Section:
    """The private port's part, which takes those trials from this process and passes them to a pool."""
    names = [pool.ollama.name for pool in pools if pool.ollama]
    if not names:
        return Section()
    return Section(
        [
            f"http-request set-var(txn.pool) req.hdr(x-pool),map({_TRIAL_POOLS_FILE}) if {{ src 127.0.0.1 }}"
            " { path /api/chat /api/generate /api/embed }"
            f" {{ http_auth_bearer,sha2(256),hex,map({KEYS_FILE}),set-var(txn.key) -m found }}",
            "http-request set-var(txn.conversation) req.hdr_val(x-conversation)",
            "http-request wait-for-body time 60s if { var(txn.pool) -m found }",
        ],
        {_TRIAL_POOLS_FILE: map_file({name: name for name in names})},
    )
