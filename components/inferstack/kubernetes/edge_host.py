"""Runs the edge as a Deployment."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import pulumi

from inferstack.edge.hosting import RunningEdge, Serving
from inferstack.edge.values import Site
from inferstack.errors import Problem, refuse_if_any
from inferstack.kubernetes.cluster import Cluster, digest_of
from inferstack.kubernetes.engine_component import EngineComponent
from inferstack.kubernetes.manifests.edge import (
    edge_objects,
    edge_site,
    edge_url,
    size_problems,
    way_in_objects,
)
from inferstack.kubernetes.manifests.names import Manifest, edge_selector, object_name
from inferstack.kubernetes.manifests.network import peer
from inferstack.kubernetes.security_profile import SecurityProfile
from inferstack.spec.edge import Edge
from inferstack.spec.kubernetes import KubernetesTarget, LwsTarget

_WATCHES = "inferstack.kubernetes.watch.edge"
_ROLLOUT_SECONDS = 900


@dataclass(frozen=True)
class KubernetesEdgeHost:
    """An `EdgeHost`. Its objects are called `name`. What is not given comes from the first engine."""

    name: str
    cluster: Cluster
    security: SecurityProfile | None = None
    cluster_domain: str | None = None
    scrapers: Sequence[Manifest] | None = None
    scheduling_seconds: int | None = None
    target: KubernetesTarget | None = None
    engines: Sequence[EngineComponent] = ()
    _opened: dict[str, tuple[list[pulumi.Resource], pulumi.Output[str]]] = field(
        default_factory=dict, init=False
    )
    """By the edge's name: a way in that was made before the pods, and its host."""

    def before(self, servings: Sequence[Serving]) -> Self:
        engines = [each.made_by for each in servings if isinstance(each.made_by, EngineComponent)]
        if self.target or not engines:
            return self
        refuse_if_any(_out_of_reach(self.name, self.cluster, engines))
        first = engines[0]
        beside = not any(first.used_from(self.name, self.cluster))
        security = self.security or (first.security if beside else None)
        return replace(self, target=first.target, security=security, engines=engines)

    @property
    def _settings(self) -> KubernetesTarget:
        return self.target or LwsTarget(gpu="none")

    def site(self, edge: Edge) -> Site:
        domain = self.cluster_domain or self._settings.cluster_domain
        return edge_site(edge, self.name, self.cluster.plain_namespace, domain)

    def assigned_host(self, name: str, edge: Edge, opts: pulumi.ResourceOptions) -> pulumi.Input[str] | None:
        if not _is_assigned(edge):
            return None
        cluster = self.cluster.for_children(name, "edge", None, plain=name == self.name)
        made = cluster.register(
            f"{self.name}-way-in", way_in_objects(cluster.scope, self.name, edge, True), opts
        )
        host = self._find_host(name, edge, opts.merge(pulumi.ResourceOptions(depends_on=made)))
        self._opened[name] = made, host
        return host

    def run(
        self,
        name: str,
        edge: Edge,
        *,
        files: Mapping[str, str],
        secret_files: pulumi.Output[dict[str, str]],
        tls: bool,
        opts: pulumi.ResourceOptions,
    ) -> RunningEdge:
        refuse_if_any(size_problems(files))
        refuse_if_any(self.security.used_from(name, self.cluster) if self.security else ())
        for used in filter(None, [self.security, *self.engines]):
            used.require_same_cluster(name, self.cluster, opts.parent)
        cluster = self.cluster.for_children(name, "edge", None, plain=name == self.name)
        security = self.security or SecurityProfile(
            object_name(self.name, "pods"), cluster=cluster, opts=pulumi.ResourceOptions(parent=opts.parent)
        )
        identity = security.identity_on(self.target)
        scrapers = [peer(each) for each in identity.settings.metrics_namespaces]
        # Pods show this digest anyway. Left secret, it would hide the whole Deployment in previews.
        revision = pulumi.Output.unsecret(digest_of([dict(files), secret_files]))
        objects = edge_objects(
            self.cluster.scope,
            self.name,
            edge,
            identity=identity,
            files=files,
            secret_files=secret_files,
            revision=revision,
            tls=tls,
            scrapers=scrapers if self.scrapers is None else self.scrapers,
        )
        mounted = [item for item in objects if item["kind"] in ("ConfigMap", "Secret")]
        made = ("ConfigMap", "Secret", *("Service", "Route") * (name in self._opened))
        others = [item for item in objects if item["kind"] not in made]
        first = cluster.register(f"{self.name}-files", mounted, opts)
        after_files = opts.merge(pulumi.ResourceOptions(depends_on=[*first, security]))
        rest = cluster.register(self.name, others, after_files)

        after_objects = opts.merge(pulumi.ResourceOptions(depends_on=rest))
        settings: dict[str, Any] = {
            "name": self.name,
            "selector": edge_selector(self.name),
            "revision": revision,
            "timeoutSeconds": _ROLLOUT_SECONDS,
            "schedulingSeconds": self.scheduling_seconds or self._settings.scheduling_timeout_seconds,
        }
        # The digest covers what changes the pods but not their files, such as the image.
        watched = {**settings, "digest": digest_of([o["spec"] for o in objects if o["kind"] == "Deployment"])}
        running = self.cluster.watcher(f"{name}-pods", f"{_WATCHES}:DeploymentWatch", watched, after_objects)
        access, exposure = self.cluster.access(opts.parent), edge.kubernetes
        way_in = {key: value for key, value in access.items() if key != "kubeconfig"} | self._way_in(edge)
        # Any edit of the way in may break it.
        way_in |= {
            "private": exposure.private,
            "digest": digest_of(way_in_objects(cluster.scope, self.name, edge, tls)),
        }
        return RunningEdge(
            url=self._url(name, edge, tls, after_objects),
            resources=[*first, *rest, running],
            access=f"{_WATCHES}:reach_edge",
            access_settings={**access, **settings, "port": edge.port},
            way_in=None if exposure.expose == "ClusterIP" else (f"{_WATCHES}:UrlWatch", way_in),
        )

    def _way_in(self, edge: Edge) -> dict[str, Any]:
        kind = {"LoadBalancer": "Service"}.get(edge.kubernetes.expose, edge.kubernetes.expose)
        return {"kind": kind, "name": self.name, "readySeconds": edge.kubernetes.ready_timeout_seconds}

    def _find_host(self, name: str, edge: Edge, opts: pulumi.ResourceOptions) -> pulumi.Output[str]:
        watcher = self.cluster.watcher(
            f"{name}-address", f"{_WATCHES}:AddressWatch", self._way_in(edge), opts
        )
        return watcher.found.apply(lambda found: found.get("host", self.name))

    def _url(self, name: str, edge: Edge, tls: bool, opts: pulumi.ResourceOptions) -> pulumi.Input[str]:
        if not _is_assigned(edge):
            return edge_url(edge, self.site(edge).host_names[0], tls)
        host = self._opened[name][1] if name in self._opened else self._find_host(name, edge, opts)
        return host.apply(lambda known: edge_url(edge, known, tls))


def _is_assigned(edge: Edge) -> bool:
    return not edge.kubernetes.host and edge.kubernetes.expose in ("LoadBalancer", "Route")


def _out_of_reach(name: str, cluster: Cluster, engines: Sequence[EngineComponent]) -> Iterator[Problem]:
    for engine in engines:
        if engine.admits_only_neighbours:
            fix = f"Put the edge beside it, or name the edge's pods in the clients of {engine.name}."
            yield from (replace(problem, fix=fix) for problem in engine.used_from(name, cluster))
        for key in ("openshift", "cluster_domain"):
            if getattr(engine.target, key) != getattr(engines[0].target, key):
                message = (
                    f"is in front of {engines[0].name} and {engine.name}, whose targets differ in {key}."
                )
                yield Problem(name, message, "They are in one cluster, so make them agree.")
