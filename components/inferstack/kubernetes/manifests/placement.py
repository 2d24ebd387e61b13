"""The nodes that a pod may run on."""

import itertools

from inferstack.kubernetes.manifests.names import (
    COMPONENT,
    Manifest,
    Scope,
    present,
)
from inferstack.plan.values import DeploymentPlan
from inferstack.spec.kubernetes import KubernetesTarget


def scheduling(plan: DeploymentPlan) -> Manifest:
    """The fields of a pod's spec that put it in the pool."""
    target = plan.target_as(KubernetesTarget)
    tolerations = [
        {
            "operator": "Equal" if given.value else "Exists",
            **given.model_dump(by_alias=True, exclude_none=True),
        }
        for given in target.tolerations
    ]
    affinity = None
    if plan.gpu:
        tolerations.insert(0, {"key": plan.gpu.resource_name, "operator": "Exists", "effect": "NoSchedule"})
    if plan.defaults.node_labels and not target.node_selector:
        # Only GPU Feature Discovery sets such a label, and many clusters run without it.
        choices = [
            ({"key": key, "operator": "In", "values": list(values)}, {"key": key, "operator": "DoesNotExist"})
            for key, values in sorted(plan.defaults.node_labels.items())
        ]
        terms = [{"matchExpressions": list(chosen)} for chosen in itertools.product(*choices)]
        affinity = {
            "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
        }
    return present(nodeSelector=dict(target.node_selector), affinity=affinity, tolerations=tolerations)


def beside_engines(scope: Scope) -> Manifest:
    """A pod affinity term: the node that runs the target's engines."""
    engines = [{"key": COMPONENT, "operator": "In", "values": ["leader", "worker"]}]
    return {
        "labelSelector": {"matchLabels": dict(scope.labels), "matchExpressions": engines},
        "topologyKey": "kubernetes.io/hostname",
    }


def engine_scheduling(scope: Scope, plan: DeploymentPlan) -> Manifest:
    placement = scheduling(plan)
    if plan.model.kind != "hub" or plan.target_as(KubernetesTarget).cache.access_mode != "ReadWriteOnce":
        return placement
    # Only one node can mount the cache, so each pod has to join those that do.
    affinity = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [beside_engines(scope)]}}
    return {**placement, "affinity": {**placement.get("affinity", {}), **affinity}}
