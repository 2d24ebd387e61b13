"""One pool's `backend` section: what is forwarded, to which replica, and how replicas are checked."""

from collections.abc import Sequence

from inferstack.edge import metering, replies
from inferstack.edge.addresses import host_and_port, is_address
from inferstack.edge.answers import GRANTED
from inferstack.edge.models import ServedModel, json_text
from inferstack.edge.ollama import length_rules, ollama_rules
from inferstack.edge.pools import Member, ModelPool
from inferstack.edge.replies import refuse
from inferstack.edge.routes import SIMPLE_ROUTE
from inferstack.edge.secret_files import CREDENTIALS_FILE, OWNERS_FILE, authority_file
from inferstack.edge.syntax import Section, map_file
from inferstack.edge.uploads import LARGE_BODIES_TOGETHER
from inferstack.ownership import OWNER_HEADER
from inferstack.spec.edge import Edge

# A GPU batches this many requests at almost no cost, so a warm cache is worth more than an even spread.
_LIGHT_LOAD = {"vllm": 4, "ollama": 1}


def pool_backend(edge: Edge, pool: ModelPool, models: Sequence[ServedModel]) -> Section:
    """`models` are the names that lead to it."""
    members = list(pool.members())
    section = Section([f"backend {pool.name}"])
    if not all(model.allowed(key) for model in models for key in edge.all_keys.values()):
        section.add(GRANTED, replies.from_map(404, replies.UNKNOWN_MODEL_FILE) + " unless granted")
    section.include(_rewriting(edge, pool, models))
    section.add(*_holding(edge, pool))
    if any(member.backend.max_connections for member in members):
        section.add(
            refuse(503, "queue_full", "Too many requests are waiting for this model.", "Retry-After 5")
            + f" if {{ queue ge {edge.max_queued_requests} }}"
        )
    else:
        section.add("http-request lua.send_upload if { var(txn.upload) -m found }")
    section.include(_forwarding(pool, members))
    section.add(*length_rules(edge, pool))
    several = sum(len(member.servers) for member in members) > 1
    if edge.balance == "affinity" and several:
        section.add(*_affinity(edge, members))
    else:
        section.add(f"balance {'roundrobin' if edge.balance == 'roundrobin' else 'leastconn'}")
    if several:
        section.add("default-server observe layer4 error-limit 1 on-error mark-down")
    section.add(*map(_server, members))
    return section


def _holding(edge: Edge, pool: ModelPool) -> list[str]:
    """While a deployment wakes. The held requests are the backend's sessions, which KEDA is watching."""
    seconds = max(backend.wake_seconds or 0 for backend in pool.backends)
    full = refuse(
        503, "queue_full", "Too many requests are waiting for this model to wake.", "Retry-After 30"
    )
    late = refuse(503, "model_waking", "This model is still starting.", "Retry-After 30")
    asleep, shares = "{ nbsrv eq 0 }", f"{-(-edge.max_connections // 2)} {LARGE_BODIES_TOGETHER // 4}"
    return [
        f"{full} if {asleep} {{ be_conn gt {edge.max_queued_requests} }}",
        f"http-request lua.hold {pool.name} {seconds:d} {shares}",
        f"{full} if {{ var(req.no_room) -m found }}",
        f"{late} if {asleep}",
    ] * bool(seconds)


def _rewriting(edge: Edge, pool: ModelPool, models: Sequence[ServedModel]) -> Section:
    """Rules gather members in a variable, and a filter adds them to the end of the body."""
    section = Section()
    if pool.has_ollama or any(model.name != model.engine_name for model in models):
        file = f"names-{pool.name.replace(':', '-')}.map"
        # Also for a served name, which /api/inference may leave out.
        section.files[file] = map_file({m.id: f',"model":"{json_text(m.engine_name)}"' for m in models})
        needed = (
            f"{{ var(txn.model) -m str -f aliases-{file} }} || {{ var(txn.route) -m str {SIMPLE_ROUTE} }}"
        )
        section.files[f"aliases-{file}"] = "".join(f"{m.id}\n" for m in models if m.name != m.engine_name)
        section.add(f"http-request set-var(txn.members) var(txn.model),map({file}) if {needed}")
    if pool.has_ollama:
        section.include(ollama_rules(edge, pool))
    if edge.meters:
        section.add(*metering.pool_rules(max(backend.context_tokens or 0 for backend in pool.backends)))
    if section.lines:
        section.add(
            "filter lua.add_members",
            "http-request set-header Content-Length %[req.body_len,add(req.added)]"
            " if { var(txn.members),length,set-var(req.added) -m found } { hdr(content-length) -m found }",
        )
    return section


def _affinity(edge: Edge, members: list[Member]) -> list[str]:
    """Consistent hashing with bounded loads needs no state, so every edge agrees, also after a reload. But at
    a light load its bound is one or two requests, and it queues for a full replica beside a free one."""
    lines = [
        "stick-table type integer size 200k expire 1h",
        "http-request set-var(req.home) var(txn.conversation),table_server_id",
        "stick store-request var(txn.conversation)",
    ]
    limited = [name for m in members if m.backend.max_connections for name, _ in m.servers]
    if limited:
        lines += [f"acl crowded srv_conn_free({name}) eq 0" for name in limited]
        lines += [
            "# With no hash, HAProxy takes a replica that has room, or queues for the first that does.",
            "http-request set-var(req.hash) var(txn.conversation) unless crowded",
        ]
    lines += [
        f"balance hash var({'req.hash' if limited else 'txn.conversation'})",
        "hash-type consistent sdbm avalanche",
        f"hash-balance-factor {edge.max_load_percent}",
        "# A conversation goes back to where it last ran while that replica is lightly loaded.",
    ]
    for member in members:
        backend = member.backend
        if backend.backup or not backend.weight:
            continue
        light = min(_LIGHT_LOAD[backend.engine], backend.max_connections or _LIGHT_LOAD[backend.engine])
        for name, server_id in member.servers:
            home = f"{{ var(req.home) -m int eq {server_id} }}"
            rule = f"use-server {name} if {home} {{ srv_conn({name}) lt {light} }}"
            if limited:
                rule += f" || {home} crowded !{{ srv_conn_free({name}) eq 0 }}"
            lines.append(rule)
    return lines


def _forwarding(pool: ModelPool, members: list[Member]) -> Section:
    section = Section()
    section.add(
        "http-request del-header Authorization",
        "http-request del-header X-Api-Key",
        "http-request del-header Origin",
        "http-request del-header X-Data-Parallel-Rank",
        "http-request set-header Content-Type application/json"
        " unless { req.fhdr(content-type) -m str application/json }",
        "http-request set-uri %[path] unless { url -m beg / }",
    )
    paths = {name: member.backend.health_path for member in members for name, _ in member.servers}
    check = f"uri {next(iter(paths.values()), '/ready')}"
    if len(set(paths.values())) > 1:
        file = f"checks-{pool.name.replace(':', '-')}.map"
        section.files[file] = map_file(paths)
        check = f"uri-lf %[srv_name,map({file})]"
    check += " ver HTTP/1.1 hdr Host localhost"
    if any(backend.authenticated for backend in pool.backends):
        credentials = f"Authorization %[str({pool.name}),map({CREDENTIALS_FILE})]"
        section.add(f"http-request set-header {credentials}")
        check += f" hdr {credentials}"
    if any(backend.knows_owner for backend in pool.backends):
        check += f" hdr {OWNER_HEADER} %[str({pool.name}),map({OWNERS_FILE})]"
    section.add("option httpchk", f"http-check send meth GET {check}", "http-check expect status 200")
    return section


def _server(member: Member) -> str:
    backend, address = member.backend, member.address
    where = host_and_port(address.host, address.port)
    if address.slots is None:
        words = [f"server {member.name} {where} id {member.servers[0][1]}"]
        if not is_address(address.host):
            words.append("init-addr libc,none")
    else:
        words = [f"server-template {member.name} {address.slots:d} {where} resolvers dns init-addr none"]
        words.append("resolve-prefer ipv4")
    words.append(f"weight {backend.weight:d}")
    if backend.backup:
        words.append("backup")
    if backend.max_connections:
        words.append(f"maxconn {backend.max_connections:d}")
    if address.health_port:
        words.append(f"port {address.health_port:d}")
    if backend.tls_name:
        name = backend.tls_name
        words.append(f"ssl verify required ca-file {authority_file(backend)} verifyhost {name}")
        if not is_address(name):
            words.append(f"sni str({name}) check-sni {name}")
        # An idle connection to a host that has been cut off looks alive, and would swallow a request.
        words.append("pool-max-conn 0")
    return " ".join(words)
