"""A model on a GPU with every default filled in as that version of vLLM would fill it."""

import re
from dataclasses import dataclass
from functools import cached_property

from inferstack.plan.models.facts import ModelFacts
from inferstack.plan.models.families import FLOAT16_UNSTABLE
from inferstack.plan.models.layers import Layer, StateCache, TokenCache, Tower
from inferstack.plan.models.model import Model
from inferstack.plan.models.tensors import DTYPE_BYTES
from inferstack.plan.vllm import releases
from inferstack.plan.vllm.options import Options
from inferstack.plan.vllm.tables import VllmRelease
from inferstack.spec.deployment import Deployment
from inferstack.spec.gpus import Gpu
from inferstack.spec.scalars import version_key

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
_EARLY_ON_SECOND_RUNNER = ("deepseek_v2", "granitemoe", "kimi_linear", "qwen2_moe")


@dataclass(frozen=True)
class EngineConfig:
    spec: Deployment
    options: Options
    model: Model
    facts: ModelFacts
    """As they are loaded, and so after any quantization that the deployment asks for."""
    gpu: Gpu | None
    release: VllmRelease
    draft: Model | None = None
    node_size: int = 0
    """The GPUs of a node."""
    adapter_ranks: int = 0
    """The adapters that it keeps room for, times their rank."""

    @cached_property
    def version(self) -> tuple[int, ...]:
        return version_key(self.release.version)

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

    @cached_property
    def second_runner(self) -> bool:
        facts = self.facts
        early = not (facts.experts or facts.has_state) or facts.model_type in _EARLY_ON_SECOND_RUNNER
        return self.version >= (releases.SECOND_RUNNER_FOR_DENSE if early else releases.SECOND_RUNNER_FOR_ALL)

    @property
    def has_bfloat16(self) -> bool:
        return not self.gpu or self.gpu.compute_capability >= 8

    @cached_property
    def dtype(self) -> str:
        if self.spec.dtype in DTYPES:
            return DTYPES[self.spec.dtype]
        if self.has_bfloat16:
            return "float16" if self.facts.dtype == "float16" else "bfloat16"
        return "float32" if self.facts.model_type in FLOAT16_UNSTABLE else "float16"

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
    def chunks_prompts(self) -> bool:
        usual = not self.v0_engine or self.length > _V0_CHUNKS_ABOVE
        return usual if self.options.chunked_prefill is None else self.options.chunked_prefill

    @cached_property
    def batched_tokens(self) -> int:
        if self.options.batched_tokens:
            return self.options.batched_tokens
        tokens, sequences = self._batch_defaults
        tokens = max(tokens, self.whole_item_tokens if self.version >= releases.BATCH_HOLDS_AN_ITEM else 0)
        longest = (self.options.sequences or sequences) * self.length
        return min(tokens if self.chunks_prompts else max(tokens, self.length), longest)

    @cached_property
    def sequences(self) -> int:
        return min(self.options.sequences or self._batch_defaults[1], self.batched_tokens)

    @cached_property
    def _batch_defaults(self) -> tuple[int, int]:
        """The API server's tokens and sequences in a step."""
        gpu, scale = self.gpu, 2 if self.options.doubled_batch else 1
        a100 = gpu and gpu.compute_capability == 8.0 and self.version >= releases.SMALL_A100_BATCH
        gb10 = gpu and gpu.compute_capability == 12.1 and self.version >= releases.SMALL_GB10_BATCH
        if not gpu or gpu.memory_gib < 70 or a100 or gb10 or self.v0_engine:
            return 2048 * scale, 256 * scale
        largest = gpu.memory_gib >= 160 and self.version >= releases.LARGE_B200_BATCH
        return (16384 if largest else 8192) * scale, 1024 * scale

    @cached_property
    def towers(self) -> tuple[Tower, ...]:
        """Those that are loaded. Few models take video, so images alone decide for most."""
        left_out = self.options.media_left_out
        takes_video = "video" not in left_out and self.facts.model_type.startswith(("qwen", "gemma4"))
        return tuple(
            it
            for it in self.facts.towers
            if it.medium not in left_out or (it.medium == "image" and takes_video)
        )

    @cached_property
    def whole_item_tokens(self) -> int:
        """The largest image or video that may not be split between steps."""
        whole = [it for it in self.towers if it.whole_items or not self.options.splits_media]
        without_video = "video" in self.options.media_left_out
        sizes = [(without_video and it.largest_image_tokens) or it.largest_item_tokens for it in whole]
        return max(sizes, default=0)

    @property
    def quantizes_at_load(self) -> bool:
        return self.facts is not self.model.facts and self.spec.quantization == "fp8"

    @cached_property
    def mxfp4_kernel(self) -> str:
        gpu, asked = self.gpu, self.options.expert_kernel
        if named := next((name for name in ("marlin", "cutlass", "triton") if name in asked), None):
            return named
        if gpu and gpu.compute_capability == 9.0:
            return "triton"
        return "wide" if gpu and gpu.amd else "marlin"

    @cached_property
    def draft_layers(self) -> tuple[Layer, ...]:
        asked = self.options.speculation
        if self.draft and self.draft.facts:
            return self.draft.facts.layers
        return self.facts.draft_layers if asked and asked.uses_own_layers else ()

    @property
    def draft_is_whole_model(self) -> bool:
        """As against one that reads the model's hidden states."""
        asked, name = (
            self.options.speculation,
            self.draft and f"{self.draft.architecture} {self.draft.source.location}",
        )
        by_name = not re.search(
            "eagle|flash|spark|assistant|mtp|medusa|speculator", name or "mtp", re.IGNORECASE
        )
        return bool(asked and (asked.method == "draft_model" or (not asked.method and by_name)))

    @property
    def speculative_tokens(self) -> int:
        return self.options.speculation.tokens if self.options.speculation else 0

    @property
    def overlaps_steps(self) -> bool:
        return self.gpu is not None and self.options.overlapped_steps

    @cached_property
    def frees_windows(self) -> bool:
        """Whether a windowed layer gives back the blocks that its window has left."""
        window = self.facts.window
        if not self.options.windows or self.v0_engine:
            return False
        if all(isinstance(it, TokenCache) and it.window for it in self.facts.caches):
            return True
        since = releases.HYBRID_CHUNKED_CACHE if window and window.chunked else releases.HYBRID_CACHE
        return self.version >= since and self.options.hybrid_cache

    @cached_property
    def required_block_tokens(self) -> int:
        """Where vLLM does not find the block size of a model's kernel by itself."""
        sizes = [it.block_tokens for it in self.facts.token_caches if not it.window]
        return 0 if "sparse" in self.facts.cache_forms else max(sizes, default=0)

    def cache_bits(self, cache: TokenCache) -> float:
        dtype, stored = self.spec.kv_cache_dtype, self.facts.quantization
        generation = int(self.gpu.compute_capability) if self.gpu and not self.gpu.amd else 0
        asks = stored and stored.fp8_cache and self.version >= releases.CACHE_DTYPE_FROM_CHECKPOINT
        glm = self.facts.model_type == "glm_moe_dsa" and self.version >= releases.GLM_CACHE_IS_FP8
        sparse = cache.form == "sparse"
        if dtype == "auto" and (asks or (sparse and (generation == 12 or (glm and generation == 10)))):
            dtype = "fp8"
        if sparse and dtype.startswith("fp8") and generation in (9, 12):
            dtype = "fp8_ds_mla"
        return KV_CACHE_BITS.get(dtype) or 8 * self.dtype_bytes

    @property
    def convolution_bytes(self) -> int:
        return DTYPE_BYTES.get(self.options.convolution_dtype, self.dtype_bytes)

    def state_bytes(self, cache: StateCache) -> int:
        # On CPUs with AVX-512 BF16, vLLM widens every state to float32. A plan must hold on those too.
        usual = 4 if cache.float32 or not self.gpu else self.convolution_bytes
        return (DTYPE_BYTES | {"fp8": 1, "int8": 1}).get(self.options.state_dtype, usual)

    @cached_property
    def states_per_request(self) -> int:
        caching = self.options.prefix_caching
        if caching is None:
            caching = self.version >= releases.HYBRID_PREFIX_CACHING and bool(self.facts.token_caches)
        checkpoint = caching and self.gpu is not None and self.version >= releases.STATE_CHECKPOINTS
        return 1 + caching + checkpoint + self.speculative_tokens

    @property
    def needs_a_block_for_each_sequence(self) -> bool:
        graphs = self.gpu is not None and self.options.graphs and self.options.whole_graphs
        return self.facts.has_state and graphs and self.version >= releases.STATE_SLOTS_CHECKED

    def stages(self, pp: int) -> list[range]:
        """Each stage's layers. Spare ones go to the second-to-last stage first, then towards the front."""
        each, spare = divmod(len(self.facts.layers), pp)
        counts = self.options.stage_layers or [each + (pp - 1 - spare <= i < pp - 1) for i in range(pp)]
        stages, start = [], 0
        for count in counts:
            stages.append(range(start, start + count))
            start += count
        return stages
