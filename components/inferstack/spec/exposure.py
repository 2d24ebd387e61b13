"""How the edge is run and exposed on the Kubernetes kinds."""

import ipaddress
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from inferstack import versions
from inferstack.spec.base import Spec
from inferstack.spec.kubernetes_values import (
    HostName,
    LabelKey,
    NamespaceName,
    ObjectName,
    PodOverrides,
)
from inferstack.spec.scalars import ONE_OR_MORE, Positive, Text


def _network(value: str) -> str:
    try:
        return str(ipaddress.ip_network(value.strip(), strict=False))
    except ValueError:
        raise ValueError("is not a network.\nWrite it as 10.0.0.0/8.") from None


def _any_case(*choices: str) -> BeforeValidator:
    by_folded = {choice.lower(): choice for choice in choices}
    return BeforeValidator(lambda value: by_folded.get(str(value).lower(), value))


class Gateway(Spec):
    """The parent of an HTTPRoute."""

    name: ObjectName
    """The Gateway."""
    namespace: NamespaceName | None = None
    """Without it: the edge's."""
    section_name: ObjectName | None = None
    """One listener. Without it: all that allow the route."""
    timeouts: bool = True
    """Turn the Gateway's request timeout off, in a field that GKE's and AWS's controllers refuse."""


_EXPOSURE_KEYS = {
    "ingressClassName": ("Ingress",),
    "tlsSecretName": ("Ingress",),
    "gateway": ("HTTPRoute",),
    "sourceRanges": ("LoadBalancer",),
    **dict.fromkeys(
        ("host", "private", "readyTimeoutSeconds"), ("LoadBalancer", "Ingress", "HTTPRoute", "Route")
    ),
}


class Exposure(Spec):
    """The edge's `kubernetes` section."""

    expose: Annotated[
        Literal["ClusterIP", "LoadBalancer", "Ingress", "HTTPRoute", "Route"],
        _any_case("ClusterIP", "LoadBalancer", "Ingress", "HTTPRoute", "Route"),
    ] = "ClusterIP"
    """How clients reach the edge. `LoadBalancer` turns the edge's own TLS on."""
    host: HostName | None = None
    """The name that clients call. `Ingress` and `HTTPRoute` need it."""
    https: bool = True
    """Whether the Ingress, Gateway or Route takes HTTPS."""
    ingress_class_name: ObjectName | None = None
    """Without it: the cluster's default."""
    tls_secret_name: ObjectName | None = None
    """The Ingress's certificate. Without it: its controller's default."""
    gateway: Gateway | None = None
    """`HTTPRoute` needs it."""
    source_ranges: Annotated[tuple[Annotated[Text, AfterValidator(_network)], ...], ONE_OR_MORE] = ()
    """The networks that may call a `LoadBalancer`. Without it: all."""
    annotations: dict[LabelKey, Text] = Field(default_factory=dict)
    """For the object that `expose` names."""
    service_annotations: dict[LabelKey, Text] = Field(default_factory=dict)
    """For the edge's Service, whatever `expose` is."""
    ready_timeout_seconds: Positive = 600
    """How long `up` waits for the way in to get its address, and to lead to the edge."""
    private: bool = False
    """The URL is closed to the machine that runs `up`. It is not tried, and must only be reported ready."""
    replicas: Positive = 2
    """HAProxy pods."""
    image: Text = f"docker.io/library/haproxy:{versions.HAPROXY}"
    """An image with `haproxy` and `sh`."""
    pod_overrides: PodOverrides = Field(default_factory=dict)
    """Merged into the pod template, as a deployment's are. The container is named `haproxy`."""

    @model_validator(mode="after")
    def _keys_fit_the_way_in(self) -> Self:
        given = {key for key, value in self.model_dump(by_alias=True, exclude_defaults=True).items() if value}
        needed = {"Ingress": {"host"}, "HTTPRoute": {"host", "gateway"}}.get(self.expose, set()) - given
        if needed:
            raise ValueError(
                f"has expose: {self.expose}, which needs {' and '.join(sorted(needed))}.\nAdd that."
            )
        for key, ways in _EXPOSURE_KEYS.items():
            if key in given and self.expose not in ways:
                raise ValueError(
                    f"has {key}, which does nothing with expose: {self.expose}.\n"
                    f"Remove it, or set expose to {' or '.join(ways)}."
                )
        return self
