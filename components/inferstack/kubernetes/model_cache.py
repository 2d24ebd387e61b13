"""A shared volume, and the Jobs that put models on it."""

from collections.abc import Sequence

import pulumi

from inferstack.errors import refuse_if_any
from inferstack.kubernetes import rules
from inferstack.kubernetes.claim import Claim
from inferstack.kubernetes.cluster import Cluster
from inferstack.kubernetes.hugging_face_secret import HuggingFaceSecret
from inferstack.kubernetes.manifests import cache
from inferstack.kubernetes.manifests.names import Manifest
from inferstack.kubernetes.manifests.pods import Weights
from inferstack.kubernetes.security_profile import SecurityProfile
from inferstack.plan.downloads import download_bytes
from inferstack.plan.values import DeploymentPlan
from inferstack.resources.program import refuse_at_up
from inferstack.spec.kubernetes import Cache, KubernetesTarget

_SLOW_DOWNLOAD_BYTES_PER_SECOND = 5 * 2**20
_DOWNLOAD_FLOOR_SECONDS = 4 * 3600


def require_hub_token(plans: Sequence[DeploymentPlan], has_token: bool) -> None:
    """Refuse a gated model that has no token. A preview only warns, because a reviewer has none."""
    refuse_at_up([] if has_token else rules.token_problems(plans))


class ModelCache(pulumi.ComponentResource):
    """The claim `name`, or `existing_claim`, with the Hub models of `plans` on it.

    `weights(plan)` says where one lies, and `ready(plan)` is what its pods should wait for.
    """

    def __init__(
        self,
        name: str,
        *,
        cluster: Cluster,
        plans: Sequence[DeploymentPlan],
        security: SecurityProfile,
        token: HuggingFaceSecret | None = None,
        settings: Cache | None = None,
        storage_class: pulumi.Input[str] | None = None,
        existing_claim: pulumi.Input[str] | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        settings = settings or Cache()
        downloads = [plan for plan in plans if plan.model.kind == "hub"]
        refuse_if_any(rules.cache_problems(name, settings, downloads))
        require_hub_token(downloads, token is not None and token.has_token)
        super().__init__("inferstack:index:ModelCache", name, None, opts)
        existing = settings.existing_claim if existing_claim is None else existing_claim
        self.claim_name = name if existing is None else existing
        self._may_change_group = existing is None or settings.change_group
        self._cluster, self._security, self._token = cluster, security, token
        self._ready: dict[str, pulumi.Resource] = {}

        objects = cache.cache_objects(
            cluster.scope,
            name,
            downloads,
            identity=security.identity,
            token=token.reference if token else None,
            settings=settings,
            storage_class=storage_class,
            existing_claim=existing,
        )
        child = pulumi.ResourceOptions(parent=self, depends_on=list(cluster.after))
        if downloads:
            claim = Claim(
                name,
                access=cluster.access(self),
                claim=self.claim_name,
                manifest=objects.claim,
                retain=settings.retain,
                # A size that the user gives has been checked, and outranks what a claim says of itself.
                minimum_bytes=0 if settings.size else download_bytes(downloads),
                spans_nodes=cache.spans_nodes(downloads),
                opts=child,
            )
            cluster.seal(name, [claim], self)
            self._ready = {
                plan.identity: self._download(plan, objects.jobs[plan.identity], claim) for plan in downloads
            }
        for plan in plans:
            if plan.model.kind == "pvc":
                self._ready[plan.identity] = Claim(
                    f"{plan.identity}-weights",
                    access=cluster.access(self),
                    claim=self.weights(plan).claim or "",
                    spans_nodes=cache.spans_nodes([plan]),
                    opts=child,
                )
        self.register_outputs({"claimName": self.claim_name})

    def weights(self, plan: DeploymentPlan) -> Weights:
        return cache.weights_of(plan, self.claim_name, self._may_change_group)

    def ready(self, plan: DeploymentPlan) -> list[pulumi.Resource]:
        return [self._ready[plan.identity]] if plan.identity in self._ready else []

    def _download(self, plan: DeploymentPlan, job: Manifest, claim: Claim) -> pulumi.Resource:
        name = job["metadata"]["name"]
        before = [claim, self._security, *([self._token] if self._token else [])]
        # Hardly anything in a Job can change.
        options = pulumi.ResourceOptions(parent=self, depends_on=before, replace_on_changes=["spec"])
        registered = self._cluster.register(name, [job], options)
        settings = {
            "name": name,
            "job": job,
            "claim": self.claim_name,
            "selector": cache.download_selector(plan.identity),
            "timeoutSeconds": _DOWNLOAD_FLOOR_SECONDS
            + (plan.model.checkpoint_bytes or 0) // _SLOW_DOWNLOAD_BYTES_PER_SECOND,
            "schedulingSeconds": plan.target_as(KubernetesTarget).scheduling_timeout_seconds,
        }
        watch = "inferstack.kubernetes.watch.download:DownloadWatch"
        return self._cluster.watcher(
            name, watch, settings, pulumi.ResourceOptions(parent=self, depends_on=registered)
        )
