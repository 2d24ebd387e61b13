"""The memory that is neither weights nor cache: what vLLM's profiling run finds, and what it keeps free."""

from dataclasses import dataclass

from inferstack.plan.models.tensors import shard
from inferstack.plan.vllm import releases
from inferstack.plan.vllm.engine_config import EngineConfig
from inferstack.plan.vllm.layout import Layout
from inferstack.spec.gpus import Gpu
from inferstack.spec.scalars import GIB


@dataclass(frozen=True)
class Calibration:
    """What vLLM's source does not fix. `benchmarks/planner_accuracy.py` fits these to real start-ups."""

    libraries_gib: float = 0.311
    """Kernels and scratch space that any model loads."""
    nvswitch_gib: float = 1.865
    """Tensor-parallel buffers on Hopper and Blackwell."""
    image_embeddings: float = 2.541
    """Copies of a batch's embeddings that a vision model holds."""
    graphs_gib: float = 0.398
    graphs_per_layer_gib: float = 0.015
    graphs_for_experts_gib: float = 0.682
    shared_memory_gib: float = 1.612
    """What the engine's own processes take from a card that shares the host's memory."""
    blackwell_experts_gib: float = 1.869
    """The workspaces of the expert kernels for data-centre Blackwell."""
    across_nodes_gib: float = 1.054
    """NCCL's network buffers, where tensor parallelism spans nodes."""
    draft_hidden_states: float = 17.849
    """Copies of a batch's hidden states that speculation with a draft holds."""


FITTED = Calibration()

# Bytes for each logit while sampling, beside the logit itself.
_SORTING_SAMPLER = 36
"""A float32 copy, sorted values, int64 indices, the sort's own scratch, probabilities and masks."""
_UNSORTED_SAMPLER = 12
"""A float32 copy, probabilities and noise."""
_MULTIPROCESSORS = 132
_PROMPT_LOGPROB_ROWS = 1024
_MLA_CONTEXT_TOKENS = 65536
_LARGEST_GRAPH = 512
_GATHERED_REQUESTS, _INDEX_SCORES_GIB, _PICKS_BYTES = 40, 0.5, 4 * 2048
# Read off the few start-ups of older releases, not fitted.
_PEER_BUFFER_GIB = 0.12
_V0_LIBRARIES_GIB = 0.1
# An allowance: no start-up of a release that measures its cache is at hand.
_ATTENTION_WORKSPACE_GIB = 0.2


def kv_budget(
    config: EngineConfig, gpu: Gpu, layout: Layout, stage: range, weights: int, fitted: Calibration
) -> int:
    """The bytes that vLLM gives the cache on a GPU of this stage. Below 0 where there are none."""
    before_start = start_up_bytes(gpu, peers(config, layout))
    if given := config.options.kv_cache_bytes:
        # vLLM takes all of it unchecked, so there is no smaller cache to fall back to.
        spare = int(gpu.memory_gib * GIB - weights - before_start) - given
        return given if spare >= 0 else spare
    peak = _peak(config, layout, stage, fitted)
    resident = weights + _resident(config, gpu, layout, stage, fitted)
    total = gpu.memory_gib * GIB
    if graphs_in_budget(config):
        resident += graph_bytes(config, len(stage), fitted)
    if not config.measures_cache:
        return int(total * config.utilization - resident - peak)
    resident += _ATTENTION_WORKSPACE_GIB * GIB
    margin = max((3 if gpu.amd else 1) * GIB, 0.75 * peak)
    return int(min(total * config.utilization, total - before_start - margin) - resident - peak)


def peers(config: EngineConfig, layout: Layout) -> int:
    """The GPUs that exchange activations in a layer. The ranks of a dense model exchange none."""
    return layout.expert_gpus if config.facts.experts else layout.tp


def graphs_in_budget(config: EngineConfig) -> bool:
    if config.second_runner and config.version < releases.SECOND_RUNNER_FOR_ALL:
        return False
    if config.measures_cache or config.options.graphs_in_budget is None:
        return config.version >= releases.GRAPHS_IN_BUDGET
    return config.options.graphs_in_budget


def graph_bytes(config: EngineConfig, layers: int, fitted: Calibration = FITTED) -> float:
    """Each batch size gets a piecewise graph, and a whole one if decoding can reach it."""
    if not config.options.graphs:
        return 0
    decoded = config.sequences * (1 + config.speculative_tokens)
    largest = min(config.options.largest_graph or min(2 * decoded, _LARGEST_GRAPH), config.batched_tokens)
    captured = _graph_count(largest) + _graph_count(min(largest, decoded))
    full_set = fitted.graphs_gib + fitted.graphs_per_layer_gib * layers
    full_set += fitted.graphs_for_experts_gib if config.facts.experts else 0
    return full_set * GIB * captured / (2 * _graph_count(_LARGEST_GRAPH))


def start_up_bytes(gpu: Gpu, tp: int) -> float:
    """What is taken before vLLM first looks at free memory."""
    return _context_bytes(gpu) + _first_communicator_bytes(gpu, tp)


def _graph_count(largest: int) -> int:
    return min(largest.bit_length(), 3) + min(largest, 256) // 8 + max(largest - 256, 0) // 16


def _context_bytes(gpu: Gpu) -> float:
    return (0.5 if gpu.compute_capability >= 9 else 0.35) * GIB


def _has_nvswitch(gpu: Gpu) -> bool:
    return 9 <= gpu.compute_capability < 11


def _first_communicator_bytes(gpu: Gpu, tp: int) -> float:
    if tp > 1 and _has_nvswitch(gpu):
        return 0.25 * min(tp, 8) * GIB
    return _communicator_bytes(gpu, tp)


def _communicator_bytes(gpu: Gpu, tp: int) -> float:
    """NCCL opens many channels over the A100's NVLink, and few over PCIe."""
    return 0 if tp == 1 else (0.9 if gpu.compute_capability == 8.0 else 0.1) * GIB


def _tensor_parallel_bytes(config: EngineConfig, gpu: Gpu, tp: int, fitted: Calibration) -> float:
    """vLLM opens two communicators. Newer releases open the first before they start counting."""
    counts_both = config.version < releases.NCCL_START_OUTSIDE_BUDGET
    if tp == 1 or not _has_nvswitch(gpu):
        return (2 if counts_both else 1) * _communicator_bytes(gpu, tp)
    if counts_both and tp <= 8:
        return _PEER_BUFFER_GIB * tp * tp * GIB
    return fitted.nvswitch_gib * GIB + counts_both * _first_communicator_bytes(gpu, tp)


def _resident(config: EngineConfig, gpu: Gpu, layout: Layout, stage: range, fitted: Calibration) -> float:
    """What stays allocated between steps."""
    total = (_V0_LIBRARIES_GIB if config.v0_engine else fitted.libraries_gib) * GIB
    total += _tensor_parallel_bytes(config, gpu, peers(config, layout), fitted)
    total += fitted.shared_memory_gib * GIB * gpu.shares_host_memory
    total += fitted.blackwell_experts_gib * GIB * _has_fused_experts(config)
    total += (
        fitted.across_nodes_gib
        * GIB
        * (0 < config.node_size < peers(config, layout) and not config.v0_engine)
    )
    if config.options.speculation and config.options.speculation.has_weights:
        total += fitted.draft_hidden_states * _hidden_states(config)
    if config.version < releases.CONTEXT_OUTSIDE_BUDGET and not config.v0_engine:
        total += _context_bytes(gpu)
    if config.version >= releases.BUFFERS_IN_BUDGET:
        total += _hidden_states(config)
    if stage.start:
        total += 2 * _hidden_states(config)  # the hidden states and residuals that it receives
    if _keeps_expert_workspace(config):
        total += _expert_workspace(config, layout)
    if config.facts.cache_forms & {"sparse", "compressed"}:
        total += _indexer_workspace(config)
    return total


def _indexer_workspace(config: EngineConfig) -> float:
    """Room to gather the keys of many requests, their scores, and the positions that a step picks."""
    keys = sum(it.entry_bytes / it.tokens_per_entry for it in config.facts.token_caches if it.form == "index")
    return (
        _GATHERED_REQUESTS * config.length * keys
        + _INDEX_SCORES_GIB * GIB
        + config.batched_tokens * _PICKS_BYTES
    )


def _peak(config: EngineConfig, layout: Layout, stage: range, fitted: Calibration) -> float:
    """The forward pass, the sampler and the image encoder run in turn, so only the largest counts."""
    peak: float = _forward(config, layout)
    if stage.stop == len(config.facts.layers) and config.facts.caches:
        peak = max(peak, _sampler(config) + _hidden_states(config))
    towers = config.towers if config.options.profiles_media and stage.start == 0 else ()
    peak += fitted.image_embeddings * _hidden_states(config) if towers else 0
    for tower in towers:
        patches = max(config.batched_tokens, tower.largest_item_tokens) * tower.patches_per_token
        width = 2 * tower.mlp_width // (layout.tp if tower.sharded else 1) + 4 * tower.hidden
        peak = max(peak, patches * width * config.dtype_bytes)
    return peak


def _hidden_states(config: EngineConfig) -> int:
    return config.batched_tokens * config.facts.hidden * config.dtype_bytes


def _forward(config: EngineConfig, layout: Layout) -> int:
    facts, tp = config.facts, layout.tp
    widest = (
        config.batched_tokens * max(layer.activations for layer in facts.kinds) // tp * config.dtype_bytes
    )
    if not _keeps_expert_workspace(config):
        widest = max(widest, _expert_workspace(config, layout))
    if expansion := next((layer.expansion for layer in facts.kinds if layer.expansion), None):
        tokens = min(max(8 * config.length, 64 * config.sequences), _MLA_CONTEXT_TOKENS)
        widest = max(widest, tokens * shard(expansion, tp).outputs * config.dtype_bytes)
    # The experts take the tokens of every rank, and give as many back.
    gathered = 2 * layout.dp if facts.experts and layout.dp > 1 else 0
    return widest + (3 + gathered) * _hidden_states(config)


def _has_fused_experts(config: EngineConfig) -> bool:
    """FlashInfer's kernels for data-centre Blackwell hold only the experts' outputs in full width."""
    return bool(config.facts.experts and config.gpu and 10 <= config.gpu.compute_capability < 11)


def _keeps_expert_workspace(config: EngineConfig) -> bool:
    triton = config.mxfp4_kernel == "triton" and any(scheme.mxfp4 for scheme in config.facts.schemes)
    return config.version >= releases.KEPT_EXPERT_WORKSPACE and not triton and not _has_fused_experts(config)


def _expert_workspace(config: EngineConfig, layout: Layout) -> int:
    if not (experts := config.facts.experts):
        return 0
    hidden, tokens = experts.hidden, config.batched_tokens * layout.dp
    if _has_fused_experts(config):
        return tokens * experts.active * hidden * config.dtype_bytes
    width = experts.width if config.spec.expert_parallel else experts.width // layout.expert_gpus
    # One buffer takes the gate's output and then the experts'; the other takes the activation.
    activation = max(width, hidden) if config.version >= releases.KEPT_EXPERT_WORKSPACE else width
    return tokens * experts.active * (max(2 * width, hidden) + activation) * config.dtype_bytes


def _sampler(config: EngineConfig) -> int:
    """Every rank holds the logits of the whole vocabulary, so tensor parallelism does not shrink this."""
    vocabulary, width = config.facts.vocabulary, config.dtype_bytes
    logits = config.sequences * vocabulary
    if config.version < releases.UNSORTED_SAMPLER:
        return logits * (width + _SORTING_SAMPLER)
    if config.second_runner and config.version < releases.MEASURED_CACHE:
        return logits * width
    top_k_scratch = min(config.sequences, _MULTIPROCESSORS) * vocabulary * 4
    sampling = logits * (width + _UNSORTED_SAMPLER) + top_k_scratch
    prompt_logprobs = min(config.batched_tokens, _PROMPT_LOGPROB_ROWS) * vocabulary * width
    return max(sampling, prompt_logprobs) if config.measures_cache else sampling
