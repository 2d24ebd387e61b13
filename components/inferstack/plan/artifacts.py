"""Finds the weights that a deployment loads: its model, and the draft model of `speculative`."""

from collections.abc import Iterator
from dataclasses import replace

from inferstack.errors import Problem, Refusal, refuse_if_any
from inferstack.plan.models.finder import ModelFinder
from inferstack.plan.models.model import Model
from inferstack.plan.models.source import named_models
from inferstack.plan.values import ModelSource
from inferstack.spec.deployment import Deployment

_BESIDE = {
    **dict.fromkeys(("hub", "s3"), "Name a Hub model, an s3:// path, or a folder that the engine can see."),
    "pvc": "Put it on the model's claim, and write pvc://claim/path.",
    "folder": "Put it in a folder that the engine can see, and name that.",
}


def find_artifacts(finder: ModelFinder, spec: Deployment, path: str) -> tuple[Model, Model | None]:
    model, (_, *drafts) = finder.find(spec, path), named_models(spec, path)
    if spec.extra_files and not model.source.is_remote:
        message = f"is for downloads, and {spec.model!r} is not downloaded."
        raise Refusal(Problem(f"{path}.extraFiles", message, "Remove it."))
    for where, named in drafts:
        draft = (finder.find_without_hub if spec.model_config_file else finder.find)(named, where)
        refuse_if_any(off_the_volume(draft.source, model.source, named.model, f"{where}.model"))
        return model, replace(draft, warnings=tuple(f"speculative.{text}" for text in draft.warnings))
    return model, None


def off_the_volume(source: ModelSource, model: ModelSource, written: str, path: str) -> Iterator[Problem]:
    if source.kind != "folder" and _volume(source) != _volume(model):
        message = f"{written} is not on the volume that holds the model, and a replica mounts one."
        yield Problem(path, message, _BESIDE[model.kind])


def _volume(source: ModelSource) -> str:
    return source.location.partition("/")[0] if source.kind == "pvc" else f"{source.is_remote}:"
