"""The account and the UID that pods run under."""

from collections.abc import Sequence
from dataclasses import replace

import pulumi

from inferstack.errors import Problem, refuse_if_any
from inferstack.kubernetes.cluster import Cluster
from inferstack.kubernetes.component import ClusterComponent
from inferstack.kubernetes.manifests.security import PodIdentity, account_objects
from inferstack.spec.base import parse
from inferstack.spec.kubernetes import KubernetesTarget, Security


class SecurityProfile(ClusterComponent):
    """A ServiceAccount `name` with no token, and on OpenShift the binding that a fixed UID needs.

    What is not given here comes from the target of each plan whose pods use the profile.
    Pods made from `identity.pod_fields()` meet Pod Security `restricted`.
    """

    identity: PodIdentity
    type_token = "inferstack:index:SecurityProfile"

    def __init__(
        self,
        name: str,
        *,
        cluster: Cluster,
        settings: Security | None = None,
        openshift: bool | None = None,
        image_pull_secrets: Sequence[pulumi.Input[str]] = (),
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__(name, cluster, opts, objects_named=name)
        self.identity = PodIdentity(
            name, parse(Security, settings or {}, f"{name}.settings"), bool(openshift), image_pull_secrets
        )
        self._openshift = openshift
        self._made: dict[str, pulumi.Resource] = {}
        self._register(name, self.identity)
        self.register_outputs({"serviceAccountName": name})

    def identity_on(self, target: KubernetesTarget | None) -> PodIdentity:
        """For pods that were planned for `target`. They must depend on this profile."""
        if target is None:
            return self.identity
        own, theirs = self.identity, target.security.model_dump(exclude_defaults=True)
        given = own.settings.model_dump(exclude_unset=True)
        conflicts = [key for key in sorted(given.keys() & theirs.keys()) if given[key] != theirs[key]]
        conflicts += ["openshift"] * (self._openshift is False and target.openshift)
        fix = "Set it in only one of the two."
        refuse_if_any(Problem(self.name, f"and the plan's target differ in {key}.", fix) for key in conflicts)
        named = {secret for secret in own.image_pull_secrets if isinstance(secret, str)}
        identity = replace(
            own,
            settings=target.security.model_copy(update=given),
            openshift=own.openshift or target.openshift,
            image_pull_secrets=[
                *own.image_pull_secrets,
                *(s for s in target.image_pull_secrets if s not in named),
            ],
        )
        self._register(f"{self.name}-binding", identity)
        return identity

    def _register(self, batch: str, identity: PodIdentity) -> None:
        wanted = account_objects(self._cluster.scope, self.name, identity)
        objects = [each for each in wanted if each["kind"] not in self._made]
        made = self._cluster.register(batch, objects, pulumi.ResourceOptions(parent=self))
        self._made.update(zip((each["kind"] for each in objects), made, strict=True))
