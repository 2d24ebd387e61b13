"""What a load balancer, an Ingress, a Gateway or OpenShift's router reports of the way to the edge."""

import base64
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from inferstack.errors import Failure
from inferstack.kubernetes.api import ClusterApi
from inferstack.kubernetes.api_error import if_allowed
from inferstack.kubernetes.manifests.edge import ROUTE_APIS
from inferstack.kubernetes.manifests.names import Manifest
from inferstack.kubernetes.watch.diagnosis import condition, name_of, newest_first, words_of

_NETWORKING = "networking.k8s.io/v1"
_LATER = "If it is only slow, raise edge.kubernetes.readyTimeoutSeconds."
_IF_CLOSED = "If the URL is closed to this machine, set edge.kubernetes.private."


@dataclass(frozen=True)
class WayIn:
    fault: str = ""
    """Empty once it is ready."""
    advice: str = f"{_LATER} {_IF_CLOSED}"
    refused: bool = False
    """Whether waiting cannot help."""
    address: str = ""
    """Where the host's name must lead."""
    host: str = ""
    """The name that it answers to, where the cluster chooses that."""
    certificates: Sequence[str] = ()
    """Those that it was told to serve."""

    @property
    def ready(self) -> bool:
        return not self.fault


def read_report(api: ClusterApi, kind: str, name: str) -> WayIn:
    api_version, read = _KINDS[kind]
    found = api.get(api_version, kind, name)
    if not found:
        raise Failure(f"{kind} {name} is gone. Run `pulumi up --refresh`.")
    return read(api, found)


def _address(entries: Iterable[Manifest] | None, *keys: str) -> str:
    return next((str(entry[key]) for entry in entries or () for key in keys if entry.get(key)), "")


def _no_address(api: ClusterApi, item: Manifest, advice: str) -> WayIn:
    own = (it for it in api.list("v1", "Event") if it["involvedObject"].get("uid") == item["metadata"]["uid"])
    warnings = [words_of(event) for event in newest_first(own) if event.get("type") == "Warning"]
    return WayIn(
        " ".join([f"{item['kind']} {name_of(item)} has no address.", *warnings[:1]]), f"{advice} {_LATER}"
    )


def _balancer(api: ClusterApi, service: Manifest) -> WayIn:
    address = _address(service["status"].get("loadBalancer", {}).get("ingress"), "hostname", "ip")
    advice = "Check that the cluster makes load balancers, or choose another edge.kubernetes.expose."
    return WayIn(address=address, host=address) if address else _no_address(api, service, advice)


def _in(api: ClusterApi, namespace: str, api_version: str, kind: str, name: str) -> Manifest | None:
    """Empty where we may not look, and None where it is not there."""
    path = api.path(api_version, kind).replace(f"/namespaces/{api.namespace}/", f"/namespaces/{namespace}/")
    found = if_allowed(api.request, "GET", path, None, {"fieldSelector": f"metadata.name={name}"})
    return {} if found is None else next(iter(found["items"]), None)


def _certificates(secret: Manifest | None) -> list[str]:
    data = (secret or {}).get("data", {})
    return [
        base64.b64decode(data[key]).decode(errors="ignore") for key in ("tls.crt", "ca.crt") if data.get(key)
    ]


def _ingress(api: ClusterApi, ingress: Manifest) -> WayIn:
    spec = ingress["spec"]
    named = [entry["secretName"] for entry in spec.get("tls", ()) if "secretName" in entry]
    secrets = {name: _in(api, api.namespace, "v1", "Secret", name) for name in named}
    certificates = [text for secret in secrets.values() for text in _certificates(secret)]
    if missing := [name for name, secret in secrets.items() if secret is None]:
        issued = api.serves("cert-manager.io/v1", "Certificate")
        fault = f"The Ingress's certificate, Secret {missing[0]}, is not in namespace {api.namespace}."
        return WayIn(fault, "Create it, or correct tlsSecretName.", refused=not issued)
    address = _address(ingress["status"].get("loadBalancer", {}).get("ingress"), "hostname", "ip")
    wanted, classes = spec.get("ingressClassName"), if_allowed(api.list, _NETWORKING, "IngressClass")
    if wanted and classes is not None and wanted not in (names := [name_of(it) for it in classes]):
        lacking = f"The cluster has no IngressClass {wanted}. It has: {', '.join(names) or 'none'}."
        advice = "Correct it. GKE's own controller reads the annotation kubernetes.io/ingress.class."
        # An address may be left from another class, or come from a controller that needs no such object.
        fault, advice = ("", f"{lacking} {advice}") if address else (lacking, advice)
        return WayIn(fault, advice, True, address, certificates=certificates)
    if address:
        return WayIn(address=address, certificates=certificates)
    advice = "Check its controller. AWS's needs the annotation alb.ingress.kubernetes.io/target-type: ip."
    return replace(_no_address(api, ingress, advice), certificates=certificates)


def _http_route(api: ClusterApi, route: Manifest) -> WayIn:
    (parent,) = route["spec"]["parentRefs"]
    namespace = parent.get("namespace", api.namespace)
    gateway, title = (
        _in(api, namespace, route["apiVersion"], "Gateway", parent["name"]),
        f"Gateway {parent['name']}",
    )
    if gateway is None:
        return WayIn(
            f"There is no {title} in namespace {namespace}.", "Correct edge.kubernetes.gateway.", True
        )
    answers = [
        it for it in route.get("status", {}).get("parents", ()) if it["parentRef"]["name"] == parent["name"]
    ]
    generation = route["metadata"]["generation"]
    said = {
        it["type"]: it
        for each in answers
        for it in each.get("conditions", ())
        if it.get("observedGeneration", generation) == generation
    }
    for verdict in (
        said[kind] for kind in ("Accepted", "ResolvedRefs") if said.get(kind, {}).get("status") == "False"
    ):
        unsupported = verdict["reason"] == "UnsupportedValue"
        advice = (
            "Set edge.kubernetes.gateway.timeouts: false."
            if unsupported
            else "Check its listeners' hostnames and allowedRoutes."
        )
        return WayIn(
            f"{title} refuses the HTTPRoute. {words_of(verdict)}", advice, verdict["reason"] != "Pending"
        )
    listeners = gateway.get("spec", {}).get("listeners", ())
    references = [each for it in listeners for each in it.get("tls", {}).get("certificateRefs", ())]
    secrets = (_in(api, it.get("namespace", namespace), "v1", "Secret", it["name"]) for it in references)
    found = WayIn(
        address=_address(gateway.get("status", {}).get("addresses"), "value"),
        certificates=[text for secret in secrets for text in _certificates(secret)],
    )
    programmed = condition(gateway, "Programmed")
    if gateway and programmed.get("status") != "True":
        return replace(found, fault=f"{title} is not programmed. {words_of(programmed)}")
    accepted = said.get("Accepted", {}).get("status") == "True"
    return found if accepted else replace(found, fault=f"{title} has not accepted the HTTPRoute.")


def _route(_: ClusterApi, route: Manifest) -> WayIn:
    routers = route.get("status", {}).get("ingress") or ()
    verdicts = [(router, condition({"status": router}, "Admitted")) for router in routers]
    for router in (router for router, verdict in verdicts if verdict.get("status") == "True"):
        return WayIn(address=router.get("routerCanonicalHostname", ""), host=router["host"])
    for verdict in (verdict for _, verdict in verdicts if verdict.get("status") == "False"):
        return WayIn(
            f"The router refuses Route {name_of(route)}. {words_of(verdict)}", "Choose another host.", True
        )
    return WayIn(f"No router has admitted Route {name_of(route)}.")


_KINDS: dict[str, tuple[str, Callable[[ClusterApi, Manifest], WayIn]]] = {
    "Service": ("v1", _balancer),
    "Ingress": (_NETWORKING, _ingress),
    "HTTPRoute": (ROUTE_APIS["HTTPRoute"], _http_route),
    "Route": (ROUTE_APIS["Route"], _route),
}
