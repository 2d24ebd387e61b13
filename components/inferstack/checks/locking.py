"""Works out what a lock file should hold."""

from pathlib import Path

from inferstack.checks.planning import plan_with_lock
from inferstack.errors import Problem, Refusal
from inferstack.plan.lock import FORMAT, Lock, LockedDeployment, LockedModel, engine_digest, layout_digest
from inferstack.plan.models.catalogue import find_model
from inferstack.plan.models.finder import Model, ModelFinder, is_commit, lock_key
from inferstack.plan.models.source import model_reference
from inferstack.plan.values import ModelSource
from inferstack.spec.deployment import Deployment
from inferstack.spec.stack import Stack


def lock_stack(stack: Stack, directory: Path, stack_name: str, old: Lock | None) -> tuple[Lock, list[str]]:
    """The new lock, which keeps what still applies of `old`, and what could not be pinned."""
    finder = ModelFinder(directory, {})
    models: dict[str, LockedModel] = {}
    unpinned: list[str] = []
    problems: list[Problem] = []
    # A model that is planned from modelConfig alone needs no facts, so those deployments come last.
    for name, spec in sorted(stack.deployments.items(), key=lambda item: bool(item[1].model_config_file)):
        try:
            reference = model_reference(spec, directory, f"deployments.{name}")
            key = lock_key(reference)
            if reference.kind != "hub" or key in models:
                continue
            kept = old.models.get(key) if old else None
            complete = kept and kept.commit and (spec.model_config_file or kept.facts or kept.unsized_because)
            models[key] = (
                kept if kept and complete else _look_up(finder, reference, spec, f"deployments.{name}")
            )
            if not models[key].commit:
                unpinned.append(f"the Hub gave no commit for {key}. Set revision, or run this online.")
        except Refusal as refusal:
            problems += refusal.problems
    if problems:
        raise Refusal(*problems)
    lock = Lock(
        version=FORMAT, models=dict(sorted(models.items())), deployments=old.deployments if old else {}
    )
    finder, deployments = ModelFinder(directory, lock.models), {}
    for plan in plan_with_lock(stack, directory, stack_name, lock).deployments.values():
        deployments[plan.identity] = LockedDeployment(
            engine_settings=engine_digest(plan.spec, plan.gpu),
            engine_version=plan.engine_version,
            image=plan.image,
            layout_settings=layout_digest(
                plan.spec, plan.target, plan.gpu, plan.model, finder.find(plan.spec, plan.path).facts
            ),
            tensor_parallel_size=plan.topology.tensor_parallel_size,
            pipeline_parallel_size=plan.topology.pipeline_parallel_size,
            launcher=plan.topology.launcher,
        )
    return lock.model_copy(update={"deployments": dict(sorted(deployments.items()))}), unpinned


def _look_up(finder: ModelFinder, reference: ModelSource, spec: Deployment, path: str) -> LockedModel:
    """The Hub's word, or for want of a token or a network the catalogue's or modelConfig's."""
    entry = find_model(reference.location)
    try:
        model = finder.from_hub(reference, path)
    except Refusal as refusal:
        if not (entry or spec.model_config_file) or refusal.problems[0].path.endswith(".revision"):
            raise
        model = Model(_commit_alone(finder, reference, path), entry.facts if entry else None)
    source = model.source
    commit = source.revision or (entry.commit if entry else None)
    return LockedModel(
        commit=commit if is_commit(commit) else None,
        gated=source.gated or bool(entry and entry.gated),
        checkpoint_bytes=source.checkpoint_bytes or model.checkpoint_estimate,
        facts=model.facts,
        unsized_because=model.unsized_because,
    )


def _commit_alone(finder: ModelFinder, reference: ModelSource, path: str) -> ModelSource:
    """A gated model shows its commit to anyone, though not its config."""
    try:
        found = finder.hub.describe(reference.location, reference.revision, path)
    except Refusal:
        return reference
    return ModelSource("hub", reference.location, found.commit, found.gated, found.checkpoint_bytes)
