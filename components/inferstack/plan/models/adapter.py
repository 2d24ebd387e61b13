"""Reads what a LoRA adapter's files say of it."""

import contextlib
import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from inferstack.errors import Problem, Refusal
from inferstack.plan.models.checkpoint import shapes_in
from inferstack.plan.models.source import model_reference
from inferstack.plan.values import ModelSource
from inferstack.spec.deployment import Deployment
from inferstack.spec.documents import read_json

CONFIG_FILE, WEIGHTS_FILE = "adapter_config.json", "adapter_model.safetensors"
SHAPES_KEY = "shapes"
"""Added to the config: those of the tensors of its last layer, by name."""
UNSUPPORTED = ("lora_bias", "alora_invocation_tokens", "layer_replication", "use_bdlora", "use_qalora")
"""vLLM refuses each, or in older versions ignores it and answers wrongly."""
_KEPT = (
    *("peft_type", "r", "rank_pattern", "use_dora", "modules_to_save", "bias", "base_model_name_or_path"),
    *("init_lora_weights", *UNSUPPORTED),
)
_LAYER = re.compile(r"\.(?:layers?|h)\.(\d{1,6})\.")
_IN_A_TOWER = re.compile("vision|visual|audio")


@contextlib.contextmanager
def at_adapter(path: str) -> Iterator[None]:
    """What reads a model blames keys that an adapter does not have."""
    try:
        yield
    except Refusal as refusal:
        own = (
            replace(p, path=path, fix=p.fix.partition(" Or give modelConfig")[0]) for p in refusal.problems
        )
        raise Refusal(*own) from None


def adapter_reference(written: str, spec: Deployment, directory: Path, path: str) -> ModelSource:
    with at_adapter(path):
        if os.path.isfile(directory / written.strip() / CONFIG_FILE):
            return ModelSource("folder", os.path.abspath(directory / written.strip()))
        return model_reference(Deployment(model=written, env=spec.env), directory, path)


def require_adapter_files(names: Collection[str], place: str, path: str) -> None:
    """A mirror may list no files at all."""
    weights = {WEIGHTS_FILE, "adapter_model.bin", "adapter_model.pt"} & set(names)
    if names and not (CONFIG_FILE in names and weights):
        message = f"{place} is no LoRA adapter, which has {CONFIG_FILE} and {WEIGHTS_FILE} at its top."
        raise Refusal(Problem(path, message, "A merged fine-tune is a model, with a deployment of its own."))


def adapter_in_folder(folder: Path, path: str) -> dict[str, Any]:
    require_adapter_files([".", *os.listdir(folder)], str(folder), path)
    try:
        document = read_json(folder / CONFIG_FILE)
    except Refusal as refusal:
        raise Refusal(*(Problem(path, f"{p.path} {p.message}", p.fix) for p in refusal.problems)) from None
    return adapter_config(document, shapes_in(folder / WEIGHTS_FILE), path)


def adapter_config(document: object, shapes: Mapping[str, list[int]], path: str) -> dict[str, Any]:
    if not isinstance(document, dict):
        raise Refusal(Problem(path, f"has an {CONFIG_FILE} that is not a JSON object."))
    layers = {name: layer for name in shapes if (layer := layer_of(name)) is not None}
    deepest = max(layers.values(), default=None)
    last = {name: shapes[name] for name, layer in layers.items() if layer == deepest and "expert" not in name}
    return {key: document[key] for key in _KEPT if key in document} | {SHAPES_KEY: last}


def layer_of(tensor: str) -> int | None:
    found = _LAYER.search(tensor)
    return int(found[1]) if found and not _IN_A_TOWER.search(tensor) else None
