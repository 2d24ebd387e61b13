"""The GPUs that one pod asks for, in whichever way it asks."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from inferstack.policy.devices import DeviceKind, Devices
from inferstack.policy.resource import UNKNOWN, Number, dig, entries, items, largest, number, total

_SECTIONS = ("limits", "requests")


@dataclass(frozen=True)
class PodRequest:
    gpus: Number
    fraction: Fraction = Fraction(1)
    uncountable: str = ""


def pod_request(template: Any, devices: Devices) -> PodRequest:
    spec, annotations = dig(template, "spec"), entries(template, "metadata", "annotations")
    if dig(spec, "resourceClaims") and spec is not UNKNOWN:
        why = "its resourceClaims (Dynamic Resource Allocation) do not say how many devices they take."
        return PodRequest(UNKNOWN, uncountable=why)
    for container in (*items(spec, "containers"), *items(spec, "initContainers")):
        if why := _unclear(dig(container, "resources"), devices):
            return PodRequest(UNKNOWN, uncountable=why)
    if number(annotations, "gpu-memory", default=0) != 0:
        return PodRequest(
            UNKNOWN, uncountable="the annotation gpu-memory asks for memory, and not for cards."
        )
    whole = _as_scheduled(spec, devices)
    if "gpu-fraction" not in annotations:
        return PodRequest(whole)
    cards = number(annotations, "gpu-fraction-num-devices", default=1)
    try:
        fraction = Fraction(f"{float(annotations['gpu-fraction']):f}")
    except (TypeError, ValueError):
        return PodRequest(UNKNOWN)
    if not 0 <= fraction <= 1:
        return PodRequest(UNKNOWN, uncountable="the annotation gpu-fraction is not between 0 and 1.")
    return PodRequest(cards, fraction) if whole == 0 and fraction else PodRequest(largest(whole, cards))


def states_gpus(resources: Any, devices: Devices) -> bool:
    """Whether a container's `resources` name a GPU, if only to ask for none."""
    return any(devices.kind(name) == "gpu" for part in _SECTIONS for name in entries(resources, part))


def _asked(resources: Any, devices: Devices, kind: DeviceKind) -> dict[str, Number]:
    """A limit alone is also the request."""
    names = (name for part in _SECTIONS for name in entries(resources, part) if devices.kind(name) == kind)
    found = {name: largest(*(number(resources, p, name, default=0) for p in _SECTIONS)) for name in names}
    return {name: amount for name, amount in found.items() if amount != 0}


def _unclear(resources: Any, devices: Devices) -> str:
    for name in _asked(resources, devices, "unknown"):
        return f"{name} may be an accelerator. List it in resources.gpus or resources.notGpus in quotas.yaml."
    for name in () if _asked(resources, devices, "gpu") else _asked(resources, devices, "part"):
        return f"{name} asks for memory or cores, and not for cards."
    return ""


def _as_scheduled(spec: Any, devices: Devices) -> Number:
    """Init containers run one by one, beside any sidecars."""

    def gpus(container: Any) -> Number:
        resources = dig(container, "resources")
        if any(dig(resources, part) is UNKNOWN for part in _SECTIONS):
            return UNKNOWN
        return total(*_asked(resources, devices, "gpu").values())

    initial = items(spec, "initContainers")
    sidecars = [container for container in initial if dig(container, "restartPolicy") == "Always"]
    steps = [container for container in initial if dig(container, "restartPolicy") != "Always"]
    main = total(*map(gpus, items(spec, "containers")))
    return total(*map(gpus, sidecars), largest(main, *map(gpus, steps)))
