"""Asks the Hub what a lock file should hold of each model."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from inferstack.errors import Problem, Refusal, refuse_if_any
from inferstack.plan.lock.values import LockedModel
from inferstack.plan.models.adapter import adapter_reference
from inferstack.plan.models.catalogue import find_model
from inferstack.plan.models.finder import ModelFinder, is_commit, lock_key
from inferstack.plan.models.source import model_reference, named_models
from inferstack.plan.values import ModelSource
from inferstack.spec.deployment import Deployment
from inferstack.spec.stack import NO_SECRETS, Secrets


def lock_models(
    deployments: Mapping[str, Deployment],
    directory: Path,
    old: Mapping[str, LockedModel],
    secrets: Secrets = NO_SECRETS,
) -> dict[str, LockedModel]:
    """An entry for all that is downloaded. One of `old` keeps its commit, and gains what it lacks."""
    finder = ModelFinder(directory, {}, secrets)
    models: dict[str, LockedModel] = {}
    problems: list[Problem] = []
    wanted = [it for name, spec in deployments.items() for it in named_models(spec, f"deployments.{name}")]
    # A model that is planned from modelConfig alone needs no config, so those come last.
    for path, spec in sorted(wanted, key=lambda item: bool(item[1].model_config_file)):
        try:
            reference = model_reference(spec, directory, path)
            if reference.is_remote and (key := lock_key(reference)) not in models:
                models[key] = _completed(finder, reference, old.get(key), bool(spec.model_config_file), path)
        except Refusal as refusal:
            problems += refusal.problems
    adapters = (
        (f"deployments.{n}.adapters.{a}", it, s)
        for n, s in deployments.items()
        for a, it in s.adapters.items()
    )
    for path, written, spec in adapters:
        try:
            reference = adapter_reference(written, spec, directory, path)
            if reference.is_remote and (key := lock_key(reference)) not in models:
                models[key] = (
                    old[key] if key in old and old[key].commit else finder.adapter_from_hub(reference, path)
                )
        except Refusal as refusal:
            problems += refusal.problems
    refuse_if_any(problems)
    return dict(sorted(models.items()))


def refuse_lost_commits(old: Mapping[str, LockedModel], new: Mapping[str, LockedModel], path: str) -> None:
    if lost := [key for key, model in new.items() if not model.commit and key in old and old[key].commit]:
        message = f"the Hub gave no commit for {', '.join(lost)}, so the lock file is left as it was."
        raise Refusal(Problem(path, message, "Run it where the Hub can be reached."))


def _completed(
    finder: ModelFinder, reference: ModelSource, kept: LockedModel | None, has_own_config: bool, path: str
) -> LockedModel:
    plans_without = has_own_config or find_model(reference.location) is not None
    if not (kept and kept.commit):
        return _look_up(finder, reference, plans_without, path)
    if kept.config or has_own_config:
        return kept
    try:
        found = finder.from_hub(replace(reference, revision=kept.commit), path)
    except Refusal:
        if plans_without or kept.config is not None:
            return kept
        raise
    return kept.model_copy(update={"config": found.config, "parameters": found.parameters})


def _look_up(finder: ModelFinder, reference: ModelSource, plans_without: bool, path: str) -> LockedModel:
    """The Hub's word. For want of a token or a network, a model that `plans_without` it locks with less."""
    entry = find_model(reference.location)
    try:
        found = finder.from_hub(reference, path)
    except Refusal as refusal:
        if not plans_without or refusal.problems[0].path.endswith(".revision"):
            raise
        found = _commit_alone(finder, reference, path)
    commit = found.commit or reference.revision or (entry.commit if entry else None)
    gated = found.gated or bool(entry and entry.gated)
    return found.model_copy(update={"commit": commit if is_commit(commit) else None, "gated": gated})


def _commit_alone(finder: ModelFinder, reference: ModelSource, path: str) -> LockedModel:
    """A gated model shows its commit to anyone, though not its config."""
    try:
        return finder.hub_listing(reference, path)
    except Refusal:
        return LockedModel()
