"""The parsers that vLLM's recipes give each model, and whether they run its own code."""

from collections.abc import Iterator
from typing import Any

import yaml

from inferstack.plan.flags import read_flags
from inferstack.plan.vllm.tables import VllmRelease, runs
from inferstack.plan.vllm.vocabulary import slips
from inferstack.spec.deployment import Deployment
from tools.vllm_tables.sources import Source

_KEPT = ("--tool-call-parser", "--reasoning-parser", "--tokenizer-mode")
_TRUST = "--trust-remote-code"


def recipes(source: Source) -> Iterator[dict[str, Any]]:
    return (yaml.load(text, yaml.CSafeLoader) for _, text in source.texts(r"recipes/models/.*\.yaml"))


def argument_lists(node: Any) -> Iterator[tuple[str, ...]]:
    """Every list of arguments in a recipe, for any variant and any hardware."""
    for key, value in node.items() if isinstance(node, dict) else ():
        if str(key).endswith("args") and key != "remove_args" and isinstance(value, list):
            yield tuple(map(str, value))
        yield from argument_lists(value)


def names_beyond(source: Source, release: VllmRelease) -> list[str]:
    """What the recipes use and the release lacks, which belongs to plugins and other builds.

    A flag that it has dropped is no such name, even where a recipe for an older image still has it.
    """
    lists = (words for recipe in recipes(source) for words in argument_lists(recipe))
    found = (slip for words in lists for slip in slips(Deployment(model="", extra_args=words), release))
    return sorted({slip.lacking for slip in found if slip.lacking and not runs("flags", slip.lacking)})


def flags_by_model(source: Source) -> dict[str, dict[str, str]]:
    found = {}
    for recipe in recipes(source):
        features = recipe.get("features") or {}
        words = [
            str(word)
            for feature in ("tool_calling", "reasoning")
            for word in (features.get(feature) or {}).get("args") or ()
        ]
        flags = {flag.name: flag.value for flag in read_flags(words) if flag.name in _KEPT}
        if _TRUST in (recipe["model"].get("base_args") or ()):
            flags[_TRUST] = ""
        # A variant may be a base model, or need other parsers.
        variants = [
            it for it in (recipe.get("variants") or {}).values() if "parser" not in str(it.get("extra_args"))
        ]
        for each in (recipe["model"], *variants) if flags else ():
            if "model_id" in each:
                found[each["model_id"]] = flags
    return dict(sorted(found.items()))
