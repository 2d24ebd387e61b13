"""What vLLM's recipes and manual say of a model, by its name. Its architecture does not settle these."""

import re
from collections.abc import Mapping
from functools import cache

from inferstack.plan.models.catalogue import folder_name
from inferstack.plan.values import ModelSource
from inferstack.plan.vllm.tables import table

TOOLS, REASONING = "--tool-call-parser", "--reasoning-parser"

# A quantized copy writes as its original does.
_PRECISION = re.compile(
    r"([-_.](b?fp?\d+|nvfp4|mxfp\d|awq|gptq|int\d|w\da\d+|\d-?bit|bnb|dynamic|static|block|quantized))+$"
)
# Models that have no recipe, from vLLM's page on tool calling and their recipes' siblings. The first counts.
_BY_PATTERN: dict[str, dict[str, str]] = {
    r".*(base|embedding|reranker|guard|math)\b.*": {},
    r"qwen3-coder-.*": {TOOLS: "qwen3_coder"},
    r"qwen3-.*instruct(-\d+)?": {TOOLS: "hermes"},
    r"qwen3-.*thinking(-\d+)?": {TOOLS: "hermes", REASONING: "deepseek_r1"},
    r"qwen3-[\d.]+b(-a\d+b)?": {TOOLS: "hermes", REASONING: "qwen3"},
    r"qwen3\.[5-8]-[\d.]+[bt](-a\d+b)?": {TOOLS: "qwen3_coder", REASONING: "qwen3"},
    r"qwen2\.5-[\d.]+b-instruct(-1m)?|hermes-(2-pro|2-theta|3)-.*": {TOOLS: "hermes"},
    r"llama-3\.[123]-\d+b-instruct": {TOOLS: "llama3_json"},
    r"llama-4-.*-instruct": {TOOLS: "llama4_pythonic"},
    r"mistral-(7b-instruct-v0\.3|(nemo|small|large)-.*instruct-\d+)": {TOOLS: "mistral"},
    r"deepseek-r1-0528": {TOOLS: "deepseek_v3", REASONING: "deepseek_r1"},
    r"deepseek-r1-distill-.*": {REASONING: "deepseek_r1"},
    r"deepseek-v3-0324": {TOOLS: "deepseek_v3"},
    r"kimi-k2-instruct-\d+": {TOOLS: "kimi_k2"},
    r"glm-4\.5-air": {TOOLS: "glm45", REASONING: "glm45"},
    r"glm-4\.7-flash": {TOOLS: "glm47", REASONING: "glm45"},
    r"granite-3\.[1-3]-.*instruct": {TOOLS: "granite"},
    r"olmo-3-.*(instruct|think)": {TOOLS: "olmo3"},
    r"longcat-flash-chat": {TOOLS: "longcat"},
    r"hunyuan-a13b-instruct": {TOOLS: "hunyuan_a13b", REASONING: "hunyuan_a13b"},
}


def model_name(source: ModelSource) -> str:
    """In lower case, with no owner and no precision."""
    return _PRECISION.sub("", folder_name(source.location)[:200])


@cache
def recipe_flags(source: ModelSource) -> Mapping[str, str]:
    """Empty for a model that is not known."""
    name = model_name(source)
    by_pattern = next((flags for pattern, flags in _BY_PATTERN.items() if re.fullmatch(pattern, name)), {})
    return by_pattern | _recipes().get(name, {})


@cache
def _recipes() -> dict[str, dict[str, str]]:
    """Where two owners have one name, the first in the table counts."""
    return {_PRECISION.sub("", folder_name(model)): it for model, it in reversed(table("recipes").items())}
