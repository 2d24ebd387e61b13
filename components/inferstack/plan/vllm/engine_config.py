"""A model on a GPU with every default filled in as that version of vLLM would fill it."""

from dataclasses import dataclass
from functools import cached_property

from inferstack.plan.models.architectures import FLOAT16_UNSTABLE
from inferstack.plan.models.facts import ModelFacts, Quantization
from inferstack.plan.models.tensors import DTYPE_BYTES
from inferstack.plan.vllm import releases
from inferstack.plan.vllm.options import Options
from inferstack.spec.deployment import Deployment
from inferstack.spec.gpus import Gpu

DTYPES = {
    "bfloat16": "bfloat16",
    "float16": "float16",
    "half": "float16",
    "float32": "float32",
    "float": "float32",
}
# Bits for each cached value. 0 is the model's own dtype.
KV_CACHE_BITS = {
    **dict.fromkeys(("auto", "float16", "bfloat16"), 0.0),
    **dict.fromkeys(("fp8", "fp8_e4m3", "fp8_e5m2", "fp8_inc"), 8.0),
    **dict.fromkeys(("int8_per_token_head", "fp8_per_token_head"), 8.25),
    "fp8_ds_mla": 656 * 8 / 576,
    "int4_per_token_head": 4.25,
    "nvfp4": 4.5,
}
_V0_CHUNKS_ABOVE = 32768


@dataclass(frozen=True)
class EngineConfig:
    spec: Deployment
    options: Options
    facts: ModelFacts
    quantization: Quantization | None
    gpu: Gpu | None
    version: tuple[int, ...]

    @cached_property
    def length(self) -> int:
        return self.spec.max_model_len or self.facts.default_context or self.context_limit

    @property
    def yarn_raises_limit(self) -> bool:
        return self.version < releases.UNSCALED_YARN_LIMIT

    @cached_property
    def context_limit(self) -> int:
        unscaled = None if self.yarn_raises_limit else self.facts.unscaled_limit
        limit, window = unscaled or self.facts.context_limit, self.facts.window
        scaled_by_yarn = self.yarn_raises_limit and self.facts.unscaled_limit
        if window and not (self.options.windows or window.chunked or scaled_by_yarn):
            return min(limit, window.tokens)
        return limit

    @cached_property
    def v0_engine(self) -> bool:
        if self.options.v1_engine is None:
            by_default = self.version >= releases.V1_ENGINE and self.has_bfloat16
            return not by_default and self.version < releases.V0_REMOVED
        return not self.options.v1_engine and self.version < releases.V0_REMOVED

    @property
    def has_bfloat16(self) -> bool:
        return not self.gpu or self.gpu.compute_capability >= 8

    @cached_property
    def dtype(self) -> str:
        if self.spec.dtype in DTYPES:
            return DTYPES[self.spec.dtype]
        if self.has_bfloat16:
            return "float16" if self.facts.dtype == "float16" else "bfloat16"
        return "float32" if self.facts.architecture in FLOAT16_UNSTABLE else "float16"

    @cached_property
    def dtype_bytes(self) -> int:
        return DTYPE_BYTES[self.dtype]

    @cached_property
    def measures_cache(self) -> bool:
        fixed = self.options.kv_cache_bytes or self.options.kv_cache_blocks
        return self.version >= releases.MEASURED_CACHE and self.options.extensible_cache and not fixed

    @cached_property
    def utilization(self) -> float:
        default = 1.0 if self.measures_cache else 0.92 if self.version >= releases.UTILIZATION_92 else 0.9
        return self.spec.gpu_memory_utilization or default

    @cached_property
    def batched_tokens(self) -> int:
        if self.options.batched_tokens:
            return self.options.batched_tokens
        tokens, sequences = self._batch_defaults
        chunked = self.options.chunked_prefill
        if chunked is None:
            chunked = not self.v0_engine or self.length > _V0_CHUNKS_ABOVE
        longest = (self.options.sequences or sequences) * self.length
        return min(tokens if chunked else max(tokens, self.length), longest)

    @cached_property
    def sequences(self) -> int:
        return min(self.options.sequences or self._batch_defaults[1], self.batched_tokens)

    @cached_property
    def _batch_defaults(self) -> tuple[int, int]:
        """The API server's tokens and sequences in a step."""
        gpu, scale = self.gpu, 2 if self.options.doubled_batch else 1
        a100 = gpu and gpu.compute_capability == 8.0 and self.version >= releases.SMALL_A100_BATCH
        if not gpu or gpu.memory_gib < 70 or a100 or self.v0_engine:
            return 2048 * scale, 256 * scale
        largest = gpu.memory_gib >= 160 and self.version >= releases.LARGE_B200_BATCH
        return (16384 if largest else 8192) * scale, 1024 * scale

    def stages(self, pp: int) -> list[range]:
        """Each stage's layers. Spare ones go to the second-to-last stage first, then towards the front."""
        each, spare = divmod(self.facts.layers, pp)
        counts = self.options.stage_layers or [each + (pp - 1 - spare <= i < pp - 1) for i in range(pp)]
        stages, start = [], 0
        for count in counts:
            stages.append(range(start, start + count))
            start += count
        return stages
