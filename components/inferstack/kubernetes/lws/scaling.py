"""The ScaledObject by which KEDA scales a deployment's groups."""

from inferstack.kubernetes.manifests.apis import LEADER_WORKER_SET, SCALED_OBJECT
from inferstack.kubernetes.manifests.engine import EngineInputs
from inferstack.kubernetes.manifests.names import Leaf, Manifest, engine_selector, object_name, present
from inferstack.kubernetes.manifests.network import pool_pattern
from inferstack.spec.pods import Autoscaling

WAKE_POLL_SECONDS = 5
_NEVER_REACHED = 1e9
"""As a threshold: the trigger wakes, and adds no further replica."""
_LONGEST_GRACE_SECONDS = 600
_NAMESPACE = "kubernetes.io/metadata.name"


def scaled_objects(inputs: EngineInputs) -> list[Manifest]:
    scope, plan = inputs.scope, inputs.plan
    scaling, name = plan.spec.autoscaling, object_name(plan.identity)
    if scaling is None:
        return []
    # The queue stays long while a new replica loads, which is no reason to ask for yet another.
    period = min(1800, plan.startup_timeout_seconds // 3 + 1)
    one_at_a_time = [{"type": "Pods", "value": 1, "periodSeconds": period}]
    behavior = {
        "scaleUp": {"stabilizationWindowSeconds": 30, "policies": one_at_a_time},
        "scaleDown": {
            "stabilizationWindowSeconds": scaling.scale_down_after_seconds,
            "policies": one_at_a_time,
        },
    }
    queries = _Queries(inputs)
    # A goal can be missed before any request waits, so a threshold from `traffic` counts the running too.
    in_flight = plan.performance.scale_at if plan.performance else None
    threshold = in_flight or scaling.waiting_requests_per_replica
    query = scaling.query or queries.load(with_running=bool(in_flight))
    spec: Manifest = {
        "scaleTargetRef": {
            "apiVersion": LEADER_WORKER_SET.api_version,
            "kind": LEADER_WORKER_SET.kind,
            "name": name,
        },
        "minReplicaCount": max(1, plan.topology.replicas),
        "maxReplicaCount": scaling.max_replicas,
        "advanced": {"horizontalPodAutoscalerConfig": {"behavior": behavior}},
        "triggers": [_trigger(scaling, query, threshold, may_be_empty=bool(scaling.query))],
    }
    if plan.sleeps:
        spec["minReplicaCount" if plan.topology.replicas == 1 else "idleReplicaCount"] = 0
        spec |= dict.fromkeys(("cooldownPeriod", "initialCooldownPeriod"), scaling.scale_down_after_seconds)
        spec["pollingInterval"] = WAKE_POLL_SECONDS
        spec["triggers"].append(_trigger(scaling, queries.in_use(scaling), _NEVER_REACHED))
    paused = {} if plan.topology.replicas else {"autoscaling.keda.sh/paused-replicas": "0"}
    labels = engine_selector(plan.identity)
    return [
        scope.object(
            SCALED_OBJECT.api_version, SCALED_OBJECT.kind, name, labels=labels, annotations=paused, spec=spec
        )
    ]


def _trigger(scaling: Autoscaling, query: Leaf, threshold: float, *, may_be_empty: bool = False) -> Manifest:
    metadata = present(
        serverAddress=scaling.prometheus_url,
        query=query,
        threshold=f"{threshold:.12g}",
        # Otherwise pods that Prometheus does not scrape would count as idle.
        ignoreNullValues=str(may_be_empty).lower(),
        authModes=scaling.trigger_authentication and "bearer",
    )
    authentication = scaling.trigger_authentication and {"name": scaling.trigger_authentication}
    return present(
        type="prometheus", metricType="AverageValue", metadata=metadata, authenticationRef=authentication
    )


class _Queries:
    """They use only labels that any scrape of a pod gives."""

    def __init__(self, inputs: EngineInputs) -> None:
        self._join, self._sleeps, own = inputs.concat, inputs.plan.sleeps, inputs.scope.namespace
        leaders = f'",pod=~"{object_name(inputs.plan.identity)}-[0-9]+"}}'
        self._queue = self._join('vllm:num_requests_waiting{namespace="', own, leaders)
        self._running = self._join('vllm:num_requests_running{namespace="', own, leaders)
        places = (it.get("namespaceSelector", {}).get("matchLabels", {}) for it in inputs.clients)
        edge = next((it[_NAMESPACE] for it in places if _NAMESPACE in it), own)
        pools = f'",proxy=~"{pool_pattern(inputs.plan)}"'
        self._pools = self._join('{namespace="', edge, pools, "}")
        # A backup's requests are those of pools with no other replica.
        alone = (" * ignoring(code) group_left() (haproxy_backend_active_servers", self._pools, " == bool 0)")
        self._its_own = alone if inputs.plan.spec.backup else ()
        # A key that may not use the model is refused there too, and must not wake it.
        self._answered = self._join('{namespace="', edge, pools, ',code!="4xx"}')

    def load(self, with_running: bool) -> Leaf:
        running = (" + sum(", self._running, ")") if with_running else ()
        # Asleep, it has no leader to report. The second trigger fails where nothing is scraped.
        return self._join("sum(", self._queue, ")", *running, " or vector(0)" * self._sleeps)

    def in_use(self, scaling: Autoscaling) -> Leaf:
        """Requests that are held or running, those between two scrapes, and a leader that is new."""
        grace = min(scaling.scale_down_after_seconds, _LONGEST_GRACE_SECONDS)
        return self._join(
            *("sum(haproxy_backend_current_sessions", self._pools, *self._its_own, ")"),
            *(
                " + (sum(increase(haproxy_backend_http_responses_total",
                self._answered,
                "[2m])",
                *self._its_own,
                ") or vector(0))",
            ),
            *(" + (count(", self._queue, " unless ", self._queue, f" offset {grace}s) or vector(0))"),
        )
