"""The splits that vLLM cannot make."""

from collections.abc import Iterator

from inferstack.plan.models.facts import Part
from inferstack.plan.models.tensors import round_up, scheme_for
from inferstack.plan.vllm.engine_config import EngineConfig
from inferstack.plan.vllm.weights import VOCABULARY_PADDING


def tensor_split_fault(config: EngineConfig, tp: int) -> str | None:
    """What is wrong with this size, as the rest of a sentence that starts with it."""
    undivided = list(_undivided(config, tp))
    if undivided:
        return f"does not divide the model's {' or its '.join(undivided)}"
    if tp % config.options.context_parallel:
        return f"is not a multiple of --decode-context-parallel-size {config.options.context_parallel}"
    for part, name, width in _row_parallel_inputs(config):
        scheme = scheme_for(config.quantization, part)
        # MXFP4 kernels pad each slice, and bitsandbytes groups a flattened matrix.
        if tp == 1 or not scheme or not scheme.group or scheme.method in ("mxfp4", "bitsandbytes"):
            continue
        if width // tp % scheme.group:
            unit = "block" if scheme.block else "group"
            return (
                f"cuts the {name} of {width} into {width // tp}, "
                f"which is not a multiple of the {scheme.group}-wide quantization {unit}"
            )
    return None


def pipeline_split_fault(config: EngineConfig, pp: int) -> str | None:
    layers, partition = config.facts.layers, config.options.stage_layers
    if pp > layers:
        return f"is more stages than the model's {layers} layers"
    if partition and len(partition) != pp:
        return f"is not the {len(partition)} stages of VLLM_PP_LAYER_PARTITION"
    return None


def _undivided(config: EngineConfig, tp: int) -> Iterator[str]:
    facts = config.facts
    if facts.heads % tp:
        yield f"{facts.heads} attention heads"
        return
    # With fewer KV heads than GPUs, each head is copied to an equal number of them.
    if not facts.latent and facts.kv_heads % tp and tp % facts.kv_heads:
        yield f"{facts.kv_heads} KV heads"
    if round_up(facts.vocabulary, VOCABULARY_PADDING) % tp:
        yield f"vocabulary of {facts.vocabulary}"
    if facts.experts and config.spec.expert_parallel and facts.experts.count < tp:
        yield f"{facts.experts.count} experts"
    yield from (f"{name} of {width}" for _, name, width in _row_parallel_inputs(config) if width % tp)


def _row_parallel_inputs(config: EngineConfig) -> Iterator[tuple[Part, str, int]]:
    facts, experts = config.facts, config.facts.experts
    yield (
        "attention",
        "attention width",
        facts.heads * (facts.latent.value_size if facts.latent else facts.head_size),
    )
    if not experts or experts.dense_layers:
        yield "mlp", "MLP width", facts.mlp_width
    if experts and not config.spec.expert_parallel:
        yield "experts", "expert width", experts.width
    if experts and experts.shared_width:
        yield "shared", "shared expert width", experts.shared_width
