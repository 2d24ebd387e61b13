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
from inferstack.policy.resource_quota import resource_quota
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
    def namespace(self) -> str:
        return namespace_of(self.target, self.stack)

    @property
    def scope(self) -> Scope:
        return Scope.of_stack(self.namespace, self.stack, self.name)

    @property
    def deployments(self) -> list[DeploymentPlan]:
        return self.plan.on_target(self.name)

    @property
    def downloads(self) -> list[DeploymentPlan]:
        return [plan for plan in self.deployments if plan.model.kind == "hub"]

    @property
    def account_name(self) -> str:
        return object_name(self.name, "pods")

    @property
    def identity(self) -> PodIdentity:
        target = self.target
        return PodIdentity(self.account_name, target.security, target.openshift, target.image_pull_secrets)

    @property
    def claim_name(self) -> str:
        return self.target.cache.existing_claim or object_name(self.name, "models")

    @property
    def token_name(self) -> str:
        return object_name(self.name, "hf-token")

    @property
    def token(self) -> cache.TokenReference:
        given = self.target.hf_token_secret
        # Optional, so that the Job is the same with a token and without.
        own = cache.TokenReference(self.token_name, optional=True)
        return cache.TokenReference(given.name, given.key) if given else own

    @property
    def edge_name(self) -> str:
        return object_name(self.name, "edge")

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
        return cache.weights_of(plan, self.claim_name)

    @property
    def neighbours(self) -> list["Footprint"]:
        """The targets that share this namespace, this one included, by name."""
        names = sorted(n for n, t in self.plan.spec.targets.items() if isinstance(t, KubernetesTarget))
        here = (self.target.context, self.namespace)
        footprints = [Footprint(self.plan, name, self.stack) for name in names]
        return [
            footprint for footprint in footprints if (footprint.target.context, footprint.namespace) == here
        ]

    def namespace_object(self) -> Manifest:
        targets = [footprint.target for footprint in self.neighbours]
        return namespace_object(Scope.of_stack(self.namespace, self.stack), targets)

    def quota_objects(self, directory: Path) -> list[Manifest]:
        """The namespace's ResourceQuotas, if the project's quotas ask for them. Its first target has them."""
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
        return monitoring_objects(self.scope, settings, self.deployments, edge) if settings else []

    def foundation_objects(self) -> list[Manifest]:
        """Namespace, account, token, claim, monitoring and downloads, with secrets masked."""
        scope, target, settings = self.scope, self.target, self.target.cache
        objects = [self.namespace_object(), *account_objects(scope, self.account_name, self.identity)]
        if any(plan.model.gated for plan in self.downloads) and not target.hf_token_secret:
            objects.append(cache.token_secret(scope, self.token_name, MASK))
        if self.downloads and not settings.existing_claim:
            size = settings.size or cache.default_size(self.downloads)
            objects.append(cache.claim(scope, self.claim_name, settings, size, target.storage_class))
        return (
            objects
            + self.monitoring_objects()
            + [cache.served_record(scope, plan) for plan in self.downloads]
            + [
                cache.download_job(
                    scope,
                    plan,
                    claim_name=self.claim_name,
                    identity=self.identity,
                    token=self.token,
                    settings=settings,
                )
                for plan in self.downloads
            ]
        )

    def edge_objects(self, backends: Sequence[Backend]) -> list[Manifest]:
        """With secrets masked."""
        edge = self.plan.spec.edge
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
