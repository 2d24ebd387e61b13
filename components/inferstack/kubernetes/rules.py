"""What both Kubernetes kinds refuse, or warn of. Pure."""

import contextlib
import json
import re
from collections.abc import Iterator, Sequence

from inferstack.edge.config import edge_files, uses_tls
from inferstack.edge.values import Site
from inferstack.errors import Problem, Refusal
from inferstack.kinds import KINDS, Findings
from inferstack.kubernetes.manifests import cache
from inferstack.kubernetes.manifests.edge import CONFIG_MAP_BYTES, edge_site, size_problems, too_large
from inferstack.kubernetes.manifests.footprint import Footprint
from inferstack.kubernetes.manifests.network import leaders_backend
from inferstack.kubernetes.manifests.pods import ENGINE_CONTAINER
from inferstack.kubernetes.manifests.sizing import pod_size, uses_rdma
from inferstack.plan.downloads import download_bytes, gated_problems
from inferstack.plan.values import DeploymentPlan, StackPlan
from inferstack.spec.kubernetes import Cache, KubernetesTarget
from inferstack.spec.scalars import quantity_bytes, version_key

_STOCK_IMAGE = re.compile(r"((index\.|registry-1\.)?docker\.io/)?vllm/vllm-openai(-[a-z]+)?([:@].*)?")
_FLOATING_IMAGE = re.compile(r"([^@]*/)?[^/:@]+(:latest|:nightly)?")
_FEWEST_BYTES_PER_KEY_AND_MODEL, _PAIRS_THAT_FIT = 2, 50
_RAY_LEFT_THE_IMAGE = (0, 18, 0)


def shared_findings(plan: StackPlan, target: str) -> Findings:
    footprint = Footprint(plan, target, "")
    path = f"targets.{target}.cache"
    problems = [
        *cache_problems(path, footprint.target.cache, footprint.downloads),
        *_edge_problems(footprint),
    ]
    for deployment in footprint.deployments:
        problems += pod_problems(deployment)
    warnings = [(each.name, warning) for each in footprint.deployments for warning in _warnings(each)]
    return Findings(tuple(problems), tuple(warnings), tuple(_notes(footprint)))


def token_problems(plans: Sequence[DeploymentPlan]) -> list[Problem]:
    """What is wrong with `plans` where there is no token."""
    return gated_problems(plans, "name a Secret in the target's hfTokenSecret")


def cache_problems(path: str, settings: Cache, downloads: Sequence[DeploymentPlan]) -> Iterator[Problem]:
    needed = download_bytes(downloads)
    if settings.mode == "perPod":
        needed = max((download_bytes([plan]) for plan in downloads), default=0)
    if settings.size and quantity_bytes(settings.size) < needed:
        yield Problem(
            f"{path}.size",
            f"{settings.size} is {quantity_bytes(settings.size) / 1e9:.1f} GB, and the models take "
            f"{needed / 1e9:.1f} GB.",
            f"Use {cache.default_size(downloads)}, which holds two revisions, or remove size.",
        )
    if settings.access_mode == "ReadWriteOnce" and cache.spans_nodes(downloads):
        yield Problem(
            f"{path}.accessMode",
            "ReadWriteOnce lets one node mount the cache, and its pods may run on several.",
            "Use ReadWriteMany, or mode: perPod in its place. If the pool is one node, say nodes: 1.",
        )


def ray_problems(plan: DeploymentPlan) -> Iterator[Problem]:
    stock = _STOCK_IMAGE.fullmatch(plan.image)
    if plan.topology.launcher == "ray" and stock and version_key(plan.engine_version) >= _RAY_LEFT_THE_IMAGE:
        yield Problem(
            f"{plan.path}.launcher",
            f"ray needs Ray in the image, and {plan.image} has none: it left the stock image in 0.18.",
            "Remove launcher to use vLLM's own, or set image to one that has Ray installed.",
        )


def pod_problems(plan: DeploymentPlan) -> Iterator[Problem]:
    yield from ray_problems(plan)
    if plan.topology.nodes > 1 and _FLOATING_IMAGE.fullmatch(plan.image):
        yield Problem(
            f"{plan.path}.image",
            f"{plan.image} can be another build on each of {plan.topology.nodes} nodes, and they must match.",
            "Give a version or a digest.",
        )
    rdma = plan.target_as(KubernetesTarget).rdma
    if rdma and rdma.is_efa and uses_rdma(plan) and _STOCK_IMAGE.fullmatch(plan.image):
        yield Problem(
            f"targets.{plan.target_name}.rdma",
            f"is EFA, and {plan.image} lacks its libraries, so NCCL would use TCP.",
            "Set image to one that has libfabric and aws-ofi-nccl, or remove rdma.",
        )
    size, given = pod_size(plan), plan.spec.resources
    if given.cpu_limit and size.cpus > given.cpu_limit:
        message = f"{size.cpus:g} is more than cpuLimit, {given.cpu_limit:g}."
        yield Problem(f"{plan.path}.resources.cpus", message, "Lower it, or raise the limit.")
    if given.memory_limit and quantity_bytes(size.memory) > quantity_bytes(given.memory_limit):
        message = f"{size.memory} is more than memoryLimit, {given.memory_limit}."
        yield Problem(f"{plan.path}.resources.memory", message, "Lower it, or raise the limit.")
    for name in sorted(plan.spec.kubernetes.env_from_secrets):
        if name in plan.spec.env or name.startswith(("INFERSTACK_", "LWS_")) or name == "VLLM_API_KEY":
            why = "is in env too." if name in plan.spec.env else "is not one that a deployment may set."
            yield Problem(f"{plan.path}.kubernetes.envFromSecrets.{name}", why, "Remove it.")


def _edge_problems(footprint: Footprint) -> Iterator[Problem]:
    edge = footprint.plan.spec.edge
    if footprint.plan.edge_target != footprint.name:
        return
    site = edge_site(edge, footprint.edge_name, footprint.namespace, footprint.target.cluster_domain)
    yield from _size_problems(footprint, site)
    if edge.kubernetes.expose == "HTTPRoute" and uses_tls(edge, site):
        yield Problem(
            "edge.tls",
            "is on, and an HTTPRoute reaches the edge in plain HTTP.",
            "Put the certificate on the Gateway's listener, and remove edge.tls.",
        )


def _size_problems(footprint: Footprint, site: Site) -> Iterator[Problem]:
    """The component has the exact files, with the replicas on hosts too."""
    plan, edge = footprint.plan, footprint.plan.spec.edge
    behind = [each for each in plan.deployments.values() if KINDS[each.target.kind].kubernetes]
    pairs = len({each.served_name for each in behind}) * len(edge.all_keys)
    if pairs * _FEWEST_BYTES_PER_KEY_AND_MODEL > CONFIG_MAP_BYTES:
        yield too_large("over 1 MiB")
    elif pairs > _PAIRS_THAT_FIT or len(behind) > _PAIRS_THAT_FIT:
        with contextlib.suppress(Refusal):  # the edge's own rules say so
            backends = [leaders_backend(each, footprint.namespace) for each in behind]
            yield from size_problems(edge_files(edge, backends, site))


def unreachable_problems(plan: StackPlan, target: str) -> Iterator[Problem]:
    """For deployments that the edge finds by a Service's name, which works inside one cluster only."""
    here, edge = plan.spec.targets[target], plan.spec.targets[plan.edge_target]
    assert isinstance(here, KubernetesTarget)
    if plan.on_target(target) and not (isinstance(edge, KubernetesTarget) and edge.context == here.context):
        yield Problem(
            "edge.target",
            f"{plan.edge_target} is outside the cluster of {target}, whose pods only that cluster can reach.",
            f"Set it to {target}, or give each cluster a stack of its own.",
        )


def _warnings(plan: DeploymentPlan) -> Iterator[str]:
    for folder in (it.source.location for it in plan.artifacts if it.source.kind == "folder"):
        yield f"{folder} must be in the image, or mounted through kubernetes.podOverrides."
    target = plan.target_as(KubernetesTarget)
    if plan.gpu and plan.gpu.amd and not (target.security.supplemental_groups or target.openshift):
        yield "AMD's devices often belong to the group `render`. Put its id in security.supplementalGroups."
    if target.openshift and target.rdma and target.rdma.lock_memory and plan.topology.nodes > 1:
        yield "RDMA adds IPC_LOCK, which needs an SCC of your own. Bind one, or set rdma.lockMemory: false."


def _notes(footprint: Footprint) -> Iterator[str]:
    size, needed = footprint.target.cache.size, download_bytes(footprint.downloads)
    if footprint.target.cache.mode == "shared" and size and needed <= quantity_bytes(size) < 2 * needed:
        yield (
            f"The cache of {footprint.name}, {size}, has no room for a second revision. "
            "Before changing a model's revision, raise cache.size to "
            f"{cache.default_size(footprint.downloads)}."
        )


def override_problems(plan: DeploymentPlan, container_name: str = ENGINE_CONTAINER) -> Iterator[Problem]:
    """Overrides are free, but for the GPUs that the plan counted and for a misnamed container."""
    path = f"{plan.path}.kubernetes.podOverrides.spec.containers"
    given = plan.spec.kubernetes.pod_overrides.get("spec", {}).get("containers", [])
    if not isinstance(given, list | tuple) or not all(isinstance(entry, dict) for entry in given):
        yield Problem(path, "is not a list of containers.", f"Write it as [{{name: {container_name}, ...}}].")
        return
    for entry in given:
        if entry.get("name") != container_name and "image" not in entry:
            message = f"{entry.get('name')!r} is not the engine's container, and has no image of its own."
            yield Problem(path, message, f"The engine's is named {container_name}.")
        if plan.gpu and f'"{plan.gpu.resource_name}":' in json.dumps(entry.get("resources")):
            message = f"sets {plan.gpu.resource_name}, which the plan decides."
            yield Problem(path, message, "Remove it. Pin tensorParallelSize or pipelineParallelSize instead.")
