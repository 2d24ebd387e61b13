"""The kinds of Ray, JobSet, Kubeflow, Volcano and KServe's LLM service: several groups of pods in one."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from inferstack.policy.readers.kubernetes import read_job, workload_of
from inferstack.policy.resource import (
    UNKNOWN,
    Number,
    Resource,
    dig,
    entries,
    items,
    largest,
    number,
    product,
    text,
)
from inferstack.policy.workload import Surge, Workload

_KUBEFLOW_JOBS = ("PyTorchJob", "TFJob", "MPIJob", "XGBoostJob", "PaddleJob", "JAXJob")


def _ray_cluster(resource: Resource, spec: Any) -> Iterator[Workload]:
    yield workload_of(resource, [(dig(spec, "headGroupSpec", "template"), 1)], role="head")
    grows = bool(dig(spec, "enableInTreeAutoscaling"))
    for group in items(spec, "workerGroupSpecs"):
        least = largest(number(group, "replicas", default=0), number(group, "minReplicas", default=0))
        yield workload_of(
            resource,
            [(dig(group, "template"), largest(1, number(group, "numOfHosts", default=1)))],
            role=text(group, "groupName"),
            replicas=largest(least, number(group, "maxReplicas", default=UNKNOWN if grows else 0)),
            uncountable="Ray scales it without limit. Set maxReplicas."
            * (grows and dig(group, "maxReplicas") is None),
        )


def _ray_job(resource: Resource, spec: Any) -> Iterator[Workload]:
    yield from _ray_cluster(resource, dig(spec, "rayClusterSpec"))
    yield workload_of(resource, [(dig(spec, "submitterPodTemplate"), 1)], role="submitter", finishes=True)


def _ray_service(resource: Resource, spec: Any) -> Iterator[Workload]:
    """An upgrade starts a second cluster beside the first."""
    surge = Surge() if dig(spec, "upgradeStrategy", "type") == "None" else Surge("100%")
    return (replace(each, surge=surge) for each in _ray_cluster(resource, dig(spec, "rayClusterConfig")))


def _job_set(resource: Resource, spec: Any) -> Iterator[Workload]:
    for each in items(spec, "replicatedJobs"):
        job = read_job(resource, dig(each, "template", "spec"))
        replicas = product(job.replicas, number(each, "replicas", default=1))
        yield replace(job, role=text(each, "name"), replicas=replicas)


def _role(resource: Resource, name: str, role: Any, *maxima: Number) -> Workload:
    replicas = largest(number(role, "replicas", default=1), *maxima)
    return workload_of(resource, [(dig(role, "template"), 1)], role=name, replicas=replicas, finishes=True)


def _kubeflow_job(resource: Resource, spec: Any) -> Iterator[Workload]:
    roles = next((value for key, value in entries(spec).items() if key.endswith("ReplicaSpecs")), None)
    elastic = number(spec, "elasticPolicy", "maxReplicas", default=0)
    for name, role in ({"": UNKNOWN} if UNKNOWN in (spec, roles) else entries(roles)).items():
        yield _role(resource, name, role, elastic if name.lower() == "worker" else 0)


def _volcano_job(resource: Resource, spec: Any) -> Iterator[Workload]:
    return (_role(resource, text(task, "name"), task) for task in items(spec, "tasks"))


def _llm_service(resource: Resource, spec: Any) -> Iterator[Workload]:
    if dig(spec, "baseRefs") and spec is not UNKNOWN:
        why = "its baseRefs bring in pods that are defined elsewhere."
        yield workload_of(resource, [(UNKNOWN, 1)], uncountable=why)
    for role, part in (("", spec), ("prefill", dig(spec, "prefill"))):
        if part is not None:
            yield _llm_workload(resource, role, part)
    if scheduler := dig(spec, "router", "scheduler", "template"):
        replicas = number(spec, "router", "scheduler", "replicas", default=1)
        yield workload_of(resource, [({"spec": scheduler}, 1)], role="scheduler", replicas=replicas)


def _llm_workload(resource: Resource, role: str, part: Any) -> Workload:
    worker = dig(part, "worker")
    leader = dig(part, "template", default=worker)
    size = _group_size(dig(part, "parallelism")) if worker else 1
    workers = max(size - 1, 0) if isinstance(size, int) else UNKNOWN
    return workload_of(
        resource,
        [({"spec": leader} if leader else UNKNOWN, 1), ({"spec": worker}, workers)],
        role=role,
        replicas=largest(
            number(part, "replicas", default=1), number(part, "scaling", "maxReplicas", default=0)
        ),
        surge=Surge(dig(part, "rolloutStrategy", "maxSurge", default=0)),
        parts=1,
        uncountable="" if leader else "its pods come from KServe's own settings. Give it a template.",
    )


def _group_size(parallelism: Any) -> Number:
    data, local, pipeline = (number(parallelism, key, default=1) for key in ("data", "dataLocal", "pipeline"))
    if not (isinstance(data, int) and isinstance(local, int)):
        return UNKNOWN
    return largest(-(-data // max(local, 1)), pipeline)


READERS: dict[tuple[str, str], Callable[[Resource, Any], Iterator[Workload]]] = {
    ("ray.io", "RayCluster"): _ray_cluster,
    ("ray.io", "RayJob"): _ray_job,
    ("ray.io", "RayService"): _ray_service,
    ("jobset.x-k8s.io", "JobSet"): _job_set,
    **{("kubeflow.org", kind): _kubeflow_job for kind in _KUBEFLOW_JOBS},
    ("batch.volcano.sh", "Job"): _volcano_job,
    ("serving.kserve.io", "LLMInferenceService"): _llm_service,
}
