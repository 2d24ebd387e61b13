"""What vLLM logs as "Model loading took", for each pipeline stage."""

from inferstack.plan.models.architectures import ENDS_ON_EVERY_STAGE
from inferstack.plan.models.facts import Quantization
from inferstack.plan.models.tensors import (
    Matrix,
    layer_kind,
    layer_matrices,
    matrix_bytes,
    round_up,
    scheme_for,
)
from inferstack.plan.vllm.engine_config import EngineConfig
from inferstack.spec.scalars import GIB

_MIB = 2**20
VOCABULARY_PADDING = 64


def stage_weights(config: EngineConfig, tp: int, stages: list[range]) -> list[int]:
    """Bytes on each GPU of each stage."""
    facts, width = config.facts, config.dtype_bytes
    kinds = [layer_kind(facts, config.quantization, layer) for layer in range(facts.layers)]
    sizes = {kind: _layer_bytes(config, tp, *kind) for kind in set(kinds)}
    table = Matrix("head", round_up(facts.vocabulary, VOCABULARY_PADDING) // tp, facts.hidden)
    embedding = _allocated(table, None, width)
    head = 0 if facts.tied_embeddings else _allocated(table, scheme_for(config.quantization, "head"), width)
    everywhere = (facts.rope_values or facts.context_limit * facts.head_size) * width
    if facts.vision and config.options.loads_vision:
        everywhere += facts.vision.parameters * width // tp
    ends_everywhere = config.version < ENDS_ON_EVERY_STAGE.get(facts.architecture, ())
    weights = []
    for stage in stages:
        first, last = ends_everywhere or stage.start == 0, ends_everywhere or stage.stop == facts.layers
        layers = sum(sizes[kind] for kind in kinds[stage.start : stage.stop])
        ends = embedding * (first or (last and facts.tied_embeddings)) + head * last
        weights.append(max(layers - int(config.options.offloaded_gib * GIB), 0) + ends + everywhere)
    return weights


def _layer_bytes(config: EngineConfig, tp: int, sparse: bool, quantized: bool) -> int:
    facts, total = config.facts, 0
    quantization = config.quantization if quantized else None
    matrices = list(layer_matrices(facts, sparse, tp, config.spec.expert_parallel))
    if quantization and quantization.method == "mxfp4" and sparse:
        matrices = _padded_for_mxfp4(config, matrices)
    for matrix in matrices:
        total += _allocated(matrix, scheme_for(quantization, matrix.part), config.dtype_bytes)
    if facts.latent and scheme_for(quantization, "attention"):
        # Decoding folds the key and value projections into the query, from an unquantized copy.
        outputs = facts.heads // tp * (facts.head_size + facts.latent.value_size)
        total += outputs * facts.latent.kv_rank * config.dtype_bytes
    return total


def _padded_for_mxfp4(config: EngineConfig, matrices: list[Matrix]) -> list[Matrix]:
    """Each GPU generation's kernel rounds the experts up to its own tiles."""
    up, down = (matrix for matrix in matrices if matrix.part == "experts")
    hidden, width = down.outputs, down.inputs
    if uses_triton_mxfp4(config):
        width = round_up(width, 64)
        shapes = [(round_up(n, 256), round_up(k, 128)) for n, k in ((2 * width, hidden), (hidden, width))]
    else:
        wide = config.gpu and (config.gpu.amd or 10 <= config.gpu.compute_capability < 11)
        hidden, width = round_up(hidden, 256), round_up(width, 256 if wide else 128)
        shapes = [(2 * width, hidden), (hidden, width)]
    biases = Matrix(None, up.copies, 2 * (up.outputs + down.outputs))  # in float32
    padded = [Matrix("experts", outputs, inputs, up.copies) for outputs, inputs in shapes]
    return [*(matrix for matrix in matrices if matrix.part != "experts"), *padded, biases]


def uses_triton_mxfp4(config: EngineConfig) -> bool:
    mxfp4 = config.quantization is not None and config.quantization.method == "mxfp4"
    return mxfp4 and config.gpu is not None and config.gpu.compute_capability == 9.0


def _allocated(matrix: Matrix, scheme: Quantization | None, dtype_bytes: int) -> int:
    return sum(map(_torch_block, matrix_bytes(matrix, scheme, dtype_bytes)))


def _torch_block(size: int) -> int:
    """torch takes large tensors in steps of 2 MiB, and reuses the rest only if it is over 1 MiB."""
    rounded = round_up(size, 2 * _MIB)
    return rounded if size >= 10 * _MIB and rounded - size <= _MIB else size
