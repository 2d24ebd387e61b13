"""The resource diff. It names what changes, but shows no text that could be a credential."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from inferstack.policy.peak import STACK_COMPONENT
from inferstack.policy.readers import hosts
from inferstack.policy.resource import UNKNOWN, Resource
from inferstack.review.preview import Step

_SIGNS = {"create": "+", "import": "+", "delete": "-", "update": "!", "replace": "!"}
_MOST_PATHS = 12
_SHOWN_TEXT = (
    *("image", "nvidia.com/gpu", "memory", "cpu", "storage", "storageClassName", "claimName", "claim"),
    *(".type", ".host", "authorizationType", "termination", "ingressClassName"),
)


def diff_lines(steps: Sequence[Step]) -> Iterator[str]:
    for step in steps:
        if step.changes and not step.only_checks_again:
            op = "forget (retained)" if step.op == "delete" and step.retained else step.op
            yield f"{_SIGNS.get(step.op, '!')} {op} {step.resource.type} {step.resource.name}"
            if step.old and step.new and step.new.type != STACK_COMPONENT:  # the table shows that one
                paths = sorted(_changes(_inputs(step.old), _inputs(step.new), ""), key=lambda p: p.count("."))
                yield from (f"      {path}" for path in paths[:_MOST_PATHS])
                if len(paths) > _MOST_PATHS:
                    yield f"      and {len(paths) - _MOST_PATHS} more"


def _inputs(resource: Resource) -> Any:
    described = hosts.description(resource) if resource.type in hosts.TYPES else None
    return described or {key: value for key, value in resource.inputs.items() if not key.startswith("__")}


def _changes(old: Any, new: Any, path: str) -> Iterator[str]:
    if old == new:
        return
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        for key in sorted({*old, *new}):
            yield from _changes(old.get(key), new.get(key), f"{path}.{key}".lstrip("."))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, (was, now) in enumerate(zip(old, new, strict=True)):
            yield from _changes(was, now, f"{path}[{index}]")
    elif old is None or new is None:
        yield f"{path}: {'added' if old is None else 'removed'}"
    elif all(_safe_to_show(value, path) for value in (old, new)):
        yield f"{path}: {old} -> {new}"
    else:
        yield f"{path}: {'known only in the update' if new is UNKNOWN else 'changed'}"


def _safe_to_show(value: Any, path: str) -> bool:
    return isinstance(value, int | float) or (isinstance(value, str) and path.endswith(_SHOWN_TEXT))
