"""Reads format 1 as format 2, filling in what the release that wrote it did.

Its figures and digests are history. They stay as they are when today's defaults and planner change.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from inferstack.errors import Refusal
from inferstack.plan.deployment import in_engine_spelling
from inferstack.plan.flags import read_flags
from inferstack.plan.lock.old_figures import (
    MODULES_OF_PART,
    OldFigures,
    equivalent_config,
    figures_in_digest,
    parameters_in,
    was_in_catalogue,
)
from inferstack.plan.lock.settings import digest, given_settings, omitted_settings, weights_name
from inferstack.plan.lock.values import FORMAT, ByteCount, Commit, Image, Lock, LockedDeployment, LockedModel
from inferstack.plan.models.config_json import SIDE_KEY
from inferstack.plan.models.facts import ModelFacts
from inferstack.plan.models.finder import ModelFinder, lock_key
from inferstack.plan.models.model import Model, from_config
from inferstack.plan.models.source import model_reference
from inferstack.plan.remedies import stack_key
from inferstack.plan.values import Defaults, Launcher, ModelSource
from inferstack.plan.vllm.search import layout_on_nodes
from inferstack.spec.base import Spec
from inferstack.spec.deployment import Deployment
from inferstack.spec.gpus import Gpu, resolve_gpu
from inferstack.spec.scalars import GIB, Positive, Version, version_key
from inferstack.spec.stack import AnyTarget, Stack
from inferstack.spec.target import CustomGpu

# The settings in each digest, with the defaults that a digest leaves out.
_IN_ENGINE_DIGEST: dict[str, object] = {"engine": "vllm", "engine_version": None, "image": None}
_IN_LAYOUT_DIGEST: dict[str, object] = {
    **_IN_ENGINE_DIGEST,
    **dict.fromkeys(("model", "revision", "model_config_file", "max_model_len", "extra_args", "env")),
    **dict.fromkeys(("tensor_parallel_size", "pipeline_parallel_size", "quantization")),
    **dict.fromkeys(("gpu_memory_utilization", "max_num_batched_tokens", "max_num_seqs")),
    **dict.fromkeys(("launcher", "dtype", "kv_cache_dtype"), "auto"),
    **dict.fromkeys(("min_concurrency", "cpu_kv_cache_gib"), 1),
    "expert_parallel": False,
}
_IN_NO_DIGEST = {"startup_timeout_seconds": None, "drain_seconds": 120, "hang_timeout_seconds": 300}
# What that release did for the keys that it did not have.
_NO_KEY_THEN = {"tool_parser": "none", "reasoning_parser": "none", "trust_remote_code": False}
# The cards whose label was not just NVIDIA- and their name.
_PRODUCTS = {
    "T4": ["Tesla-T4"],
    **{f"V100-{gb}GB": [f"Tesla-V100-PCIE-{gb}GB", f"Tesla-V100-SXM2-{gb}GB"] for gb in (16, 32)},
    "A100-40GB": ["NVIDIA-A100-PCIE-40GB", "NVIDIA-A100-SXM4-40GB"],
    **{
        f"{card}-{gb}GB": [f"NVIDIA-{card}-{gb}GB-PCIe", f"NVIDIA-{card}-SXM4-{gb}GB"]
        for card, gb in (("A100", 80), ("A800", 40), ("A800", 80))
    },
    "H100-80GB": ["NVIDIA-H100-80GB-HBM3", "NVIDIA-H100-PCIe"],
    "H200": ["NVIDIA-H200", "NVIDIA-H200-NVL"],
    **{f"RTX-{number}": [f"NVIDIA-GeForce-RTX-{number}"] for number in (3090, 4090, 5090)},
}


class _OldModel(Spec):
    commit: Commit | None = None
    gated: bool = False
    checkpoint_bytes: ByteCount | None = None
    facts: OldFigures | None = None
    unsized_because: str = ""


class _OldDeployment(Spec):
    engine_settings: str
    engine_version: Version
    image: Image
    layout_settings: str
    tensor_parallel_size: Positive
    pipeline_parallel_size: Positive
    launcher: Launcher


class FormatOne(Spec):
    version: Literal[1]
    models: dict[str, _OldModel] = Field(default_factory=dict)
    deployments: dict[str, _OldDeployment] = Field(default_factory=dict)


@dataclass(frozen=True)
class Wanted:
    """A deployment of the stack. Format 1 has only digests of its settings, so they come from here."""

    name: str
    spec: Deployment
    target: AnyTarget
    gpu: Gpu | None
    reference: ModelSource
    own_model: Model | None
    """Where its figures are not the lock's: they come from a file of the user's, or from its name."""


def migrate(old: FormatOne, stack: Stack, directory: Path) -> Lock:
    deployments = {}
    for each in _wanted(stack, directory):
        identity = each.spec.identity(each.name)
        if identity in old.deployments:
            model = old.models.get(lock_key(each.reference)) or _OldModel()
            deployments[identity] = _deployment(old.deployments[identity], model, each)
    models = {key: _model(model) for key, model in old.models.items()}
    return Lock(version=FORMAT, models=models, deployments=deployments)


def _wanted(stack: Stack, directory: Path) -> Iterator[Wanted]:
    """It never asks the Hub. A deployment that is refused here is refused by the planner too."""
    finder = ModelFinder(directory, {})
    for name, written in stack.deployments.items():
        target_name = written.target or next(iter(stack.targets), "")
        with suppress(Refusal):
            if target := stack.targets.get(target_name):
                spec = in_engine_spelling(written)
                reference = model_reference(spec, directory, name)
                own = finder.find(spec, name) if spec.model_config_file or reference.kind != "hub" else None
                yield Wanted(name, spec, target, resolve_gpu(target.gpu), reference, own)


def _model(old: _OldModel) -> LockedModel:
    return LockedModel(
        commit=old.commit,
        gated=old.gated,
        checkpoint_bytes=old.checkpoint_bytes,
        parameters=parameters_in(old.facts) if old.facts else None,
        config=equivalent_config(old.facts) if old.facts else {} if old.unsized_because else None,
    )


def _deployment(old: _OldDeployment, model: _OldModel, wanted: Wanted) -> LockedDeployment:
    spec, gpu, own = wanted.spec, wanted.gpu, wanted.own_model
    values = _IN_LAYOUT_DIGEST | _IN_NO_DIGEST
    values |= {field: value for field, value in spec if field in spec.model_fields_set and field in values}
    given = given_settings(wanted.name, spec, wanted.target, gpu, own.config_digest if own else None)
    # A key that is new was written since, and so is an edit.
    given = {
        key: value
        for key, value in given.items()
        if key not in (*map(stack_key, _NO_KEY_THEN), "speculative")
    }

    figures = None
    if own and wanted.reference.kind == "pvc" and not (own.config or was_in_catalogue(wanted.reference)):
        own = _as_unsized(own)
    if own and (spec.model_config_file or wanted.reference.kind == "folder"):
        if old.layout_settings == _layout_digest(values, wanted, None):
            own = _as_unsized(own)
        else:
            own, figures = _as_it_was_read(own), figures_in_digest(own)
    up_to_date = old.layout_settings == _layout_digest(values, wanted, figures)
    if not up_to_date:  # with these and its weights left out, it reads as edited
        same_build = old.engine_settings == _digest(values, _IN_ENGINE_DIGEST, gpu and gpu.amd)
        kept = ("engine", "engineVersion", "image", "gpuVendor") if same_build else ()
        given = {key: value for key, value in given.items() if key in kept}

    facts = own.facts if own else model.facts
    size = model.checkpoint_bytes or (own.source.checkpoint_bytes if own else None) or 0
    values["max_model_len"] = values["max_model_len"] or _longest_request(facts, spec, old.engine_version)
    values["startup_timeout_seconds"] = values["startup_timeout_seconds"] or _startup_seconds(size)
    node_size = (wanted.target.gpus_per_node or 1) if gpu else 0
    layout = layout_on_nodes(old.tensor_parallel_size, old.pipeline_parallel_size, node_size)
    source = replace(wanted.reference, revision=model.commit or wanted.reference.revision)
    return LockedDeployment(
        weights=weights_name(spec.model, source) if up_to_date else "",
        weights_bytes=size or None,
        engine_version=old.engine_version,
        image=old.image,
        tensor_parallel_size=layout.tp,
        pipeline_parallel_size=layout.pp,
        nodes=layout.nodes,
        launcher=old.launcher,
        given=given,
        omitted=omitted_settings(values | _NO_KEY_THEN, given) if up_to_date else {},
        defaults=_defaults(old, wanted, values, layout.gpus_per_node, size / layout.nodes),
    )


def _as_unsized(model: Model) -> Model:
    """A digest with no figures says that the file could not be sized then, whatever can be done today."""
    size = model.source.checkpoint_bytes
    return Model(
        replace(model.source, checkpoint_bytes=None if size == model.checkpoint_estimate else size), None
    )


def _as_it_was_read(model: Model) -> Model:
    """That release did not read `hf_quant_config.json`, and took FBGEMM to leave all attention whole."""
    config = {key: it for key, it in (model.config or {}).items() if key != SIDE_KEY}
    described = config.get("quantization_config")
    if isinstance(described, dict) and described.get("quant_method") == "fbgemm_fp8":
        config["quantization_config"] = described | {"ignore": [MODULES_OF_PART["attention"]]}
    if not config or config == model.config:
        return model
    plain = from_config(model.source, config)
    size = model.source.checkpoint_bytes
    size = plain.checkpoint_estimate if size == model.checkpoint_estimate else size
    return replace(plain, source=replace(model.source, checkpoint_bytes=size))


def _digest(values: Mapping[str, object], defaults: Mapping[str, object], *more: object) -> str:
    written = {
        field: values[field] for field in defaults if values[field] and values[field] != defaults[field]
    }
    return digest([written, *more])


def _layout_digest(values: Mapping[str, object], wanted: Wanted, figures: object) -> str:
    card: object = wanted.gpu and wanted.gpu.name
    if isinstance(wanted.target.gpu, CustomGpu):
        card = wanted.target.gpu.model_dump(include={"memory_gib", "compute_capability", "resource_name"})
    return _digest(values, _IN_LAYOUT_DIGEST, card, wanted.target.gpus_per_node, figures)


def _longest_request(facts: OldFigures | ModelFacts | None, spec: Deployment, version: str) -> int | None:
    if spec.engine == "ollama":
        return facts.context_limit if facts else 4096
    if not facts or facts.default_context:
        return facts.default_context if facts else None
    scaled_by_yarn = facts.unscaled_limit and version_key(version) < (0, 30)
    limit = facts.context_limit if scaled_by_yarn else facts.unscaled_limit or facts.context_limit
    no_windows = any(flag.name == "--disable-sliding-window" for flag in read_flags(spec.extra_args))
    if facts.window and no_windows and not (facts.window.chunked or scaled_by_yarn):
        return min(limit, facts.window.tokens)
    return limit


def _startup_seconds(weights_bytes: int) -> int:
    return 900 + math.ceil(weights_bytes // 2**27 / 300) * 300


def _defaults(
    old: _OldDeployment, wanted: Wanted, values: Mapping[str, Any], gpus: int, bytes_on_node: float
) -> Defaults:
    gpu, tp, ollama = wanted.gpu, old.tensor_parallel_size, values["engine"] == "ollama"
    if ollama:
        env = ["OLLAMA_NO_CLOUD=1", "OLLAMA_KEEP_ALIVE=-1", "OLLAMA_MAX_LOADED_MODELS=1", "OLLAMA_NOPRUNE=1"]
        env += ["OLLAMA_NUM_PARALLEL={min_concurrency}", "OLLAMA_CONTEXT_LENGTH={max_model_len}"]
        env += ["OLLAMA_LOAD_TIMEOUT={startup_timeout_seconds}s"]
    else:
        env = ["VLLM_NO_USAGE_STATS=1", "RAY_USAGE_STATS_ENABLED=0", "DO_NOT_TRACK=1", "HF_HUB_OFFLINE=1"]
        env += ["VLLM_HTTP_TIMEOUT_KEEP_ALIVE=75", "VLLM_ENGINE_READY_TIMEOUT_S={startup_timeout_seconds}"]
        env += (
            [] if gpu else ["VLLM_CPU_OMP_THREADS_BIND=nobind", "VLLM_CPU_KVCACHE_SPACE={cpu_kv_cache_gib}"]
        )
    labels = {}
    selected = getattr(wanted.target, "node_selector", None)
    if gpu and not selected and gpu.name != "MI300X" and not isinstance(wanted.target.gpu, CustomGpu):
        labels["nvidia.com/gpu.product"] = tuple(_PRODUCTS.get(gpu.name, [f"NVIDIA-{gpu.name}"]))
    logs_prompts = not ollama and version_key(old.engine_version) < (0, 10, 1)
    cpu_memory = math.ceil(bytes_on_node / GIB) + tp * (1 + values["cpu_kv_cache_gib"])
    return Defaults(
        env=tuple(variable.format_map(values) for variable in env),
        flags=("--disable-log-requests",) if logs_prompts else (),
        node_labels=labels,
        cpus=2 + gpus if gpus else tp,
        memory_gib=4 + 6 * gpus if gpus else cpu_memory,
        shared_memory_gib=max(1, 2 * gpus),
        python_version="3.12.15",
        ray_version="2.61.0",
    )
