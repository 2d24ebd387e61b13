"""What the rules know of anything that runs, whatever its target."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Literal

from inferstack.policy.resource import UNKNOWN, Number, Unknown, number, product, total

PoolKind = Literal["namespaces", "runaiProjects"]


@dataclass(frozen=True)
class Container:
    """A container, or a process on a host."""

    name: str
    image: str = ""
    """Empty where there is none, or it is not known yet."""
    words: tuple[str, ...] = ()
    """The command and its arguments."""
    env: Mapping[str, str | Unknown] = field(default_factory=dict)
    """The variables whose values are written out."""
    env_references: frozenset[str] = frozenset()
    """The variables that are filled in from elsewhere."""
    privileges: tuple[str, ...] = ()
    """Each way in which it is more than an ordinary user."""
    may_be_root: bool = False
    """Nothing stops it from running as the image's user."""
    other_devices: bool = False
    """It asks for a device that is not known to be a GPU."""


@dataclass(frozen=True)
class Pods:
    """The pods of one replica that share a template."""

    count: Number
    gpus_each: Number
    containers: tuple[Container, ...]
    labels: Mapping[str, object] = field(default_factory=dict)
    volume_claims: frozenset[str] = frozenset()
    config_maps: frozenset[str] = frozenset()
    unknown_volumes: bool = False
    pinned_to: str = ""
    """What keeps them on one node, if anything does."""
    fraction: Fraction = Fraction(1)
    """The part of each GPU that a pod takes."""
    uncountable: str = ""
    """Why `gpus_each` is unknown, where that is not for want of an output."""


@dataclass(frozen=True)
class Surge:
    """Replicas that a rollout may add: a number, or a percentage that rounds up."""

    amount: object = 0
    at_most_double: bool = False

    def of(self, replicas: Number) -> Number:
        if replicas == 0:
            return 0
        if isinstance(self.amount, str) and (percent := re.fullmatch(r"(\d+)%", self.amount.strip())):
            hundredths = product(replicas, int(percent[1]))
            extra = math.ceil(hundredths / 100) if isinstance(hundredths, int) else UNKNOWN
        else:
            extra = number(self.amount)
        if self.at_most_double and isinstance(extra, int) and isinstance(replicas, int):
            return min(extra, replicas)
        return extra


@dataclass(frozen=True)
class Workload:
    kind: str
    name: str
    pods: tuple[Pods, ...]
    replicas: Number = 1
    surge: Surge = Surge()
    takes_turns: bool = False
    """It rolls only after the rest of its deployment, so that they share one surge."""
    deployment: str = ""
    """The deployment that it is part of. Without one it is a deployment of its own."""
    pool: tuple[PoolKind, str | Unknown] | None = None
    gpu_types: tuple[str, ...] = ()
    """The types that it may land on. Empty means any."""
    parts: int | None = None
    """How many such replicas one engine spans. None where only the engine's own flags can say."""
    template: bool = False
    """It runs nothing by itself."""
    name_known: bool = True
    finishes: bool = False
    """A job, not a server."""
    uncountable: str = ""
    """Why its GPUs cannot be counted, and what to do about it."""
    role: str = ""
    """Which part of its object it is, where that has several."""
    deployment_name: str = ""
    """The Deployment that its controller makes, which a scaler may name."""

    @property
    def title(self) -> str:
        return f"{self.kind} {self.name}" + f" ({self.role})" * bool(self.role)

    @property
    def key(self) -> str:
        """Its name under `objects` in quotas.yaml."""
        return f"{self.kind}/{self.name}"

    @property
    def gpus_per_replica(self) -> Number:
        return total(*(product(pods.count, pods.gpus_each) for pods in self.pods))

    @property
    def cards_per_replica(self) -> Fraction:
        """What is known of `gpus_per_replica`, with a shared card counted by its share."""
        asked = ((product(pods.count, pods.gpus_each), pods.fraction) for pods in self.pods)
        return sum((gpus * fraction for gpus, fraction in asked if isinstance(gpus, int)), Fraction())

    @property
    def containers(self) -> list[Container]:
        return [container for pods in self.pods for container in pods.containers]


@dataclass(frozen=True)
class Scaler:
    """Something that can raise the GPUs of another object."""

    kind: str
    name: str
    namespace: str | Unknown
    target_kind: str | Unknown
    target_name: str | Unknown
    maximum: Number
    """Replicas."""
    uncountable: str = ""
    """What it does to its target, where that is not to set a maximum."""

    @property
    def title(self) -> str:
        return f"{self.kind} {self.name}"

    @property
    def key(self) -> str:
        return f"{self.kind}/{self.name}"

    def names(self, namespace: str | Unknown, kind: str, name: str | Unknown) -> bool:
        pairs = ((self.namespace, namespace), (self.target_kind, kind), (self.target_name, name))
        return all(UNKNOWN in pair or pair[0] == pair[1] for pair in pairs)

    def scales(self, workload: Workload) -> bool:
        if not workload.pool or workload.pool[0] != "namespaces":
            return False
        namespace, made = workload.pool[1], workload.deployment_name
        return self.names(namespace, workload.kind, workload.name if workload.name_known else UNKNOWN) or (
            bool(made) and self.names(namespace, "Deployment", made)
        )
