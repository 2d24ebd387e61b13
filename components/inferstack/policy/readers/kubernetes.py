"""Kubernetes' own workloads and LeaderWorkerSets."""

import dataclasses
from collections.abc import Callable
from typing import Any

from inferstack.policy.readers.pods import (
    DEPLOYMENT_LABEL,
    gpu_types,
    kind_of,
    name_of,
    namespace_of,
    read_pods,
)
from inferstack.policy.resource import UNKNOWN, Number, Resource, dig, number, text
from inferstack.policy.workload import Pods, Surge, Workload


def workload_of(resource: Resource, templates: list[tuple[Any, Number]], **settings: Any) -> Workload:
    """`templates` pairs each pod template with the number of such pods in one replica."""
    used = [
        (template, read_pods(template, count, resource.devices))
        for template, count in templates
        if count != 0
    ]
    return Workload(
        kind=kind_of(resource),
        name=name_of(resource),
        name_known=bool(text(resource.inputs, "metadata", "name")),
        pods=tuple(pods for _, pods in used),
        deployment=text(resource.inputs, "metadata", "labels", DEPLOYMENT_LABEL),
        pool=("namespaces", namespace_of(resource)),
        gpu_types=gpu_types(resource, *(template for template, pods in used if pods.gpus_each != 0)),
        **settings,
    )


def deployment_surge(strategy: Any) -> Surge:
    if dig(strategy, "type") == "Recreate":
        return Surge()
    return Surge(dig(strategy, "rollingUpdate", "maxSurge", default="25%"))


def left_to_a_controller(workload: Workload) -> Workload:
    """Its controller completes the pods, so a user that they leave unsaid may be said elsewhere."""

    def excused(pods: Pods) -> Pods:
        containers = tuple(dataclasses.replace(c, may_be_root=False) for c in pods.containers)
        return dataclasses.replace(pods, containers=containers)

    return dataclasses.replace(workload, pods=tuple(map(excused, workload.pods)))


def as_template(workload: Workload) -> Workload:
    """Something that runs nothing by itself."""
    pods = tuple(dataclasses.replace(pods, labels={}) for pods in left_to_a_controller(workload).pods)
    return dataclasses.replace(workload, pods=pods, replicas=0, template=True)


def _pod(resource: Resource, _spec: Any) -> Workload:
    return workload_of(resource, [(resource.inputs, 1)])


def _replicated(resource: Resource, spec: Any) -> Workload:
    return workload_of(resource, [(dig(spec, "template"), 1)], replicas=number(spec, "replicas", default=1))


def _deployment(resource: Resource, spec: Any) -> Workload:
    return dataclasses.replace(_replicated(resource, spec), surge=deployment_surge(dig(spec, "strategy")))


def _daemon_set(resource: Resource, spec: Any) -> Workload:
    why = "it runs a pod on every node. Use a Deployment."
    return workload_of(resource, [(dig(spec, "template"), 1)], replicas=UNKNOWN, uncountable=why)


def read_job(resource: Resource, spec: Any) -> Workload:
    at_once, wanted = number(spec, "parallelism", default=1), number(spec, "completions")
    if isinstance(at_once, int) and isinstance(wanted, int):
        at_once = min(at_once, wanted)
    return workload_of(resource, [(dig(spec, "template"), 1)], replicas=at_once, finishes=True)


def _cron_job(resource: Resource, spec: Any) -> Workload:
    job = read_job(resource, dig(spec, "jobTemplate", "spec"))
    if dig(spec, "concurrencyPolicy") in ("Forbid", "Replace"):
        return job
    why = "its runs may overlap without limit. Set concurrencyPolicy to Forbid or Replace."
    return dataclasses.replace(job, replicas=UNKNOWN, uncountable=why)


def _leader_worker_set(resource: Resource, spec: Any) -> Workload:
    group = dig(spec, "leaderWorkerTemplate")
    worker, size = dig(group, "workerTemplate"), number(group, "size", default=1)
    workers = max(size - 1, 0) if isinstance(size, int) else UNKNOWN
    surge = dig(spec, "rolloutStrategy", "rollingUpdateConfiguration", "maxSurge", default=0)
    workload = workload_of(
        resource,
        [(dig(group, "leaderTemplate", default=worker), 1), (worker, workers)],
        replicas=number(spec, "replicas", default=1),
        surge=Surge(surge, at_most_double=True),
        parts=1,
    )
    # The controller adds these, and Services select on them.
    named = {"leaderworkerset.sigs.k8s.io/name": workload.name}
    leader = {**named, "leaderworkerset.sigs.k8s.io/worker-index": "0"}
    labelled = zip(workload.pods, (leader, named), strict=False)
    pods = tuple(dataclasses.replace(pods, labels={**pods.labels, **more}) for pods, more in labelled)
    return dataclasses.replace(workload, pods=pods)


READERS: dict[tuple[str, str], Callable[[Resource, Any], Workload]] = {
    ("core", "Pod"): _pod,
    ("core", "ReplicationController"): _replicated,
    ("apps", "ReplicaSet"): _replicated,
    ("apps", "StatefulSet"): _replicated,
    ("apps", "Deployment"): _deployment,
    ("apps", "DaemonSet"): _daemon_set,
    ("batch", "Job"): read_job,
    ("batch", "CronJob"): _cron_job,
    ("leaderworkerset.x-k8s.io", "LeaderWorkerSet"): _leader_worker_set,
}
