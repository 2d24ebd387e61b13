"""The nodes that a pod may run on."""

from collections.abc import Iterator, Sequence

from inferstack.kubernetes.manifests.names import (
    COMPONENT,
    Manifest,
    Scope,
    present,
)
from inferstack.plan.node_labels import CARD_LABELS, INSTANCE_TYPE
from inferstack.plan.values import Defaults, DeploymentPlan
from inferstack.spec.kubernetes import KubernetesTarget


def scheduling(plan: DeploymentPlan, *, in_pool: bool = True) -> Manifest:
    """The fields of a pod's spec that put it in the pool, or else only the target's own tolerations."""
    target = plan.target_as(KubernetesTarget)
    tolerations = [
        {
            "operator": "Equal" if given.value else "Exists",
            **given.model_dump(by_alias=True, exclude_none=True),
        }
        for given in target.tolerations
    ]
    if plan.gpu and in_pool:
        tolerations.insert(0, {"key": plan.gpu.resource_name, "operator": "Exists", "effect": "NoSchedule"})
    if not in_pool:
        return present(tolerations=tolerations)
    terms = [
        {"matchExpressions": rules} for rules in _card_terms(plan.defaults, bool(plan.spec.kubernetes.queue))
    ]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    affinity = {"nodeAffinity": required} if terms else None
    return present(nodeSelector=dict(target.node_selector), affinity=affinity, tolerations=tolerations)


def _card_terms(defaults: Defaults, queued: bool) -> Iterator[list[Manifest]]:
    """A term for each label that may name the card, and a last one for nodes that say nothing of theirs.

    Karpenter tries them in order, and buys a machine for the first that it can meet.
    """

    def rule(key: str, operator: str, values: Sequence[str] = ()) -> Manifest:
        return present(key=key, operator=operator, values=list(values))

    def excluding(needed: str) -> list[Manifest]:
        # Kueue reads only the labels that its flavor has, and a term with none of them fits any flavor.
        return [rule(key, "NotIn", it) for key, it in sorted(others.items()) if queued or key == needed]

    ours, others = defaults.node_labels, defaults.other_node_labels
    makers: list[Manifest] = []
    for key in (key for key in CARD_LABELS if ours.get(key)):
        sizes = excluding(f"{key.partition('/')[0]}/instance-gpu-memory")
        yield [rule(key, "In", ours[key]), *sizes, *makers]
        # Only the maker's own label knows of a card that is sliced or shared.
        makers += [rule(key, "DoesNotExist")] * ("/gpu.product" in key)
    if ours:
        absent = [rule(key, "DoesNotExist") for key in CARD_LABELS if key in ours and key != INSTANCE_TYPE]
        yield [*absent, *excluding(INSTANCE_TYPE)]


def beside_engines(scope: Scope) -> Manifest:
    """A pod affinity term: the node that runs the target's engines."""
    engines = [{"key": COMPONENT, "operator": "In", "values": ["leader", "worker"]}]
    return {
        "labelSelector": {"matchLabels": dict(scope.labels), "matchExpressions": engines},
        "topologyKey": "kubernetes.io/hostname",
    }


def engine_scheduling(scope: Scope, plan: DeploymentPlan) -> Manifest:
    placement = scheduling(plan)
    if not plan.fetched or plan.target_as(KubernetesTarget).cache.access_mode != "ReadWriteOnce":
        return placement
    # Only one node can mount the cache, so each pod has to join those that do.
    affinity = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [beside_engines(scope)]}}
    return {**placement, "affinity": {**placement.get("affinity", {}), **affinity}}
