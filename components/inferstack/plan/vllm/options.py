"""The settings in `extraArgs` and `env` that change how much memory vLLM takes."""

import re
from dataclasses import dataclass
from decimal import Decimal

from inferstack.errors import Problem, refuse_if_any
from inferstack.plan.flags import json_of, read_flags
from inferstack.plan.vllm.speculation import Speculation, read_speculation
from inferstack.spec.deployment import Deployment

_SIZING_OVERRIDES = re.compile(
    r"\b(num_hidden_layers|hidden_size|num_attention_heads|num_key_value_heads|intermediate_size|head_dim)\b"
)


@dataclass(frozen=True)
class Options:
    batched_tokens: int | None = None
    sequences: int | None = None
    doubled_batch: bool = False
    chunked_prefill: bool | None = None
    overlapped_steps: bool = True
    graphs: bool = True
    largest_graph: int | None = None
    graphs_in_budget: bool | None = None
    block_tokens: int | None = None
    kv_cache_bytes: int | None = None
    kv_cache_blocks: int | None = None
    extensible_cache: bool = True
    hybrid_cache: bool = True
    windows: bool = True
    context_parallel: int = 1
    offloaded_gib: float = 0
    media_left_out: frozenset[str] = frozenset()
    """Of image, video and audio, those that no request may hold."""
    profiles_media: bool = True
    splits_media: bool = True
    shards_towers: bool = True
    prefix_caching: bool | None = None
    convolution_dtype: str = "auto"
    state_dtype: str = "auto"
    fp8_index: bool = False
    expert_kernel: str = ""
    whole_graphs: bool = True
    speculation: Speculation | None = None
    shards_draft: bool = True
    allows_deprecated: bool = False
    lifts_context_limit: bool = False
    adds_yarn: bool = False
    stage_layers: tuple[int, ...] = ()
    v1_engine: bool | None = None
    flags: frozenset[str] = frozenset()
    """The names of all that `extraArgs` has."""


def read_options(spec: Deployment, path: str) -> Options:
    found = read_flags(spec.extra_args)
    flags = {flag.name: flag.value for flag in found}
    problems = []

    def every_value(name: str) -> str:
        return " ".join(f"{flag.field}={flag.value}" for flag in found if flag.name == name)

    def number(name: str, key: str = "", own: int | None = None) -> int | None:
        if name not in flags:
            return own
        value = _vllm_integer(flags[name])
        if not value:
            problems.append(
                Problem(f"{path}.extraArgs", f"{name} needs a whole number above 0.", "Give one.")
            )
        elif own not in (None, value):
            message = f"{name} {value} contradicts {key} {own}."
            problems.append(Problem(f"{path}.extraArgs", message, "Keep one of the two."))
        return value

    def switch(variable: str) -> bool | None:
        return spec.env[variable].strip().lower() in ("1", "true") if variable in spec.env else None

    overrides, compilation = every_value("--hf-overrides"), every_value("--compilation-config")
    if resized := _SIZING_OVERRIDES.search(overrides):
        message = f"--hf-overrides changes {resized[1]}, and so the model that was planned."
        problems.append(Problem(f"{path}.extraArgs", message, "Serve a copy with that config.json instead."))
    partition = spec.env.get("VLLM_PP_LAYER_PARTITION", "").replace(" ", "")
    if partition and not re.fullmatch(r"[1-9]\d{0,3}(,[1-9]\d{0,3})*", partition):
        problems.append(
            Problem(f"{path}.env.VLLM_PP_LAYER_PARTITION", "is not a list of layer counts.", "Write 16,14.")
        )
        partition = ""
    offloaded = re.fullmatch(r"\d{1,6}(\.\d*)?", flags.get("--cpu-offload-gb", ""))
    limits = json_of(found, "--limit-mm-per-prompt")
    left_out = {name for name, it in limits.items() if (it.get("count") if isinstance(it, dict) else it) == 0}
    left_out |= {"image", "video", "audio"} if "--language-model-only" in flags else set()
    caching = {"--enable-prefix-caching": True, "--no-enable-prefix-caching": False}
    attention = json_of(found, "--attention-config")
    chunked = flags.get("--enable-chunked-prefill", "off" if "--no-enable-chunked-prefill" in flags else None)
    rope = f"{overrides} {every_value('--rope-scaling')}"
    options = Options(
        batched_tokens=number("--max-num-batched-tokens", "maxNumBatchedTokens", spec.max_num_batched_tokens),
        sequences=number("--max-num-seqs", "maxNumSeqs", spec.max_num_seqs),
        doubled_batch=flags.get("--performance-mode") == "throughput",
        chunked_prefill=None if chunked is None else chunked.lower() not in ("off", "false"),
        overlapped_steps="--no-async-scheduling" not in flags,
        graphs="--enforce-eager" not in flags
        and flags.get("--optimization-level") != "0"
        and not re.search(r"cudagraph.mode\W+(none|0)", compilation, re.IGNORECASE),
        largest_graph=number("--max-cudagraph-capture-size"),
        graphs_in_budget=switch("VLLM_MEMORY_PROFILER_ESTIMATE_CUDAGRAPHS"),
        block_tokens=number("--block-size"),
        kv_cache_bytes=number("--kv-cache-memory-bytes"),
        kv_cache_blocks=number("--num-gpu-blocks-override"),
        extensible_cache="--no-enable-extensible-kv-cache" not in flags,
        hybrid_cache="--disable-hybrid-kv-cache-manager" not in flags,
        windows="--disable-sliding-window" not in flags,
        context_parallel=number("--decode-context-parallel-size") or 1,
        offloaded_gib=float(offloaded[0]) if offloaded else 0,
        media_left_out=frozenset(left_out),
        profiles_media="--skip-mm-profiling" not in flags,
        splits_media="--disable-chunked-mm-input" not in flags,
        shards_towers=flags.get("--mm-encoder-tp-mode") != "data",
        prefix_caching=next((on for name, on in caching.items() if name in flags), None),
        convolution_dtype=flags.get("--mamba-cache-dtype", "auto"),
        state_dtype=flags.get("--mamba-ssm-cache-dtype", "auto"),
        fp8_index=str(attention.get("indexer_kv_dtype")).startswith("fp8"),
        expert_kernel=flags.get("--moe-backend", ""),
        whole_graphs=not re.search(r"cudagraph.mode\W+(piecewise|1)", compilation, re.IGNORECASE),
        speculation=read_speculation(spec),
        shards_draft=spec.speculative.get("draft_tensor_parallel_size") != 1,
        allows_deprecated="--allow-deprecated-quantization" in flags,
        lifts_context_limit=bool(switch("VLLM_ALLOW_LONG_MAX_MODEL_LEN"))
        or bool(re.search(r"\bmax_position_embeddings", overrides))
        or ("yarn" not in rope and ("--rope-scaling" in flags or "rope_" in overrides)),
        adds_yarn="yarn" in rope,
        stage_layers=tuple(int(count) for count in partition.split(",") if count),
        v1_engine=switch("VLLM_USE_V1"),
        flags=frozenset(flags),
    )
    refuse_if_any(problems)
    return options


def _vllm_integer(text: str) -> int | None:
    """To vLLM, 1k is 1,000 and 1K is 1,024."""
    found = re.fullmatch(r"(\d{1,15})|(\d{1,9}(?:\.\d+)?)([kmgtKMGT])", text.strip())
    if not found or found[1]:
        return int(found[1]) if found else None
    return int(
        Decimal(found[2]) * (1024 if found[3].isupper() else 1000) ** ("kmgt".index(found[3].lower()) + 1)
    )
