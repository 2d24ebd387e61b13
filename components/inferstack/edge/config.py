"""HAProxy's configuration, for 2.6 and newer, on hosts and in pods alike."""

from collections.abc import Sequence
from importlib import resources

from inferstack.edge import metering
from inferstack.edge.addresses import host_and_port, host_problems
from inferstack.edge.answers import own_answers
from inferstack.edge.backend import pool_backend
from inferstack.edge.frontend import public_frontend
from inferstack.edge.models import ServedModel, every_pool, served_models
from inferstack.edge.ollama import trial_entrance
from inferstack.edge.pools import ModelPool
from inferstack.edge.replies import failure_replies
from inferstack.edge.secret_files import uses_tls
from inferstack.edge.syntax import Section
from inferstack.edge.values import Backend, Site
from inferstack.errors import refuse_if_any
from inferstack.spec.edge import Edge
from inferstack.spec.scalars import quantity_bytes

__all__ = ["edge_files", "uses_tls"]

_ROOM_FOR_HEADERS = 64 * 1024
_ROOM_FOR_REWRITES = 8 * 1024
_SPARE_BUFFER_BYTES = 128 * 2**20
_SPARE_DESCRIPTORS = 512


def edge_files(edge: Edge, backends: Sequence[Backend], site: Site) -> dict[str, str]:
    """haproxy.cfg and the other files that hold no secret, by name."""
    refuse_if_any(
        problem for host in (site.bind, site.private_bind) for problem in host_problems("edge", host)
    )
    models = served_models(backends)
    pools = every_pool(models)
    resolves = any(address.slots for backend in backends for address in backend.addresses)
    whole = _global(edge, pools)
    whole.add(*_defaults(edge), *(_RESOLVERS if resolves else ()), *_private_frontend(edge, site, resolves))
    if edge.meters:
        whole.include(metering.private_rules(edge, models))
    whole.add(*trial_entrance(pools), "http-request return status 404 unless { var(req.pool) -m found }")
    whole.add("use_backend %[var(req.pool)]")
    whole.include(public_frontend(edge, models, site))
    whole.include(own_answers(edge, models))
    leading_to: dict[str, list[ServedModel]] = {pool.name: [] for pool in pools}
    for model in models:
        for name in {pool.name for pool in model.routes.values()}:
            leading_to[name].append(model)
    for pool in pools:
        whole.include(pool_backend(edge, pool, leading_to[pool.name]))
    return {"haproxy.cfg": whole.text(), **dict(sorted(whole.files.items()))}


def _global(edge: Edge, pools: Sequence[ModelPool]) -> Section:
    servers = sum(len(member.servers) for pool in pools for member in pool.members())
    has_ollama = any(pool.has_ollama for pool in pools)
    # A request that is tried first holds a connection to the private port as well.
    connections = edge.max_connections * (2 if has_ollama else 1)
    section = Section()
    section.add(
        "global",
        ".if !feature(LUA) || !feature(PCRE) && !feature(PCRE2)",
        '.alert "This HAProxy lacks PCRE or Lua. Use a packaged one, or build with USE_PCRE2=1 USE_LUA=1."',
        ".endif",
        "log stdout len 4096 format raw local0",
        f"nbthread {edge.threads}",
        f"fd-hard-limit {2 * (connections + servers) + _SPARE_DESCRIPTORS}",
        "# Or a second edge on this port would silently take half of the requests.",
        "noreuseport",
        "# A buffer holds a whole request, as its model may come last. Unfilled pages take no memory.",
        f"tune.bufsize {quantity_bytes(edge.max_body_size) + _ROOM_FOR_HEADERS + _ROOM_FOR_REWRITES}",
        f"tune.maxrewrite {_ROOM_FOR_REWRITES}",
        "# The cache would hash every body, and never see one twice.",
        "tune.pattern.cache-size 0",
        ".if version_atleast(2.8)",
        f"tune.memory.hot-size {_SPARE_BUFFER_BYTES}",
        ".endif",
        "# A new process takes every replica for healthy until it has checked.",
        "max-spread-checks 1ms",
        "ssl-load-extra-del-ext",
        "set-var proc.started date(0,ms)",
    )
    section.add(".if version_atleast(3.2)", "tune.lua.bool-sample-conversion normal", ".endif")
    for name in (
        "json.lua",
        "requests.lua",
        "uploads.lua",
        *["ollama.lua"] * has_ollama,
        *["meter.lua"] * edge.meters,
        *["hold.lua"] * any(backend.wake_seconds for pool in pools for backend in pool.backends),
    ):
        section.files[name] = (resources.files("inferstack.edge") / "scripts" / name).read_text()
        section.add(f"lua-load {name}")  # for all threads together, as they share counts
    return section


def _defaults(edge: Edge) -> list[str]:
    # `inter` also bounds a check's TLS handshake, and `timeout check` is long because slow is not refused.
    checks = "check inter 1s fastinter 100ms downinter 1s fall 2 rise 2"
    return [
        "defaults",
        "mode http",
        "log global",
        "option dontlognull",
        "option http-ignore-probes",
        "option http-no-delay",
        "option abortonclose",
        "option allbackups",
        "# A stopping process answers once more on each open connection, and says that it is the last time.",
        "option idle-close-on-response",
        "# Only a connection that failed is tried again, each time on another replica.",
        "retries 5",
        "option redispatch 1",
        "http-reuse safe",
        "timeout connect 3s",
        "timeout check 10s",
        "timeout http-request 10s",
        "timeout http-keep-alive 65s",
        f"timeout queue {edge.queue_timeout_seconds}s",
        f"timeout client {edge.idle_timeout_seconds}s",
        f"timeout server {edge.idle_timeout_seconds}s",
        f"default-server {checks}",
        "# Keep-alive probes find a peer that vanished in mid-stream. Only Linux has these settings.",
        "option tcpka",
        ".if feature(EPOLL)",
        *(
            f"{side}tcpka-{setting}"
            for side in ("cli", "srv")
            for setting in ("idle 20s", "intvl 5s", "cnt 4")
        ),
        "default-server tcp-ut 40s",
        ".endif",
        "# Each edge fills its DNS slots in its own order, so hash on the address where HAProxy can.",
        ".if version_atleast(3.0)",
        "default-server hash-key addr-port",
        ".endif",
        *failure_replies(),
    ]


_RESOLVERS = (
    "resolvers dns",
    "parse-resolv-conf",
    "accepted_payload_size 8192",
    "hold nx 5s",
    "# While DNS is down, the last answer stands and the health checks decide.",
    "hold timeout 1h",
    "hold refused 1h",
    "hold other 1h",
)


def _private_frontend(edge: Edge, site: Site, resolves: bool) -> list[str]:
    return [
        "frontend private",
        f"bind {host_and_port(site.private_bind, edge.private_port)}",
        "no log",
        "no option idle-close-on-response",
        "monitor-uri /ready",
        "monitor fail if { stopping }",
        *(["monitor fail if { date(0,ms),sub(proc.started) lt 2000 }"] if resolves else []),
        ".if feature(PROMEX)",
        "http-request use-service prometheus-exporter if { path /metrics }",
        ".endif",
    ]
