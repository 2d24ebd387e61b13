"""Whether the pool's nodes have room for every replica, and drivers for its images."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from decimal import Decimal

from kubernetes.utils import parse_quantity

from inferstack.engines.vllm import stock_cuda_major_version
from inferstack.kubernetes.api import ClusterApi
from inferstack.kubernetes.api_error import if_allowed
from inferstack.kubernetes.manifests.footprint import Footprint
from inferstack.kubernetes.manifests.names import Manifest
from inferstack.kubernetes.manifests.pods import engine_pod
from inferstack.operations import Check
from inferstack.plan.node_labels import CARD_LABELS
from inferstack.plan.values import DeploymentPlan
from inferstack.spec.scalars import version_key
from inferstack.verify.explain import NEWER_DRIVER

# GPU Feature Discovery's labels, new and old, for the newest CUDA that a node's driver runs.
_CUDA_LABELS = ("nvidia.com/cuda.runtime-version.major", "nvidia.com/cuda.runtime.major")
_GKE_DRIVER, _GKE_CHOICE = (
    "cloud.google.com/cuda.driver-version.major",
    "cloud.google.com/gke-gpu-driver-version",
)
_FIRST_DRIVER = {12: 525, 13: 580}
_LAST_GKE_WITH_R535 = (1, 33)
_OPENSHIFT_AUTOSCALER = ("autoscaling.openshift.io/v1", "ClusterAutoscaler")

Amounts = dict[str, Decimal]


def capacity_checks(api: ClusterApi, footprint: Footprint) -> Iterator[Check]:
    nodes = api.list("v1", "Node")
    running = api.request(
        "GET", "/api/v1/pods", query={"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}
    )
    # What this target runs now is replaced, not added to.
    others = [pod for pod in running["items"] if not _is_ours(pod, footprint)]
    yield from judge(nodes, others, footprint, _autoscaler(api))


def _autoscaler(api: ClusterApi) -> str | None:
    if api.serves("karpenter.sh/v1", "NodePool"):
        return "Karpenter"
    status = "/api/v1/namespaces/kube-system/configmaps"
    found = if_allowed(
        api.request, "GET", status, None, {"fieldSelector": "metadata.name=cluster-autoscaler-status"}
    )
    on_openshift = (
        if_allowed(api.list, *_OPENSHIFT_AUTOSCALER) if api.serves(*_OPENSHIFT_AUTOSCALER) else None
    )
    return "the cluster autoscaler" if (found and found["items"]) or on_openshift else None


def leader_pod(footprint: Footprint, plan: DeploymentPlan) -> Manifest:
    weights = footprint.weights(plan)
    return engine_pod(
        footprint.scope, plan, role="leader", identity=footprint.identity, weights=weights, place=[]
    )


def judge(
    nodes: Sequence[Manifest], others: Sequence[Manifest], footprint: Footprint, autoscaler: str | None = None
) -> Iterator[Check]:
    free = {_name(node): _amounts(node["status"].get("allocatable", {})) for node in nodes}
    for pod in others:
        if pod["spec"].get("nodeName") in free:
            _take(free[pod["spec"]["nodeName"]], _requests(pod["spec"]))
    # The largest pods first, since small ones fit the gaps.
    for plan in sorted(footprint.deployments, key=lambda each: -each.topology.gpus_per_node):
        if plan.topology.replicas:
            pod = leader_pod(footprint, plan)["spec"]
            pool = [node for node in nodes if _exclusion(node, pod) is None]
            room = _room(plan, pod, nodes, [free[_name(node)] for node in pool])
            if autoscaler and not room.ok:
                room = Check(room.subject, True, f"not checked, as {autoscaler} may add nodes: {room.found}")
            yield room
            yield from _drivers(plan, pool)


def _room(plan: DeploymentPlan, pod: Manifest, nodes: Sequence[Manifest], free: list[Amounts]) -> Check:
    subject = f"{'GPUs' if plan.gpu else 'nodes'} for {plan.name}"
    if not free:
        reasons = Counter(_exclusion(node, pod) for node in nodes)
        found = "; ".join(f"{count} {reason}" for reason, count in reasons.items()) or "the cluster has none"
        fix = "Add nodes, or correct the target's gpu, nodeSelector or tolerations."
        return Check(subject, False, f"no node is in the pool: {found}", fix)
    needs, count = _requests(pod), plan.topology.replicas * plan.topology.nodes
    resource = plan.gpu.resource_name if plan.gpu else "cpu"
    found = (
        f"it needs {count} pod(s) of {needs.get(resource, 0)} {resource}, and "
        f"{sum(max(node.get(resource, 0), 0) for node in free)} are free on {len(free)} node(s)"
    )
    for placed in range(count):
        lacks = [[name for name, amount in needs.items() if node.get(name, 0) < amount] for node in free]
        fitting = [node for node, lacking in zip(free, lacks, strict=True) if not lacking]
        if not fitting:
            short = min(lacks, key=lambda lacking: (resource in lacking, len(lacking)))
            fix = (
                "Add nodes, free some, or lower replicas. A node with none may lack the GPU device plugin."
                if plan.gpu and resource in short
                else f"Add nodes, or lower {plan.path}.resources."
            )
            return Check(subject, False, f"{found}; {placed} fit, then too little {', '.join(short)}", fix)
        _take(min(fitting, key=lambda node: node.get(resource, 0)), needs)
    return Check(subject, True, found)


def _drivers(plan: DeploymentPlan, pool: Sequence[Manifest]) -> Iterator[Check]:
    if not (plan.gpu and plan.gpu.nvidia and pool):
        return
    tagged = re.search(r"\bcu(?:da)?-?(1\d)", plan.image.rpartition(":")[2])
    needed = int(tagged[1]) if tagged else stock_cuda_major_version(plan.engine_version)
    stated = {_name(node): cuda for node in pool if (cuda := _newest_cuda(node))}
    subject, old = f"drivers for {plan.name}", sorted(name for name, cuda in stated.items() if cuda < needed)
    if old and plan.spec.env.get("VLLM_ENABLE_CUDA_COMPATIBILITY") != "1":
        behind = f"the driver of {', '.join(old)} stops at {stated[old[0]]}"
        found = f"the image is built for CUDA {needed}, and {behind}"
        yield Check(subject, False, found, NEWER_DRIVER)
    elif stated:
        yield Check(subject, True, f"{len(stated)} node(s) run CUDA {needed}")
    else:
        yield Check(
            subject, True, f"not checked: no node's labels state its driver. It must run CUDA {needed}"
        )


def _newest_cuda(node: Manifest) -> int | None:
    labels, annotations = (node["metadata"].get(part, {}) for part in ("labels", "annotations"))
    if stated := [int(labels[key]) for key in _CUDA_LABELS if labels.get(key, "").isdigit()]:
        return stated[0]
    if annotations.get(_GKE_DRIVER, "").isdigit():
        return max(
            (cuda for cuda, first in _FIRST_DRIVER.items() if first <= int(annotations[_GKE_DRIVER])),
            default=11,
        )
    version = version_key(node["status"].get("nodeInfo", {}).get("kubeletVersion", "9"))
    return 12 if labels.get(_GKE_CHOICE) == "default" and version[:2] <= _LAST_GKE_WITH_R535 else None


def _exclusion(node: Manifest, pod: Manifest) -> str | None:
    """Why the pod cannot run on this node however empty it is."""
    labels = node["metadata"].get("labels", {})
    conditions = {(c["type"], c["status"]) for c in node["status"].get("conditions", [])}
    if ("Ready", "True") not in conditions or node["spec"].get("unschedulable"):
        return "not ready or cordoned"
    for key, value in pod.get("nodeSelector", {}).items():
        if labels.get(key) != value:
            return f"without the label {key}={value}"
    required = (
        pod.get("affinity", {}).get("nodeAffinity", {}).get("requiredDuringSchedulingIgnoredDuringExecution")
    )
    terms = (required or {}).get("nodeSelectorTerms", [])
    if terms and not any(all(_holds(rule, labels) for rule in t.get("matchExpressions", [])) for t in terms):
        card = next((labels[key] for key in CARD_LABELS if key in labels), "not stated")
        return f"outside its node affinity (GPU: {card})"
    for taint in node["spec"].get("taints", []):
        tolerated = any(_tolerates(toleration, taint) for toleration in pod.get("tolerations", []))
        if taint["effect"] != "PreferNoSchedule" and not tolerated:
            return f"with the taint {taint['key']}"
    return None


def _holds(rule: Manifest, labels: dict[str, str]) -> bool:
    present, listed = rule["key"] in labels, labels.get(rule["key"]) in rule.get("values", [])
    outcomes = {"In": listed, "NotIn": not listed, "Exists": present, "DoesNotExist": not present}
    return outcomes.get(rule["operator"], present)


def _tolerates(toleration: Manifest, taint: Manifest) -> bool:
    if any(toleration.get(key, taint[key]) != taint[key] for key in ("key", "effect")):
        return False
    same_value = toleration.get("value", "") == taint.get("value", "")
    return bool(same_value) or toleration.get("operator") == "Exists"


def _is_ours(pod: Manifest, footprint: Footprint) -> bool:
    labels: dict[str, str] = pod["metadata"].get("labels", {})
    here: bool = pod["metadata"]["namespace"] == footprint.namespace
    return here and footprint.scope.labels.items() <= labels.items()


def _name(node: Manifest) -> str:
    return str(node["metadata"]["name"])


def _amounts(quantities: Manifest) -> Amounts:
    return {name: parse_quantity(quantity) for name, quantity in quantities.items()}


def _requests(pod: Manifest) -> Amounts:
    total: Amounts = {}
    for container in pod["containers"]:
        for name, amount in _amounts(container.get("resources", {}).get("requests", {})).items():
            total[name] = total.get(name, 0) + amount
    return total


def _take(free: Amounts, taken: Amounts) -> None:
    for name, amount in taken.items():
        free[name] = free.get(name, 0) - amount
