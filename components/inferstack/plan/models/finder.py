"""Finds a deployment's model: in `modelConfig`, the lock file, the catalogue, a folder, the Hub or S3."""

import difflib
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from inferstack.errors import Problem, Refusal
from inferstack.plan.lock.values import LockedModel
from inferstack.plan.models.adapter import (
    CONFIG_FILE,
    WEIGHTS_FILE,
    adapter_config,
    adapter_in_folder,
    adapter_reference,
    at_adapter,
    require_adapter_files,
)
from inferstack.plan.models.catalogue import Entry, catalogue, find_by_folder_name, find_model
from inferstack.plan.models.checkpoint import folder_bytes
from inferstack.plan.models.config_json import (
    LENGTH_FILE,
    LENGTH_KEY,
    POOLING_FILE,
    POOLING_KEY,
    SIDE_FILE,
    SIDE_KEY,
    describes_quantization,
    without_bulk,
)
from inferstack.plan.models.model import Model, from_config, weighed
from inferstack.plan.models.ollama_tags import find_tag
from inferstack.plan.models.remote import Listing, Remote
from inferstack.plan.models.source import model_reference
from inferstack.plan.models.tensors import parameter_count
from inferstack.plan.values import ModelSource
from inferstack.spec.deployment import Deployment
from inferstack.spec.documents import read_json
from inferstack.spec.stack import NO_SECRETS, Secrets


def lock_key(reference: ModelSource) -> str:
    return f"{reference.location}@{reference.revision}" if reference.revision else reference.location


def is_commit(revision: str | None) -> bool:
    return bool(re.fullmatch(r"[0-9a-f]{40}", revision or ""))


class ModelFinder:
    """Finds models. It looks each up once, however many deployments serve it."""

    def __init__(
        self, directory: Path, locked: Mapping[str, LockedModel], secrets: Secrets = NO_SECRETS
    ) -> None:
        self._directory = directory
        self._locked = locked
        self._secrets = secrets
        self._remotes: dict[tuple[str, str], Remote] = {}
        self._files: dict[str, Model] = {}
        self._found: dict[tuple[ModelSource, str | None], Model] = {}
        self._refused: dict[tuple[ModelSource, str | None], tuple[str, Refusal]] = {}

    def find(self, spec: Deployment, path: str) -> Model:
        reference = model_reference(spec, self._directory, path)
        key = reference, spec.model_config_file
        if key not in self._found and key not in self._refused:
            try:
                self._found[key] = _finished(self._look_up(reference, spec, path))
            except Refusal as refusal:
                self._refused[key] = path, refusal
        if key in self._refused:
            first_path, first = self._refused[key]
            raise Refusal(*(replace(p, path=p.path.replace(first_path, path, 1)) for p in first.problems))
        return self._found[key]

    def find_without_hub(self, spec: Deployment, path: str) -> Model:
        """A model that only the Hub could describe comes back unsized."""
        reference = model_reference(spec, self._directory, path)
        locked = self._locked.get(lock_key(reference))
        if (
            not reference.is_remote
            or find_model(reference.location)
            or (locked and locked.config is not None)
        ):
            return self.find(spec, path)
        source = _hub_source(reference, locked) if locked else reference
        return Model(source, None, "beside modelConfig the Hub is not asked for it until `inferstack lock`")

    def adapter(self, written: str, spec: Deployment, path: str) -> tuple[ModelSource, dict[str, Any] | None]:
        """Where it is, and its config if that can be read."""
        reference = adapter_reference(written, spec, self._directory, path)
        if reference.is_remote:
            found = self._locked.get(lock_key(reference))
            found = found or (
                LockedModel() if spec.model_config_file else self.adapter_from_hub(reference, path)
            )
            return _hub_source(reference, found), found.config
        if reference.kind == "folder" and os.path.isdir(reference.location):
            return reference, adapter_in_folder(Path(reference.location), path)
        if reference.kind == "folder" and not written.strip().startswith("/"):
            raise Refusal(Problem(path, f"{reference.location} is not a folder.", "Check the path."))
        return reference, None

    def adapter_from_hub(self, reference: ModelSource, path: str) -> LockedModel:
        with at_adapter(path):
            described = self._remote(reference).describe(reference.location, reference.revision, path)
            require_adapter_files(described.files, reference.location, path)
            place = reference.location, described.commit or reference.revision
            config = adapter_config(
                self._remote(reference).document(*place, CONFIG_FILE, path),
                self._remote(reference).shapes(*place, WEIGHTS_FILE),
                path,
            )
        return _as_locked(described).model_copy(update={"config": config, "parameters": None})

    def _remote(self, reference: ModelSource) -> Remote:
        """Both are slow to import, and most plans need neither."""
        place = reference.kind, reference.location
        if place not in self._remotes and reference.kind == "s3":
            from inferstack.plan.models.store import Store

            self._remotes[place] = Store(reference, self._secrets.get("s3Credentials"))
        elif place not in self._remotes:
            from inferstack.plan.models.hub import Hub

            self._remotes[place] = Hub(self._secrets.get("hfToken"))
        return self._remotes[place]

    def hub_listing(self, reference: ModelSource, path: str) -> LockedModel:
        """What the Hub says of a model without sending a file."""
        return _as_locked(self._describe(reference, path))

    def from_hub(self, reference: ModelSource, path: str) -> LockedModel:
        described = self._describe(reference, path)
        listed, where = _as_locked(described), f"{path}.model"
        model, revision = reference.location, listed.commit or reference.revision
        config = {}
        if described.has_config:
            config = _checked(self._remote(reference).document(model, revision, "config.json", path), where)
        if config and SIDE_FILE in described.files and not describes_quantization(config):
            config[SIDE_KEY] = _checked(
                self._remote(reference).document(model, revision, SIDE_FILE, path), where, SIDE_FILE
            )
        if config and POOLING_FILE in described.files:
            config[POOLING_KEY] = True
        if config and LENGTH_FILE in described.files:
            config |= _length_in(self._remote(reference).document(model, revision, LENGTH_FILE, path))
        size = listed.checkpoint_bytes or self._remote(reference).header_bytes(model, revision)
        return listed.model_copy(update={"config": config, "checkpoint_bytes": size})

    def _describe(self, reference: ModelSource, path: str) -> Listing:
        try:
            return self._remote(reference).describe(reference.location, reference.revision, path)
        except Refusal as refusal:
            raise Refusal(*(_with_suggestion(p, reference.location) for p in refusal.problems)) from None

    def _look_up(self, reference: ModelSource, spec: Deployment, path: str) -> Model:
        hub = reference.is_remote
        locked = self._locked.get(lock_key(reference)) if hub else None
        entry = find_model(reference.location) if hub else None
        source = reference
        if locked:
            source = _hub_source(reference, locked)
        elif entry:
            source = ModelSource("hub", entry.id, reference.revision or entry.commit, entry.gated)
        if spec.model_config_file:
            file, where = spec.model_config_file, f"{path}.modelConfig"
            if file not in self._files:
                self._files[file] = _from_file(reference, self._directory / file, where)
            return replace(self._files[file], source=source, own_config=False)
        if entry and not (locked and locked.config):
            return _from_entry(source, entry)
        if locked and locked.config is not None:
            return _from_hub(source, locked, "the lock file holds no config.json for it")
        if hub:  # also one that was locked while it had a modelConfig
            found = self.from_hub(source, path)
            model = _from_hub(_hub_source(source, found), found, "its repository has no config.json")
            follows = (
                "its newest revision is used, so a change to it restarts the replicas. Run `inferstack lock`."
            )
            return model if is_commit(source.revision) else replace(model, warnings=(f"model: {follows}",))
        if reference.kind == "ollama":
            return _from_tag(reference)
        if reference.kind == "folder" and os.path.isdir(reference.location):
            return _from_folder(reference, f"{path}.model")
        if reference.kind == "folder" and not spec.model.strip().startswith("/"):
            raise Refusal(
                Problem(f"{path}.model", f"{reference.location} is not a folder.", "Check the path.")
            )
        return _by_folder_name(reference)


def _finished(model: Model) -> Model:
    source = model.source
    if not source.checkpoint_bytes:
        model = replace(model, source=replace(source, checkpoint_bytes=model.checkpoint_estimate))
    if source.is_remote and not is_commit(source.revision):
        return replace(
            model,
            warnings=("revision: no commit is pinned. Run `inferstack lock STACK` where the Hub answers.",),
        )
    return model


def _from_entry(source: ModelSource, entry: Entry) -> Model:
    derived = f"Its figures are derived from {entry.derived_from}."
    return Model(source, entry.facts, notes=(derived,) if entry.derived_from else ())


def _as_locked(found: Listing) -> LockedModel:
    return LockedModel(
        commit=found.commit if is_commit(found.commit) else None,
        gated=found.gated,
        checkpoint_bytes=found.checkpoint_bytes,
        parameters=found.parameters,
        config=None if found.has_config else {},
    )


def _hub_source(reference: ModelSource, found: LockedModel) -> ModelSource:
    revision = found.commit or reference.revision
    return replace(reference, revision=revision, gated=found.gated, checkpoint_bytes=found.checkpoint_bytes)


def _from_hub(source: ModelSource, found: LockedModel, if_no_config: str) -> Model:
    if not found.config:
        return Model(source, None, if_no_config)
    return weighed(from_config(source, found.config), found.checkpoint_bytes, found.parameters)


def _length_in(document: object) -> dict[str, int]:
    length = document.get(LENGTH_KEY) if isinstance(document, dict) else None
    return {LENGTH_KEY: length} if isinstance(length, int) and length > 0 else {}


def _checked(document: object, path: str, name: str = "config.json") -> dict[str, Any]:
    if not isinstance(document, dict):
        raise Refusal(Problem(path, f"does not lead to a model's {name}, which is a JSON object."))
    return without_bulk(document)


def _from_file(source: ModelSource, file: Path, path: str) -> Model:
    def read(each: Path, name: str) -> dict[str, Any]:
        try:
            document = read_json(each)
        except Refusal as refusal:
            raise Refusal(
                *(Problem(path, f"{p.path} {p.message}", p.fix) for p in refusal.problems)
            ) from None
        return _checked(document, path, name)

    file = file / "config.json" if os.path.isdir(file) else file
    config = read(file, "config.json")
    beside = file.name == "config.json" and os.path.exists(file.with_name(SIDE_FILE))
    if beside and not describes_quantization(config):
        config[SIDE_KEY] = read(file.with_name(SIDE_FILE), SIDE_FILE)
    if file.name == "config.json" and os.path.exists(file.parent / POOLING_FILE):
        config[POOLING_KEY] = True
    if file.name == "config.json" and os.path.exists(file.with_name(LENGTH_FILE)):
        config |= _length_in(read(file.with_name(LENGTH_FILE), LENGTH_FILE))
    return replace(from_config(source, config), config=config)


def _from_folder(source: ModelSource, path: str) -> Model:
    folder = Path(source.location)
    source = replace(source, checkpoint_bytes=folder_bytes(folder) or None)
    if not os.path.exists(folder / "config.json"):
        return Model(source, None, "its folder has no config.json")
    return weighed(_from_file(source, folder, path), source.checkpoint_bytes, None)


def _by_folder_name(source: ModelSource) -> Model:
    entry = find_by_folder_name(source.location)
    if not entry:
        return Model(source, None, "its config.json cannot be read from here")
    model = _from_entry(source, entry)
    guess = f"model: sized as {entry.id}, going by the folder's name. If it holds another, give modelConfig."
    return replace(model, own_config=False, warnings=(guess,))


def _from_tag(source: ModelSource) -> Model:
    found = find_tag(source.location)
    if not found:
        return Model(source, None, "the tag is not one that the planner knows")
    entry, bits = found
    return Model(replace(source, checkpoint_bytes=int(parameter_count(entry.facts) * bits / 8)), entry.facts)


def _with_suggestion(problem: Problem, model: str) -> Problem:
    entry = find_by_folder_name(model)
    close = [entry.id] if entry else difflib.get_close_matches(model, catalogue(), n=1, cutoff=0.9)
    if close and close != [model] and problem.path.endswith(".model"):
        return replace(problem, fix=f"Did you mean {close[0]}? {problem.fix}")
    return problem
