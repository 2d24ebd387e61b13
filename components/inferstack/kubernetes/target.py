"""What both Kubernetes kinds register: provider, guard, account, token, cache and edge."""

from collections.abc import Sequence
from dataclasses import replace

import pulumi
import pulumi_kubernetes

from inferstack.edge.hosting import EdgeHost, Serving
from inferstack.kubernetes.cluster import Cluster
from inferstack.kubernetes.edge_host import KubernetesEdgeHost
from inferstack.kubernetes.engine_component import EngineComponent
from inferstack.kubernetes.guard import ClusterGuard
from inferstack.kubernetes.hugging_face_secret import HuggingFaceSecret
from inferstack.kubernetes.manifests.apis import RequiredApi, required_apis
from inferstack.kubernetes.manifests.cache import s3_objects
from inferstack.kubernetes.manifests.footprint import Footprint
from inferstack.kubernetes.manifests.names import object_name, present
from inferstack.kubernetes.model_cache import ModelCache, require_hub_token
from inferstack.kubernetes.security_profile import SecurityProfile
from inferstack.plan.models.source import s3_variables
from inferstack.plan.values import DeploymentPlan
from inferstack.resources.program import configured_secret
from inferstack.spec.kubernetes import KubernetesTarget
from inferstack.target import Context


class ClusterTarget:
    """A `Target` whose deployments are each a `component`. The first of `apis` is their workload's."""

    def __init__(
        self, name: str, context: Context, component: type[EngineComponent], *apis: RequiredApi
    ) -> None:
        self.component = component
        self.footprint = footprint = Footprint(context.plan, name, pulumi.get_stack())
        target, (existing_name, existing_key) = footprint.target, footprint.existing_token
        token = configured_secret("hfToken") if footprint.stores_token else None
        if not pulumi.runtime.is_dry_run():  # before anything is registered; the cache warns a preview
            require_hub_token(footprint.downloads, token is not None or existing_name is not None)

        self._own = pulumi.ResourceOptions(parent=context.parent)
        self.cluster = self._connect(context, apis)
        self.security = SecurityProfile(
            footprint.account_name,
            cluster=self.cluster,
            settings=target.security,
            openshift=target.openshift,
            image_pull_secrets=target.image_pull_secrets,
            opts=self._own,
        )
        secret = HuggingFaceSecret(
            footprint.token_name,
            cluster=self.cluster,
            token=token,
            existing_name=existing_name,
            existing_key=existing_key,
            opts=self._own,
        )
        given = configured_secret("s3Credentials") if footprint.stores_s3_credentials else None
        s3 = s3_objects(
            footprint.scope, footprint.cache_name, None if given is None else given.apply(s3_variables)
        )
        after = [*self.cluster.after, *self.cluster.register(f"{footprint.base_name}-s3", s3, self._own)]
        self.cache = ModelCache(
            footprint.cache_name,
            cluster=replace(self.cluster, after=after) if s3 else self.cluster,
            plans=footprint.deployments,
            security=self.security,
            token=secret,
            settings=target.cache,
            storage_class=target.storage_class,
            opts=self._own,
        )
        self.cluster.register(f"{footprint.base_name}-monitoring", footprint.monitoring_objects(), self._own)

    def serve(self, plan: DeploymentPlan, opts: pulumi.ResourceOptions) -> Serving:
        return self.component(
            plan.identity,
            cluster=self.cluster,
            plan=plan,
            security=self.security,
            cache=self.cache,
            clients=self.footprint.clients,
            scrapers=self.footprint.scrapers,
            opts=opts,
        ).serving()

    def workload_names(self, plan: DeploymentPlan) -> list[str]:
        return [object_name(plan.identity)]

    def edge_host(self) -> EdgeHost:
        footprint = self.footprint
        return KubernetesEdgeHost(
            footprint.edge_name,
            self.cluster,
            self.security,
            scrapers=footprint.scrapers,
            target=footprint.target,
        )

    def _connect(self, context: Context, apis: Sequence[RequiredApi]) -> Cluster:
        footprint, workload = self.footprint, apis[0]
        needed = [*(apis if footprint.deployments else ()), *required_apis(footprint)]
        owned = [("v1", "ServiceAccount", footprint.account_name)]
        names = [name for plan in footprint.deployments for name in self.workload_names(plan)]
        owned += [(workload.api_version, workload.kind, name) for name in names]
        # Both kinds give a deployment this Service, whatever its workload is.
        owned += [("v1", "Service", object_name(plan.identity, "leaders")) for plan in footprint.deployments]
        quotas = footprint.quota_objects(context.directory)
        owned += [("v1", "ResourceQuota", quota["metadata"]["name"]) for quota in quotas]
        access = present(namespace=footprint.namespace, context=footprint.target.context)
        if context.parent and context.parent.get_provider("kubernetes:core/v1:Secret"):
            access = Cluster(footprint.namespace, context=footprint.target.context).access(context.parent)
        targets = context.plan.spec.targets.items()
        guard = ClusterGuard(
            footprint.base_name,
            access=access,
            targets=[it.renamed_from or name for name, it in targets if isinstance(it, KubernetesTarget)],
            namespace=footprint.namespace_object(),
            requires=[
                present(apiVersion=it.api_version, kind=it.kind, fix=it.fix, name=it.name or None)
                for it in needed
            ],
            exclusive=[dict(zip(("apiVersion", "kind", "name"), item, strict=True)) for item in owned],
            opts=self._own,
        )
        provider = pulumi_kubernetes.Provider(
            footprint.base_name,
            context=access.get("context"),
            # Empty, so that one machine's path stays out of the state and KUBECONFIG is read on each run.
            kubeconfig=access["kubeconfig"].apply(lambda given: given or "")
            if "kubeconfig" in access
            else "",
            # The guard holds a target to its cluster. Otherwise a renamed context would replace everything.
            cluster_identifier=footprint.base_name,
            opts=pulumi.ResourceOptions(parent=context.parent, depends_on=[guard]),
        )
        cluster = Cluster(
            footprint.namespace, provider, labels=footprint.scope.labels, guard=guard, after=[guard]
        )
        quota = cluster.register(f"{footprint.base_name}-quota", quotas, self._own)
        return replace(cluster, after=[guard, *quota])
