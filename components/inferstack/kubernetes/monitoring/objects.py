"""The monitoring objects of one target."""

import json
from collections.abc import Mapping, Sequence

from inferstack.kubernetes.manifests.names import (
    COMPONENT,
    DEPLOYMENT,
    STACK,
    TARGET,
    Manifest,
    Scope,
    edge_selector,
    object_name,
)
from inferstack.kubernetes.monitoring.alerts import edge_rules, engine_rules
from inferstack.kubernetes.monitoring.dashboard import dashboard
from inferstack.plan.values import DeploymentPlan
from inferstack.spec.monitoring import Monitoring

_API_VERSION = "monitoring.coreos.com/v1"
_POD_LABELS = {"stack": STACK, "target": TARGET, "deployment": DEPLOYMENT, "component": COMPONENT}


def monitoring_objects(
    scope: Scope,
    settings: Monitoring,
    plans: Sequence[DeploymentPlan],
    edge_name: str | None,
    sleepers: Sequence[DeploymentPlan] = (),
) -> list[Manifest]:
    """`scope` is a target's. `edge_name` is None where the edge runs elsewhere."""
    stack, target = scope.labels[STACK], scope.labels[TARGET]
    known = {"namespace": scope.namespace, "stack": stack, "target": target}
    matchers = ",".join(f'{name}="{value}"' for name, value in known.items())

    def made(kind: str, role: str, spec: Manifest) -> Manifest:
        return scope.object(_API_VERSION, kind, object_name(target, role), labels=settings.labels, spec=spec)

    # Only a leader has an API server, and it reports for its whole replica.
    leaders = {STACK: stack, TARGET: target, COMPONENT: "leader"}
    objects = [made("PodMonitor", "engines", _scraping(leaders, "http", settings))]
    if edge_name:
        objects.append(made("PodMonitor", "edge", _scraping(edge_selector(edge_name), "metrics", settings)))
    if settings.alerts:
        rules = [
            *(edge_rules(matchers, sleepers) if edge_name else ()),
            *engine_rules(matchers, plans, settings),
        ]
        # Prometheus reads a rule's labels as templates.
        given = {name: text.replace("{{", '{{ "{{" }}') for name, text in settings.alert_labels.items()}
        rules = [{**rule, "labels": rule["labels"] | known | given} for rule in rules]
        group = {"name": f"inferstack.{stack}.{target}", "rules": rules}
        objects.append(made("PrometheusRule", "alerts", {"groups": [group]}))
    if settings.dashboard:
        board = dashboard(f"inferstack: {stack} / {target}", matchers, edge=edge_name is not None)
        labels = {**settings.labels, "grafana_dashboard": "1"}
        data = {f"{board['uid']}.json": json.dumps(board)}  # the sidecar puts all dashboards in one folder
        objects.append(
            scope.object("v1", "ConfigMap", object_name(target, "dashboard"), labels=labels, data=data)
        )
    return objects


def _scraping(selector: Mapping[str, str], port: str, settings: Monitoring) -> Manifest:
    relabelings = [
        {"sourceLabels": [_as_discovered(label)], "targetLabel": name, "action": "replace"}
        for name, label in _POD_LABELS.items()
    ]
    endpoint = {"port": port, "interval": f"{settings.interval_seconds}s", "relabelings": relabelings}
    return {"selector": {"matchLabels": dict(selector)}, "podMetricsEndpoints": [endpoint]}


def _as_discovered(label: str) -> str:
    return "__meta_kubernetes_pod_label_" + "".join(c if c.isalnum() else "_" for c in label)
