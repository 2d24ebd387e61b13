"""What an update does to the keys and certificates that clients hold. No plan shows their values."""

from collections.abc import Iterator, Sequence

from inferstack.policy.readers import hosts
from inferstack.policy.resource import dig
from inferstack.review.effects import EDGE, Effect
from inferstack.review.preview import Step
from inferstack.review.text import code

_GENERATED = (":GeneratedSecret", ":Certificate")
_UNEXPLAINED = (
    "the edge's secret files change, and the preview cannot see how. Clients may need a new key or CA."
)


def credential_effects(steps: Sequence[Step], *, explained: bool) -> Iterator[Effect]:
    """`explained` says that the plans differ in something that the edge holds."""
    changed = [step for step in steps if step.changes and step.old and step.new and EDGE in step.resource.urn]
    for step in changed:
        if step.resource.type.endswith(":GeneratedSecret") and not _rotated(step):
            key = code(step.resource.name.partition("-key-")[2])
            if step.old and "source" in step.old.inputs:
                yield Effect("Outage", f"for clients that hold the key {key}, which gets a new value.")
            else:
                yield Effect(
                    "Unknown", f"the last update did not record whether the key {key} had this value."
                )
    explained = explained or any(step.changes and step.resource.type.endswith(_GENERATED) for step in steps)
    if not explained and any(map(_only_secrets_differ, changed)) and not _new_configuration(changed):
        yield Effect("Unknown", _UNEXPLAINED)


def _rotated(step: Step) -> bool:
    """The plans show that."""
    return bool(step.old and step.new and step.old.inputs.get("rotation") != step.new.inputs.get("rotation"))


def _only_secrets_differ(step: Step) -> bool:
    if step.resource.type in hosts.TYPES and step.old and step.new:
        return bool(hosts.description(step.old) == hosts.description(step.new))
    return step.resource.type.endswith(":Secret")


def _new_configuration(changed: Sequence[Step]) -> bool:
    """On a host it travels among the secret files."""
    on_a_host = any(step.resource.type in hosts.TYPES for step in changed)
    sides = ((step.old.inputs, step.new.inputs) for step in changed if step.old and step.new)
    return on_a_host and any(
        dig(old, "settings", "revision") != dig(new, "settings", "revision") for old, new in sides
    )
