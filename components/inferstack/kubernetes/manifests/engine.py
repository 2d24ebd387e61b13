"""What one deployment's objects are made from, and the list of them that `up` and `render` share."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from inferstack.kubernetes.manifests.cache import served_record
from inferstack.kubernetes.manifests.names import MASK, Leaf, Manifest, Scope, digest
from inferstack.kubernetes.manifests.network import surrounding_objects
from inferstack.kubernetes.manifests.pods import Weights
from inferstack.kubernetes.manifests.ray import ray_secret
from inferstack.kubernetes.manifests.security import PodIdentity
from inferstack.plan.values import DeploymentPlan


@dataclass(frozen=True)
class EngineInputs:
    """A deployment in its place. A component replaces the last three, because its leaves may be Outputs."""

    scope: Scope
    plan: DeploymentPlan
    identity: PodIdentity
    weights: Weights
    clients: Sequence[Manifest] = ()
    scrapers: Sequence[Manifest] = ()
    cached: bool = True
    """Whether a downloaded model comes from our model cache, and not from a claim that the user fills."""
    ray_token: Leaf = MASK
    digest_of: Callable[[Any], Leaf] = digest
    concat: Callable[..., Leaf] = lambda *parts: "".join(parts)

    def surroundings(self) -> list[Manifest]:
        objects = surrounding_objects(self.scope, self.plan, self.identity, self.clients, self.scrapers)
        if self.plan.topology.launcher == "ray":
            objects.append(ray_secret(self.scope, self.plan, self.ray_token))
        return objects

    def records(self) -> list[Manifest]:
        return (
            [served_record(self.scope, self.plan)]
            if self.cached and self.plan.fetched and not self.weights.own
            else []
        )


@dataclass(frozen=True)
class EngineObjects:
    """All that one deployment makes, in the order in which it is applied."""

    revision: Leaf
    """Changes with everything that the pods are made from."""
    surroundings: Sequence[Manifest]
    workloads: Sequence[Manifest]
    records: Sequence[Manifest]
    """Written once the revision has served."""
    runtimes: Sequence[Manifest] = ()
    """On KServe, one for each workload."""
    autoscalers: Sequence[Manifest] = ()

    def __iter__(self) -> Iterator[Manifest]:
        return iter([*self.surroundings, *self.runtimes, *self.workloads, *self.autoscalers, *self.records])


EngineRenderer = Callable[[EngineInputs], EngineObjects]
