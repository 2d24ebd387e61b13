"""Much-served models, which plan with no network and no token. Their figures are in catalogue.json.

A row there has the keys of the model's `config.json` that the planner reads. A list that is shorter than the
model is deep repeats. `like` starts from another row.
"""

import json
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from inferstack.plan.models.config_json import facts_from_config
from inferstack.plan.models.facts import ModelFacts

_GATED = ("meta-llama/", "google/gemma-2", "google/gemma-3")


@dataclass(frozen=True, eq=False)
class Entry:
    id: str
    config: dict[str, Any]
    commit: str | None = None
    derived_from: str | None = None
    """The model whose figures stand in for this one's own."""

    @property
    def gated(self) -> bool:
        return self.id.startswith(_GATED)

    @cached_property
    def facts(self) -> ModelFacts:
        return facts_from_config(self.config)


@cache
def catalogue() -> dict[str, Entry]:
    entries: dict[str, Entry] = {}
    for model, row in json.loads(Path(__file__).with_suffix(".json").read_text()).items():
        like, commit, derived_from = (row.pop(key, None) for key in ("like", "commit", "derivedFrom"))
        entries[model] = Entry(model, (entries[like].config if like else {}) | row, commit, derived_from)
    return entries


@cache
def _by_name() -> dict[str, Entry]:
    """Under the whole id and under its last part, in lower case."""
    return {
        name.lower(): entry
        for model, entry in catalogue().items()
        for name in (model, model.partition("/")[2])
    }


def find_model(hub_id: str) -> Entry | None:
    # The Hub ignores case, and redirects the first names of Llama 3.1.
    name = hub_id.lower().replace("/meta-llama-3.1", "/llama-3.1")
    return _by_name().get(name) if "/" in name else None


def find_by_folder_name(path: str) -> Entry | None:
    return _by_name().get(folder_name(path))


def folder_name(path: str) -> str:
    """The model that a folder is named after, as `Qwen3-8B` or `Qwen--Qwen3-8B`, in lower case."""
    name = path.rstrip("/").rpartition("/")[2].rpartition("--")[2]
    return name.lower().replace("meta-llama-3.1", "llama-3.1")
