"""Tells what a model is for, from its files and the deployment's own words."""

import re
from dataclasses import replace

from inferstack.errors import Problem, Refusal
from inferstack.plan.flags import read_flags
from inferstack.plan.models.config_json import LENGTH_KEY, POOLING_KEY
from inferstack.plan.models.model import Model
from inferstack.plan.remedies import stack_key
from inferstack.plan.vllm.tables import VllmRelease
from inferstack.spec.deployment import Deployment
from inferstack.tasks import Task

# By architecture. The first match decides.
_USES = (
    (
        "speech",
        r".*(Whisper|ASR|Asr|Wav2Vec2|ForCTC|TTS|Moonshine|ForTextTo|SpeechSeq2Seq|Voxtral(Realtime|Streaming)).*",
    ),
    ("classification", r".*For(Token|Image|Audio)Classification|.*ForQuestionAnswering"),
    ("images", r"(ViT|Dinov\d|Swin|ResNet|ConvNext)\w*Model"),
    ("rewards", r".*RewardModel"),
    ("late interaction", r"(HF_|Ops)?Col[A-Z].*|.*ForRetrieval"),
    ("rerank", r".*For(SequenceClassification|Ranking)"),
    ("embed", r".*(ForMaskedLM|EmbeddingModel|BidirectionalModel)|(CLIP|Siglip2?)Model"),
    (
        "embed",
        r"(Llama|Mistral|Qwen[23]|Gemma[23](Text)?|Phi3|Gte(New)?|New|\w*(Bert|BERT|Roberta|MPNet)\w*)Model",
    ),
)
_GROUPS = ("embed", "rerank", "classification", "rewards", "late interaction")
"""Of vLLM's registry."""
_TASKS: dict[str, Task] = {"generate": "generate", "embed": "embed", "rerank": "rerank"}
_BY_FLAGS: dict[str, Task] = {"embed": "embed", "embedding": "embed", "score": "rerank", "classify": "rerank"}
_EMBEDDING_TAG = re.compile(r"embed|minilm|(^|/)bge-|paraphrase-", re.IGNORECASE)
_CHOOSERS = ("--runner", "--task", "--convert")


def choose_task(spec: Deployment, model: Model, release: VllmRelease, path: str) -> Task:
    """Refuses what we do not serve, and a task that the model cannot do."""
    use, flags = _use(spec, model, release), {flag.name: flag.value for flag in read_flags(spec.extra_args)}
    if use and use not in _TASKS:
        message = f"{model.architecture or spec.model} is a model for {use}."
        raise Refusal(
            Problem(f"{path}.model", message, "The tasks that are served are generate, embed and rerank.")
        )
    asked = _BY_FLAGS.get(flags.get("--convert") or flags.get("--task") or "")
    if not asked and flags.get("--runner") == "pooling":
        asked = "rerank" if "rerank" in (use, spec.task) else "embed"
    if spec.task and asked not in (None, spec.task):
        raise Refusal(
            Problem(f"{path}.task", f"is {spec.task}, and extraArgs says {asked}.", "Keep one of the two.")
        )
    task = spec.task or asked or _TASKS[use or "generate"]
    for key in ("speculative", "tool_parser", "reasoning_parser") if task != "generate" else ():
        if key in spec.model_fields_set and getattr(spec, key) not in ({}, "none"):
            message = f"is for a model that generates, and the task is {task}."
            raise Refusal(Problem(f"{path}.{stack_key(key)}", message, "Remove it."))
    has_head = use == "generate" or "ForCausalLM" in model.architecture
    if (task == "generate" and use and not has_head) or (task == "embed" and use == "rerank"):
        raise Refusal(Problem(f"{path}.task", f"is {task}, and this model is for {use}.", "Remove it."))
    if task == "rerank" and use == "generate" and "classify" not in map(flags.get, _CHOOSERS):
        fix = "Use a copy that was converted to a sequence classifier, or its --hf-overrides in extraArgs."
        raise Refusal(Problem(f"{path}.task", "is rerank, and this model has no head that scores.", fix))
    return task


def as_pooling(model: Model) -> Model:
    """vLLM builds no head for it, and holds it to its own length."""
    if not model.facts:
        return model
    length = (model.read or {}).get(LENGTH_KEY)
    facts = replace(model.facts, head=None)
    if isinstance(length, int) and length > 0:
        facts = replace(facts, context_limit=length, unscaled_limit=None, default_context=None)
    return replace(model, facts=facts)


def task_flags(spec: Deployment, task: Task, release: VllmRelease) -> tuple[str, ...]:
    """vLLM would guess from the same files, but not from `task`."""
    chosen = any(flag.name in _CHOOSERS for flag in read_flags(spec.extra_args))
    if spec.engine != "vllm" or chosen or not (spec.task or task != "generate"):
        return ()
    if release.has("flags", "--runner"):
        return "--runner", "generate" if task == "generate" else "pooling"
    return "--task", {"rerank": "score"}.get(task, task)


def _use(spec: Deployment, model: Model, release: VllmRelease) -> str | None:
    """None where nothing is known of the model."""
    if model.source.kind == "ollama":
        return "embed" if _EMBEDDING_TAG.search(model.source.location) and spec.task != "generate" else None
    overrides = " ".join(flag.value for flag in read_flags(spec.extra_args) if flag.name == "--hf-overrides")
    if "ForSequenceClassification" in overrides:
        return "rerank"
    config = model.read or {}
    use = next((use for use, pattern in _USES if re.fullmatch(pattern, model.architecture)), None)
    groups = release.entries("architectures", model.architecture)
    if not use and "generate" not in groups:
        use = next((group for group in _GROUPS if group in groups), None)
    # Where a config names no labels, transformers gives a classifier two.
    if use == "rerank" and config.get("num_labels", 2 if "Classification" in model.architecture else 1) != 1:
        return "classification"
    if not use and (config.get(POOLING_KEY) or (model.facts and not model.facts.caches)):
        return "embed"
    return use or ("generate" if model.architecture or model.facts else None)
