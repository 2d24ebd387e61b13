"""Who can reach a deployment and what they must show, in the words that a review prints."""

import ipaddress
from collections.abc import Container, Iterator
from dataclasses import dataclass

from inferstack.edge.secret_files import uses_tls, with_given_certificate
from inferstack.edge.values import Site
from inferstack.hosts.network import edge_bind, edge_machine
from inferstack.kubernetes.manifests.names import namespace_of
from inferstack.plan.lock.settings import weights_name
from inferstack.plan.values import DeploymentPlan, StackPlan
from inferstack.spec.edge import DEFAULT_KEY, ApiKey, Edge
from inferstack.spec.hosts import HostsTarget
from inferstack.spec.kserve import KServeTarget
from inferstack.spec.kubernetes import KubernetesTarget
from inferstack.spec.runai import RunaiTarget

_LIMITS = ("max_body_size", "max_sequences", "max_connections", "max_queued_requests")
_TIMEOUTS = ("queue_timeout_seconds", "idle_timeout_seconds")
_KEY_RULES = {"requests_per_minute", "tokens_per_minute", "max_concurrent_requests", "allow_ollama_overrides"}
_PLAIN = "off, so keys and prompts travel over plain HTTP"


@dataclass(frozen=True)
class Access:
    facts: dict[str, str]
    way_in: tuple[str, ...] = ()
    keys_in_the_clear: bool = False


def access_to(plan: StackPlan, deployment: DeploymentPlan, supplied: Container[str]) -> Access:
    """`supplied` names the secrets that the stack sets, such as `apiKey`."""
    target = deployment.target
    if isinstance(target, RunaiTarget):
        callers = ", ".join([*target.authorized_users, *target.authorized_groups])
        how = "public, so anyone may call it with no key" if target.authorization_type == "public" else ""
        return Access(
            {
                "Exposure": "outside the cluster" if target.expose_externally else "inside the cluster only",
                "Authentication": how or f"{target.authorization_type} {callers}".strip(),
                **_adapters(deployment),
            },
            (*["no key"] * bool(how), *["a caller outside the cluster"] * target.expose_externally),
        )
    given = "tlsCertificate" in supplied and not plan.spec.edge.tls.secret_name
    given = given and plan.spec.edge.tls.enabled is not False
    edge = with_given_certificate(plan.spec.edge, given, given)
    place, outside, tls_by_default = _place(plan)
    tls = _tls(edge, uses_tls(edge, Site("", "", tls_by_default=tls_by_default)), given)
    names = [*deployment.spec.aliases, *deployment.adapter_names]
    every = [deployment.served_name, *names]
    keys = {name: key for name, key in edge.all_keys.items() if any(map(key.may_use, every))}
    facts = {
        "Exposure": place,
        "TLS": tls,
        **{f"Key {name}": _key(name, key, supplied, every) for name, key in keys.items()},
        "Image of the edge": edge.kubernetes.image * ("image" in edge.kubernetes.model_fields_set),
        "Browser origins": ", ".join(edge.cors_origins),
        "Aliases": ", ".join(deployment.spec.aliases),
        "Metering": "on" * edge.meters,
        **_adapters(deployment),
        **dict(_limits(edge)),
        **dict(_beside_the_edge(deployment)),
    }
    trust = (
        ["plain HTTP"]
        if tls == _PLAIN
        else ["HTTPS", tls[4:] if "generated" in tls else "a certificate that you chose"]
    )
    origin = [f"the {'supplied' if 'apiKey' in supplied else 'generated'} default key"] * (
        DEFAULT_KEY in keys
    )
    return Access(
        {subject: fact for subject, fact in facts.items() if fact},
        (
            *_addresses(plan),
            *(f"the model name {name}" for name in names),
            *(f"the key {name}{_rotated(key.rotation)}" for name, key in keys.items()),
            *origin,
            *trust,
        ),
        keys_in_the_clear=outside and tls == _PLAIN,
    )


def _place(plan: StackPlan) -> tuple[str, bool, bool]:
    """Where the edge is reached from, whether that is outside, and whether it then has TLS unasked."""
    target, exposure = plan.spec.targets[plan.edge_target], plan.spec.edge.kubernetes
    if isinstance(target, HostsTarget):
        host = edge_machine(target)
        bind = edge_bind(target, host) if host else target.edge_bind_address or "0.0.0.0"
        outside = not ipaddress.ip_address(bind).is_loopback
        return f"{'the network' if outside else 'its own machine only'} ({bind})", outside, outside
    details = [
        exposure.host,
        exposure.ingress_class_name and f"class {exposure.ingress_class_name}",
        exposure.gateway
        and f"gateway {'/'.join(filter(None, exposure.gateway.model_dump(exclude={'timeouts'}).values()))}",
        *(f"{name}={value}" for name, value in exposure.annotations.items()),
    ]
    shown = f" ({', '.join(map(str, filter(None, details)))})" * any(details)
    if exposure.expose == "ClusterIP":
        return f"inside the cluster only{shown}", False, False
    sources = f"sourceRanges {', '.join(exposure.source_ranges)}" if exposure.source_ranges else "any address"
    return f"{sources}, through the {exposure.expose}{shown}", True, exposure.expose == "LoadBalancer"


def _tls(edge: Edge, at_the_edge: bool, given: bool) -> str:
    exposure = edge.kubernetes
    passed_through = exposure.expose == "Route" and at_the_edge
    if exposure.expose not in ("ClusterIP", "LoadBalancer") and not passed_through:
        secret = f", from the Secret {exposure.tls_secret_name}" * bool(exposure.tls_secret_name)
        return f"on, at the {exposure.expose}{secret}" if exposure.https else _PLAIN
    if not at_the_edge:
        return _PLAIN
    if given or edge.tls.secret_name:
        return "on, your own certificate" if given else f"on, the Secret {edge.tls.secret_name}"
    return f"on, the generated CA{_rotated(edge.tls.authority_rotation)}"


def _adapters(plan: DeploymentPlan) -> dict[str, str]:
    written = plan.spec.adapters
    return {f"Adapter {it.name}": weights_name(written[it.name], it.source) for it in plan.adapters}


def _rotated(rotation: str) -> str:
    return f" of rotation {rotation}" * bool(rotation)


def _key(name: str, key: ApiKey, supplied: Container[str], names: list[str]) -> str:
    rules = key.model_dump(by_alias=True, include=_KEY_RULES, exclude_defaults=True)
    if not all(map(key.may_use, names)):
        rules["only for"] = " and ".join(filter(key.may_use, names))
    origin = "supplied by you" if name == DEFAULT_KEY and "apiKey" in supplied else "accepted"
    return ", ".join([origin + _rotated(key.rotation), *(f"{rule} {value}" for rule, value in rules.items())])


def _limits(edge: Edge) -> Iterator[tuple[str, str]]:
    values = edge.model_dump(by_alias=True, include={*_LIMITS, *_TIMEOUTS}, exclude_defaults=True)
    yield "Limits on requests", ", ".join(f"{name} {value}" for name, value in values.items())


def _beside_the_edge(deployment: DeploymentPlan) -> Iterator[tuple[str, str]]:
    target = deployment.target
    if isinstance(target, KubernetesTarget):
        yield "Cluster context", target.context or ""
        others = [*target.security.metrics_namespaces]
        others += [target.monitoring.prometheus_namespace] if target.monitoring else []
        everyone = "every pod in the cluster, as networkPolicy is off"
        open_to = (
            ", ".join(f"namespace {name}" for name in others) if target.security.network_policy else everyone
        )
        yield "Exposure of the engine, with no key", open_to
    if isinstance(target, KServeTarget) and target.route:
        yield "Exposure of each replica", "a Route that checks OpenShift tokens"
    yield "Media fetched from", ", ".join(deployment.spec.media_domains)


def _addresses(plan: StackPlan) -> list[str]:
    edge, exposure = plan.spec.edge, plan.spec.edge.kubernetes
    # A Route that gets a name loses its generated one. A LoadBalancer keeps its address.
    unnamed = exposure.expose == "LoadBalancer" or (exposure.expose == "Route" and not exposure.host)
    outside = [f"the {exposure.expose}"] * unnamed + [f"the name {exposure.host}"] * bool(exposure.host)
    target = plan.spec.targets[plan.edge_target]
    if isinstance(target, HostsTarget) and _place(plan)[1]:
        outside.append("another machine")
    if isinstance(target, KubernetesTarget) and not (exposure.host and exposure.expose != "LoadBalancer"):
        outside.append(f"an address in namespace {namespace_of(target, plan.name)}")
    return [f"port {edge.port} on {getattr(target, 'renamed_from', None) or plan.edge_target}", *outside]
