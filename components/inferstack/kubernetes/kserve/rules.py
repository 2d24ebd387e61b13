"""What the `kserve` kind refuses, or warns of. Pure."""

from collections.abc import Iterator

from inferstack.errors import Problem
from inferstack.kinds import Findings
from inferstack.kubernetes.kserve.names import LONGEST_NAME, LONGEST_NAMESPACE
from inferstack.kubernetes.kserve.openshift_ai import uses_ray_tls
from inferstack.kubernetes.kserve.releases import NEWEST_KNOWN, OLDEST, Release
from inferstack.kubernetes.manifests.footprint import Footprint
from inferstack.kubernetes.manifests.pods import ENGINE_CONTAINER
from inferstack.kubernetes.rules import override_problems, shared_findings, unreachable_problems
from inferstack.plan.values import DeploymentPlan, StackPlan
from inferstack.spec.kserve import KServeTarget

_COUNTED_GPUS = ("nvidia.com/gpu", "amd.com/gpu", "intel.com/gpu", "habana.ai/gaudi")
_SET_BY_KSERVE = ("PIPELINE_PARALLEL_SIZE", "TENSOR_PARALLEL_SIZE", "RAY_NODE_COUNT", "REQUEST_GPU_COUNT")
_USE_LWS = "use a target of kind lws."


def check(plan: StackPlan, target: str) -> Findings:
    shared, footprint = shared_findings(plan, target), Footprint(plan, target, plan.name)
    problems = [*shared.problems, *unreachable_problems(plan, target)]
    problems += namespace_problems(f"targets.{target}.namespace", footprint.namespace)
    warnings = list(shared.warnings)
    for deployment in footprint.deployments:
        problems += service_problems(deployment)
        warnings += [(deployment.name, warning) for warning in _warnings(deployment)]
    return Findings(tuple(problems), tuple(warnings), shared.notes)


def namespace_problems(path: str, namespace: object) -> Iterator[Problem]:
    if isinstance(namespace, str) and len(namespace) > LONGEST_NAMESPACE:
        yield Problem(
            path,
            f"{namespace} has {len(namespace)} characters, and KServe joins it to each name in a label.",
            f"Use a namespace of at most {LONGEST_NAMESPACE}.",
        )


def service_problems(plan: DeploymentPlan) -> Iterator[Problem]:
    release, options = Release(plan.target_as(KServeTarget).kserve_version), plan.spec.kubernetes
    yield from override_problems(plan)
    if release.is_before(OLDEST):
        yield Problem(
            f"targets.{plan.target_name}.kserveVersion",
            f"{release.version} is older than {OLDEST}, the oldest that is supported.",
            "Upgrade KServe.",
        )
    elif plan.topology.nodes > 1:
        yield from _multi_node_problems(plan, release)
    for key, variables in (("env", plan.spec.env), ("kubernetes.envFromSecrets", options.env_from_secrets)):
        for name in variables:
            path = f"{plan.path}.{key}.{name}"
            if name in _SET_BY_KSERVE and plan.topology.nodes > 1:
                yield Problem(path, "is set by KServe.", "Remove it. The plan decides the layout.")
            elif name == "PYTHONPATH" and release.rejects_python_path:
                yield Problem(path, f"is rejected by KServe {release.version}.", "Set it in the image.")


def _multi_node_problems(plan: DeploymentPlan, release: Release) -> Iterator[Problem]:
    target, topology, path = plan.target_as(KServeTarget), plan.topology, f"targets.{plan.target_name}"
    spans, one_node = (
        f"{plan.name} spans {topology.nodes} nodes",
        f"Fit {plan.name} on one node, or {_USE_LWS}",
    )
    if release.multi_node_fault:
        yield Problem(
            f"{path}.kserveVersion",
            f"KServe {release.version} {release.multi_node_fault}, and {spans}.",
            f"Run a release from 0.15.0 to 0.19, or {_USE_LWS}",
        )
    elif (
        plan.gpu and not release.counts_nodes_from_gpus and topology.pipeline_parallel_size != topology.nodes
    ):
        yield Problem(
            plan.path,
            f"KServe {release.version} needs TP to fit one node and PP to equal the node count, and this is "
            f"TP {topology.tensor_parallel_size} x PP {topology.pipeline_parallel_size} "
            f"on {topology.nodes} nodes.",
            f"Use tensorParallelSize {topology.gpus_per_node} and pipelineParallelSize {topology.nodes}, "
            "or KServe 0.15.1 or later.",
        )
    if not plan.gpu:
        yield Problem(
            f"{path}.gpu", f"is none, but {spans}, and then KServe gives every pod a GPU.", one_node
        )
    elif plan.gpu.resource_name not in _COUNTED_GPUS:
        counted = ", ".join(_COUNTED_GPUS)
        message = f"is {plan.gpu.resource_name}, but {spans}, and then KServe counts only {counted}."
        yield Problem(f"{path}.gpu", message, one_node)
    if len(plan.identity) > LONGEST_NAME:
        yield Problem(
            plan.path,
            f"{plan.identity} has {len(plan.identity)} characters; multi-node KServe allows {LONGEST_NAME}.",
            "Shorten it. servedName can keep the name that clients use.",
        )
    if target.rdma:
        message = f"{spans}, and then KServe rejects {target.rdma.resource_name} or takes it for the GPU."
        yield Problem(f"{path}.rdma", message, f"Remove it, or {_USE_LWS}")
    if plan.model.kind == "folder":
        message = (
            f"{plan.model.location} is a folder, but {spans}, and then KServe needs the model on a claim."
        )
        yield Problem(f"{plan.path}.model", message, "Write it as pvc://claim/path, or as a Hub id.")
    if plan.fetched and target.cache.mode == "perPod":
        message = f"is perPod, but {spans}, and then KServe needs the model on a claim."
        yield Problem(f"{path}.cache.mode", message, one_node)
    containers = plan.spec.kubernetes.pod_overrides.get("spec", {}).get("containers")
    if isinstance(containers, list) and any(
        isinstance(entry, dict) and "image" in entry and entry.get("name") != ENGINE_CONTAINER
        for entry in containers
    ):
        yield Problem(
            f"{plan.path}.kubernetes.podOverrides.spec.containers",
            f"adds a container, but {spans}, and a KServe worker has only one.",
            "Make it a sidecar: put it under initContainers, with restartPolicy: Always.",
        )


def _warnings(plan: DeploymentPlan) -> Iterator[str]:
    target = plan.target_as(KServeTarget)
    release = Release(target.kserve_version)
    if plan.topology.nodes > 1 and release.is_unknown:
        yield (
            f"KServe {NEWEST_KNOWN} deletes multi-node workers, and whether {release.version} still does "
            "is not known here. Check that it includes KServe's pull request 5899."
        )
    if uses_ray_tls(plan) and not release.counts_nodes_from_gpus:
        yield "Ray TLS needs Open Data Hub 2.26 or later. On an older one, set rayTls: false."
    if target.route and plan.topology.replicas > 1:
        yield "Each replica gets a Route of its own. To balance over them, set edge.kubernetes.expose."
