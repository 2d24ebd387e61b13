"""The rules of a pool that has Ollama replicas: what a caller may set, and how long a prompt may be."""

from inferstack.edge import body
from inferstack.edge.frontend import POOLS_FILE
from inferstack.edge.pools import ModelPool
from inferstack.edge.replies import refuse
from inferstack.edge.routes import SIMPLE_ROUTE
from inferstack.edge.secret_files import KEYS_FILE
from inferstack.edge.syntax import Section, key_acl
from inferstack.spec.edge import Edge


def ollama_rules(edge: Edge, pool: ModelPool) -> Section:
    trusted = key_acl("trusted", (name for name, key in edge.all_keys.items() if key.allow_ollama_overrides))
    context = next(backend.context_tokens for backend in pool.backends if backend.engine == "ollama")
    guard = f"leaves-ollama-alone-{context}.regex"
    overrides = (
        "This key may not unload the model with a keep_alive under a minute, or load it anew with an option"
        f" such as {f'a num_ctx other than {context}' if context else 'num_ctx'}."
        " Leave that out, or use a key with allowOllamaOverrides."
    )
    native, add = (
        "{ var(txn.route) -m beg /api/ }",
        "http-request set-var-fmt(txn.members) '%[var(txn.members)],",
    )
    return Section(
        [
            *trusted,
            refuse(400, "override_not_allowed", overrides)
            + f" unless {'trusted || ' * bool(trusted)}{{ req.body -m reg -f {guard} }}",
            f"http-request set-path /api/generate if {{ var(txn.route) -m str {SIMPLE_ROUTE} }}",
            "# On loopback, Ollama answers 403 to any other name.",
            "http-request set-header Host localhost",
            "http-request set-var(req.bearer) http_auth_bearer",
            "http-request set-var(req.api_key) req.hdr(x-api-key)",
            "acl embeds var(txn.route) -m str /api/embed",
            """acl cuts req.body -m reg '"truncate"\\s*:\\s*true'""",
            f"""{add}"truncate":false' if {native} !embeds || embeds !cuts""",
            f"""{add}"keep_alive":null' if {native}{" !trusted" * bool(trusted)}""",
        ],
        {guard: f"{body.leaves_ollama_alone(context)}\n"},
    )


def length_rules(edge: Edge, pool: ModelPool) -> list[str]:
    """They try a /v1 request that may be too long on a native route first, and so come after the affinity."""
    sizes = [backend.body_that_fits for backend in pool.backends if backend.body_that_fits is not None]
    ollama = pool.part("ollama")
    if not (ollama and sizes):
        return []
    lines = [f"acl long req.body_len gt {min(sizes)}", "acl long req.body -m sub base64"]
    condition = f"{{ var(txn.route) -m beg /v1/ }} long {{ nbsrv({ollama.name}) gt 0 }}"
    primaries = [name for it in pool.members() if not it.backend.backup for name, _ in it.servers]
    if primaries and all(backend.backup for backend in ollama.backends):
        lines += [f"acl spared srv_is_up({name})" for name in primaries]
        condition += " !spared"
    seconds = edge.queue_timeout_seconds + edge.idle_timeout_seconds
    too_long = "The prompt is longer than this model takes. Shorten it."
    return [
        *lines,
        f"http-request set-var(req.length) str(unknown) if {condition}",
        f"http-request lua.try_length {edge.private_port} {seconds} if {{ var(req.length) -m found }}",
        refuse(400, "context_length_exceeded", too_long) + " if { var(req.length) -m str too-long }",
        refuse(503, "model_unavailable", "No replica is free to measure the prompt.", "Retry-After 5")
        + " if { var(req.length) -m str unknown }",
    ]


def trial_entrance(pools: list[ModelPool]) -> list[str]:
    """The private port's part, which takes those trials from this process and passes them to a pool."""
    known = f"sha2(256),hex,map({KEYS_FILE}),set-var(txn.key) -m found"
    lines = [
        "acl trial path /api/chat /api/generate /api/embed",
        f"acl keyed http_auth_bearer,{known}",
        f"acl keyed req.hdr(x-api-key),{known}",
        "http-request set-var(req.path) path",
        "http-request set-var(req.pool) req.hdr(x-model),set-var(txn.model),concat(,req.path)"
        f",map({POOLS_FILE}) if {{ src 127.0.0.1 }} trial keyed",
        "http-request set-var(txn.conversation) req.hdr_val(x-conversation)",
        "http-request wait-for-body time 60s if { var(req.pool) -m found }",
    ]
    return lines if any(pool.has_ollama for pool in pools) else []
