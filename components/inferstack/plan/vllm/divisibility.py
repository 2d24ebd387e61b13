"""The splits that vLLM cannot make."""

import math
from collections.abc import Iterator
from functools import lru_cache

from inferstack.plan.models.facts import ModelFacts
from inferstack.plan.models.layers import Tensor
from inferstack.plan.vllm import releases
from inferstack.plan.vllm.engine_config import EngineConfig
from inferstack.plan.vllm.layout import Layout
from inferstack.plan.vllm.speculation import DRAFT_ARCHITECTURES

_NOUNS = {"mlp": "MLP", "experts": "expert", "shared": "shared expert"}
_FINEST_EXPERT_BLOCK = 32
_CONTEXT_PARALLEL = "--decode-context-parallel-size"


def split_fault(config: EngineConfig, layout: Layout) -> str | None:
    return (
        tensor_split_fault(config, layout.tp)
        or pipeline_split_fault(config, layout.pp)
        or data_split_fault(config, layout.tp, layout.dp)
    )


def tensor_split_fault(config: EngineConfig, tp: int) -> str | None:
    """What is wrong with this size, as the rest of a sentence that starts with it."""
    rules = tp, config.spec.expert_parallel, config.version >= releases.FINER_EXPERT_BLOCKS
    draft = config.draft.facts if config.draft and config.options.shards_draft else None
    return (
        _fault(config.facts, "model", *rules)
        or (_fault(draft, "draft model", *rules) if draft and not draft.doubt else None)
        or _context_parallel_fault(config, tp)
    )


def pipeline_split_fault(config: EngineConfig, pp: int) -> str | None:
    layers, partition = len(config.facts.layers), config.options.stage_layers
    if pp > layers:
        return f"is more stages than the model's {layers} layers"
    if partition and len(partition) != pp:
        return f"is not the {len(partition)} stages of VLLM_PP_LAYER_PARTITION"
    if pp > 1 and config.release.is_sure:
        if _has_one_stage(config, name := config.facts.architecture):
            return f"needs pipeline stages, which vLLM {config.release.version} lacks for {name}"
        if (
            _has_one_stage(config, _draft_architecture(config))
            and config.version < releases.DRAFT_ON_ONE_STAGE
        ):
            since = releases.text(releases.DRAFT_ON_ONE_STAGE)
            return f"needs pipeline stages, which this model's speculative draft has only from vLLM {since}"
    return None


def data_split_fault(config: EngineConfig, tp: int, dp: int) -> str | None:
    """Only the routed experts are cut between ranks."""
    facts, gpus = config.facts, tp * dp
    if dp == 1 or not facts.experts:
        return None
    shared_by = f"puts the experts on {gpus} GPUs"
    if config.spec.expert_parallel:
        return f"{shared_by}, and the model has {facts.experts.total}" if facts.experts.total < gpus else None
    routed = [tensor for layer in facts.kinds for tensor in layer.tensors if tensor.part == "experts"]
    if facts.experts.width % gpus:
        return f"{shared_by}, which does not divide their width of {facts.experts.width}"
    cut = next(_cut_groups(routed, gpus, config.version >= releases.FINER_EXPERT_BLOCKS), None)
    return cut and f"{shared_by}, which {cut}"


def _has_one_stage(config: EngineConfig, architecture: str) -> bool:
    release = config.release
    return release.has("architectures", architecture) and not release.has(
        "architectures", architecture, "pipeline"
    )


def _draft_architecture(config: EngineConfig) -> str:
    if config.draft:
        return config.draft.architecture
    asked = config.options.speculation
    return DRAFT_ARCHITECTURES.get(config.facts.model_type, "") if asked and asked.uses_own_layers else ""


@lru_cache(maxsize=4096)
def _fault(facts: ModelFacts, whose: str, tp: int, whole_experts: bool, finer_blocks: bool) -> str | None:
    if facts.heads % tp and facts.token_caches:
        return f"does not divide the {whose}'s {facts.heads} attention heads"
    tensors = [*facts.embeddings, *(tensor for layer in facts.kinds for tensor in layer.tensors)]
    cut = [tensor for tensor in tensors if not (whole_experts and tensor.part == "experts")]
    axes = [axis for tensor in cut for axis in (*tensor.outputs, tensor.inputs) if not axis.divides(tp)]
    undivided = [
        *dict.fromkeys(axis.name for axis in sorted(axes, key=lambda axis: axis.pieces == axis.size))
    ]
    if facts.experts and whole_experts and facts.experts.total < tp:
        undivided.append(f"{facts.experts.total} experts")
    if undivided:
        return f"does not divide the {whose}'s {' or its '.join(undivided)}"
    # bitsandbytes groups a flattened matrix.
    if tp == 1 or (facts.quantization and facts.quantization.method == "bitsandbytes"):
        return None
    return next(_cut_groups(cut, tp, finer_blocks), None)


def _cut_groups(tensors: list[Tensor], tp: int, finer_blocks: bool) -> Iterator[str]:
    for tensor in tensors:
        scheme, inputs, routed = tensor.scheme, tensor.inputs, tensor.part == "experts"
        # MXFP4 kernels pad each slice of an expert.
        if not (scheme and scheme.group and inputs.pieces) or (routed and scheme.mxfp4):
            continue
        each = inputs.on_one_gpu(tp)
        finest = math.gcd(each, scheme.group, tensor.outputs[0].size)
        if each % scheme.group and not (
            routed and scheme.block and finer_blocks and finest >= _FINEST_EXPERT_BLOCK
        ):
            yield (
                f"cuts the {_NOUNS.get(tensor.part or '', 'attention')} width of {inputs.size} into {each}, "
                f"which is not a multiple of the {scheme.group}-wide quantization "
                + ("block" if scheme.block else "group")
            )


def _context_parallel_fault(config: EngineConfig, tp: int) -> str | None:
    """Keys and values by head can be spread only over GPUs that would otherwise hold copies."""
    size = config.options.context_parallel
    if tp % size:
        return f"is not a multiple of {_CONTEXT_PARALLEL} {size}"
    heads = max((it.values.pieces for it in config.facts.token_caches if it.form == "heads"), default=0)
    if size > 1 and tp < size * heads:
        return f"is less than the {size * heads} that {_CONTEXT_PARALLEL} {size} needs for {heads} KV heads"
    return None
