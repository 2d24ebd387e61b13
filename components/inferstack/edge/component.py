"""The edge as a Pulumi component."""

import datetime
import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import methodcaller
from typing import Any, TypeVar, cast

import pulumi

from inferstack.edge.config import edge_files
from inferstack.edge.given import GivenCertificate, read_certificate, read_keys
from inferstack.edge.hosting import EdgeHost, HostsEdges, Serving, serving_of
from inferstack.edge.models import served_models
from inferstack.edge.secret_files import (
    EdgeSecrets,
    given_key_path,
    secret_files,
    uses_tls,
    with_given_certificate,
)
from inferstack.edge.values import Backend, BackendSecrets, Site
from inferstack.errors import Problem, Refusal, refuse_if_any
from inferstack.resources.certificate import AUTHORITY_DAYS, WARNING_DAYS, Certificate
from inferstack.resources.secret import GeneratedSecret
from inferstack.resources.watcher import Watcher
from inferstack.spec.base import parse
from inferstack.spec.edge import DEFAULT_KEY, ApiKey, Edge
from inferstack.tasks import Task

T = TypeVar("T")


@dataclass(frozen=True)
class _PublicTls:
    certificate: pulumi.Input[str] | None = None
    private_key: pulumi.Input[str] | None = None
    trust: Mapping[str, pulumi.Input[str]] = field(default_factory=dict)
    """How the watcher knows that it speaks to this edge."""


class HaproxyEdge(pulumi.ComponentResource):
    """One endpoint in front of `servings`, run in `cluster` or by `host`.

    A key that `api_key` or `api_keys` (a map, or its JSON) does not give is generated.
    """

    url: pulumi.Output[str]
    address: pulumi.Output[str] | None
    """Where the name in `url` must lead, if the edge is exposed from a cluster."""
    api_key: pulumi.Output[str]
    api_keys: pulumi.Output[dict[str, str]]
    """The keys named in `edge.keys`."""
    ca_certificate: pulumi.Output[str] | None
    """What clients must trust, where the certificate is generated."""
    resources: Sequence[pulumi.Resource]
    """Done once HAProxy runs with the new settings."""
    ready: Watcher
    """Done once every model has generated a token through the edge, and `url` has been checked."""

    def __init__(
        self,
        name: str,
        *,
        servings: Sequence[pulumi.ComponentResource | Serving | Backend],
        edge: Edge | None = None,
        cluster: HostsEdges | None = None,
        host: EdgeHost | None = None,
        api_key: pulumi.Input[str] | None = None,
        api_keys: pulumi.Input[Mapping[str, str] | str] | None = None,
        tls_certificate: pulumi.Input[str] | None = None,
        tls_private_key: pulumi.Input[str] | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        if (cluster is None) == (host is None):
            raise Refusal(Problem(name, "needs one place to run.", "Give it either cluster or host."))
        given = [serving_of(each, f"{name}.servings") for each in servings]
        host = (host or cast(HostsEdges, cluster).edge_host(name)).before(given)
        edge = with_given_certificate(
            parse(Edge, edge or {}, "edge"), tls_certificate is not None, tls_private_key is not None
        )
        site = host.site(edge)
        behind = [(serving.backend, serving) for serving in given if serving.backend]
        backends = [backend for backend, _ in behind]
        refuse_if_any(_twice(name, backends))
        files = edge_files(edge, backends, site)

        super().__init__("inferstack:index:HaproxyEdge", name, None, opts)
        self._child = pulumi.ResourceOptions(parent=self)
        self.ca_certificate = None
        keys = self._keys(name, edge, _secret(lambda *given: read_keys(edge, *given), api_key, api_keys))
        tls = _PublicTls()
        if tls_certificate is not None:
            tls = self._given_tls(_secret(read_certificate, tls_certificate, tls_private_key))
        elif uses_tls(edge, site) and not edge.tls.secret_name:
            tls = self._generated_tls(name, edge, site, host.assigned_host(name, edge, self._child))

        def hidden_files(by_name: dict[str, str], pairs: dict[str, Any], *pem: str | None) -> dict[str, str]:
            gates = {deployment: BackendSecrets(*pair) for deployment, pair in pairs.items()}
            return secret_files(edge, backends, site, EdgeSecrets(by_name, gates, *pem))

        pairs = {backend.name: [it.credential, it.ca_certificate, it.owner] for backend, it in behind}
        hidden = _secret(hidden_files, keys, pairs, tls.certificate, tls.private_key)
        secure = uses_tls(edge, site)
        # Traffic moves to a deployment only once it has served.
        served = filter(None, (serving.started or serving.ready for _, serving in behind))
        after = pulumi.ResourceOptions(
            parent=self, depends_on=[*served, self._remember_certificate(name, edge, tls)]
        )
        running = host.run(name, edge, files=files, secret_files=hidden, tls=secure, opts=after)
        self.resources = running.resources

        callers = _callers(edge, backends)
        revisions = {backend.name: it.awake_for for backend, it in behind if it.awake_for is not None}
        sleepers = {
            model.name: own
            for model in (served_models(backends) if revisions else ())
            if (own := [revisions[it.name] for it in model.pool.backends if it.name in revisions])
        }
        asleep = {"sleepers": sleepers} if sleepers else {}
        self.ready = Watcher(
            f"{name}-ready",
            watch="inferstack.edge.watch:EdgeWatch",
            settings={
                "access": running.access,
                "callers": [[model, key, task] for model, (key, task) in callers.items()],
                "revision": hashlib.sha256(json.dumps(files).encode()).hexdigest(),
                "tls": secure,
                **asleep,
            },
            secrets={
                "accessSettings": running.access_settings,
                "keys": keys.apply(lambda every: {key: every[key] for key, _ in callers.values()}),
                "trust": tls.trust,
            },
            opts=pulumi.ResourceOptions(
                parent=self, depends_on=[*running.resources, *(it.ready for _, it in behind if it.ready)]
            ),
        )
        self.url, self.address = pulumi.Output.from_input(running.url), None
        if running.way_in:
            watch, settings = running.way_in
            rows = ([model, key, task] for model, (key, task) in callers.items())
            caller = next((row for row in rows if row[0] not in sleepers), None)
            self.ready = Watcher(
                f"{name}-url",
                watch=watch,
                settings={**settings, "url": running.url, "caller": caller},
                secrets={
                    **{key: it for key, it in running.access_settings.items() if key == "kubeconfig"},
                    "keys": keys.apply(lambda every: {caller[1]: every[caller[1]]} if caller else {}),
                    "certificate": tls.certificate,
                },
                opts=pulumi.ResourceOptions(parent=self, depends_on=[self.ready]),
            )
            self.address = self.ready.found.apply(lambda found: found.get("address", ""))
        for serving in given:
            serving.proofs.append(self.ready)
        self.api_key = keys.apply(lambda every: every[DEFAULT_KEY])
        self.api_keys = keys.apply(lambda every: {key: every[key] for key in edge.keys})
        self.register_outputs({"url": self.url})

    def _keys(
        self, name: str, edge: Edge, given: pulumi.Output[dict[str, str]]
    ) -> pulumi.Output[dict[str, str]]:
        # Which keys are given is a secret's content, known too late to decide which resources exist.
        generated = {
            key: GeneratedSecret(
                f"{name}-key-{key}",
                prefix="sk-",
                rotation=rules.rotation,
                given=given.apply(methodcaller("get", key)),
                source=given_key_path(key),
                opts=self._child,
            ).value
            for key, rules in edge.all_keys.items()
        }
        return _secret(lambda ours, theirs: {**ours, **theirs}, generated, given)

    def _remember_certificate(self, name: str, edge: Edge, tls: _PublicTls) -> Watcher:
        settings = {"given": "fingerprint" in tls.trust, "rotation": edge.tls.rotation}
        watch = "inferstack.edge.watch:GivenCertificateWatch"
        return Watcher(f"{name}-certificate", watch=watch, settings=settings, opts=self._child)

    def _given_tls(self, given: pulumi.Output[GivenCertificate]) -> _PublicTls:
        def fingerprint(read: GivenCertificate) -> str:
            if (read.expires - datetime.date.today()).days <= WARNING_DAYS:
                pulumi.warn(f"inferstack:tlsCertificate is good only until {read.expires}. Renew it.", self)
            return read.fingerprint

        chain, key = given.apply(lambda read: read.chain), given.apply(lambda read: read.private_key)
        return _PublicTls(chain, key, {"fingerprint": given.apply(fingerprint)})

    def _generated_tls(
        self, name: str, edge: Edge, site: Site, assigned: pulumi.Input[str] | None
    ) -> _PublicTls:
        names = list(dict.fromkeys([*site.host_names, *edge.tls.host_names, "localhost"]))
        authority = Certificate(
            f"{name}-ca",
            names=[f"inferstack {pulumi.get_stack()} CA"],
            valid_days=AUTHORITY_DAYS,
            rotation=edge.tls.authority_rotation,
            rotation_key="edge.tls.authorityRotation",
            opts=self._child,
        )
        issued = Certificate(
            f"{name}-tls",
            names=names if assigned is None else [*names, assigned],
            issuer=authority,
            rotation=edge.tls.rotation,
            rotation_key="edge.tls.rotation",
            opts=self._child,
        )
        self.ca_certificate = authority.certificate
        trust: dict[str, pulumi.Input[str]] = {"authority": authority.certificate}
        trust["name"] = next(host for host in names if "*" not in host)
        return _PublicTls(issued.certificate, issued.private_key, trust)


def _twice(name: str, backends: Sequence[Backend]) -> Iterator[Problem]:
    names = [backend.name for backend in backends]
    fix = "Plan each under a name of its own, and give them the same served_name."
    return (Problem(f"{name}.servings", f"has {each} twice.", fix) for each in names if names.count(each) > 1)


def _callers(edge: Edge, backends: Sequence[Backend]) -> dict[str, tuple[str, Task]]:
    """For each name that takes traffic, its task and a key to try it with: one without limits, if any."""

    def limited(item: tuple[str, ApiKey]) -> bool:
        return bool(
            item[1].requests_per_minute or item[1].max_concurrent_requests or item[1].tokens_per_minute
        )

    keys, found = sorted(edge.all_keys.items(), key=limited), {}
    for model in served_models(backends):
        caller = next((name for name, key in keys if model.allowed(key)), None)
        if caller and any(backend.addresses and backend.weight for backend in model.pool.backends):
            found[model.name] = caller, model.task
    return found


def _secret(function: Callable[..., T], *inputs: Any) -> pulumi.Output[T]:
    """`function` of the inputs' values."""
    result: pulumi.Output[T] = pulumi.Output.all(*inputs).apply(lambda values: function(*values))
    return pulumi.Output.secret(result)
