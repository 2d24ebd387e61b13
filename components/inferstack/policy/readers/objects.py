"""Reads any Kubernetes object. One that may hold a GPU is counted, or comes out as uncountable."""

import re
from dataclasses import replace

from inferstack.policy.readers import kserve, kubernetes, operators
from inferstack.policy.readers.kubernetes import as_template, left_to_a_controller, workload_of
from inferstack.policy.readers.pods import group_of, kind_of
from inferstack.policy.readers.signs import requests_gpus, sign_of_gpus
from inferstack.policy.resource import UNKNOWN, Resource, dig, entries, items, maps_within
from inferstack.policy.workload import Pods, Workload

# As `group/Kind`. They start no pod, however much they say about GPUs.
_RUN_NOTHING = re.compile(
    r"core/(?!Pod(List)?$|ReplicationController|List$|LimitRange).*"
    r"|(policy|autoscaling\.k8s\.io|(rbac\.authorization|apiextensions|admissionregistration|storage|node"
    r"|scheduling|resource|networking|gateway\.networking|coordination|discovery)\.k8s\.io)/.*"
    r"|(kueue\.x-k8s\.io|scheduling\.(volcano\.sh|run\.ai|x-k8s\.io|sigs\.k8s\.io)|karpenter\.[\w.]+)/.*"
    r"|run\.ai/(Project|Department)|kai\.scheduler/Queue|nvidia\.com/(ClusterPolicy|NVIDIADriver)"
    r"|(monitoring\.coreos\.com|grafana\.integreatly\.org|operator\.victoriametrics\.com)/.*"
    r"|(cert-manager\.io|external-secrets\.io)/.*"
    r"|((route|quota|security|machine)\.openshift\.io|\w+\.istio\.io|nfd\.k8s-sigs\.io|kyverno\.io)/.*"
    r"|autoscaling/HorizontalPodAutoscaler|keda\.sh/(ScaledObject|\w*TriggerAuthentication)"
    r"|serving\.kserve\.io/LLMInferenceServiceConfig"
    # The provider registers the objects of these one by one.
    r"|helm\.sh/Chart|(yaml|kustomize)/.*"
)


def runs_nothing(resource: Resource) -> bool:
    return bool(_RUN_NOTHING.fullmatch(f"{group_of(resource)}/{kind_of(resource).removesuffix('Patch')}"))


def read(resource: Resource, find_runtime: kserve.FindRuntime) -> list[Workload]:
    if runs_nothing(resource):
        return []
    counted = _by_its_reader(resource, find_runtime)
    if any(workload.gpus_per_replica != 0 for workload in counted):
        return counted
    # A known kind may still be written in a way that its reader does not know.
    if any(workload.containers for workload in counted) and not requests_gpus(
        resource.inputs, resource.devices
    ):
        return counted
    return _of_unknown_kind(resource) or counted


def _by_its_reader(resource: Resource, find_runtime: kserve.FindRuntime) -> list[Workload]:
    kind, spec = (group_of(resource), kind_of(resource)), dig(resource.inputs, "spec")
    if kind == (kserve.GROUP, "InferenceService"):
        return kserve.read(resource, find_runtime)
    if kind in operators.READERS:
        return [left_to_a_controller(each) for each in operators.READERS[kind](resource, spec)]
    return [kubernetes.READERS[kind](resource, spec)] if kind in kubernetes.READERS else []


def _of_unknown_kind(resource: Resource) -> list[Workload]:
    """A patch, a chart's values or a custom resource. The other rules still read its pod templates."""
    specs = [found for found in maps_within(resource.inputs) if isinstance(found.get("containers"), list)]
    template = as_template(workload_of(resource, [({"spec": spec}, 1) for spec in specs]))
    inputs = resource.inputs
    if kind_of(resource).startswith("LimitRange"):
        # Only its defaults ask for anything. The API server takes the maximum for a missing default.
        limits = [
            limit for limit in items(inputs, "spec", "limits") if dig(limit, "type") in (None, "Container")
        ]
        defaults = [{**entries(limit, "max"), **entries(limit, "default")} for limit in limits]
        inputs = {"default": defaults, "defaultRequest": [dig(limit, "defaultRequest") for limit in limits]}
    if sign := sign_of_gpus(inputs, resource.devices):
        why = f"{sign} may ask for an accelerator, and the pack cannot tell how many that makes."
        return [replace(template, pods=(*template.pods, Pods(1, UNKNOWN, ())), replicas=1, uncountable=why)]
    return [template] if template.pods else []
