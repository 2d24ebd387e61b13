"""Settings that vLLM refuses, or that fail later, whatever the layout."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher

from inferstack.errors import Problem
from inferstack.plan.dtypes import dtype_name
from inferstack.plan.models.facts import ModelFacts, StoredAs
from inferstack.plan.models.families import FLOAT16_UNSTABLE
from inferstack.plan.models.layers import Scheme
from inferstack.plan.models.model import Model
from inferstack.plan.models.quantization import BLOCK_FP8, FP8, INT8, MXFP8, quantized, uniform, usual_form
from inferstack.plan.vllm import releases
from inferstack.plan.vllm.engine_config import DTYPES, KV_CACHE_BITS, EngineConfig
from inferstack.plan.vllm.features import feature_objections
from inferstack.plan.vllm.objection import Objection
from inferstack.plan.vllm.options import Options
from inferstack.spec.base import did_you_mean
from inferstack.spec.deployment import Deployment
from inferstack.spec.gpus import Gpu

# Methods that quantize a plain checkpoint while loading it.
_AT_LOAD = {
    **dict.fromkeys(("fp8", "fp8_per_tensor", "fp8_per_channel"), uniform("fp8", FP8)),
    "fp8_per_block": uniform("fp8", BLOCK_FP8),
    "mxfp8": uniform("mxfp8", MXFP8),
    "int8_per_channel_weight_only": uniform("int8_per_channel_weight_only", INT8),
    "experts_int8": uniform("experts_int8", INT8, "experts"),
    "bitsandbytes": uniform("bitsandbytes", Scheme(4, group=64, scale_bits=32)),
}
# A flag, and another without which vLLM refuses it.
_NEEDS = {"--enable-log-outputs": "--enable-log-requests"}
_USUAL_METHODS = ("fp8", "awq", "gptq", "compressed-tensors", "bitsandbytes")
# Kernels that load more than one checkpoint format.
_ANY_CHECKPOINT = ("moe_wna16",)
# vLLM loads compressed-tensors in the MXFP4 format through its own MXFP4 method.
_KIMI_K3 = ("compressed-tensors", "mxfp4")
_OTHER_KV_CACHE_DTYPES = ("turboquant_", "octave_", "ultraquant_", "nvfp4_", "mxfp4_")


def respelled(spec: Deployment) -> Deployment:
    """With `BF16`, `FP8` and the like as vLLM spells them."""
    dtype, cache = dtype_name(spec.dtype), dtype_name(spec.kv_cache_dtype)
    method = (spec.quantization or "").lower()
    quantization = None if method in ("", "none", "auto") else method
    return spec.model_copy(update={"dtype": dtype, "kv_cache_dtype": cache, "quantization": quantization})


def spelling_problems(spec: Deployment, path: str) -> Iterator[Problem]:
    """These need no model."""
    if spec.dtype not in ("auto", *DTYPES):
        hint = did_you_mean(spec.dtype, ("auto", *DTYPES))
        hint = "For fewer bits, set quantization." if re.search("[48]", spec.dtype) else hint
        yield Problem(f"{path}.dtype", f"{spec.dtype[:40]!r} is not one of vLLM's.", hint)
    cache = spec.kv_cache_dtype
    if cache not in KV_CACHE_BITS and not cache.startswith(_OTHER_KV_CACHE_DTYPES):
        hint = did_you_mean(cache, KV_CACHE_BITS)
        yield Problem(f"{path}.kvCacheDtype", f"{cache[:40]!r} is not one of vLLM's.", hint)
    if re.fullmatch(r"int[48]|w\d+a\d+|\d+-?bits?|q\d_\w+|true|false|b?fp?16", spec.quantization or ""):
        message = f"{spec.quantization} is a precision, and not one of vLLM's methods."
        yield Problem(f"{path}.quantization", message, "Remove it: a quantized checkpoint names its method.")
    elif (method := spec.quantization) and method not in _USUAL_METHODS:
        # Plugins add methods, so only a near miss of a usual one is taken for a slip.
        for usual in _USUAL_METHODS:
            if abs(len(method) - len(usual)) < 2 and SequenceMatcher(None, method, usual).ratio() > 0.65:
                message = f"{method} is not one of vLLM's methods."
                yield Problem(f"{path}.quantization", message, f"Did you mean {usual}?")
                break


def as_loaded(facts: ModelFacts, model: Model, spec: Deployment) -> tuple[ModelFacts, str]:
    """How the weights will be held, and a warning where that is a guess."""
    method = spec.quantization
    if facts.quantization or not method:
        return facts, ""
    if method in _AT_LOAD:
        return quantized(facts, _AT_LOAD[method]), ""
    usual = usual_form(method, spec.model)
    if not usual:
        return facts, f"quantization: {method} is not modelled, so the weights are sized as unquantized."
    if model.own_config:
        return facts, ""
    bits = max(rule.scheme.bits for rule in usual.rules if rule.scheme)
    return quantized(
        facts, usual
    ), f"quantization: the config describes none, so {method} is taken to be {bits}-bit."


def objections(config: EngineConfig) -> Iterator[Objection]:
    spec, facts, options = config.spec, config.facts, config.options
    yield from _length_objections(config)
    if spec.expert_parallel and not facts.experts and not facts.doubt:
        yield Objection("expertParallel", "needs a model with experts.", {"expert_parallel": None})
    if options.stage_layers and sum(options.stage_layers) != len(facts.layers):
        message = f"adds up to {sum(options.stage_layers)}, and the model has {len(facts.layers)} layers."
        yield Objection("env.VLLM_PP_LAYER_PARTITION", message, advice="Correct it or remove it.")
    yield from setting_objections(spec, options)
    yield from version_objections(spec, config.version, config.gpu)
    yield from _dtype_objections(config)
    yield from _method_objections(config)
    yield from _kernel_objections(config)
    yield from feature_objections(config)


def setting_objections(spec: Deployment, options: Options) -> Iterator[Objection]:
    """These hold for a model that cannot be sized too."""
    tokens, sequences, share = options.batched_tokens, options.sequences, spec.gpu_memory_utilization or 0
    if share > 1:
        fraction = share / 100 if 10 <= share < 100 else None
        yield Objection(
            "gpuMemoryUtilization", f"{share:g} is not a fraction.", {"gpu_memory_utilization": fraction}
        )
    elif share > 0.995:
        message = f"{share:g} leaves nothing for the CUDA context, graphs and communication buffers."
        yield Objection("gpuMemoryUtilization", message, {"gpu_memory_utilization": 0.95})
    for flag, other in _NEEDS.items():
        if flag in options.flags and other not in options.flags:
            yield Objection("extraArgs", f"{flag} needs {other}.", advice="Add that, or remove it.")
    if "--enable-eplb" in options.flags and not spec.expert_parallel:
        yield Objection("extraArgs", "--enable-eplb needs expertParallel.", {"expert_parallel": True})
    if tokens and sequences and tokens < sequences:
        message = f"{tokens} is less than the {sequences} sequences of a step, which take a token each."
        yield Objection("maxNumBatchedTokens", message, advice=f"Raise it to {sequences} or more.")
    if sequences and (at_once := sequences * (spec.data_parallel_size or 1)) < spec.min_concurrency:
        message = f"{spec.min_concurrency} is more than the {at_once} sequences that vLLM may run at once."
        yield Objection("minConcurrency", message, {"min_concurrency": at_once})
    if spec.launcher == "ray" and (spec.data_parallel_size or 1) > 1:
        message = "ray starts one engine, and each data-parallel rank is an engine of its own."
        yield Objection("launcher", message, {"launcher": None})


def version_objections(spec: Deployment, version: tuple[int, ...], gpu: Gpu | None) -> Iterator[Objection]:
    name, stock = releases.text(version), gpu is not None and not gpu.amd and not spec.image
    if version < releases.OLDEST:
        message = f"{name} is older than {releases.text(releases.OLDEST)}, the first that can be launched."
        yield Objection("engineVersion", message, {"engine_version": None})
    elif (spec.data_parallel_size or 1) > 1 and version < releases.NATIVE_MULTI_NODE:
        since = releases.text(releases.NATIVE_MULTI_NODE)
        message = f"data-parallel ranks are launched only on vLLM {since} or later, and this is {name}."
        yield Objection("engineVersion", message, {"engine_version": None, "image": None})
    elif gpu and stock and gpu.compute_capability >= 10 and version < releases.BLACKWELL_IMAGE:
        yield Objection(
            "engineVersion", f"vLLM {name} has no kernels for {gpu.name}.", {"engine_version": None}
        )
    elif gpu and stock and gpu.compute_capability < 7.5 and version > releases.LAST_FOR_VOLTA:
        message = f"vLLM {name} needs compute capability 7.5, and {gpu.name} has {gpu.compute_capability}."
        yield Objection("engineVersion", message, {"engine_version": releases.text(releases.LAST_FOR_VOLTA)})


def _length_objections(config: EngineConfig) -> Iterator[Objection]:
    options, limit = config.options, config.context_limit
    if (
        config.length <= limit
        or options.lifts_context_limit
        or (options.adds_yarn and config.yarn_raises_limit)
    ):
        return
    message = f"{config.length} is over the model's limit of {limit} tokens."
    if options.adds_yarn or config.length <= config.facts.context_limit:
        message += (
            f" From vLLM {releases.text(releases.UNSCALED_YARN_LIMIT)}, YaRN raises it only with"
            f' "max_position_embeddings": {config.length} in --hf-overrides.'
        )
    yield Objection("maxModelLen", message, {"max_model_len": limit})


def _is_method(method: str) -> bool:
    return method in _AT_LOAD or usual_form(method, "") is not None


def _dtype_objections(config: EngineConfig) -> Iterator[Objection]:
    asked, gpu = config.spec.dtype, config.gpu
    unstable = config.facts.model_type in FLOAT16_UNSTABLE and config.version >= releases.FLOAT16_CHECKED
    inherited = (
        asked == "auto" and config.facts.dtype == "bfloat16" and config.version < releases.FLOAT16_FALLBACK
    )
    if gpu and not config.has_bfloat16 and (asked == "bfloat16" or inherited):
        message = f"bfloat16 needs compute capability 8.0, and {gpu.name} has {gpu.compute_capability}."
        yield Objection("dtype", message, {"dtype": "float32" if unstable else "float16"})
    elif unstable and config.dtype == "float16":
        message = f"vLLM refuses float16 for {config.facts.model_type}, which overflows in it."
        yield Objection("dtype", message, {"dtype": "bfloat16" if config.has_bfloat16 else "float32"})
    cache = config.spec.kv_cache_dtype
    if cache in DTYPES and cache != config.dtype:
        yield Objection(
            "kvCacheDtype", f"{cache} is not the model's {config.dtype}.", {"kv_cache_dtype": None}
        )


def _method_objections(config: EngineConfig) -> Iterator[Objection]:
    method, stored = config.spec.quantization, _stored(config)
    if not method or not _is_method(method):
        return
    if not config.facts.quantization:
        message = f"{method} works only on a checkpoint in that format, and this one is not quantized."
        yield Objection("quantization", message, {"quantization": None})
    elif stored and method not in _ANY_CHECKPOINT and not _same_format(stored.method, method):
        message = f"{method} contradicts the checkpoint, which is {stored.method}."
        yield Objection("quantization", message, {"quantization": None})


def _stored(config: EngineConfig) -> StoredAs | None:
    return config.model.facts.quantization if config.model.facts else None


def _same_format(stored: str, asked: str) -> bool:
    """As gptq and gptq_marlin, or modelopt_fp4 and modelopt. AutoRound writes GPTQ or AWQ."""
    return stored in asked or stored.startswith((asked, "auto-round")) or (stored, asked) == _KIMI_K3


def _kernel_objections(config: EngineConfig) -> Iterator[Objection]:
    stored, gpu = config.facts.quantization, config.gpu
    if not (stored and gpu and config.facts.schemes):
        return
    scheme = max(
        sorted(config.facts.schemes), key=lambda it: _capability_for(stored.method, it, config.version)
    )
    needed, newest_needs = (
        _capability_for(stored.method, scheme, it) for it in (config.version, releases.NEWEST_READ)
    )
    if gpu.compute_capability >= needed:
        return
    kind = "block-FP8" if scheme.fp8 and scheme.block else "FP8" if scheme.fp8 else stored.method
    message = f"{kind} weights need compute capability {needed}"
    has = f"and {gpu.name} has {gpu.compute_capability}."
    if gpu.compute_capability >= newest_needs:
        yield Objection(
            "engineVersion", f"{message} on this vLLM, {has}", {"engine_version": None, "image": None}
        )
    elif not _stored(config):
        yield Objection("quantization", f"{message}, {has}", {"quantization": None})
    else:
        yield Objection(
            "model", f"{message}, {has}", advice="Use a newer GPU, or a 16-bit or GPTQ checkpoint."
        )


def _capability_for(method: str, scheme: Scheme, version: tuple[int, ...]) -> float:
    if scheme.fp8 and scheme.block and version < releases.BLOCK_FP8_ON_AMPERE:
        return 8.9
    if (
        scheme.mxfp4
        or scheme == MXFP8
        or method == "fbgemm_fp8"
        or (scheme.fp8 and version < releases.FP8_ON_TURING)
    ):
        return 8.0
    return 6.0 if method in ("gptq", "bitsandbytes") else 7.5
