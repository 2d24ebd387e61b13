"""Objects that can raise the GPUs of another: autoscalers, patches and references to a workload."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from inferstack.policy.readers.objects import runs_nothing
from inferstack.policy.readers.pods import kind_of, name_of, namespace_of
from inferstack.policy.resource import UNKNOWN, Number, Resource, dig, largest, number
from inferstack.policy.workload import Scaler

_KEDA_DEFAULT_MAXIMUM = 100
_MAXIMA = (("maxReplicas",), ("maxReplicaCount",), ("replicas", "max"))
_SIZING = re.compile(r"replica|size|parallel|strategy|count|scal|concurren|instances|num[A-Z]", re.IGNORECASE)
_OF_ONE_POD = re.compile(r".*[cC]ontainers|volumes|metadata|affinity|tolerations|.*[sS]elector")


def read_scaler(resource: Resource) -> Scaler | None:
    kind, spec = kind_of(resource), dig(resource.inputs, "spec")
    patched = kind.removesuffix("Patch")
    target, maximum, why = dig(spec, "scaleTargetRef"), _maximum(patched, spec), ""
    if patched in ("HorizontalPodAutoscaler", "ScaledObject"):
        pass
    elif not kind or runs_nothing(resource):
        return None
    elif kind != patched:
        sizing = set(_sizing_keys(spec, ""))
        if not sizing:
            return None
        target = {"kind": patched, "name": dig(resource.inputs, "metadata", "name")}
        maximum = number(spec, "replicas")
        why = f"changes its {min(sizing - {'replicas'})}" if sizing != {"replicas"} else ""
    elif spec is UNKNOWN or not (target or dig(spec, "workloadRef")):
        return None
    elif not target or maximum is UNKNOWN:
        target, why = target or dig(spec, "workloadRef"), "decides how many of its pods run"
    return Scaler(
        kind,
        name_of(resource),
        namespace_of(resource),
        target_kind=dig(target, "kind", default="Deployment"),
        target_name=dig(target, "name", default=UNKNOWN),
        maximum=UNKNOWN if why else maximum,
        uncountable=why,
    )


def _maximum(kind: str, spec: Any) -> Number:
    stated = [number(spec, *path) for path in _MAXIMA if dig(spec, *path) is not None]
    default = _KEDA_DEFAULT_MAXIMUM if kind == "ScaledObject" else UNKNOWN
    return largest(*(stated or [default]), number(spec, "fallback", "replicas", default=0))


def _sizing_keys(value: Any, path: str) -> Iterator[str]:
    if value is UNKNOWN:
        yield path or "spec"
    for item in value if isinstance(value, list) else ():
        yield from _sizing_keys(item, path)
    for key, item in value.items() if isinstance(value, Mapping) else ():
        if item is not None and _SIZING.search(key):
            yield f"{path}.{key}".lstrip(".")
        elif not _OF_ONE_POD.fullmatch(key):
            yield from _sizing_keys(item, f"{path}.{key}".lstrip("."))
