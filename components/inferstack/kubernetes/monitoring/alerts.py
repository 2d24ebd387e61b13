"""The alert rules. `scope` is the PromQL matchers that pick one target's series."""

from collections.abc import Sequence

from inferstack.kubernetes.manifests.names import Manifest
from inferstack.kubernetes.manifests.network import pool_pattern
from inferstack.plan.values import DeploymentPlan
from inferstack.spec.monitoring import Monitoring


def _rule(name: str, severity: str, minutes: int, expression: str, summary: str, action: str) -> Manifest:
    return {
        "alert": f"Inferstack{name}",
        "expr": expression,
        "for": f"{minutes}m",
        "labels": {"severity": severity},
        "annotations": {"summary": summary, "description": action},
    }


def edge_rules(scope: str, sleepers: Sequence[DeploymentPlan] = ()) -> list[Manifest]:
    pools = f'{scope},proxy=~"model:.+"'
    pools += f',proxy!~"{"|".join(map(pool_pattern, sleepers))}"' * bool(sleepers)
    healthy = f"haproxy_backend_active_servers{{{pools}}} + haproxy_backend_backup_servers{{{pools}}}"
    replies = "sum(rate(haproxy_backend_http_responses_total{%s}[5m]))"
    errors = replies % f'{scope},code="5xx"'
    return [
        _rule(
            "EdgeDown",
            "critical",
            2,
            f'absent(up{{{scope},component="edge"}} == 1)',
            "No edge pod answers.",
            "Look at the edge's pods, and check that Prometheus may reach them.",
        ),
        _rule(
            "ModelDown",
            "critical",
            2,
            # A pool that was scaled to 0 on purpose has no server lines at all.
            f"max by (proxy) ({healthy}) == 0 and on (proxy) haproxy_server_status{{{pools}}}",
            "{{ $labels.proxy }} has no healthy replica.",
            "Its requests are answered 503. Run `inferstack status`.",
        ),
        *(_not_waking(scope, plan) for plan in sleepers),
        _rule(
            "ErrorRateHigh",
            "critical",
            10,
            f"{errors} / {replies % scope} > 0.05",
            "{{ $value | humanizePercentage }} of requests end in a 5xx.",
            "A 503 is a full queue or a pool with no replica; others come from the engine's log.",
        ),
    ]


def engine_rules(scope: str, plans: Sequence[DeploymentPlan], settings: Monitoring) -> list[Manifest]:
    first_token = f"sum by (deployment, le) (rate(vllm:time_to_first_token_seconds_bucket{{{scope}}}[5m]))"
    progress = " + ".join(
        f"sum by (deployment, pod) (rate(vllm:{kind}_tokens_total{{{scope}}}[5m]))"
        for kind in ("generation", "prompt")
    )
    return [
        *(_replicas_missing(scope, plan) for plan in plans if plan.topology.replicas and not plan.sleeps),
        _rule(
            "EngineStalled",
            "critical",
            5,
            f"sum by (deployment, pod) (vllm:num_requests_running{{{scope}}}) > 0 and {progress} == 0",
            "{{ $labels.pod }} has running requests but makes no tokens.",
            "It should have restarted itself by now. Run `inferstack restart`.",
        ),
        _rule(
            "RequestsQueueing",
            "warning",
            15,
            f"sum by (deployment) (vllm:num_requests_waiting{{{scope}}}) > 0",
            "Requests for {{ $labels.deployment }} have been waiting for 15 minutes without a break.",
            "Add replicas.",
        ),
        _rule(
            "KvCacheExhausted",
            "warning",
            15,
            f"sum by (deployment) (rate(vllm:num_preemptions_total{{{scope}}}[5m])) > 0",
            "{{ $labels.deployment }} keeps evicting running requests from its KV cache.",
            "Add replicas, raise minConcurrency, or lower maxNumSeqs.",
        ),
        _rule(
            "FirstTokenSlow",
            "warning",
            15,
            f"histogram_quantile(0.95, {first_token}) > {settings.first_token_seconds:g}",
            "5% of requests to {{ $labels.deployment }} wait over {{ $value | humanizeDuration }}.",
            "Add replicas, or look for very long prompts.",
        ),
    ]


def _not_waking(scope: str, plan: DeploymentPlan) -> Manifest:
    pools = f'{{{scope},proxy=~"{pool_pattern(plan)}"}}'
    asked = f"sum(haproxy_backend_current_sessions{pools})"
    asked += f" + sum(increase(haproxy_backend_sessions_total{pools}[5m]))"
    healthy = f"sum(haproxy_backend_active_servers{pools} + haproxy_backend_backup_servers{pools})"
    rule = _rule(
        "ModelNotWaking",
        "critical",
        -(-plan.startup_timeout_seconds // 60),
        f"{asked} > 0 and {healthy} == 0",
        f"{plan.name} has requests, and has not woken.",
        "Run `inferstack status`, and look at KEDA.",
    )
    rule["labels"]["deployment"] = plan.identity
    return rule


def _replicas_missing(scope: str, plan: DeploymentPlan) -> Manifest:
    wanted = plan.topology.replicas
    rule = _rule(
        "ReplicasMissing",
        "warning",
        -(-plan.startup_timeout_seconds // 60),  # a replica that is loading is not missing
        f'(sum(up{{{scope},deployment="{plan.identity}"}}) or vector(0)) < {wanted}',
        f"{plan.name} has {{{{ $value }}}} of {wanted} replicas.",
        "Run `inferstack status`, then `inferstack logs`.",
    )
    rule["labels"]["deployment"] = plan.identity
    return rule
