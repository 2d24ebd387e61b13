"""An InferenceService, merged with its runtime as KServe's controller does it."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from inferstack.policy.readers.kubernetes import as_template, deployment_surge, workload_of
from inferstack.policy.readers.pods import name_of
from inferstack.policy.readers.requests import states_gpus
from inferstack.policy.resource import (
    UNKNOWN,
    Number,
    Resource,
    dig,
    entries,
    items,
    largest,
    maps_within,
    number,
    product,
    text,
)
from inferstack.policy.workload import Surge, Workload

GROUP = "serving.kserve.io"
RUNTIME_KINDS = ("ServingRuntime", "ClusterServingRuntime")
POD_LABEL = "serving.kserve.io/inferenceservice"
_IN_TURN = "inferstack:index:KServeRuntime$"
"""The component that updates its services one after another."""
_MODEL_KEYS = ("model", "huggingface", "triton", "pytorch", "tensorflow", "onnx", "sklearn", "xgboost")
_MODE = "serving.kserve.io/deploymentMode"

FindRuntime = Callable[[str], Resource | None]


def read_runtime(resource: Resource) -> list[Workload]:
    spec = dig(resource.inputs, "spec")
    return [as_template(workload_of(resource, [({"spec": spec}, 1), ({"spec": dig(spec, "workerSpec")}, 1)]))]


def read(resource: Resource, find_runtime: FindRuntime) -> list[Workload]:
    parts = {name: dig(resource.inputs, "spec", name) for name in ("predictor", "transformer", "explainer")}
    return [
        dataclasses.replace(
            _component(resource, part, find_runtime), deployment_name=f"{name_of(resource)}-{name}"
        )
        for name, part in parts.items()
        if part is not None
    ]


def runtime_names(resource: Resource) -> set[str]:
    return {text(found, "runtime") for found in maps_within(dig(resource.inputs, "spec"))}


def is_serverless(resource: Resource) -> bool:
    """Without the annotation the cluster decides, and KServe's own default is Knative."""
    return text(resource.inputs, "metadata", "annotations", _MODE) not in ("RawDeployment", "Standard")


def _component(resource: Resource, part: Any, find_runtime: FindRuntime) -> Workload:
    model = next(
        (v for k, v in entries(part).items() if v is not None and (k in _MODEL_KEYS or dig(v, "storageUri"))),
        None,
    )
    if part is UNKNOWN or model is UNKNOWN:
        return workload_of(resource, [(UNKNOWN, 1)])
    found = find_runtime(text(model, "runtime"))
    runtime = dig(found.inputs, "spec") if found else None
    head = _pod(resource, runtime, part, [model, *items(part, "containers")] if model else None)
    templates: list[tuple[Any, Number]] = [(head, 1)]
    multi_node = dig(part, "workerSpec") is not None
    if multi_node:
        templates.append((_pod(resource, dig(runtime, "workerSpec"), dig(part, "workerSpec"), None), 1))
    workload = workload_of(
        resource,
        templates,
        parts=1,
        takes_turns=_IN_TURN in resource.urn,
        **_scale(resource, part, multi_node),
    )
    claim = text(model, "storageUri").partition("pvc://")[2].split("/")[0]
    pods = [dataclasses.replace(p, volume_claims=p.volume_claims | {claim} - {""}) for p in workload.pods]
    stated = states_gpus(dig(model, "resources"), resource.devices)
    if multi_node:
        sizes = [
            number(
                part,
                "workerSpec",
                key,
                default=number(runtime, "workerSpec", key, default=1 if found else UNKNOWN),
            )
            for key in ("tensorParallelSize", "pipelineParallelSize")
        ]
        stated = UNKNOWN not in sizes
        in_head, workers, in_each = _spread(product(*sizes), pods[0].gpus_each, pods[1].gpus_each)
        pods = [
            dataclasses.replace(pods[0], gpus_each=in_head),
            dataclasses.replace(pods[1], count=workers, gpus_each=in_each),
        ]
    if model and not found and not stated:
        why = "its GPUs may come from a runtime that it does not depend on. State them in it, even as 0."
        pods[0] = dataclasses.replace(pods[0], gpus_each=UNKNOWN)
        workload = dataclasses.replace(workload, uncountable=why)
    return dataclasses.replace(workload, pods=tuple(pods))


def _scale(resource: Resource, part: Any, multi_node: bool) -> dict[str, Any]:
    most = number(part, "maxReplicas", default=0)
    replicas = largest(number(part, "minReplicas", default=1), most, 1)
    if is_serverless(resource):
        if most == 0:
            return {"replicas": UNKNOWN, "uncountable": "Knative scales it without limit. Set maxReplicas."}
        return {"replicas": replicas, "surge": Surge("100%")}  # a new revision starts beside the old one
    strategy = dig(part, "deploymentStrategy")
    rolls_workers = multi_node and dig(strategy, "type") != "Recreate"
    return {"replicas": replicas, "surge": Surge("100%") if rolls_workers else deployment_surge(strategy)}


def _spread(ranks: Number, head: Number, worker: Number) -> tuple[Number, Number, Number]:
    """The head's GPUs, the workers, and each one's GPUs. The controller overwrites the requests."""
    if not (isinstance(ranks, int) and isinstance(head, int) and isinstance(worker, int)):
        return UNKNOWN, UNKNOWN, UNKNOWN
    if not worker:
        return head or 1, max(0, ranks - (head or 1)), 1
    workers = 0 if head >= ranks else -(-ranks // worker) - 1
    if not workers:
        return ranks, 0, worker
    # 0.15.0 and `mp` mode always give out TP x PP, so never count fewer.
    return max(head, ranks - workers * worker), workers, worker


def _pod(resource: Resource, runtime: Any, own: Any, containers: list[Any] | None) -> Any:
    if runtime is UNKNOWN or own is UNKNOWN:
        return UNKNOWN
    mine, inherited = containers or items(own, "containers"), items(runtime, "containers")
    merged = [_container(inherited[0], mine[0]), *inherited[1:], *mine[1:]] if mine and inherited else None
    spec = {
        **_merged(entries(runtime), entries(own)),
        "containers": merged or mine or inherited,
        "volumes": [*items(runtime, "volumes"), *items(own, "volumes")],
    }
    name = text(resource.inputs, "metadata", "name")
    labels = {**entries(resource.inputs, "metadata", "labels"), **entries(own, "labels"), POD_LABEL: name}
    sources = ((runtime,), (resource.inputs, "metadata"), (own,))
    annotations = {key: value for source in sources for key, value in entries(*source, "annotations").items()}
    metadata = {"labels": {**labels, "app": f"isvc.{name}-predictor"}, "annotations": annotations}
    return {"metadata": metadata, "spec": spec}


def _container(runtime: Any, own: Any) -> Any:
    if runtime is UNKNOWN or own is UNKNOWN:
        return UNKNOWN
    appended = {key: [*items(runtime, key), *items(own, key)] for key in ("args", "env")}
    return {**_merged(runtime, own), **appended}


def _merged(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    both = {
        key: _merged(under[key], value)
        for key, value in over.items()
        if isinstance(value, Mapping) and isinstance(under.get(key), Mapping)
    }
    return {**under, **over, **both}
