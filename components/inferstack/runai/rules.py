"""What Run:ai cannot do, found before anything is submitted."""

from collections import Counter
from collections.abc import Iterable, Iterator

from inferstack.errors import Problem
from inferstack.kinds import Findings
from inferstack.kubernetes.rules import ray_problems
from inferstack.plan.downloads import download_bytes, gated_problems, gib_for_two_revisions
from inferstack.plan.values import DeploymentPlan, StackPlan
from inferstack.runai.request import download_name, locks_memory, uses_data_source
from inferstack.spec.runai import RunaiTarget
from inferstack.spec.scalars import GIB, quantity_bytes

LONGEST_NAME = 40
"""The name becomes a LeaderWorkerSet's, whose pods and labels add to it."""


def check(plan: StackPlan, target: str) -> Findings:
    settings, path, plans = plan.spec.targets[target], f"targets.{target}", plan.on_target(target)
    assert isinstance(settings, RunaiTarget)
    problems = [*target_problems(settings, path), *_shared_problems(plan, target, settings)]
    problems += [problem for deployment in plans for problem in deployment_problems(deployment)]
    served = Counter(deployment.served_name for deployment in plan.deployments.values())
    warnings = [
        (each.name, warning) for each in plans for warning in _warnings(each, served[each.served_name])
    ]
    missing = [key for key, value in (("url", settings.url), ("project", settings.project)) if not value]
    notes = [f"{path}: set {' and '.join(missing)} before `up`."] if missing else []
    return Findings(tuple(problems), tuple(warnings), tuple(notes))


def target_problems(target: RunaiTarget, path: str) -> Iterator[Problem]:
    lists = {"authorizedUsers": target.authorized_users, "authorizedGroups": target.authorized_groups}
    for key, names in lists.items():
        if names and target.authorization_type != key:
            yield Problem(
                f"{path}.{key}",
                f"would be ignored, because authorizationType is {target.authorization_type}.",
                f"Set authorizationType: {key}, or remove the list. Run:ai takes one list, not both.",
            )
        if not names and target.authorization_type == key:
            yield Problem(
                f"{path}.{key}", f"is required with authorizationType: {key}.", "List who may call."
            )
    if target.lock_memory and not target.extended_resources:
        yield Problem(f"{path}.lockMemory", "is for RDMA devices.", "Name one in extendedResources.")
    source = target.data_source
    if source.existing and not source.name:
        yield Problem(f"{path}.dataSource.name", "is required with existing: true.", "Name the data source.")


def deployment_problems(plan: DeploymentPlan) -> Iterator[Problem]:
    yield from ray_problems(plan)
    if len(plan.identity) > LONGEST_NAME:
        yield Problem(
            plan.path,
            f"has a name of {len(plan.identity)} characters; a Run:ai workload's may have {LONGEST_NAME}.",
            "Shorten it, and keep the long one as servedName.",
        )
    if plan.gpu and plan.gpu.resource_name != "nvidia.com/gpu":
        yield Problem(
            f"targets.{plan.target_name}.gpu",
            f"is requested as {plan.gpu.resource_name}, but Run:ai hands out nvidia.com/gpu.",
            "Use an lws target for it.",
        )
    source = plan.target_as(RunaiTarget).data_source
    if plan.model.kind == "folder" and uses_data_source(plan) and not source.existing:
        yield Problem(
            f"{plan.path}.model",
            f"{plan.model.location} is on the data source, which starts empty.",
            "Name one that holds it, with dataSource.existing: true, or use pvc://claim/path or a Hub id.",
        )


def token_problems(plans: Iterable[DeploymentPlan]) -> list[Problem]:
    """What is wrong with `plans` where there is no token."""
    lacking = [plan for plan in plans if not plan.target_as(RunaiTarget).hf_credential]
    return gated_problems(lacking, "name a credential in the target's hfCredential")


def _shared_problems(plan: StackPlan, name: str, target: RunaiTarget) -> Iterator[Problem]:
    path, plans = f"targets.{name}", plan.on_target(name)
    needed, size = download_bytes(plans), target.data_source.size
    if size and quantity_bytes(size) < needed:
        yield Problem(
            f"{path}.dataSource.size",
            f"{size} is less than the {needed / GIB:.0f}Gi that the weights take.",
            f"Use {gib_for_two_revisions(needed)}Gi, which leaves room for a second revision, or remove it.",
        )
    for each in plans:
        for artifact in (it for it in each.fetched if it.source.kind == "s3"):
            fix = "Copy it to the data source, and name its folder."
            yield Problem(f"{each.path}.{artifact.key}", "is in S3, which is not fetched on Run:ai.", fix)
    jobs = {download_name(each): each.name for each in plans if each.model.kind == "hub"}
    for each in plans:
        if each.identity in jobs:
            yield Problem(each.path, f"has the name of {jobs[each.identity]}'s download job.", "Rename it.")
    first_name, first = next((k, v) for k, v in plan.spec.targets.items() if isinstance(v, RunaiTarget))
    if first.client_id and target.client_id and first.client_id != target.client_id:
        yield Problem(
            f"{path}.clientId",
            f"{target.client_id} differs from targets.{first_name}'s, but a stack has one runaiClientSecret.",
            "Use one client for both, or a stack for each.",
        )


def _warnings(plan: DeploymentPlan, pool_size: int) -> Iterator[str]:
    target, given = plan.target_as(RunaiTarget), plan.spec.model_fields_set
    if target.authorization_type == "public" and target.expose_externally:
        yield "authorizationType is public: anyone who can reach the cluster can call it, with no key."
    if plan.topology.data_parallel_size > 1:
        yield "Run:ai's gateway passes X-Data-Parallel-Rank on, so its callers can pick a rank."
    if pool_size > 1:
        yield "It is served by Run:ai's gateway and not the edge, so it joins no pool."
    if "drain_seconds" in given and plan.spec.drain_seconds > 30:
        yield "Run:ai's API cannot lengthen a pod's grace period, so draining ends after the cluster's 30 s."
    if locks_memory(plan) and target.run_as_uid != 0:
        yield (
            "IPC_LOCK takes effect only for UID 0. RDMA needs either runAsUid: 0, or nodes whose container "
            "runtime has no limit on locked memory. With such nodes, set lockMemory: false."
        )
    if plan.spec.resources.shared_memory:
        yield "Run:ai sizes its large /dev/shm itself, so resources.sharedMemory only counts towards memory."
    if plan.model.kind == "folder" and not uses_data_source(plan):
        yield f"{plan.model.location} must be inside the image: only {target.data_source.path} is mounted."
