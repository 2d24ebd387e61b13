"""Values for what the user left out, where vLLM's own default would fail or do harm."""

from collections.abc import Iterator
from typing import NamedTuple

from inferstack.plan.models.tensors import ceil_div, round_up
from inferstack.plan.remedies import stack_key
from inferstack.plan.vllm import releases
from inferstack.plan.vllm.engine_config import EngineConfig
from inferstack.plan.vllm.layout import Layout
from inferstack.plan.vllm.memory import Estimate

SHARED_MEMORY_UTILIZATION = 0.8
_BATCH_STEP = 2048


class Choice(NamedTuple):
    setting: str
    """A key by its Python name, or a flag."""
    value: object
    """None for a flag that takes none."""
    reason: str

    @property
    def is_flag(self) -> bool:
        return self.setting.startswith("--")

    @property
    def words(self) -> tuple[str, ...]:
        name = self.setting if self.is_flag else stack_key(self.setting)
        return (name,) if self.value is None else (name, str(self.value))


def before_the_search(config: EngineConfig) -> Iterator[Choice]:
    spec, facts, options, name = config.spec, config.facts, config.options, config.release.version
    compressed = "compressed" in facts.cache_forms
    if config.gpu and compressed and spec.kv_cache_dtype == "auto" and config.version < releases.AUTO_IS_FP8:
        yield Choice("kv_cache_dtype", "fp8", f"vLLM {name} has no other cache for this model")
    item = config.whole_item_tokens
    if not options.batched_tokens and config.batched_tokens < item:
        reason = f"a step must hold one image or video of {item:,} tokens"
        yield Choice("max_num_batched_tokens", round_up(item, _BATCH_STEP), reason)
    if config.gpu and config.gpu.shares_host_memory and not spec.gpu_memory_utilization:
        reason = f"{config.gpu.name} shares its memory with the host, which needs the rest"
        yield Choice("gpu_memory_utilization", SHARED_MEMORY_UTILIZATION, reason)
    if config.gpu and not options.block_tokens and config.required_block_tokens:
        yield Choice("--block-size", config.required_block_tokens, "the model's attention takes no other")
    method = facts.quantization.method if facts.quantization else ""
    if method and config.release.has("quantizations", method, "deprecated") and not options.allows_deprecated:
        yield Choice("--allow-deprecated-quantization", None, f"vLLM {name} refuses {method} without it")


def for_ranks(layout: Layout, given_flags: frozenset[str], exchanges: bool) -> Iterator[Choice]:
    """`exchanges` says whether the ranks may share experts on GPUs."""
    if layout.dp == 1 or layout.nodes == 1:
        return
    if "--api-server-count" not in given_flags:
        reason = f"vLLM would start {layout.dp} of them on the leader alone"
        yield Choice("--api-server-count", max(layout.dp // layout.nodes, 1), reason)
    if exchanges and "--all2all-backend" not in given_flags:
        reason = "it works on any network, and vLLM's own choice may take NVLink between nodes for granted"
        yield Choice("--all2all-backend", "allgather_reducescatter", reason)


def after_the_search(config: EngineConfig, layout: Layout, found: Estimate) -> Iterator[Choice]:
    yield from for_ranks(layout, config.options.flags, bool(config.gpu and config.facts.experts))
    by_default = config.needs_a_block_for_each_sequence and not config.options.sequences
    if by_default and found.sure_blocks < config.sequences:
        # A power of two, so that a slightly better estimate changes no pod.
        wanted = ceil_div(config.spec.min_concurrency, layout.dp)
        sequences = max(1 << max(found.sure_blocks.bit_length() - 1, 0), wanted)
        reason = f"each sequence needs a block for its state, and there are about {found.blocks:,}"
        yield Choice("max_num_seqs", sequences, f"{reason} for vLLM's {config.sequences:,}")
