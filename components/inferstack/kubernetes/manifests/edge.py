"""HAProxy in the cluster, and the ways in to it."""

from collections.abc import Iterator, Mapping, Sequence

from inferstack.edge.addresses import host_and_port
from inferstack.edge.values import Site
from inferstack.errors import Problem
from inferstack.kubernetes.manifests.names import REVISION, Leaf, Manifest, Scope, edge_selector, present
from inferstack.kubernetes.manifests.network import allow, disruption_budget, network_policy, service_host
from inferstack.kubernetes.manifests.overrides import overridden
from inferstack.kubernetes.manifests.security import PodIdentity, container_security
from inferstack.spec.edge import Edge

ROUTE_APIS = {"HTTPRoute": "gateway.networking.k8s.io/v1", "Route": "route.openshift.io/v1"}
CONFIG_MAP_BYTES = 2**20
_FOLDER = "/etc/inferstack"
ENDPOINT_LAG_SECONDS = 5
_DRAIN_SECONDS = 600


def edge_site(edge: Edge, name: str, namespace: str, cluster_domain: str) -> Site:
    exposure = edge.kubernetes
    inside = (service_host(name, namespace, cluster_domain), f"{name}.{namespace}.svc", f"{name}.{namespace}")
    return Site(
        bind="0.0.0.0",
        private_bind="0.0.0.0",
        host_names=(exposure.host, *inside) if exposure.host else inside,
        tls_by_default=exposure.expose == "LoadBalancer",
    )


def edge_url(edge: Edge, host: str, tls: bool) -> str:
    exposure = edge.kubernetes
    if exposure.expose in ("ClusterIP", "LoadBalancer"):
        return f"{'https' if tls else 'http'}://{host_and_port(host, edge.port)}"
    passed_through = tls and exposure.expose == "Route"
    return f"{'https' if exposure.https or passed_through else 'http'}://{host}"


def size_problems(files: Mapping[str, str]) -> Iterator[Problem]:
    size = sum(len(name) + len(text.encode()) for name, text in files.items())
    if size > CONFIG_MAP_BYTES:
        yield too_large(f"{size / 2**20:.1f} MiB")


def too_large(size: str) -> Problem:
    return Problem(
        "edge",
        f"has a configuration of {size}, and a ConfigMap holds 1 MiB. It grows with keys x models.",
        "Use fewer of either, or split the deployments over several stacks.",
    )


def edge_objects(
    scope: Scope,
    name: str,
    edge: Edge,
    *,
    identity: PodIdentity,
    files: Mapping[str, str],
    secret_files: Leaf,
    revision: Leaf,
    tls: bool,
    scrapers: Sequence[Manifest] = (),
) -> list[Manifest]:
    """`revision` is a digest of both sets of files: HAProxy reads them only as it starts."""
    selector = edge_selector(name)
    deployment = {
        "replicas": edge.kubernetes.replicas,
        "selector": {"matchLabels": selector},
        "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": "100%", "maxUnavailable": 0}},
        "template": _pod(scope, name, edge, identity, revision),
    }
    service, *way_in = way_in_objects(scope, name, edge, tls)
    objects = [
        scope.object("v1", "ConfigMap", name, labels=selector, data=dict(files)),
        scope.object("v1", "Secret", name, labels=selector, type="Opaque", stringData=secret_files),
        scope.object("apps/v1", "Deployment", name, labels=selector, spec=deployment),
        service,
        disruption_budget(scope, name, selector),
    ]
    if identity.settings.network_policy:
        rules = [{"ports": [{"protocol": "TCP", "port": edge.port}]}, *allow(scrapers, edge.private_port)]
        objects.append(network_policy(scope, name, selector, rules))
    return [*objects, *way_in]


def way_in_objects(scope: Scope, name: str, edge: Edge, tls: bool) -> list[Manifest]:
    """The last one is what `expose` names."""
    way_in = {"Ingress": _ingress, "HTTPRoute": _http_route, "Route": _route}.get(edge.kubernetes.expose)
    return [_service(scope, name, edge, tls), *([way_in(scope, name, edge, tls)] if way_in else [])]


def _pod(scope: Scope, name: str, edge: Edge, identity: PodIdentity, revision: Leaf) -> Manifest:
    selector = edge_selector(name)
    sources: list[Manifest] = [{"configMap": {"name": name}}, {"secret": {"name": name}}]
    if edge.tls.secret_name:
        items = [{"key": key, "path": key} for key in ("tls.crt", "tls.key")]
        sources.append({"secret": {"name": edge.tls.secret_name, "items": items}})
    # New connections keep coming for a moment. After that, SIGUSR1 lets running streams finish.
    drain = f"sleep {ENDPOINT_LAG_SECONDS}; kill -USR1 1; sleep {_DRAIN_SECONDS}"
    ready = {"httpGet": {"path": "/ready", "port": "metrics"}, "timeoutSeconds": 3}
    container = {
        "name": "haproxy",
        "image": edge.kubernetes.image,
        "command": ["haproxy", "-W", "-db", "-f", "haproxy.cfg"],
        "workingDir": _FOLDER,
        "ports": [
            {"name": "public", "containerPort": edge.port},
            {"name": "metrics", "containerPort": edge.private_port},
        ],
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "2Gi"}},
        # The delay lets it resolve and check its backends before it takes traffic.
        "readinessProbe": {**ready, "initialDelaySeconds": 3, "periodSeconds": 2},
        "livenessProbe": {"tcpSocket": {"port": "metrics"}, "periodSeconds": 10, "failureThreshold": 6},
        "lifecycle": {"preStop": {"exec": {"command": ["sh", "-c", drain]}}},
        "securityContext": {**container_security(), "readOnlyRootFilesystem": True},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [{"name": "files", "mountPath": _FOLDER, "readOnly": True}],
    }
    spread = {"maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": {"matchLabels": selector}}
    spec = {
        **identity.pod_fields(),
        "terminationGracePeriodSeconds": _DRAIN_SECONDS,
        "topologySpreadConstraints": [
            {**spread, "topologyKey": key}
            for key in ("kubernetes.io/hostname", "topology.kubernetes.io/zone")
        ],
        "containers": [container],
        "volumes": [{"name": "files", "projected": {"sources": sources}}],
    }
    if min(edge.port, edge.private_port) < 1024:
        spec["securityContext"]["sysctls"] = [{"name": "net.ipv4.ip_unprivileged_port_start", "value": "0"}]
    metadata = {"labels": {**scope.labels, **selector}, "annotations": {REVISION: revision}}
    return overridden({"metadata": metadata, "spec": spec}, edge.kubernetes.pod_overrides, selector)


def _service(scope: Scope, name: str, edge: Edge, tls: bool) -> Manifest:
    exposure, selector = edge.kubernetes, edge_selector(name)
    balanced = exposure.expose == "LoadBalancer"
    scheme = "https" if tls else "http"
    spec = present(
        type="LoadBalancer" if balanced else "ClusterIP",
        selector=selector,
        ports=[{"name": scheme, "port": edge.port, "targetPort": "public"}],
        loadBalancerSourceRanges=list(exposure.source_ranges),
    )
    annotations = exposure.annotations if balanced or exposure.expose == "ClusterIP" else {}
    return scope.object(
        "v1",
        "Service",
        name,
        labels=selector,
        annotations=annotations | exposure.service_annotations,
        spec=spec,
    )


def _ingress(scope: Scope, name: str, edge: Edge, tls: bool) -> Manifest:
    exposure, seconds = edge.kubernetes, str(edge.idle_timeout_seconds)
    nginx = {
        "proxy-read-timeout": seconds,
        "proxy-send-timeout": seconds,
        "proxy-buffering": "off",
        "proxy-body-size": "0",  # the edge has its own limit
        **({"backend-protocol": "HTTPS"} if tls else {}),
    }
    annotations = {
        **{f"nginx.ingress.kubernetes.io/{key}": value for key, value in nginx.items()},
        "haproxy.router.openshift.io/timeout": f"{seconds}s",
        **exposure.annotations,
    }
    backend = {"service": {"name": name, "port": {"number": edge.port}}}
    paths = [{"path": "/", "pathType": "Prefix", "backend": backend}]
    spec = present(
        ingressClassName=exposure.ingress_class_name,
        tls=[present(hosts=[exposure.host], secretName=exposure.tls_secret_name)] if exposure.https else None,
        rules=[{"host": exposure.host, "http": {"paths": paths}}],
    )
    return scope.object("networking.k8s.io/v1", "Ingress", name, annotations=annotations, spec=spec)


def _http_route(scope: Scope, name: str, edge: Edge, _tls: bool) -> Manifest:
    exposure = edge.kubernetes
    assert exposure.gateway
    spec = {
        "parentRefs": [exposure.gateway.model_dump(by_alias=True, exclude_none=True, exclude={"timeouts"})],
        "hostnames": [exposure.host],
        # A gateway's timeout covers the whole reply, and so would cut a long stream.
        "rules": [
            {
                "backendRefs": [{"name": name, "port": edge.port}],
                **present(timeouts={"request": "0s"} if exposure.gateway.timeouts else None),
            }
        ],
    }
    return scope.object(
        ROUTE_APIS["HTTPRoute"], "HTTPRoute", name, annotations=exposure.annotations, spec=spec
    )


def _route(scope: Scope, name: str, edge: Edge, tls: bool) -> Manifest:
    exposure = edge.kubernetes
    termination = {
        "termination": "passthrough" if tls else "edge",
        "insecureEdgeTerminationPolicy": "Redirect",
    }
    spec = present(
        host=exposure.host,
        to={"kind": "Service", "name": name},
        port={"targetPort": "https" if tls else "http"},
        tls=termination if tls or exposure.https else None,
    )
    timeout = f"{edge.idle_timeout_seconds}s"
    annotations = {"haproxy.router.openshift.io/timeout": timeout, **exposure.annotations}
    return scope.object(ROUTE_APIS["Route"], "Route", name, annotations=annotations, spec=spec)
