"""Settings of the `kserve` kind."""

from typing import Literal, Self

from pydantic import model_validator

from inferstack import versions
from inferstack.spec.kubernetes import KubernetesTarget
from inferstack.spec.scalars import Positive, Version


class KServeTarget(KubernetesTarget):
    """A Kubernetes or OpenShift cluster with KServe."""

    kind: Literal["kserve"] = "kserve"
    kserve_version: Version = versions.KSERVE
    """The upstream release that the cluster's KServe behaves as. Annotations and limits follow it."""
    openshift_ai: bool | None = None
    """Whether KServe is OpenShift AI's or Open Data Hub's. Without it: the same as `openshift`."""
    route: bool = False
    """OpenShift AI only: give each replica a Route that checks OpenShift tokens, beside the edge."""
    route_timeout_seconds: Positive = 1800
    """How long a request through that Route may stay silent."""
    ray_tls: bool = True
    """OpenShift AI only: with `launcher: ray`, encrypt Ray's traffic with the certificates that it issues."""

    @property
    def on_openshift_ai(self) -> bool:
        return self.openshift if self.openshift_ai is None else self.openshift_ai

    @model_validator(mode="after")
    def _openshift_ai_is_there(self) -> Self:
        if self.openshift_ai and not self.openshift:
            raise ValueError("has openshiftAi: true, which needs openshift: true.\nAdd that.")
        if self.route and not self.on_openshift_ai:
            raise ValueError(
                "has route: true, but only OpenShift AI puts authentication in front of a model.\n"
                "Set openshift: true, or expose the edge with edge.kubernetes.expose."
            )
        return self
