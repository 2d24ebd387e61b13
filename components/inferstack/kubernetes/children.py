"""Keeps apart the children of components in one program, in Pulumi's state and in the cluster."""

import re
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import lru_cache

import pulumi
from pulumi.runtime.settings import get_monitor

from inferstack.errors import Problem, Refusal


@dataclass
class _Program:
    heirs: dict[Hashable, str] = field(default_factory=dict)
    """For each plain name, the child that has it or takes over its state."""
    makers: dict[Hashable, "Children"] = field(default_factory=dict)
    """For each object in a cluster, who makes it."""


@lru_cache(maxsize=1)
def _program(_monitor: object) -> _Program:
    """One process may run several programs in turn."""
    return _Program()


@dataclass(frozen=True)
class Children:
    """The children of one component. A URN holds the types above a resource, but not their names."""

    component: str
    types: tuple[str, ...]
    """The component's own type, after that of its parent."""
    plain: bool
    """The objects are named after the component already, so their names will do for Pulumi."""

    def named(self, name: str, kind: str, opts: pulumi.ResourceOptions) -> tuple[str, pulumi.ResourceOptions]:
        """Pulumi's name for a child, and its options with an alias for the plain name."""
        heirs, key = _program(get_monitor()).heirs, (self.types, kind, name)
        if self.plain:
            heirs[key] = name
            return name, opts
        own = f"{self.component}/{name}"
        heirs.setdefault(key, own)
        # Decided once the program's body has run, as a later component may be the one with the plain name.
        alias = pulumi.Output.from_input(name).apply(
            lambda _: pulumi.Alias(name=name if heirs[key] == own else own)
        )
        return own, opts.merge(pulumi.ResourceOptions(aliases=[alias]))

    def require_alone(self, place: Hashable, kind: str, name: str) -> None:
        """Two resources for one object would overwrite each other, and deleting either would delete it."""
        if not re.fullmatch(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?", name):
            message = f"would make the {kind} {name[:80]!r}, which is not a Kubernetes name."
            raise Refusal(Problem(self.component, message, "Use lower-case letters, digits and dashes."))
        other = _program(get_monitor()).makers.setdefault((place, kind, name), self)
        if other != self:
            message = f"would make the {kind} {name} in the namespace where {other.component} makes it."
            fix = "Objects are named after the plan, or the edge's host. Give it another name or namespace."
            raise Refusal(Problem(self.component, message, fix))
