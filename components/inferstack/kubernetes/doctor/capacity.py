"""Whether the pool's nodes have room for every replica, and drivers for its images."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from decimal import Decimal

from kubernetes.utils import parse_quantity

from inferstack.engines.vllm import stock_cuda_major_version
from inferstack.kubernetes.api import ClusterApi
from inferstack.kubernetes.manifests.footprint import Footprint
from inferstack.kubernetes.manifests.names import Manifest
from inferstack.kubernetes.manifests.pods import engine_pod
from inferstack.operations import Check
from inferstack.plan.values import DeploymentPlan
from inferstack.spec.gpus import GPU_PRODUCT

# GPU Feature Discovery's labels, new and old, for the newest CUDA that a node's driver runs.
_CUDA_LABELS = ("nvidia.com/cuda.runtime-version.major", "nvidia.com/cuda.runtime.major")

Amounts = dict[str, Decimal]


def capacity_checks(api: ClusterApi, footprint: Footprint) -> Iterator[Check]:
    nodes = api.list("v1", "Node")
    running = api.request(
        "GET", "/api/v1/pods", query={"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}
    )
    # What this target runs now is replaced, not added to.
    others = [pod for pod in running["items"] if not _is_ours(pod, footprint)]
    yield from judge(nodes, others, footprint)


def judge(nodes: Sequence[Manifest], others: Sequence[Manifest], footprint: Footprint) -> Iterator[Check]:
    free = {_name(node): _amounts(node["status"].get("allocatable", {})) for node in nodes}
    for pod in others:
        if pod["spec"].get("nodeName") in free:
            _take(free[pod["spec"]["nodeName"]], _requests(pod["spec"]))
    # The largest pods first, since small ones fit the gaps.
    for plan in sorted(footprint.deployments, key=lambda each: -each.topology.gpus_per_node):
        if plan.topology.replicas:
            weights = footprint.weights(plan)
            pod = engine_pod(
                footprint.scope, plan, role="leader", identity=footprint.identity, weights=weights, place=[]
            )["spec"]
            pool = [node for node in nodes if _exclusion(node, pod) is None]
            yield _room(plan, pod, nodes, [free[_name(node)] for node in pool])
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
    stated = {
        _name(node): int(value)
        for node in pool
        for label in _CUDA_LABELS
        if (value := node["metadata"].get("labels", {}).get(label, "")).isdigit()
    }
    subject, old = f"drivers for {plan.name}", sorted(name for name, cuda in stated.items() if cuda < needed)
    if old:
        behind = f"the driver of {', '.join(old)} stops at {stated[old[0]]}"
        found = f"the image is built for CUDA {needed}, and {behind}"
        yield Check(subject, False, found, "Upgrade the driver, or choose an image built for an older CUDA.")
    elif stated:
        yield Check(subject, True, f"{len(stated)} node(s) run CUDA {needed}")
    else:
        yield Check(
            subject, True, f"not checked: no node's labels state its driver. It must run CUDA {needed}"
        )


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
        return f"outside its node affinity (GPU: {labels.get(GPU_PRODUCT, 'not stated')})"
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
