"""A shared volume, and the Jobs that put models on it."""

from collections.abc import Sequence

import pulumi

from inferstack.errors import Problem, Refusal, refuse_if_any
from inferstack.kubernetes import rules
from inferstack.kubernetes.claim import Claim
from inferstack.kubernetes.cluster import Cluster
from inferstack.kubernetes.component import ClusterComponent
from inferstack.kubernetes.hugging_face_secret import HuggingFaceSecret
from inferstack.kubernetes.manifests import cache
from inferstack.kubernetes.manifests.names import Manifest, object_name
from inferstack.kubernetes.manifests.pods import Weights
from inferstack.kubernetes.manifests.security import PodIdentity
from inferstack.kubernetes.security_profile import SecurityProfile
from inferstack.plan.downloads import download_bytes, download_seconds
from inferstack.plan.values import DeploymentPlan
from inferstack.resources.program import refuse_at_up
from inferstack.spec.base import parse
from inferstack.spec.kubernetes import Cache, KubernetesTarget

_ONLY_ONE = "Set it in only one of the two."
_OF_THE_TARGET = ("cache", "storage_class", "hf_token_secret", "security", "openshift", "image_pull_secrets")


def require_hub_token(plans: Sequence[DeploymentPlan], has_token: bool) -> None:
    """Refuse a gated model that has no token. A preview only warns, because a reviewer has none."""
    refuse_at_up([] if has_token else rules.token_problems(plans))


class ModelCache(ClusterComponent):
    """The claim `name`, or `existing_claim`, with the Hub and S3 models of `plans` on it.

    What is not given here comes from the plans' target. With no plans it is the claim alone.
    `weights(plan)` says where a model lies, and `ready(plan)` is what its pods should wait for.
    """

    claim_name: pulumi.Input[str]
    type_token = "inferstack:index:ModelCache"

    def __init__(
        self,
        name: str,
        *,
        cluster: Cluster,
        plans: Sequence[DeploymentPlan] = (),
        security: SecurityProfile | None = None,
        token: HuggingFaceSecret | None = None,
        settings: Cache | None = None,
        storage_class: pulumi.Input[str] | None = None,
        existing_claim: pulumi.Input[str] | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        target = _shared_target(name, plans)
        settings = _merged(name, settings, target, storage_class=storage_class, existing_claim=existing_claim)
        existing = settings.existing_claim if existing_claim is None else existing_claim
        downloads = [plan for plan in plans if plan.fetched]
        # A whole stack makes a claim only for what it downloads.
        alone = not plans and not cluster.guard
        if alone and existing is None and not settings.size:
            fix = 'Give it plans, or a size: settings=Cache(size="1Ti").'
            raise Refusal(Problem(name, "has no model to take its size from.", fix))
        refuse_if_any(rules.cache_problems(name, settings, downloads))
        reference = token.reference if token else None
        if target and (named := target.hf_token_secret):
            reference = cache.TokenReference(named.name, named.key)
            if token and token.has_token and token.reference != reference:
                raise Refusal(
                    Problem(name, "has a token, and its plans' target has hfTokenSecret.", _ONLY_ONE)
                )
        require_hub_token(downloads, bool((token and token.has_token) or (target and target.hf_token_secret)))
        super().__init__(name, cluster, opts, objects_named=None, plans=plans, uses=[security, token])
        cluster, child = self._cluster, pulumi.ResourceOptions(parent=self, depends_on=list(cluster.after))
        if downloads and not security:
            own = pulumi.ResourceOptions(parent=self)
            security = SecurityProfile(object_name(name, "downloads"), cluster=cluster, opts=own)
        self._needed: list[pulumi.Resource] = [each for each in (security, token) if each]
        self._held = {plan.identity: _revisions(plan) for plan in plans}
        self._ready: dict[str, pulumi.Resource] = {}
        storage_class = target.storage_class if storage_class is None and target else storage_class
        identity = security.identity_on(target) if security else PodIdentity(name)
        self._layout = layout = cache.CacheLayout(
            cluster.scope, name, identity, reference, settings, storage_class, existing
        )
        self.claim_name = layout.claim_name
        if (downloads or alone) and layout.is_shared:
            claim = Claim(
                self._own_name,
                access=cluster.access(self),
                claim=self.claim_name,
                manifest=layout.claim(downloads),
                retain=settings.retain,
                # A size that the user gives has been checked, and outranks what a claim says of itself.
                minimum_bytes=0 if settings.size else download_bytes(downloads),
                spans_nodes=cache.spans_nodes(downloads),
                opts=child,
            )
            cluster.seal(name, [claim], self)
            self._ready = {plan.identity: self._download(plan, layout.job(plan), claim) for plan in downloads}
        for plan in plans:
            if plan.model.kind == "pvc":
                check, options = cluster.child(f"{plan.identity}-weights", "Claim", child)
                self._ready[plan.identity] = Claim(
                    check,
                    access=cluster.access(self),
                    claim=self.weights(plan).claim or "",
                    spans_nodes=cache.spans_nodes([plan]),
                    opts=options,
                )
        self.register_outputs({"claimName": self.claim_name})

    def weights(self, plan: DeploymentPlan) -> Weights:
        for location, _ in sorted(_revisions(plan) - self._held.get(plan.identity, set())):
            message = f"does not download {location} for {plan.name}."
            raise Refusal(Problem(self.name, message, "Add that plan to its plans."))
        return self._layout.weights(plan)

    def ready(self, plan: DeploymentPlan) -> list[pulumi.Resource]:
        if plan.fetched and not self._layout.is_shared:
            return [*self._needed, *self._cluster.after]
        return [self._ready[plan.identity]] if plan.identity in self._ready else []

    def _download(self, plan: DeploymentPlan, job: Manifest, claim: Claim) -> pulumi.Resource:
        name = job["metadata"]["name"]
        before = [claim, *self._needed]
        # Hardly anything in a Job can change.
        options = pulumi.ResourceOptions(parent=self, depends_on=before, replace_on_changes=["spec"])
        registered = self._cluster.register(name, [job], options)
        settings = {
            "name": name,
            "job": job,
            "claim": self.claim_name,
            "selector": cache.download_selector(plan.identity),
            "timeoutSeconds": download_seconds(plan),
            "schedulingSeconds": plan.target_as(KubernetesTarget).scheduling_timeout_seconds,
        }
        watch = "inferstack.kubernetes.watch.download:DownloadWatch"
        name, options = self._cluster.child(
            name, "Watcher", pulumi.ResourceOptions(parent=self, depends_on=registered)
        )
        return self._cluster.watcher(name, watch, settings, options)


def _revisions(plan: DeploymentPlan) -> set[tuple[str, str]]:
    return {(it.source.location, it.source.revision or "") for it in plan.fetched}


def _shared_target(name: str, plans: Sequence[DeploymentPlan]) -> KubernetesTarget | None:
    targets = [plan.target_as(KubernetesTarget) for plan in plans]
    differing = [
        key for key in _OF_THE_TARGET if any(getattr(t, key) != getattr(targets[0], key) for t in targets)
    ]
    fix = "Make them agree, or use a cache for each target."
    refuse_if_any(Problem(name, f"has plans whose targets differ in {key}.", fix) for key in differing)
    return next(iter(targets), None)


def _merged(name: str, settings: Cache | None, target: KubernetesTarget | None, **arguments: object) -> Cache:
    settings = parse(Cache, settings or {}, f"{name}.settings")
    if target is None:
        return settings
    given = settings.model_dump(exclude_unset=True)
    theirs = {**target.cache.model_dump(exclude_defaults=True), "storage_class": target.storage_class}
    ours = given | {key: value for key, value in arguments.items() if value is not None}
    conflicts = (key for key, value in ours.items() if theirs.get(key) is not None and value != theirs[key])
    refuse_if_any(Problem(name, f"and its plans' target differ in {key}.", _ONLY_ONE) for key in conflicts)
    return target.cache.model_copy(update=given)
