"""The APIs beyond Kubernetes' own that a stack needs, and what to do where one is missing."""

from dataclasses import dataclass, replace

from inferstack import versions
from inferstack.kubernetes.manifests.edge import ROUTE_APIS
from inferstack.kubernetes.manifests.footprint import Footprint

_ROUTE_FIXES = {
    "HTTPRoute": "Install the Gateway API, or choose another edge.kubernetes.expose.",
    "Route": "Only OpenShift has it. Choose another edge.kubernetes.expose.",
}


@dataclass(frozen=True)
class RequiredApi:
    api_version: str
    kind: str
    fix: str
    name: str = ""
    """An object of that kind that must be in the namespace."""


LEADER_WORKER_SET = RequiredApi(
    "leaderworkerset.x-k8s.io/v1",
    "LeaderWorkerSet",
    "Install its controller: helm install lws oci://registry.k8s.io/lws/charts/lws "
    f"--version {versions.LEADER_WORKER_SET} --namespace lws-system --create-namespace",
)
LOCAL_QUEUE = RequiredApi(
    "kueue.x-k8s.io/v1beta1", "LocalQueue", "Install Kueue, or remove kubernetes.queue."
)
SCALED_OBJECT = RequiredApi("keda.sh/v1alpha1", "ScaledObject", "Install KEDA, or remove autoscaling.")


def required_apis(footprint: Footprint) -> list[RequiredApi]:
    """Those that the target's options call for. The kind adds its workload's."""
    needed = [SCALED_OBJECT] if any(plan.spec.autoscaling for plan in footprint.deployments) else []
    queues = {queue for plan in footprint.deployments if (queue := plan.spec.kubernetes.queue)}
    needed += [replace(LOCAL_QUEUE, name=queue) for queue in sorted(queues)]
    way_in = footprint.plan.spec.edge.kubernetes.expose
    if footprint.plan.edge_target == footprint.name and way_in in ROUTE_APIS:
        needed.append(RequiredApi(ROUTE_APIS[way_in], way_in, _ROUTE_FIXES[way_in]))
    kinds = {(item["apiVersion"], item["kind"]) for item in footprint.monitoring_objects()}
    fix = "Install the Prometheus Operator, or remove monitoring."
    return needed + [RequiredApi(version, kind, fix) for version, kind in sorted(kinds) if "/" in version]
