"""A Kubernetes pod template, and an object's place in its cluster."""

from collections.abc import Mapping
from typing import Any

from inferstack.policy.devices import Devices
from inferstack.policy.readers.requests import pod_request
from inferstack.policy.resource import (
    UNKNOWN,
    Number,
    Resource,
    Unknown,
    dig,
    entries,
    items,
    maps_within,
    text,
)
from inferstack.policy.workload import Container, Pods

DEPLOYMENT_LABEL = "inferstack.io/deployment"
GPU_TYPE_LABEL = "inferstack.io/gpu-type"
_PRODUCT_LABEL = "nvidia.com/gpu.product"
_HOSTNAME_LABEL = "kubernetes.io/hostname"


def kind_of(resource: Resource) -> str:
    """The Kubernetes kind, or "" for any other resource."""
    return resource.type.rpartition(":")[2] if resource.type.startswith("kubernetes:") else ""


def group_of(resource: Resource) -> str:
    """The API group of a Kubernetes object. The core group is `core`."""
    group, versioned, _ = (text(resource.inputs, "apiVersion") or resource.type.split(":")[1]).partition("/")
    return "core" if not versioned and group.startswith("v") else group


def name_of(resource: Resource) -> str:
    """A Helm release goes by its name in the program, as the provider adds a random ending to its own."""
    return text(resource.inputs, "metadata", "name") or resource.name


def namespace_of(resource: Resource) -> str | Unknown:
    stated = dig(resource.inputs, "metadata", "namespace") or resource.inputs.get("namespace")
    found = stated or dig(resource.provider, "namespace") or "default"
    return found if isinstance(found, str) else UNKNOWN


def read_pods(template: Any, count: Number, devices: Devices) -> Pods:
    spec = dig(template, "spec")
    containers = [*items(spec, "containers"), *items(spec, "initContainers")]
    volumes = list(maps_within(dig(spec, "volumes")))
    request = pod_request(template, devices)
    return Pods(
        count=count,
        gpus_each=request.gpus,
        fraction=request.fraction,
        uncountable=request.uncountable,
        containers=tuple(_container(each, spec, devices) for each in containers if each is not UNKNOWN),
        labels=entries(template, "metadata", "labels"),
        volume_claims=frozenset(
            filter(None, (text(v, "persistentVolumeClaim", "claimName") for v in volumes))
        ),
        config_maps=frozenset(filter(None, (text(v, "configMap", "name") for v in volumes))),
        unknown_volumes=dig(spec, "volumes") is UNKNOWN
        or any(dig(v, "configMap", "name") is UNKNOWN for v in volumes),
        pinned_to=_pin(spec),
    )


def gpu_types(resource: Resource, *templates: Any) -> tuple[str, ...]:
    """What the scheduler is told outranks what a label says."""
    selected = [_node_label_values(dig(template, "spec"), _PRODUCT_LABEL) for template in templates]
    if selected and all(selected):
        return tuple(dict.fromkeys(product for products in selected for product in products))
    label = text(resource.inputs, "metadata", "labels", GPU_TYPE_LABEL)
    return (label,) if label else ()


def _container(container: Mapping[str, Any], pod: Any, devices: Devices) -> Container:
    def setting(key: str) -> Any:
        return dig(container, "securityContext", key, default=dig(pod, "securityContext", key))

    added = items(container, "securityContext", "capabilities", "add")
    privileges = {
        "is privileged": dig(container, "securityContext", "privileged") is True,
        "runs as UID 0": setting("runAsUser") == 0,
        "adds the capability SYS_ADMIN": any(
            str(name).upper().removeprefix("CAP_") in ("ALL", "SYS_ADMIN") for name in added
        ),
        "shares the node's processes (hostPID)": dig(pod, "hostPID") is True,
    }
    variables = {text(variable, "name"): variable for variable in items(container, "env")}
    asked = [name for part in ("limits", "requests") for name in entries(container, "resources", part)]
    return Container(
        name=text(container, "name"),
        image=text(container, "image"),
        words=tuple(word for key in ("command", "args") for word in map(text, items(container, key))),
        env=literal_values(variables),
        env_references=frozenset(name for name, variable in variables.items() if dig(variable, "valueFrom")),
        privileges=tuple(way for way, holds in privileges.items() if holds),
        may_be_root=setting("runAsUser") is None and not setting("runAsNonRoot"),
        other_devices=any("/" in name and devices.kind(name) != "gpu" for name in asked),
    )


def literal_values(variables: Mapping[str, Any]) -> dict[str, str | Unknown]:
    """From `{name: {"value": ...}}`."""
    values = {name: dig(variable, "value") for name, variable in variables.items() if name}
    return {name: v if v is UNKNOWN else str(v) for name, v in values.items() if v is not None}


def _node_label_values(spec: Any, label: str) -> list[str]:
    """The values of a node label that the pod is confined to. Empty where it is not."""
    if selected := text(spec, "nodeSelector", label):
        return [selected]
    required = dig(spec, "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
    alternatives = [
        [
            text(value)
            for expression in items(term, "matchExpressions")
            if (text(expression, "key"), text(expression, "operator")) == (label, "In")
            for value in items(expression, "values")
        ]
        for term in items(required, "nodeSelectorTerms")
    ]
    values = [value for alternative in alternatives for value in alternative]
    return values if all(alternatives) and all(values) else []


def _pin(spec: Any) -> str:
    nodes = [text(spec, "nodeName")] if text(spec, "nodeName") else _node_label_values(spec, _HOSTNAME_LABEL)
    if len(set(nodes)) == 1:
        return nodes[0]
    together = items(spec, "affinity", "podAffinity", "requiredDuringSchedulingIgnoredDuringExecution")
    selectors = [
        dig(term, "labelSelector") for term in together if text(term, "topologyKey") == _HOSTNAME_LABEL
    ]
    return f"the node of {selectors[0]}" if selectors else ""
