"""Features that a model lacks, or that this vLLM or this card lacks for it."""

import re
from collections.abc import Iterator

from inferstack import versions
from inferstack.plan.flags import read_flags
from inferstack.plan.models.model import Model
from inferstack.plan.vllm import releases, remote_code
from inferstack.plan.vllm.engine_config import EngineConfig
from inferstack.plan.vllm.objection import Objection
from inferstack.plan.vllm.tables import VllmRelease
from inferstack.spec.deployment import Deployment

_SPARSE_CAPABILITY = 9.0
_TRITON_FP8_CAPABILITY = 8.9
_WIDEST_FLASH_HEAD = 2 * 256
_CONTEXT_PARALLEL = "--decode-context-parallel-size"


def release_objections(spec: Deployment, model: Model, release: VllmRelease) -> Iterator[Objection]:
    """What the tables say against a model. Where they are not sure of the build, each is a warning."""
    name, vllm = model.architecture, f"vLLM {release.version}"
    flags = {flag.name: flag.value for flag in read_flags(spec.extra_args)}
    own_class = flags.get("--model-impl") != "transformers" and "architectures" not in flags.get(
        "--hf-overrides", ""
    )
    if name and own_class and not release.has("architectures", name):
        if (first := release.came_in("architectures", name)) and not release.is_before_the_tables:
            newer = (
                None
                if VllmRelease(versions.VLLM).has("architectures", name) and spec.engine_version
                else first
            )
            change = {"engine_version": newer, "image": None}
            yield Objection("engineVersion", f"{vllm} does not have {name}. It came in {first}.", change)
        elif release.has("removedArchitectures", name) and not _has_a_fallback(model):
            message = f"{vllm} no longer has {name}. {release.history('architectures', name)}".strip()
            yield Objection("engineVersion", message, advice="Use that version, or another model.")
    elif name and own_class and "--enable-lora" in flags and not release.has("architectures", name, "lora"):
        message = f"{vllm} has no LoRA for {name}. {release.history('architectures', name, 'lora')}".strip()
        yield Objection("extraArgs", message, advice="Remove --enable-lora.")
    stored = model.facts.quantization if model.facts else None
    # AutoRound's checkpoints outlived its name: vLLM reads them as another method.
    method = stored.method if stored and stored.method != "auto-round" else ""
    if not release.has("quantizations", method) and (history := release.history("quantizations", method)):
        message = f"{vllm} cannot load {method} weights. {history}"
        yield Objection("engineVersion", message, advice="Use such a version, or another checkpoint.")
    if not remote_code.is_trusted(spec) and (part := remote_code.needed_part(model, release)):
        message = (
            f"is false, and this model's {part} loads only with the code in its repository "
            f"({remote_code.FLAG}). Allow that only if you trust the repository, and lock its commit."
        )
        yield Objection("trustRemoteCode", message, {"trust_remote_code": True})


def _has_a_fallback(model: Model) -> bool:
    """vLLM may run what it has dropped through transformers, if that has the class."""
    return remote_code.transformers_has(str((model.read or {}).get("model_type")))


def release_warnings(spec: Deployment, model: Model, release: VllmRelease) -> Iterator[str]:
    raised, name = list(release_objections(spec, model, release)), model.architecture
    yield from (f"{it.key}: {it.message}" for it in raised if not release.is_sure)
    # vLLM makes an embedder or a classifier of any model that generates.
    classes = (name, re.sub("(ForSequenceClassification|Model)$", "ForCausalLM", name))
    is_known = release.is_before_the_tables or any(release.has("architectures", it) for it in classes)
    if name and not raised and not is_known:
        lacks = f"model: vLLM {release.version} has no class of its own for {name}, so it may not load."
        yield f"{lacks} {release.history('architectures', name)}".strip()
    if remote_code.own_classes(model) and not remote_code.is_trusted(spec) and not raised:
        yield (
            "trustRemoteCode: the model's repository has code of its own. If vLLM asks for "
            f"{remote_code.FLAG} as it starts, and you trust that code, set this key."
        )


def feature_objections(config: EngineConfig) -> Iterator[Objection]:
    if config.release.is_sure:
        yield from release_objections(config.spec, config.model, config.release)
    yield from _cache_objections(config)
    yield from _batch_objections(config)
    yield from _speculation_objections(config)
    yield from _context_parallel_objections(config)


def _cache_objections(config: EngineConfig) -> Iterator[Objection]:
    facts, gpu, dtype = config.facts, config.gpu, config.spec.kv_cache_dtype
    if not gpu:
        if "sparse" in facts.cache_forms and config.release.stock:
            yield Objection(
                "model", "vLLM has no sparse attention for CPUs.", advice="Use a target with GPUs."
            )
        return
    has = f"and {gpu.name} has {gpu.compute_capability}."
    stock_nvidia = config.release.stock and not gpu.amd
    if (
        facts.cache_forms & {"sparse", "compressed"}
        and stock_nvidia
        and gpu.compute_capability < _SPARSE_CAPABILITY
    ):
        message = f"its sparse attention needs compute capability {_SPARSE_CAPABILITY}, {has}"
        yield Objection("model", message, advice="Use a Hopper or Blackwell card.")
    if (
        "compressed" in facts.cache_forms
        and not dtype.startswith(("auto", "fp8"))
        and gpu.compute_capability < 10
    ):
        yield Objection(
            "kvCacheDtype", f"{dtype} is not FP8, this model's only cache.", {"kv_cache_dtype": "fp8"}
        )
    wide = any(it.values.size > _WIDEST_FLASH_HEAD * it.values.pieces > 0 for it in facts.token_caches)
    if (
        wide
        and dtype in ("fp8", "fp8_e4m3")
        and stock_nvidia
        and gpu.compute_capability < _TRITON_FP8_CAPABILITY
    ):
        message = f"{dtype} with heads this wide needs compute capability {_TRITON_FP8_CAPABILITY}, {has}"
        yield Objection("kvCacheDtype", message, {"kv_cache_dtype": None})
    if dtype.startswith("nvfp4") and stock_nvidia and gpu.compute_capability < 10:
        yield Objection(
            "kvCacheDtype", f"{dtype} needs compute capability 10.0, {has}", {"kv_cache_dtype": None}
        )
    stored = config.model.facts.quantization if config.model.facts else None
    if (
        dtype == "fp8_e5m2"
        and stored
        and (stored.fp8_cache or stored.method in ("fp8", "modelopt", "modelopt_fp4"))
    ):
        yield Objection(
            "kvCacheDtype", "fp8_e5m2 cannot be used with an FP8 checkpoint.", {"kv_cache_dtype": "fp8"}
        )
    given, step = config.options.block_tokens, config.required_block_tokens
    if given and step and given % step:
        message = (
            f"--block-size {given} is not a multiple of the {step} tokens that this model's attention takes."
        )
        yield Objection("extraArgs", message, advice="Remove it.")


def _batch_objections(config: EngineConfig) -> Iterator[Objection]:
    tokens, options = config.options.batched_tokens, config.options
    least, why = config.whole_item_tokens, "of one image or video, which a step must hold whole"
    if (options.chunked_prefill is False or not config.facts.caches) and config.length > least:
        least, why = config.length, "of maxModelLen, which a step must hold without chunked prefill"
    if tokens and tokens < least:
        by_key = {} if "--max-num-batched-tokens" in options.flags else {"max_num_batched_tokens": least}
        message = f"{tokens} is less than the {least} tokens {why}."
        yield Objection("maxNumBatchedTokens", message, by_key, f"Raise it to {least} or more.")


def _speculation_objections(config: EngineConfig) -> Iterator[Objection]:
    asked, facts = config.options.speculation, config.facts
    if not asked:
        return
    change: dict[str, object] = {"speculative": None} if asked.key == "speculative" else {}
    # Some configs do not count the draft layers that their checkpoints have.
    may_have_them = facts.doubt or facts.model_type == "qwen3_next"
    if asked.uses_own_layers and not facts.draft_layers and not may_have_them:
        message = f"{asked.method} needs multi-token prediction layers, and this model has none."
        yield Objection(asked.key, message, change, "Remove --speculative-config, or name a draft model.")
    draft = config.draft.facts if config.draft else None
    if draft and config.draft_is_whole_model and draft.vocabulary != facts.vocabulary:
        message = (
            f"its draft has a vocabulary of {draft.vocabulary}, and the model one of {facts.vocabulary}."
        )
        yield Objection(asked.key, message, advice="Name a draft model with the same vocabulary.")


def _context_parallel_objections(config: EngineConfig) -> Iterator[Objection]:
    size, facts = config.options.context_parallel, config.facts
    if size == 1:
        return
    advice = f"Remove {_CONTEXT_PARALLEL}."
    by_heads = [it for it in facts.token_caches if it.form == "heads"]
    if any(it.window and not it.chunked for it in by_heads) and config.version < releases.MEASURED_CACHE:
        yield Objection(
            "extraArgs", f"{_CONTEXT_PARALLEL} does not work with sliding windows.", advice=advice
        )
    elif by_heads and (queries := facts.heads // by_heads[0].values.pieces) % size:
        message = f"{_CONTEXT_PARALLEL} {size} does not divide the {queries} query heads of each KV head."
        yield Objection("extraArgs", message, advice=advice)
