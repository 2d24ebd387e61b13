"""What every component with objects in a cluster does alike."""

from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar

import pulumi

from inferstack.errors import Problem, Refusal, refuse_if_any
from inferstack.kubernetes.cluster import Cluster
from inferstack.plan.values import DeploymentPlan
from inferstack.spec.kubernetes import KubernetesTarget


class ClusterComponent(pulumi.ComponentResource):
    """`objects_named` is what its objects are named after. `uses` must be in the same namespace."""

    type_token: ClassVar[str]

    def __init__(
        self,
        name: str,
        cluster: Cluster,
        opts: pulumi.ResourceOptions | None,
        *,
        objects_named: str | None,
        plans: Iterable[DeploymentPlan] = (),
        uses: Sequence["ClusterComponent | None"] = (),
    ) -> None:
        plans, opts = [] if cluster.guard else list(plans), opts or pulumi.ResourceOptions()
        refuse_if_any(problem for plan in plans for problem in _unmet_settings(plan, cluster))
        refuse_if_any(problem for other in uses if other for problem in other.used_from(name, cluster))
        own_name, opts = cluster.child(name, self.type_token, opts)
        super().__init__(self.type_token, own_name, None, opts)
        self.name, self._own_name = name, own_name
        self._cluster = cluster.for_children(name, self.type_token, opts.parent, plain=objects_named == name)
        for other in filter(None, uses):
            other.require_same_cluster(name, cluster, self)
        for plan in plans:
            cluster.require_context(plan.target_as(KubernetesTarget).context, self)

    def require_same_cluster(self, user: str, cluster: Cluster, parent: pulumi.Resource | None) -> None:
        """Two providers may be for one cluster, so it is their settings that are compared."""

        def check(pair: list[dict[str, object]]) -> None:
            if any(pair[0].get(key) != pair[1].get(key) for key in ("context", "kubeconfig")):
                message = f"uses {self.name}, whose provider has another context or kubeconfig."
                raise Refusal(Problem(user, message, "Make one in each cluster."))

        if not cluster.guard:
            pulumi.Output.all(self._cluster.access(self), cluster.access(parent)).apply(check)

    def used_from(self, user: str, cluster: Cluster) -> Iterator[Problem]:
        own = self._cluster
        namespaces = {each for each in (own.namespace, cluster.namespace) if isinstance(each, str)}
        if len(namespaces) > 1:
            message = (
                f"is in namespace {cluster.namespace}, and uses {self.name}, which is in {own.namespace}."
            )
            yield Problem(user, message, "Make one in each namespace.")


def _unmet_settings(plan: DeploymentPlan, cluster: Cluster) -> Iterator[Problem]:
    """Settings of the plan's target that only a whole stack can carry out."""
    target, path = plan.target_as(KubernetesTarget), f"{plan.path}: its target's"
    if isinstance(cluster.namespace, str) and target.namespace not in (None, cluster.namespace):
        message = f"is {target.namespace}, and the Cluster's is {cluster.namespace}."
        yield Problem(f"{path} namespace", message, "Remove it from the target, or make the two agree.")
    if target.monitoring:
        fix = "Remove it. security.metricsNamespaces lets your own PodMonitor reach the metrics."
        yield Problem(f"{path} monitoring", "makes objects only in an InferenceStack.", fix)
