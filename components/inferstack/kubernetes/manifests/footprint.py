"""One Kubernetes target of a stack: its names, and the objects that both kinds make."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from inferstack.edge.config import edge_files, uses_tls
from inferstack.edge.secret_files import secret_file_names
from inferstack.edge.values import Backend
from inferstack.kubernetes.manifests import cache
from inferstack.kubernetes.manifests.edge import edge_objects, edge_site
from inferstack.kubernetes.manifests.engine import EngineInputs, EngineRenderer
from inferstack.kubernetes.manifests.names import (
    MASK,
    Manifest,
    Scope,
    digest,
    edge_selector,
    namespace_of,
    object_name,
)
from inferstack.kubernetes.manifests.network import leaders_backend, peer
from inferstack.kubernetes.manifests.pods import Weights
from inferstack.kubernetes.manifests.security import PodIdentity, account_objects, namespace_object
from inferstack.kubernetes.monitoring.objects import monitoring_objects
from inferstack.plan.values import DeploymentPlan, StackPlan
from inferstack.spec.edge import Edge
from inferstack.spec.gpus import resolve_gpu
from inferstack.spec.kubernetes import KubernetesTarget


@dataclass(frozen=True)
class Footprint:
    """What a target occupies in its cluster. Shared objects bear its name, so two can share a namespace."""

    plan: StackPlan
    name: str
    stack: str

    @cached_property
    def target(self) -> KubernetesTarget:
        target = self.plan.spec.targets[self.name]
        assert isinstance(target, KubernetesTarget)
        return target

    @property
    def base_name(self) -> str:
        """What its objects are named after. It survives a rename."""
        return self.target.renamed_from or self.name

    @property
    def namespace(self) -> str:
        return namespace_of(self.target, self.stack)

    @property
    def scope(self) -> Scope:
        return Scope.of_stack(self.namespace, self.stack, self.base_name)

    @property
    def deployments(self) -> list[DeploymentPlan]:
        return self.plan.on_target(self.name)

    @property
    def downloads(self) -> list[DeploymentPlan]:
        return [plan for plan in self.deployments if plan.fetched]

    @property
    def account_name(self) -> str:
        return object_name(self.base_name, "pods")

    @property
    def identity(self) -> PodIdentity:
        target = self.target
        return PodIdentity(self.account_name, target.security, target.openshift, target.image_pull_secrets)

    @property
    def cache_name(self) -> str:
        return object_name(self.base_name, "models")

    @property
    def claim_name(self) -> str:
        return self.target.cache.existing_claim or self.cache_name

    @property
    def token_name(self) -> str:
        return object_name(self.base_name, "hf-token")

    @property
    def stores_token(self) -> bool:
        """Whether the stack's Hub token, if it has one, goes into a Secret here."""
        return bool(self.downloads) and not self.target.hf_token_secret

    @property
    def existing_token(self) -> tuple[str | None, str]:
        """The name of the user's own Secret, if there is one, and the key to read."""
        given = self.target.hf_token_secret
        return (given.name, given.key) if given else (None, cache.TOKEN_KEY)

    @property
    def edge_name(self) -> str:
        return object_name(self.base_name, "edge")

    @property
    def clients(self) -> list[Manifest]:
        """The edge's pods, as NetworkPolicy peers."""
        if not isinstance(self.plan.spec.targets[self.plan.edge_target], KubernetesTarget):
            return []
        edge = Footprint(self.plan, self.plan.edge_target, self.stack)
        return [peer(edge.namespace, edge_selector(edge.edge_name))]

    @property
    def scrapers(self) -> list[Manifest]:
        monitoring = self.target.monitoring
        own = [monitoring.prometheus_namespace] if monitoring else []
        return [peer(name) for name in dict.fromkeys([*self.target.security.metrics_namespaces, *own])]

    @property
    def backends(self) -> list[Backend]:
        return [leaders_backend(plan, self.namespace) for plan in self.deployments]

    def weights(self, plan: DeploymentPlan) -> Weights:
        return self._cache.weights(plan)

    @property
    def _cache(self) -> cache.CacheLayout:
        token, target = cache.token_reference(self.token_name, *self.existing_token), self.target
        return cache.CacheLayout(
            self.scope,
            self.cache_name,
            self.identity,
            token,
            target.cache,
            target.storage_class,
            target.cache.existing_claim,
        )

    @property
    def stores_s3_credentials(self) -> bool:
        from_s3 = any(it.source.kind == "s3" for plan in self.deployments for it in plan.fetched)
        return from_s3 and not self.target.cache.s3_secret

    @property
    def neighbours(self) -> list["Footprint"]:
        """The targets that share this namespace, this one included, by name."""
        names = (n for n, t in self.plan.spec.targets.items() if isinstance(t, KubernetesTarget))
        here = (self.target.context, self.namespace)
        footprints = sorted((Footprint(self.plan, n, self.stack) for n in names), key=lambda it: it.base_name)
        return [
            footprint for footprint in footprints if (footprint.target.context, footprint.namespace) == here
        ]

    def namespace_object(self) -> Manifest:
        targets = [footprint.target for footprint in self.neighbours]
        return namespace_object(Scope.of_stack(self.namespace, self.stack), targets)

    def quota_objects(self, directory: Path) -> list[Manifest]:
        """The namespace's ResourceQuotas, if the project's quotas ask for them. Its first target has them."""
        from inferstack.policy.resource_quota import resource_quota  # slow to import, and no plan needs it

        if self.neighbours[0].name != self.name:
            return []
        gpus = [resolve_gpu(footprint.target.gpu) for footprint in self.neighbours]
        resources = sorted({gpu.resource_name for gpu in gpus if gpu})
        quotas = [resource_quota(directory, self.stack, self.namespace, name) for name in resources]
        return [
            self.scope.object("v1", "ResourceQuota", quota["metadata"]["name"], spec=quota["spec"])
            for quota in quotas
            if quota
        ]

    def monitoring_objects(self) -> list[Manifest]:
        settings, edge = (
            self.target.monitoring,
            self.edge_name if self.plan.edge_target == self.name else None,
        )
        sleepers = [plan for plan in self.plan.deployments.values() if plan.sleeps]
        return monitoring_objects(self.scope, settings, self.deployments, edge, sleepers) if settings else []

    def objects(self, render_engine: EngineRenderer, directory: Path, has_token: bool) -> list[Manifest]:
        """All that the target's components make, but for the edge, with secrets masked."""
        scope, identity = self.scope, self.identity
        engines = [
            EngineInputs(scope, plan, identity, self.weights(plan), self.clients, self.scrapers)
            for plan in self.deployments
        ]
        return [
            self.namespace_object(),
            *self.quota_objects(directory),
            *account_objects(scope, self.account_name, identity),
            *cache.token_objects(scope, self.token_name, MASK if has_token and self.stores_token else None),
            *self._cache.objects(self.downloads),
            *self.monitoring_objects(),
            *(manifest for inputs in engines for manifest in render_engine(inputs)),
        ]

    def edge_objects(self, edge: Edge, backends: Sequence[Backend]) -> list[Manifest]:
        """The edge's objects, with secrets masked."""
        site = edge_site(edge, self.edge_name, self.namespace, self.target.cluster_domain)
        files = edge_files(edge, backends, site)
        return edge_objects(
            self.scope,
            self.edge_name,
            edge,
            identity=self.identity,
            files=files,
            secret_files=dict.fromkeys(secret_file_names(edge, backends, site), MASK),
            revision=digest(files),
            tls=uses_tls(edge, site),
            scrapers=self.scrapers,
        )
