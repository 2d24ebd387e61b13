"""The bytes that tensors take, on one GPU and in a checkpoint."""

from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from inferstack.plan.models.facts import ModelFacts
from inferstack.plan.models.layers import Scheme, Tensor

DTYPE_BYTES = {"bfloat16": 2, "float16": 2, "float32": 4}


class Shard(NamedTuple):
    """A tensor as one GPU holds it."""

    outputs: int
    inputs: int
    copies: int = 1
    scheme: Scheme | None = None
    float32: bool = False

    @property
    def values(self) -> int:
        return self.outputs * self.inputs * self.copies

    def sizes(self, dtype_bytes: int) -> tuple[int, int]:
        """The bytes of its values and of its scales."""
        if not (scheme := self.scheme):
            return self.values * (4 if self.float32 else dtype_bytes), 0
        rows = ceil_div(self.outputs, scheme.group) if scheme.block and scheme.group else self.outputs
        groups = ceil_div(self.inputs, scheme.group) if scheme.group else 1
        return self.values * scheme.bits // 8, self.copies * rows * groups * scheme.scale_bits // 8


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


def shard(tensor: Tensor, tp: int = 1, whole_experts: bool = False, dp: int = 1) -> Shard:
    copies = tensor.copies
    if tensor.part == "experts":
        copies, tp = (ceil_div(copies, tp * dp), 1) if whole_experts else (copies, tp * dp)
    elif tensor.part == "shared" and whole_experts and dp > 1:
        tp = 1  # the GPUs of a rank then take a share of its tokens each
    outputs = sum(axis.on_one_gpu(tp) for axis in tensor.outputs)
    return Shard(outputs, tensor.inputs.on_one_gpu(tp), copies, tensor.scheme, tensor.float32)


def parameter_count(facts: ModelFacts) -> int:
    """What the checkpoint holds, but for biases."""
    return _total(facts, lambda held: held.values, stored=True)


@lru_cache(maxsize=256)
def checkpoint_bytes(facts: ModelFacts) -> int:
    return _total(facts, lambda held: sum(held.sizes(DTYPE_BYTES[facts.dtype])), stored=True)


def loaded_bytes(facts: ModelFacts, dtype_bytes: int) -> int:
    """What vLLM builds on one GPU with no speculation, before any kernel pads or copies it."""
    return _total(facts, lambda held: sum(held.sizes(dtype_bytes)), stored=False)


def _total(facts: ModelFacts, measure: Callable[[Shard], int], stored: bool) -> int:
    layers = Counter((*facts.layers, *(facts.draft_layers if stored else ())))
    rest = [
        *facts.embeddings,
        *filter(None, [facts.head]),
        *facts.embeddings[:1] * facts.draft_tables * stored,
    ]
    return (
        sum(count * measure(shard(tensor)) for layer, count in layers.items() for tensor in layer.tensors)
        + sum(measure(shard(tensor)) for tensor in rest)
        + sum(measure(Shard(tower.parameters, 1)) for tower in facts.towers)
    )
