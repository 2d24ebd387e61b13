"""`encrypted-endpoint`: a key that crosses a network in plain HTTP can be read on the way."""

from collections.abc import Iterator

from inferstack.policy.capacity import Capacity, read_capacity
from inferstack.policy.peak import STACK_COMPONENT
from inferstack.policy.readers.pods import kind_of, name_of
from inferstack.policy.resource import Resource, dig, entries, items, text

_FIX = "Turn TLS on. If something in front of it does, set this rule's level to disabled."


def check(resource: Resource) -> Iterator[str]:
    if resource.type == STACK_COMPONENT:
        yield from of_plan(list(read_capacity(entries(resource.inputs, "capacity")).values()))
    elif "inferstack:index:HaproxyEdge$" in resource.urn and STACK_COMPONENT not in resource.urn:
        kind, spec = kind_of(resource), dig(resource.inputs, "spec")
        plain_port = "http" in (text(port, "name") for port in items(spec, "ports"))
        if (kind in ("Ingress", "Route") and not dig(spec, "tls")) or (
            dig(spec, "type") == "LoadBalancer" and plain_port
        ):
            yield f"{kind} {name_of(resource)} takes API keys from outside over plain HTTP.\n  {_FIX}"


def of_plan(deployments: list[Capacity]) -> Iterator[str]:
    if any(each.keys_in_the_clear for each in deployments):
        yield f"The edge takes API keys from outside over plain HTTP.\n  {_FIX}"
