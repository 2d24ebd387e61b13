"""The defaults that reach a replica. A lock holds each, so changing one restarts no locked stack."""

import math

from inferstack import versions
from inferstack.plan.engine import EngineBuild
from inferstack.plan.models.tensors import round_up
from inferstack.plan.node_labels import card_labels, chooses_card
from inferstack.plan.request import Sizing
from inferstack.plan.values import Defaults
from inferstack.spec.deployment import Deployment
from inferstack.spec.gpus import Gpu
from inferstack.spec.kubernetes import KubernetesTarget
from inferstack.spec.scalars import GIB
from inferstack.spec.stack import AnyTarget

_STARTUP_FLOOR_SECONDS = 900
_STARTUP_STEP_SECONDS = 300
_SLOW_READ_BYTES_PER_SECOND = GIB // 8
_LONGEST_START_SECONDS = 24 * 3600
_STOCK_IMAGE_GIB = 32
_NOT_TO_BE_MOVED = {
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
    "karpenter.sh/do-not-disrupt": "true",
}
_QUIET_ABOUT_PROMPTS = (0, 10, 1)
"""Before this, vLLM logs every prompt unless told not to."""


def startup_seconds(weights_bytes: int) -> int:
    """It is rounded up, so that a slightly better estimate of the size changes no pod."""
    loading = weights_bytes // _SLOW_READ_BYTES_PER_SECOND
    return _STARTUP_FLOOR_SECONDS + round_up(loading, _STARTUP_STEP_SECONDS)


def choose_defaults(
    spec: Deployment,
    target: AnyTarget,
    gpu: Gpu | None,
    engine: EngineBuild,
    weights_bytes: int,
    sizing: Sizing,
    startup: int,
) -> Defaults:
    in_pods = isinstance(target, KubernetesTarget)
    longest = max(_LONGEST_START_SECONDS, startup) if in_pods else None
    vllm, gpus = spec.engine == "vllm", sizing.topology.gpus_per_node
    env = _vllm_env(spec, gpu, longest or startup) if vllm else _ollama_env(spec, sizing, startup)
    if in_pods and engine.release.has("choices", "--safetensors-load-strategy", "prefetch"):
        env["INFERSTACK_NETWORK_LOAD"] = "prefetch"
    if gpus:
        # An API server and an engine core for each rank, and one busy process for each GPU.
        ranks = sizing.topology.ranks_per_node
        cpus, memory_gib = 2 * ranks + gpus, 4 * ranks + 6 * gpus
    else:
        cpus = sizing.topology.tensor_parallel_size
        weights_gib = weights_bytes / GIB / sizing.topology.pipeline_parallel_size
        memory_gib = math.ceil(weights_gib) + cpus * (1 + spec.cpu_kv_cache_gib)
    quiet = ["--disable-log-requests"] if vllm and engine.key < _QUIET_ABOUT_PROMPTS else []
    rocm = gpu and gpu.amd and not engine.own_python and engine.key >= versions.VLLM_WITH_ROCM_PYTHON
    # To OpenShift's autoscaler, a machine set with no nodes has no disk.
    asks_for_disk = isinstance(target, KubernetesTarget) and not target.openshift
    image_gib = _STOCK_IMAGE_GIB if asks_for_disk and gpu and engine.release.stock else 0
    by_label = isinstance(target, KubernetesTarget) and not chooses_card(target.node_selector)
    labels, other_labels = card_labels(gpu) if gpu and by_label else ({}, {})
    return Defaults(
        env=tuple(f"{name}={value}" for name, value in env.items()),
        flags=(*quiet, *sizing.flags),
        node_labels=labels,
        other_node_labels=other_labels,
        pod_annotations=_NOT_TO_BE_MOVED if in_pods else {},
        image_gib=image_gib,
        # Across nodes, KServe takes any resource that it does not know for a GPU.
        disk_gib=math.ceil(image_gib * gpus / (target.gpus_per_node or 1)) * (target.kind != "kserve"),
        longest_start_seconds=longest,
        checks_card=gpu is not None and target.kind != "hosts",  # a host is checked before the download
        rdma_env={"NCCL_NET": "IB"} if in_pods else {},
        keeps_compiled=in_pods,
        cpus=cpus,
        memory_gib=memory_gib,
        shared_memory_gib=max(1, 2 * gpus),
        python_version=versions.ROCM_PYTHON if rocm else versions.PYTHON,
        ray_version=versions.RAY,
        lock_memory=True,
    )


def _vllm_env(spec: Deployment, gpu: Gpu | None, startup: int) -> dict[str, object]:
    on_cpus = {"VLLM_CPU_OMP_THREADS_BIND": "nobind", "VLLM_CPU_KVCACHE_SPACE": spec.cpu_kv_cache_gib}
    return {
        "VLLM_NO_USAGE_STATS": 1,
        "RAY_USAGE_STATS_ENABLED": 0,
        "DO_NOT_TRACK": 1,
        # The weights are fetched beforehand, so a serving process needs neither the Hub nor its token.
        "HF_HUB_OFFLINE": 1,
        # Longer than the edge keeps an idle connection, so that it never reuses one that is closing.
        "VLLM_HTTP_TIMEOUT_KEEP_ALIVE": 75,
        "VLLM_ENGINE_READY_TIMEOUT_S": startup,
        **({} if gpu else on_cpus),
    }


def _ollama_env(spec: Deployment, sizing: Sizing, startup: int) -> dict[str, object]:
    return {
        "OLLAMA_NO_CLOUD": 1,
        "OLLAMA_KEEP_ALIVE": -1,
        "OLLAMA_MAX_LOADED_MODELS": 1,
        # Replicas share their blobs, so none may tidy up.
        "OLLAMA_NOPRUNE": 1,
        "OLLAMA_NUM_PARALLEL": spec.min_concurrency,
        # Ollama would choose by the memory it finds, and so differently on each backend.
        "OLLAMA_CONTEXT_LENGTH": sizing.max_model_len,
        "OLLAMA_LOAD_TIMEOUT": f"{startup}s",
    }
