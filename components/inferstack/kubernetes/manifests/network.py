"""What finds, fences and protects a deployment's pods."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from inferstack.edge.planned import planned_backend
from inferstack.edge.pools import slug
from inferstack.edge.values import Address, Backend
from inferstack.engines import launch
from inferstack.kubernetes.manifests.names import (
    Leaf,
    Manifest,
    Scope,
    engine_selector,
    leader_selector,
    object_name,
)
from inferstack.kubernetes.manifests.script import script_map
from inferstack.kubernetes.manifests.security import PodIdentity
from inferstack.plan.values import DeploymentPlan
from inferstack.spec.kubernetes import KubernetesTarget

_FEWEST_SLOTS = 16


def peer(namespace: Leaf, labels: Mapping[str, str] | None = None) -> Manifest:
    """For a NetworkPolicy: the pods of `namespace` that have `labels`."""
    pods = {"podSelector": {"matchLabels": dict(labels)}} if labels else {}
    return {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}}, **pods}


def allow(peers: Sequence[Manifest], *ports: int) -> list[Manifest]:
    """One ingress rule, or none: a rule without peers would let everyone in."""
    opened = [{"protocol": "TCP", "port": port} for port in ports]
    return [{"from": list(peers), "ports": opened}] if peers else []


def network_policy(scope: Scope, name: str, selector: Mapping[str, str], rules: list[Manifest]) -> Manifest:
    spec = {"podSelector": {"matchLabels": dict(selector)}, "policyTypes": ["Ingress"], "ingress": rules}
    return scope.object("networking.k8s.io/v1", "NetworkPolicy", name, labels=selector, spec=spec)


def engine_policy(
    scope: Scope, plan: DeploymentPlan, clients: Sequence[Manifest], scrapers: Sequence[Manifest]
) -> Manifest:
    """Ranks talk on ports of their own choosing, so everything is open between them."""
    selector = engine_selector(plan.identity)
    rules: list[Manifest] = [{"from": [{"podSelector": {"matchLabels": selector}}]}]
    rules += allow(clients, launch.API_PORT, launch.HEALTH_PORT) + allow(scrapers, launch.API_PORT)
    return network_policy(scope, object_name(plan.identity), selector, rules)


def disruption_budget(scope: Scope, name: str, selector: Mapping[str, str]) -> Manifest:
    """One pod, and so one replica, at a time. A lone replica can still be drained."""
    spec = {
        "maxUnavailable": 1,
        "selector": {"matchLabels": dict(selector)},
        "unhealthyPodEvictionPolicy": "AlwaysAllow",
    }
    return scope.object("policy/v1", "PodDisruptionBudget", name, labels=selector, spec=spec)


def leaders_service(scope: Scope, plan: DeploymentPlan) -> Manifest:
    """One address record for each leader."""
    spec = {
        "clusterIP": "None",
        # Cached DNS lags by many seconds, so the edge learns addresses early and judges health itself.
        "publishNotReadyAddresses": True,
        "selector": leader_selector(plan.identity),
        "ports": [{"name": "http", "port": launch.API_PORT}, {"name": "health", "port": launch.HEALTH_PORT}],
    }
    name = object_name(plan.identity, "leaders")
    return scope.object("v1", "Service", name, labels=engine_selector(plan.identity), spec=spec)


def surrounding_objects(
    scope: Scope,
    plan: DeploymentPlan,
    identity: PodIdentity,
    clients: Sequence[Manifest],
    scrapers: Sequence[Manifest],
) -> list[Manifest]:
    """They come first, so that no pod is ever without its script or its fence."""
    budget = disruption_budget(scope, object_name(plan.identity), engine_selector(plan.identity))
    objects = [script_map(scope, plan), leaders_service(scope, plan), budget]
    if identity.settings.network_policy:
        objects.append(engine_policy(scope, plan, clients, scrapers))
    return objects


def service_host(name: str, namespace: str, cluster_domain: str) -> str:
    return f"{name}.{namespace}.svc.{cluster_domain}"


def leaders_backend(plan: DeploymentPlan, namespace: str) -> Backend:
    """The deployment as an edge in the same cluster sees it."""
    host = service_host(
        object_name(plan.identity, "leaders"), namespace, plan.target_as(KubernetesTarget).cluster_domain
    )
    # Room for old and new pods at once, in steps, so that scaling seldom restarts the edge.
    slots = max(_FEWEST_SLOTS, 1 << (2 * plan.max_replicas + 1).bit_length())
    address = Address(host, launch.API_PORT, launch.HEALTH_PORT, slots)
    backend = planned_backend(plan, (address,) if plan.topology.replicas else ())
    return replace(backend, health_path=launch.READY_PATH)


def pool_pattern(plan: DeploymentPlan) -> str:
    """For PromQL: the edge's backends that lead to it."""
    names = (slug(name).replace(".", "[.]") for name in (plan.served_name, *plan.adapter_names))
    return f"(model|vllm):({'|'.join(names)})"
