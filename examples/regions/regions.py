"""One plan, served from several clusters. It is a function, so that a test can call it."""

from collections.abc import Mapping

import pulumi
import pulumi_kubernetes as k8s

from inferstack import Cluster, DeploymentPlan, Edge, HaproxyEdge, LeaderWorkerGroup, ModelCache


def serve_in(
    region: str, place: Mapping[str, str], plan: DeploymentPlan, edge: Edge | None = None
) -> HaproxyEdge:
    """`place` has a `namespace` that exists, and may have a kubeconfig `context`."""
    provider = k8s.Provider(region, context=place.get("context"))
    cluster, opts = Cluster(place["namespace"]), pulumi.ResourceOptions(providers=[provider])
    cache = ModelCache(f"{region}-models", cluster=cluster, plans=[plan], opts=opts)
    chat = LeaderWorkerGroup(f"{region}-chat", cluster=cluster, plan=plan, cache=cache, opts=opts)
    return HaproxyEdge(f"{region}-edge", cluster=cluster, servings=[chat], edge=edge, opts=opts)
