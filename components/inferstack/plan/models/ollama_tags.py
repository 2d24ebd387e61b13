"""Well-known Ollama tags as catalogue models, and the architectures that Ollama can import."""

import re

from inferstack.plan.models.catalogue import Entry, find_by_folder_name

# Scales and the tensors that are kept wider included.
BITS_PER_WEIGHT = {
    "q2_k": 3.2,
    "q3_k_s": 3.7,
    "q3_k_m": 4.0,
    "q3_k_l": 4.3,
    "q4_0": 4.65,
    "q4_1": 5.1,
    "q4_k_s": 4.7,
    "q4_k_m": 4.9,
    "q5_0": 5.6,
    "q5_1": 6.05,
    "q5_k_s": 5.6,
    "q5_k_m": 5.7,
    "q6_k": 6.6,
    "q8_0": 8.5,
    "mxfp4": 4.9,
    "fp16": 16.0,
    "bf16": 16.0,
    "f16": 16.0,
}

# A family's first size is its `latest`.
_FAMILIES = {
    "llama3.1": {
        "8b": "Llama-3.1-8B-Instruct",
        "70b": "Llama-3.1-70B-Instruct",
        "405b": "Llama-3.1-405B-Instruct",
    },
    "llama3.2": {"3b": "Llama-3.2-3B-Instruct", "1b": "Llama-3.2-1B-Instruct"},
    "llama3.3": {"70b": "Llama-3.3-70B-Instruct"},
    "qwen2.5": {size: f"Qwen2.5-{size}-Instruct" for size in ("7b", "14b", "32b", "72b")},
    "qwen3": {size: f"Qwen3-{size}" for size in ("8b", "0.6b", "1.7b", "14b", "32b")}
    | {"30b": "Qwen3-30B-A3B", "235b": "Qwen3-235B-A22B"},
    "gemma2": {"9b": "gemma-2-9b-it"},
    "gemma3": {"4b": "", "27b": "gemma-3-27b-it"},
    "gpt-oss": {"20b": "gpt-oss-20b", "120b": "gpt-oss-120b"},
    "phi4": {"14b": "phi-4"},
    "mistral": {"7b": "Mistral-7B-Instruct-v0.3"},
    "mistral-nemo": {"12b": "Mistral-Nemo-Instruct-2407"},
    "mistral-small3.1": {"24b": "Mistral-Small-3.1-24B-Instruct-2503"},
    "mixtral": {"8x7b": "Mixtral-8x7B-Instruct-v0.1"},
    "smollm2": {"1.7b": "", "135m": "SmolLM2-135M-Instruct"},
}
_USUAL_PRECISION = {"gpt-oss-20b": "mxfp4", "gpt-oss-120b": "mxfp4", "SmolLM2-135M-Instruct": "f16"}

CONVERTER_READ_AT = (0, 24)
# Its converter knows BERT too, but `ollama create` sends 1_Pooling/config.json in place of config.json.
CONVERTED = re.compile(
    r"(Cohere|DeepseekOCR|DeepseekV3|Gemma[234]?|Glm4MoeLite|GptOss|Laguna|Lfm2(Moe)?|Llama|Ministral3|Mixtral"
    r"|NemotronH|Olmo3|Phi3|Qwen2|Qwen3Next)ForCausalLM"
    r"|(Gemma3n?|Gemma4|GlmOcr|Lfm2Vl|Llama4|Mistral3|Mllama|Qwen2_5_VL|Qwen3VL(Moe)?|Qwen3_5(Moe)?)"
    r"ForConditionalGeneration|NemotronH_Nano_(VL_V2|Omni_Reasoning_V3)"
)


def tag_of(model: str) -> str | None:
    """The tag under which Ollama publishes a Hub model."""
    name = model.rpartition("/")[2].lower()
    tags = (f"{family}:{size}" for family, it in _FAMILIES.items() for size in it if it[size].lower() == name)
    return next(tags, None)


def find_tag(tag: str) -> tuple[Entry, float] | None:
    """The model behind a tag, and its bits per weight. A tag that names no precision is Q4_K_M."""
    family, _, variant = tag.lower().removeprefix("library/").partition(":")
    sizes = _FAMILIES.get(family, {"": ""})
    name = next(iter(sizes.values())) if variant in ("", "latest") else sizes.get(variant.split("-")[0], "")
    entry = find_by_folder_name(name)
    stated = re.search(r"-(i?q\d\w*|b?fp?16)$", variant)
    bits = BITS_PER_WEIGHT.get(stated[1] if stated else _USUAL_PRECISION.get(name, "q4_k_m"))
    return (entry, bits) if entry and bits else None
