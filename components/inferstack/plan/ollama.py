"""Plans one Ollama deployment. What does not fit is refused, as Ollama would quietly use the CPU."""

from collections.abc import Iterable, Iterator

from inferstack import versions
from inferstack.errors import Problem, Refusal, refuse_if_any
from inferstack.plan.conflicts import conflicts
from inferstack.plan.dtypes import dtype_name
from inferstack.plan.engine import EngineBuild
from inferstack.plan.models.facts import ModelFacts
from inferstack.plan.models.layers import StateCache
from inferstack.plan.models.ollama_tags import BITS_PER_WEIGHT, CONVERTED, CONVERTER_READ_AT, tag_of
from inferstack.plan.models.tensors import parameter_count
from inferstack.plan.remedies import alternatives, changed, describe, longest_length, stack_key
from inferstack.plan.request import Request, Sizing
from inferstack.plan.values import DeploymentPlan, Memory, Topology
from inferstack.spec.base import did_you_mean
from inferstack.spec.deployment import Deployment
from inferstack.spec.gpus import Gpu
from inferstack.spec.scalars import GIB
from inferstack.wording import counted

UNSIZED_CONTEXT = 4096

_VLLM_ONLY = (
    "media_domains",
    "image",
    "expert_parallel",
    "kv_cache_dtype",
    "gpu_memory_utilization",
    "max_num_batched_tokens",
    "max_num_seqs",
    "cpu_kv_cache_gib",
    "extra_args",
    "extra_files",
    "trust_remote_code",
    "tool_parser",
    "reasoning_parser",
    "speculative",
    "adapters",
)
_CREATABLE = ("q4_K_M", "q4_K_S", "q8_0")
_DTYPES = ("auto", "float16", "half", "bfloat16", "float32")
_CACHE_BYTES = {"f16": 2.0, "q8_0": 34 / 32, "q4_0": 18 / 32}
_BATCH_TOKENS = 512
_RESERVED_GIB = 0.8
"""The CUDA context, and the floor that Ollama keeps free on each card."""


def respelled(spec: Deployment) -> Deployment:
    return changed(spec, {"dtype": dtype_name(spec.dtype)})


def check_settings(spec: Deployment, engine: EngineBuild, gpu: Gpu | None, path: str) -> Iterator[Problem]:
    for field in _VLLM_ONLY:
        usual = Deployment.model_fields[field].get_default(call_default_factory=True)
        if field in spec.model_fields_set and getattr(spec, field) != usual:
            yield Problem(
                f"{path}.{stack_key(field)}", "is for vLLM, and the engine is Ollama.", "Remove it."
            )
    for field in ("tensor_parallel_size", "pipeline_parallel_size", "data_parallel_size"):
        if (getattr(spec, field) or 1) > 1:
            message = "is for vLLM. Ollama runs on one node, over as many of its GPUs as it needs."
            yield Problem(f"{path}.{stack_key(field)}", message, "Remove it.")
    if spec.task == "rerank":
        yield Problem(f"{path}.task", "rerank is for vLLM, and the engine is Ollama.", "Remove engine.")
    if spec.launcher == "ray":
        yield Problem(f"{path}.launcher", "ray is for vLLM, and the engine is Ollama.", "Remove it.")
    if spec.dtype not in _DTYPES:
        yield Problem(
            f"{path}.dtype", f"{spec.dtype[:40]!r} is not one of Ollama's.", did_you_mean(spec.dtype, _DTYPES)
        )
    if spec.quantization and spec.quantization.lower() not in BITS_PER_WEIGHT:
        message = f"{spec.quantization[:40]!r} is not one of Ollama's."
        yield Problem(f"{path}.quantization", message, f"Use {', '.join(_CREATABLE)}, or remove it.")
    if "num_ctx" in spec.ollama.parameters:
        yield Problem(
            f"{path}.ollama.parameters.num_ctx", "would contradict the plan.", "Set maxModelLen instead."
        )
    yield from conflicts(changed(spec, {"extra_args": None}), gpu is not None, path)


def size(request: Request) -> Sizing:
    spec, facts, gpu, path = request.spec, request.model.facts, request.gpu, request.path
    if request.model.source.kind != "ollama" and request.engine.key >= versions.OLLAMA_WITHOUT_CONVERTER:
        message = f"Ollama {request.engine.version} cannot be relied on to import {spec.model}."
        fix = f"Use {versions.OLLAMA}, or name one of Ollama's own tags as the model."
        raise Refusal(Problem(f"{path}.engineVersion", message, fix))
    refuse_if_any(_import_problems(request))
    if not facts or facts.unknown_cache or not facts.caches:
        reason = request.model.unsized_because or (facts and facts.unknown_cache) or "it is an encoder"
        length = spec.max_model_len or UNSIZED_CONTEXT
        warning = f"model: cannot be sized: {reason}. It gets a context of {length} tokens"
        cards = request.pool.gpus_per_node
        return Sizing(
            _topology(spec, cards), None, length, (warning + (" and a whole node." if gpu else "."),)
        )
    length = spec.max_model_len or facts.context_limit
    if length > facts.context_limit:
        message = f"{length} is over the model's limit of {facts.context_limit} tokens."
        shorter = {"max_model_len": facts.context_limit}
        fix = _fixes(request, facts, changed(spec, shorter), facts.context_limit + 1) if gpu else ""
        raise Refusal(Problem(f"{path}.maxModelLen", message, fix or alternatives([describe(spec, shorter)])))
    cards = 0
    if gpu:
        locked = request.locked
        cards = locked.pipeline_parallel_size if locked else _cards_needed(request, facts, spec, length)
        if not cards:
            raise Refusal(_falls_back(request, facts, length))
    return Sizing(_topology(spec, cards), _memory(request, facts, spec, length, cards or 1), length)


def _import_problems(request: Request) -> Iterator[Problem]:
    """Ollama would say so only after the download."""
    source, name = request.model.source, request.model.architecture
    if source.kind == "ollama":
        return
    where = f"{request.path}.model"
    if source.kind == "hub" and source.location.lower().endswith("gguf"):
        message = f"{source.location} holds GGUF files, and a Hub model is imported from safetensors."
        yield Problem(where, message, f"Write hf.co/{source.location}, and Ollama pulls it itself.")
    elif name and not CONVERTED.fullmatch(name) and request.engine.key[:2] <= CONVERTER_READ_AT:
        tag = tag_of(source.location)
        example = ", such as all-minilm" * ("Bert" in name)
        fix = f"Set model {tag}." if tag else f"Name one of Ollama's own tags{example}, or set engine vllm."
        yield Problem(where, f"Ollama {request.engine.version} cannot import a {name}.", fix)


def mismatched_contexts(plans: Iterable[DeploymentPlan]) -> Iterator[Problem]:
    """Ollama cuts a long prompt short without an error, so the backends of one name must agree."""
    first: dict[str, DeploymentPlan] = {}
    for plan in plans:
        if plan.spec.engine == "ollama":
            other = first.setdefault(plan.served_name, plan)
            if other.max_model_len != plan.max_model_len:
                yield Problem(
                    f"{plan.path}.maxModelLen",
                    f"is {plan.max_model_len}, but {other.name} serves {plan.served_name!r} with "
                    f"{other.max_model_len}, so an answer would depend on the backend.",
                    f"Set maxModelLen {min(plan.max_model_len or 0, other.max_model_len or 0)} on both.",
                )


def _topology(spec: Deployment, cards: int) -> Topology:
    """Ollama splits a model by layers, so each card is a stage."""
    return Topology(1, max(cards, 1), 1, cards, spec.replicas, "native")


def _memory(request: Request, facts: ModelFacts, spec: Deployment, length: int, cards: int) -> Memory:
    source, slots = request.model.source, spec.min_concurrency
    bits = BITS_PER_WEIGHT.get((spec.quantization or "").lower(), 32 if spec.dtype == "float32" else 16)
    weights = source.checkpoint_bytes if source.kind == "ollama" and not spec.quantization else None
    caches = [cache for layer in facts.layers for cache in layer.caches]
    states = sum(cache.state.size for cache in caches if isinstance(cache, StateCache))
    values = sum(
        cache.values.size * (min(cache.window + _BATCH_TOKENS, length) if cache.window else length)
        for cache in caches
        if not isinstance(cache, StateCache)
    )
    flash = spec.env.get("OLLAMA_FLASH_ATTENTION", "").lower() in ("1", "true")
    value_bytes = _CACHE_BYTES.get(spec.env.get("OLLAMA_KV_CACHE_TYPE", ""), 2) if flash else 2
    # Every card holds a batch's attention scores in float32, unless flash attention avoids them.
    scores = length * slots * (1 if flash else 1 + facts.heads)
    scratch = 4 * _BATCH_TOKENS * max(scores + 4 * facts.hidden, facts.hidden + facts.vocabulary)
    return Memory(
        weights_gib=(weights or parameter_count(facts) * bits / 8) / cards / GIB,
        overhead_gib=scratch / GIB + (_RESERVED_GIB if request.gpu else 0),
        kv_cache_gib=slots * (values * value_bytes + 4 * states) / cards / GIB,
        kv_cache_tokens=length * slots,
        max_concurrency=slots,
    )


def _total_gib(memory: Memory) -> float:
    return memory.weights_gib + memory.overhead_gib + memory.kv_cache_gib


def _cards_needed(request: Request, facts: ModelFacts, spec: Deployment, length: int) -> int:
    """0 where a whole node is too little."""
    for cards in range(1, request.pool.gpus_per_node + 1):
        if request.gpu and _total_gib(_memory(request, facts, spec, length, cards)) <= request.gpu.memory_gib:
            return cards
    return 0


def _falls_back(request: Request, facts: ModelFacts, length: int) -> Problem:
    spec, cards, gpu = request.spec, request.pool.gpus_per_node, request.gpu
    assert gpu
    memory, slots = _memory(request, facts, spec, length, cards), counted(spec.min_concurrency, "slot")
    return Problem(
        request.path,
        f"weights ({memory.weights_gib * cards:.1f} GiB), {length:,} tokens x {slots} "
        f"({memory.kv_cache_gib * cards:.1f} GiB) and working memory need "
        f"{_total_gib(memory) * cards:.1f} GiB, and {cards} x {gpu.name} has "
        f"{gpu.memory_gib * cards:.1f} GiB. Ollama would fall back to the CPU unannounced.",
        _fixes(request, facts, spec, length)
        or "Use a smaller or quantized model, or a target with gpu: none.",
    )


def _fixes(request: Request, facts: ModelFacts, spec: Deployment, below: int) -> str:
    def fits(other: Deployment, length: int) -> bool:
        return _cards_needed(request, facts, other, length) > 0

    fixes = []
    if length := longest_length(below, lambda length: fits(spec, length)):
        fixes.append(f"set maxModelLen {length}")
    if (
        request.spec.min_concurrency > 1
        and spec is request.spec
        and fits(changed(spec, {"min_concurrency": 1}), below)
    ):
        fixes.append("set minConcurrency 1")
    return alternatives(fixes)
