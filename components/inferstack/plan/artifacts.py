"""Finds the weights that a deployment loads: its model, and the draft model of `speculative`."""

from dataclasses import replace

from inferstack.errors import Problem, Refusal
from inferstack.plan.models.finder import ModelFinder
from inferstack.plan.models.model import Model
from inferstack.plan.models.source import named_models
from inferstack.plan.values import ModelSource
from inferstack.spec.deployment import Deployment

_BESIDE = {
    "hub": "Name a Hub model, or a folder that the engine can see.",
    "pvc": "Put it on the model's claim, and write pvc://claim/path.",
    "folder": "Put it in a folder that the engine can see, and name that.",
}


def find_artifacts(finder: ModelFinder, spec: Deployment, path: str) -> tuple[Model, Model | None]:
    model, (_, *drafts) = finder.find(spec, path), named_models(spec, path)
    if spec.extra_files and model.source.kind != "hub":
        message = f"is for Hub models, and {spec.model!r} is not downloaded."
        raise Refusal(Problem(f"{path}.extraFiles", message, "Remove it."))
    for where, named in drafts:
        draft = (finder.find_without_hub if spec.model_config_file else finder.find)(named, where)
        if draft.source.kind != "folder" and _volume(draft.source) != _volume(model.source):
            message = f"{named.model} is not on the volume that holds the model, and a replica mounts one."
            raise Refusal(Problem(f"{where}.model", message, _BESIDE[model.source.kind]))
        return model, replace(draft, warnings=tuple(f"speculative.{text}" for text in draft.warnings))
    return model, None


def _volume(source: ModelSource) -> str:
    return source.location.partition("/")[0] if source.kind == "pvc" else f"{source.kind}:"
