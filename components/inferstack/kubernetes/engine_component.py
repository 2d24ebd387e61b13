"""What `LeaderWorkerGroup` and `KServeRuntime` share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

import pulumi

from inferstack.edge.hosting import Serving
from inferstack.errors import Problem, refuse_if_any
from inferstack.kubernetes.cluster import Cluster, digest_of
from inferstack.kubernetes.component import ClusterComponent
from inferstack.kubernetes.manifests.cache import weights_of
from inferstack.kubernetes.manifests.engine import EngineInputs, EngineObjects
from inferstack.kubernetes.manifests.names import COMPONENT, Leaf, Manifest, engine_selector, object_name
from inferstack.kubernetes.manifests.network import leaders_backend, peer
from inferstack.kubernetes.manifests.pods import Weights
from inferstack.kubernetes.model_cache import ModelCache
from inferstack.kubernetes.rules import pod_problems
from inferstack.kubernetes.security_profile import SecurityProfile
from inferstack.plan.downloads import download_seconds
from inferstack.plan.values import DeploymentPlan
from inferstack.resources.secret import GeneratedSecret
from inferstack.spec.kubernetes import KubernetesTarget

_PULL_SECONDS = 1800
_DELETE_SECONDS = 600


class EngineComponent(ClusterComponent, ABC):
    """The replicas of `plan`. `ready` is done once each has generated a token at the new revision.

    The model comes from `cache`, from `weights` on a claim of your own, or else from a cache that it makes.
    `clients` are the NetworkPolicy peers that may call the engine; without them, any edge in the namespace.
    `scrapers` may read its metrics; without them, the pods of `security.metricsNamespaces`.
    """

    ready: pulumi.Resource

    def __init__(
        self,
        name: str,
        *,
        cluster: Cluster,
        plan: DeploymentPlan,
        security: SecurityProfile | None = None,
        cache: ModelCache | None = None,
        weights: Weights | None = None,
        clients: Sequence[Manifest] | None = None,
        scrapers: Sequence[Manifest] | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        target = plan.target_as(KubernetesTarget)
        refuse_if_any([*pod_problems(plan), *self._problems(plan, cluster)])
        beside = [it for it in plan.artifacts[1:] if weights and it.source.kind != "folder"]
        fix = "Remove weights, or name a folder that the engine can see."
        refuse_if_any(
            Problem(f"{plan.path}.{it.key}", "cannot be found beside weights that you give.", fix)
            for it in beside
        )
        weights = weights or (cache.weights(plan) if cache else None)
        super().__init__(
            name, cluster, opts, objects_named=plan.identity, plans=[plan], uses=[security, cache]
        )
        cluster, own = self._cluster, pulumi.ResourceOptions(parent=self)
        self._plan, self.target = plan, target
        self.security = security or SecurityProfile(
            object_name(plan.identity, "pods"), cluster=cluster, opts=own
        )
        if plan.fetched and not weights:
            cache = ModelCache(
                object_name(plan.identity, "models"),
                cluster=cluster,
                plans=[plan],
                security=self.security,
                opts=own,
            )
            weights = cache.weights(plan)
        self._cache, identity = cache, self.security.identity_on(target)
        uses_ray = plan.topology.launcher == "ray"
        inputs = EngineInputs(
            cluster.scope,
            plan,
            identity,
            weights or weights_of(plan),
            clients=[peer(cluster.namespace, {COMPONENT: "edge"})] if clients is None else clients,
            scrapers=[peer(each) for each in identity.settings.metrics_namespaces]
            if scrapers is None
            else scrapers,
            cached=cache is not None,
            ray_token=GeneratedSecret(f"{name}-ray", opts=self._child()).value if uses_ray else None,
            digest_of=digest_of,
            concat=pulumi.Output.concat,
        )
        self.admits_only_neighbours = clients is None and identity.settings.network_policy
        self._register(name, inputs)
        if not cluster.guard:  # a whole stack has its own, which waits for the edge too
            guard = pulumi.ResourceOptions(parent=self, protect=plan.spec.protect, depends_on=[self.ready])
            pulumi.ComponentResource("inferstack:index:Protection", name, None, guard)

    @abstractmethod
    def _problems(self, plan: DeploymentPlan, cluster: Cluster) -> Iterable[Problem]:
        """What this controller cannot run. Nothing is registered yet."""

    @abstractmethod
    def _register(self, name: str, inputs: EngineInputs) -> None:
        """Registers the workload, and sets `ready`."""

    def serving(self) -> Serving:
        """For `HaproxyEdge`."""
        backend = leaders_backend(self._plan, self._cluster.plain_namespace)
        return Serving(self.ready, backend, made_by=self)

    def _child(self, after: Sequence[pulumi.Resource] = ()) -> pulumi.ResourceOptions:
        # Only the workload is worth protecting; the rest must be free to come and go.
        return pulumi.ResourceOptions(parent=self, protect=False, depends_on=list(after))

    def _workload(self, after: Sequence[pulumi.Resource]) -> pulumi.ResourceOptions:
        timeouts = pulumi.CustomTimeouts(delete=f"{self._plan.spec.drain_seconds + _DELETE_SECONDS}s")
        return pulumi.ResourceOptions(parent=self, depends_on=list(after), custom_timeouts=timeouts)

    def _prepare(self, name: str, objects: EngineObjects) -> list[pulumi.Resource]:
        """Registers the surroundings. Returns all that the pods must wait for."""
        registered = self._cluster.register(f"{name}-network", objects.surroundings, self._child())
        return [*registered, self.security, *(self._cache.ready(self._plan) if self._cache else [])]

    def _note_served(self, name: str, objects: EngineObjects) -> None:
        """Registers the records after `ready`, so that a failed update leaves those of what still serves."""
        self._cluster.register(f"{name}-served", objects.records, self._child([self.ready]))

    def _watch_settings(self, revision: Leaf) -> dict[str, Any]:
        plan = self._plan
        return {
            "name": object_name(plan.identity),
            "selector": engine_selector(plan.identity),
            "revision": revision,
            "model": plan.served_name,
            "task": plan.task,
            "size": plan.topology.nodes,
            "replicas": plan.topology.replicas,
            "timeoutSeconds": plan.startup_timeout_seconds + plan.spec.drain_seconds + _PULL_SECONDS,
            "schedulingSeconds": self.target.scheduling_timeout_seconds,
            **({"downloadSeconds": download_seconds(plan)} if self.target.cache.mode == "perPod" else {}),
        }
