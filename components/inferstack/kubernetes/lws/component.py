"""A deployment as a LeaderWorkerSet."""

from collections.abc import Iterable

import pulumi

from inferstack.errors import Problem
from inferstack.kubernetes.cluster import Cluster
from inferstack.kubernetes.engine_component import EngineComponent
from inferstack.kubernetes.lws.objects import group_objects
from inferstack.kubernetes.lws.rules import group_problems
from inferstack.kubernetes.manifests.engine import EngineInputs
from inferstack.kubernetes.manifests.names import object_name
from inferstack.kubernetes.manifests.network import service_host
from inferstack.plan.values import DeploymentPlan
from inferstack.spec.kubernetes import KubernetesTarget

_FIXED_UNDER_KUEUE = [
    "spec.leaderWorkerTemplate.size",
    *(
        f"spec.leaderWorkerTemplate.{role}Template.spec.{part}"
        for role in ("leader", "worker")
        for part in ("containers[*].resources", "nodeSelector", "affinity", "tolerations")
    ),
]


class LeaderWorkerGroup(EngineComponent):
    """One LeaderWorkerSet, with a group for each replica."""

    type_token = "inferstack:index:LeaderWorkerGroup"

    def _problems(self, plan: DeploymentPlan, cluster: Cluster) -> Iterable[Problem]:
        return group_problems(plan)

    def _register(self, name: str, inputs: EngineInputs) -> None:
        plan, cluster, objects = self._plan, self._cluster, group_objects(inputs)
        before = self._prepare(name, objects)
        options = pulumi.ResourceOptions(
            ignore_changes=["spec.replicas"] if plan.spec.autoscaling else None,
            replace_on_changes=_FIXED_UNDER_KUEUE if plan.spec.kubernetes.queue else None,
        )
        registered = cluster.register(name, objects.workloads, self._workload(before).merge(options))
        registered += cluster.register(f"{name}-autoscaler", objects.autoscalers, self._child(registered))

        settings = self._watch_settings(objects.revision)
        settings["autoscaled"] = plan.spec.autoscaling is not None
        self.ready = cluster.watcher(
            f"{name}-ready", "inferstack.kubernetes.lws.watch:GroupWatch", settings, self._child(registered)
        )
        self._note_served(name, objects)
        domain = plan.target_as(KubernetesTarget).cluster_domain
        self.leaders_host = pulumi.Output.from_input(cluster.namespace).apply(
            lambda known: service_host(object_name(plan.identity, "leaders"), known, domain)
        )
        self.register_outputs({"leadersHost": self.leaders_host})
