"""Speculative decoding, from `speculative` or from the flags that `extraArgs` has for it."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from inferstack.errors import Problem
from inferstack.plan.flags import json_of, read_flags
from inferstack.spec.deployment import Deployment

FLAG = "--speculative-config"
_SHORTHANDS = {"--spec-method": "method", "--spec-model": "model", "--spec-tokens": "num_speculative_tokens"}
_WITHOUT_WEIGHTS = ("ngram", "[ngram]", "ngram_gpu", "suffix")
_WITH_A_DRAFT_MODEL = ("draft_model", "eagle", "eagle3", "medusa", "mlp_speculator")
_MOST_TOKENS = 1024
# The class that vLLM builds for a family's own draft layers.
DRAFT_ARCHITECTURES = {
    **dict.fromkeys(("deepseek_v3", "deepseek_v32", "glm_moe_dsa"), "DeepSeekMTPModel"),
    "deepseek_v4": "DeepSeekV4MTPModel",
    "ernie4_5_moe": "ErnieMTPModel",
    "exaone_moe": "ExaoneMoeMTP",
    "gemma4_text": "Gemma4MTPModel",
    "glm4_moe": "Glm4MoeMTPModel",
    "kimi_linear": "KimiK3MTPModel",
    "mimo": "MiMoMTPModel",
    "minimax_m3_vl": "MiniMaxM3MTP",
    "qwen3_5_moe_text": "Qwen3_5MoeMTP",
    "qwen3_5_text": "Qwen3_5MTP",
    "qwen3_next": "Qwen3NextMTP",
}


class Speculation(NamedTuple):
    key: str
    """The setting that asks for it."""
    method: str
    """Empty where vLLM tells it from the draft model."""
    tokens: int
    names_a_model: bool

    @property
    def uses_own_layers(self) -> bool:
        return self.method.endswith("mtp") and not self.names_a_model

    @property
    def has_weights(self) -> bool:
        return self.method not in _WITHOUT_WEIGHTS


def read_speculation(spec: Deployment) -> Speculation | None:
    key, config = _config(spec)
    if not config:
        return None
    model = config.get("model")
    method = str(config.get("method") or (model if model in _WITHOUT_WEIGHTS else ""))
    names_a_model = bool(model) and model not in (*_WITHOUT_WEIGHTS, spec.model)
    return Speculation(key, method, _tokens(config) or 1, names_a_model)


def speculation_problems(spec: Deployment, path: str) -> Iterator[Problem]:
    (key, config), asked = _config(spec), read_speculation(spec)
    if not asked:
        return
    where = f"{path}.{key}"
    if spec.speculative and any(it.name in (FLAG, *_SHORTHANDS) for it in read_flags(spec.extra_args)):
        yield Problem(where, "is set, and extraArgs has a speculative config too.", "Keep one of the two.")
    if not isinstance(config.get("model") or "", str):
        yield Problem(where, "has a model that is not text.", "Name a Hub model or a folder.")
    elif not asked.names_a_model and asked.method in ("", *_WITH_A_DRAFT_MODEL):
        message = f"{asked.method} needs a draft model." if asked.method else "has no method and no model."
        yield Problem(where, message, "Give model, or method mtp or ngram.")
    needs_tokens = "num_speculative_tokens" in config or asked.method in ("ngram", "ngram_gpu", "draft_model")
    if needs_tokens and not _tokens(config):
        message = f"needs num_speculative_tokens from 1 to {_MOST_TOKENS:,}."
        yield Problem(where, message, "Give it, such as 3.")
    try:
        json.dumps(config, allow_nan=False)
    except (TypeError, ValueError):
        yield Problem(where, "holds a value that JSON cannot.", "Use text, numbers, lists and maps.")


def speculative_flags(spec: Deployment, model_path: str, draft_path: str | None) -> tuple[str, ...]:
    """The engine is offline, so it is given the folders that the weights were put in."""
    config = {key: _whole_numbers(value) for key, value in spec.speculative.items() if key != "revision"}
    if draft_path or config.get("model") == spec.model:
        config["model"] = draft_path or model_path
    return (FLAG, json.dumps(config, sort_keys=True, separators=(",", ":"))) if config else ()


def _config(spec: Deployment) -> tuple[str, dict[str, Any]]:
    if spec.speculative:
        return "speculative", spec.speculative
    flags = read_flags(spec.extra_args)
    short = {_SHORTHANDS[flag.name]: flag.value for flag in flags if flag.name in _SHORTHANDS}
    return "extraArgs", json_of(flags, FLAG) | short


def _tokens(config: dict[str, Any]) -> int:
    text = str(_whole_numbers(config.get("num_speculative_tokens")))
    return int(text) if text.isdecimal() and len(text) < 6 and int(text) <= _MOST_TOKENS else 0


def _whole_numbers(value: Any) -> Any:
    """Pulumi hands a program 3.0 or 3 for one stack file, and the pods must not differ."""
    if isinstance(value, dict):
        return {key: _whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_whole_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
