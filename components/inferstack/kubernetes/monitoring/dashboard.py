"""The Grafana dashboard. `scope` is the PromQL matchers that pick one target's series."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from inferstack.kubernetes.manifests.names import Manifest, digest

_SOURCE = {"type": "prometheus", "uid": "${datasource}"}
_COLUMNS, _WIDTH, _HEIGHT = 3, 8, 8


@dataclass(frozen=True)
class _Panel:
    title: str
    unit: str
    queries: Mapping[str, str]
    """By legend."""


def _engine_panels(scope: str) -> Iterator[_Panel]:
    chosen = f'{scope},deployment=~"$deployment"'

    def total(metric: str) -> str:
        return f"sum by (deployment) ({metric}{{{chosen}}})"

    def rate(metric: str, by: str = "deployment") -> str:
        return f"sum by ({by}) (rate(vllm:{metric}{{{chosen}}}[$__rate_interval]))"

    def percentiles(title: str, histogram: str) -> _Panel:
        buckets = rate(f"{histogram}_bucket", "deployment, le")
        queries = {f"{{{{deployment}}}} p{p}": f"histogram_quantile(0.{p}, {buckets})" for p in (50, 95)}
        return _Panel(title, "s", queries)

    leaders = f'sum by (deployment) (up{{{chosen},component="leader"}})'
    yield _Panel("Replicas answering", "none", {"{{deployment}}": leaders})
    requests = {f"{{{{deployment}}}} {s}": total(f"vllm:num_requests_{s}") for s in ("running", "waiting")}
    yield _Panel("Requests in the engine", "none", requests)
    tokens = {f"{{{{deployment}}}} {kind}": rate(f"{kind}_tokens_total") for kind in ("prompt", "generation")}
    yield _Panel("Tokens per second", "none", tokens)
    yield percentiles("Time to first token", "time_to_first_token_seconds")
    yield percentiles("Time between tokens", "inter_token_latency_seconds")
    yield percentiles("Whole request", "e2e_request_latency_seconds")
    used = f"max by (pod) (vllm:kv_cache_usage_perc{{{chosen}}})"
    yield _Panel("KV cache in use", "percentunit", {"{{pod}}": used})
    hits = f"{rate('prefix_cache_hits_total')} / {rate('prefix_cache_queries_total')}"
    yield _Panel("Prefix cache hit rate", "percentunit", {"{{deployment}}": hits})
    yield _Panel("Preemptions per second", "none", {"{{deployment}}": rate("num_preemptions_total")})


def _edge_panels(scope: str) -> Iterator[_Panel]:
    pools = f'{scope},proxy=~"model:.+"'
    replies = f"haproxy_backend_http_responses_total{{{scope}}}"
    yield _Panel("Edge replies", "reqps", {"{{code}}": f"sum by (code) (rate({replies}[$__rate_interval]))"})
    healthy = f"haproxy_backend_active_servers{{{pools}}} + haproxy_backend_backup_servers{{{pools}}}"
    yield _Panel("Replicas that the edge finds healthy", "none", {"{{proxy}}": f"min by (proxy) ({healthy})"})
    queued = f"sum by (proxy) (haproxy_backend_current_queue{{{pools}}})"
    yield _Panel("Requests queued at the edge", "none", {"{{proxy}}": queued})
    for kind in ("input", "output"):
        metered = f"sum by (key, model) (rate(inferstack_{kind}_tokens_total{{{scope}}}[$__rate_interval]))"
        yield _Panel(
            f"{kind.title()} tokens per second by key, with metering", "none", {"{{key}} {{model}}": metered}
        )


def dashboard(title: str, scope: str, *, edge: bool) -> Manifest:
    panels = [*_engine_panels(scope), *(_edge_panels(scope) if edge else ())]
    deployments = {
        "name": "deployment",
        "type": "query",
        "datasource": _SOURCE,
        "query": f'label_values(up{{{scope},component="leader"}}, deployment)',
        "refresh": 2,  # whenever the time range changes
        "multi": True,
        "includeAll": True,
        "allValue": ".+",
        "current": {"text": "All", "value": "$__all"},
    }
    return {
        "uid": f"inferstack-{digest(scope)}",
        "title": title,
        "tags": ["inferstack"],
        "schemaVersion": 39,
        "time": {"from": "now-3h", "to": "now"},
        "refresh": "30s",
        "graphTooltip": 1,
        "templating": {
            "list": [{"name": "datasource", "type": "datasource", "query": "prometheus"}, deployments]
        },
        "panels": [_drawn(panel, index) for index, panel in enumerate(panels)],
    }


def _drawn(panel: _Panel, index: int) -> Manifest:
    row, column = divmod(index, _COLUMNS)
    return {
        "id": index + 1,
        "type": "timeseries",
        "title": panel.title,
        "datasource": _SOURCE,
        "gridPos": {"x": column * _WIDTH, "y": row * _HEIGHT, "w": _WIDTH, "h": _HEIGHT},
        "fieldConfig": {"defaults": {"unit": panel.unit, "min": 0}, "overrides": []},
        "targets": [
            {"refId": chr(ord("A") + number), "expr": query, "legendFormat": legend}
            for number, (legend, query) in enumerate(panel.queries.items())
        ],
    }
