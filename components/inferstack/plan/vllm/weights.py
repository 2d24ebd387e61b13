"""What vLLM logs as "Model loading took", for each pipeline stage."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from inferstack.plan.models.families import ENDS_ON_EVERY_STAGE
from inferstack.plan.models.layers import Layer, Tensor
from inferstack.plan.models.tensors import Shard, round_up, shard
from inferstack.plan.vllm.engine_config import EngineConfig
from inferstack.spec.scalars import GIB

_MIB = 2**20
# The steps of the hidden size and of an expert's width.
_MXFP4_TILES = {"triton": (1, 64), "cutlass": (128, 128), "marlin": (256, 128), "wide": (256, 256)}


class _Loading(NamedTuple):
    """All that a tensor's size on a GPU depends on."""

    tp: int
    whole_experts: bool
    dtype_bytes: int
    mxfp4_kernel: str


def stage_weights(config: EngineConfig, tp: int, stages: list[range]) -> list[int]:
    """Bytes on each GPU of each stage."""
    facts, how = (
        config.facts,
        _Loading(tp, config.spec.expert_parallel, config.dtype_bytes, config.mxfp4_kernel),
    )
    sizes = {layer: _layer_bytes(layer, how) for layer in facts.kinds}
    adapted = {
        layer: config.adapter_ranks and config.adapter_ranks * _bytes_per_rank(layer, how)
        for layer in facts.kinds
    }
    embedding = _tensor_bytes(facts.embeddings, how)
    head = _tensor_bytes([facts.head], how) if facts.head else 0
    everywhere = facts.rope_values * how.dtype_bytes + _tower_bytes(config, tp)
    ends_everywhere = config.version < ENDS_ON_EVERY_STAGE.get(facts.model_type, ())
    weights = []
    for stage in stages:
        first, last = stage.start == 0, stage.stop == len(facts.layers)
        layers = sum(map(sizes.__getitem__, facts.layers[stage.start : stage.stop]))
        ends = embedding * (first or ends_everywhere or (last and not facts.head)) + head * (
            last or ends_everywhere
        )
        own = (max(layers - config.options.offloaded_gib * GIB, 0) + ends) * (facts.weight_scale or 1)
        own += sum(map(adapted.__getitem__, facts.layers[stage.start : stage.stop]))
        weights.append(
            int(own) + everywhere + (_draft_bytes(config, how, embedding * (not first)) if last else 0)
        )
    return weights


def _bytes_per_rank(layer: Layer, how: _Loading) -> int:
    """vLLM gives every matrix, and each part of a fused one, two LoRA factors, used or not."""
    matrices = ((it, shard(it, how.tp, how.whole_experts)) for it in layer.tensors if it.part)
    return how.dtype_bytes * sum(
        held.copies * (_parts(it) * held.inputs + held.outputs) for it, held in matrices
    )


def _parts(tensor: Tensor) -> int:
    """Keys and values are one axis."""
    return len(tensor.outputs) + any(name.endswith("qkv_proj") for name in tensor.modules)


def _tower_bytes(config: EngineConfig, tp: int) -> int:
    total = 0
    for tower in config.towers:
        # vLLM cuts and quantizes only the towers that it builds from its own layers.
        value_bytes = 1 if tower.sharded and config.quantizes_at_load else config.dtype_bytes
        total += (
            tower.parameters * value_bytes // (tp if tower.sharded and config.options.shards_towers else 1)
        )
    return total


def _draft_bytes(config: EngineConfig, how: _Loading, embedding_elsewhere: int) -> int:
    """A draft that rides on the model's hidden states shares its table of tokens, if that is on its stage."""
    layers, draft = sum(_layer_bytes(layer, how) for layer in config.draft_layers), config.draft
    if not draft:
        return layers + (embedding_elsewhere if layers else 0)
    if not draft.facts or draft.facts.weight_scale:
        return (draft.source.checkpoint_bytes or 0) // how.tp
    facts = draft.facts
    own_table = _tensor_bytes(facts.embeddings, how) if config.draft_is_whole_model else embedding_elsewhere
    # Otherwise it has a projection from three of the model's layers.
    projection = (
        0 if config.draft_is_whole_model else 3 * config.facts.hidden * facts.hidden * how.dtype_bytes
    )
    head = _tensor_bytes([facts.head], how) if facts.head else 0
    return layers + own_table + projection + head + facts.rope_values * how.dtype_bytes


@lru_cache(maxsize=4096)
def _layer_bytes(layer: Layer, how: _Loading) -> int:
    total = _tensor_bytes(layer.tensors, how)
    if layer.expansion and layer.expansion.scheme:
        # Decoding folds the key and value projections into the query, from an unquantized copy.
        total += shard(layer.expansion, how.tp).values * how.dtype_bytes
    return total


def _tensor_bytes(tensors: Iterable[Tensor], how: _Loading) -> int:
    return sum(
        _torch_block(size) for held in _as_loaded(tensors, how) for size in held.sizes(how.dtype_bytes)
    )


def _as_loaded(tensors: Iterable[Tensor], how: _Loading) -> Iterator[Shard]:
    for tensor in tensors:
        held = shard(tensor, how.tp, how.whole_experts)
        if tensor.part == "experts" and tensor.scheme and tensor.scheme.mxfp4:
            held = _padded_for_mxfp4(held, len(tensor.outputs), bool(tensor.inputs.pieces), how.mxfp4_kernel)
            if how.mxfp4_kernel == "triton":
                yield Shard(held.outputs, 1, held.copies)  # it widens the biases to float32
        yield held


def _padded_for_mxfp4(held: Shard, gates: int, is_down: bool, kernel: str) -> Shard:
    """Each kernel rounds the experts up to its own tiles."""
    hidden, width = (held.outputs, held.inputs) if is_down else (held.inputs, held.outputs // gates)
    hidden_step, width_step = _MXFP4_TILES[kernel]
    hidden, width = round_up(hidden, hidden_step), round_up(width, width_step)
    outputs, inputs = (hidden, width) if is_down else (gates * width, hidden)
    if kernel == "triton":
        outputs, inputs = round_up(outputs, 256), round_up(inputs, 128)
    return held._replace(outputs=outputs, inputs=inputs)


def _torch_block(size: int) -> int:
    """torch takes large tensors in steps of 2 MiB, and reuses the rest only if it is over 1 MiB."""
    rounded = round_up(size, 2 * _MIB)
    return rounded if size >= 10 * _MIB and rounded - size <= _MIB else size
