"""A deployment as a LeaderWorkerSet."""

from collections.abc import Iterable
from dataclasses import replace

import pulumi

from inferstack.edge.hosting import Serving
from inferstack.errors import Problem
from inferstack.kubernetes.cluster import Cluster
from inferstack.kubernetes.engine_component import EngineComponent
from inferstack.kubernetes.lws.objects import QUEUE, group_objects
from inferstack.kubernetes.lws.rules import group_problems
from inferstack.kubernetes.manifests.engine import EngineInputs
from inferstack.kubernetes.manifests.names import object_name
from inferstack.kubernetes.manifests.network import service_host
from inferstack.plan.values import DeploymentPlan
from inferstack.spec.kubernetes import KubernetesTarget

_CONTAINER_SHAPE = ("resources.requests", "ports")
_POD_SHAPE = (
    *(f"{kind}[*].{part}" for kind in ("containers", "initContainers") for part in _CONTAINER_SHAPE),
    *("nodeSelector", "affinity", "tolerations", "runtimeClassName", "topologySpreadConstraints"),
    *("priority", "overhead", "resourceClaims", "resources.requests"),
)
_FIXED_UNDER_KUEUE = [
    "spec.leaderWorkerTemplate.size",
    *(
        f"spec.leaderWorkerTemplate.{role}Template.spec.{it}"
        for role in ("leader", "worker")
        for it in _POD_SHAPE
    ),
]
"""What its webhook lets nobody change."""


class LeaderWorkerGroup(EngineComponent):
    """One LeaderWorkerSet, with a group for each replica."""

    leaders_host: pulumi.Output[str]
    """The name whose address records are the replicas."""
    type_token = "inferstack:index:LeaderWorkerGroup"

    def _problems(self, plan: DeploymentPlan, cluster: Cluster) -> Iterable[Problem]:
        return group_problems(plan)

    def _register(self, name: str, inputs: EngineInputs) -> None:
        plan, cluster, objects = self._plan, self._cluster, group_objects(inputs)
        before = self._prepare(name, objects)
        pod = objects.workloads[0]["spec"]["leaderWorkerTemplate"]["leaderTemplate"]["spec"]
        names = [it.get("name") for kind in ("initContainers", "containers") for it in pod.get(kind, ())]
        options = pulumi.ResourceOptions(
            # No path matches a container that is added or removed.
            replacement_trigger=names if plan.spec.kubernetes.queue else None,
            ignore_changes=["spec.replicas"] if plan.spec.autoscaling else None,
            replace_on_changes=[
                f'metadata.labels["{QUEUE}"]',
                *_FIXED_UNDER_KUEUE * bool(plan.spec.kubernetes.queue),
            ],
        )
        registered = cluster.register(name, objects.workloads, self._workload(before).merge(options))
        registered += cluster.register(f"{name}-autoscaler", objects.autoscalers, self._child(registered))

        settings = self._watch_settings(objects.revision)
        if plan.spec.kubernetes.queue:
            settings["admissionSeconds"] = plan.spec.kubernetes.admission_timeout_seconds
        if plan.sleeps:
            settings["sleeps"] = True
        settings["autoscaled"] = plan.spec.autoscaling is not None
        self.ready = cluster.watcher(
            f"{name}-ready", "inferstack.kubernetes.lws.watch:GroupWatch", settings, self._child(registered)
        )
        self._note_served(name, objects)
        self._revision = objects.revision
        self._proofs: list[pulumi.Resource] = [self.ready]
        if plan.sleeps:
            # An Output is read once the program has run to its end, and so has made any edge.
            proofs = pulumi.Output.from_input(None).apply(lambda _: self._proofs)
            last = self._child().merge(pulumi.ResourceOptions(depends_on=proofs))
            watched = {"name": settings["name"], "revision": objects.revision}
            cluster.watcher(
                f"{name}-may-sleep", "inferstack.kubernetes.lws.autoscaler:SleepWatch", watched, last
            )
        domain = plan.target_as(KubernetesTarget).cluster_domain
        self.leaders_host = pulumi.Output.from_input(cluster.namespace).apply(
            lambda known: service_host(object_name(plan.identity, "leaders"), known, domain)
        )
        self.register_outputs({"leadersHost": self.leaders_host})

    def serving(self) -> Serving:
        awake_for = self._revision if self._plan.sleeps else None
        return replace(super().serving(), awake_for=awake_for, proofs=self._proofs)
