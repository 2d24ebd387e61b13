"""Where the components put their objects, and how a manifest becomes a Pulumi resource."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import pulumi

from inferstack.errors import Problem, Refusal
from inferstack.kubernetes.children import Children
from inferstack.kubernetes.guard import ClusterGuard, ClusterSeal
from inferstack.kubernetes.ledger import object_id
from inferstack.kubernetes.manifests.names import STACK, Manifest, Scope, digest, present
from inferstack.kubernetes.reservation import Reservation
from inferstack.resources.watcher import Watcher

if TYPE_CHECKING:
    from inferstack.edge.hosting import EdgeHost

# A watcher does the waiting, and knows a failure when it sees one. `up` wins over a change made by hand.
_PROVIDER_ANNOTATIONS = {"pulumi.com/skipAwait": "true", "pulumi.com/patchForce": "true"}
# With skipAwait the provider does not wait for these to go, and a successor would meet the old object.
_GONE_AT_ONCE = {"pulumi.com/deletionPropagationPolicy": "background"}
_SECRET_FIELDS = ("data", "stringData")


def digest_of(value: Any) -> pulumi.Output[str]:
    """Known in a preview wherever the Outputs in `value` are."""
    return pulumi.Output.from_input(value).apply(digest)


@dataclass(frozen=True)
class Cluster:
    """A namespace that exists, and the provider for it. Without `provider`: the component's, as in Pulumi.

    Watchers call the API themselves. They use the provider's `kubeconfig` and `context`, or those given here.
    """

    namespace: pulumi.Input[str]
    provider: pulumi.ProviderResource | None = None
    kubeconfig: pulumi.Input[str] | None = None
    context: pulumi.Input[str] | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    """For every object, beside the stack's name."""
    guard: ClusterGuard | None = None
    after: Sequence[pulumi.Resource] = ()
    """Resources that every object waits for."""
    children: Children | None = field(default=None, repr=False)
    """Set inside a component. A whole stack needs none, as it gives every object a name of its own."""

    def for_children(
        self, name: str, type_: str, parent: pulumi.Resource | None, *, plain: bool
    ) -> "Cluster":
        if self.guard or self.children:
            return self
        return replace(
            self, children=Children(name, (parent.pulumi_resource_type if parent else "", type_), plain)
        )

    def child(self, name: str, kind: str, opts: pulumi.ResourceOptions) -> tuple[str, pulumi.ResourceOptions]:
        """The name and options of a resource that is named after an object, and not after its component."""
        return self.children.named(name, kind, opts) if self.children else (name, opts)

    def edge_host(self, name: str) -> "EdgeHost":
        from inferstack.kubernetes.edge_host import KubernetesEdgeHost

        return KubernetesEdgeHost(name, self)

    def require_context(self, wanted: str | None, parent: pulumi.Resource) -> None:
        def check(context: str | None) -> None:
            if context != wanted:
                message = f"is {wanted}, and the Kubernetes provider's is {context or 'not set'}."
                raise Refusal(Problem("the target's context", message, "Set it on the provider alone."))

        if wanted:
            pulumi.Output.from_input(self.access(parent).get("context")).apply(check)

    @property
    def scope(self) -> Scope:
        return Scope(
            self.namespace, {**Scope.of_stack(self.namespace, pulumi.get_stack()).labels, **self.labels}
        )

    @property
    def plain_namespace(self) -> str:
        """For the edge, whose configuration and certificate hold the name."""
        if not isinstance(self.namespace, str):
            fix = "Give the Cluster the namespace's name as text, and the Namespace itself in `after`."
            raise Refusal(Problem("cluster.namespace", "is an Output, and the edge needs it at once.", fix))
        return self.namespace

    def access(self, parent: pulumi.Resource | None) -> dict[str, Any]:
        """What `ClusterApi.from_settings` reads, so that it reaches the cluster of `parent`'s children."""
        if self.guard:
            return dict(self.guard.plain_access)
        provider = self._provider_under(parent)
        given = {"context": self.context, "kubeconfig": self.kubeconfig}
        found = {key: _setting(provider, key) if value is None else value for key, value in given.items()}
        if (named := _setting(provider, "cluster")) is not None:
            found["context"] = pulumi.Output.all(found["context"], named).apply(_without_cluster_setting)
        if found["kubeconfig"] is not None:
            found["kubeconfig"] = pulumi.Output.secret(found["kubeconfig"])
        return present(namespace=self.namespace, **found)

    def _provider_under(self, parent: pulumi.Resource | None) -> pulumi.ProviderResource | None:
        return self.provider or (parent.get_provider("kubernetes:core/v1:Secret") if parent else None)

    def register(
        self,
        name: str,
        objects: Sequence[Manifest],
        opts: pulumi.ResourceOptions,
        *,
        options_by_kind: Mapping[str, pulumi.ResourceOptions] | None = None,
    ) -> list[pulumi.Resource]:
        """One resource for each object, named as the object is. `name` names the batch's seal."""
        provider = self._provider_under(opts.parent)
        if self.children:
            namespace = self.namespace if isinstance(self.namespace, str) else id(self.namespace)
            for item in objects:
                place = (provider, namespace)
                self.children.require_alone(place, item["kind"], item["metadata"]["name"])
        shared = pulumi.ResourceOptions(
            provider=provider,
            version=None if provider else version("pulumi-kubernetes"),
            depends_on=[*self.after, *self._reserve(name, objects, opts.parent)],
            delete_before_replace=True,  # names are fixed
        ).merge(opts)
        resources = []
        for item in objects:
            options = pulumi.ResourceOptions.merge(shared, (options_by_kind or {}).get(item["kind"]))
            resources.append(_resource(item, *self.child(item["metadata"]["name"], item["kind"], options)))
        self.seal(name, resources, opts.parent)
        return resources

    def _reserve(
        self, name: str, objects: Sequence[Manifest], parent: pulumi.Resource | None
    ) -> list[pulumi.Resource]:
        if self.guard or not objects:
            return []
        names = [object_id(each["apiVersion"], each["kind"], each["metadata"]["name"]) for each in objects]
        opts = pulumi.ResourceOptions(parent=parent, depends_on=list(self.after), protect=False)
        stack = self.scope.labels[STACK]
        name, opts = self.child(name, "Reservation", opts)
        return [Reservation(name, access=self.access(parent), stack=stack, names=names, opts=opts)]

    def seal(self, name: str, resources: Sequence[pulumi.Resource], parent: pulumi.Resource | None) -> None:
        if self.guard and resources:
            opts = pulumi.ResourceOptions(parent=parent, depends_on=list(resources), protect=False)
            ClusterSeal(f"{name}-seal", self.guard, opts)

    def watcher(
        self, name: str, watch: str, settings: Mapping[str, Any], opts: pulumi.ResourceOptions
    ) -> Watcher:
        access = self.access(opts.parent)
        hidden = present(kubeconfig=access.pop("kubeconfig", None))
        return Watcher(name, watch=watch, settings={**access, **settings}, secrets=hidden, opts=opts)


def _setting(provider: pulumi.ProviderResource | None, key: str) -> Any:
    if not provider:
        return pulumi.Config("kubernetes").get(key)
    # In a preview, a setting that the provider lacks reads as unknown. A truly unknown one hides its id.
    setting = pulumi.Output.from_input(getattr(provider, key, None))
    known = setting.apply(lambda value: value if isinstance(value, str) else None, run_with_unknowns=True)
    return provider.id.apply(lambda _: known)


def _without_cluster_setting(context_and_cluster: list[str | None]) -> str | None:
    context, cluster = context_and_cluster
    if cluster:
        problem = Problem(
            "the Kubernetes provider",
            f"sets cluster to {cluster}, and the model cache and the watchers would not follow it there.",
            "Name a context that has that cluster instead.",
        )
        raise Refusal(problem)
    return context


def _resource(manifest: Manifest, name: str, opts: pulumi.ResourceOptions) -> pulumi.Resource:
    """The SDK's typed classes take seconds to import, and send just this."""
    api_version, kind, metadata = manifest["apiVersion"], manifest["kind"], manifest["metadata"]
    annotations = {**metadata.get("annotations", {}), **_PROVIDER_ANNOTATIONS}
    if kind in ("Deployment", "Job"):
        annotations |= _GONE_AT_ONCE
    props = {**manifest, "metadata": {**metadata, "annotations": annotations}}
    if kind == "Secret":
        props |= {key: pulumi.Output.secret(props[key]) for key in _SECRET_FIELDS if key in props}
        opts = opts.merge(pulumi.ResourceOptions(additional_secret_outputs=list(_SECRET_FIELDS)))
    group_version = api_version if "/" in api_version else f"core/{api_version}"
    return pulumi.CustomResource(f"kubernetes:{group_version}:{kind}", name, props, opts)
