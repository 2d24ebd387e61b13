"""The part of a description that a rank runs with. It restarts when this, or a secret file, changes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

CACHE_MARK = "<inferstack model cache>"
"""Stands for the path of the host's model cache, within the JSON of an argument."""

_OF_THE_MODEL = ("kind", "location", "cache", "folder", "argument", "ollama")


def rank_inputs(description: Mapping[str, Any], rank: Mapping[str, Any]) -> dict[str, Any]:
    """The agent stages a rank from this alone, so the review can tell from it which ranks restart."""
    return {
        **{
            key: description[key]
            for key in ("install", "argv", "fileEnv", "address", "cache")
            if key in description
        },
        "model": {key: value for key, value in description["model"].items() if key in _OF_THE_MODEL},
        "env": {**description["env"], **rank["env"]},
        "listens": rank["listens"],
        "gpuCount": len(rank["gpus"]),
        "gpuPool": (description["gpuPool"] or {}).get("indices"),
    }
