"""The parsers that vLLM's recipes give each model, and whether they run its own code."""

from collections.abc import Iterator
from typing import Any

import yaml

from inferstack.plan.flags import read_flags
from tools.vllm_tables.sources import Source

_KEPT = ("--tool-call-parser", "--reasoning-parser", "--tokenizer-mode")
_TRUST = "--trust-remote-code"


def recipes(source: Source) -> Iterator[dict[str, Any]]:
    return (yaml.load(text, yaml.CSafeLoader) for _, text in source.texts(r"recipes/models/.*\.yaml"))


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
