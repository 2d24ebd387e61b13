"""A model's figures as format 1 stored them, and the `config.json` that gives those figures."""

import itertools
import math
import re
from typing import Annotated, Any

from pydantic import Field

from inferstack.plan.models.catalogue import find_by_folder_name, folder_name
from inferstack.plan.models.families import FAMILIES
from inferstack.plan.models.model import Model
from inferstack.plan.values import ModelSource
from inferstack.spec.base import Spec

_Config = dict[str, Any]
_Size = Annotated[int, Field(ge=1, le=2**40)]
_Count = Annotated[int, Field(ge=0, le=2**40)]

MODULES_OF_PART = {
    "attention": r"re:.*\.self_attn\..*",
    "mlp": r"re:.*\.mlp\.(gate|up|down)_proj",
    "experts": r"re:.*\.experts\..*",
    "shared": r"re:.*\.shared_experts?\..*",
}
_CATALOGUE = """
smollm2-135m-instruct llama-3.1-8b-instruct llama-3.1-70b-instruct llama-3.1-405b llama-3.1-405b-instruct
llama-3.1-405b-instruct-fp8 llama-3.2-1b-instruct llama-3.2-3b-instruct llama-3.3-70b-instruct
llama-4-scout-17b-16e-instruct llama-3.3-70b-instruct-quantized.w4a16 qwen2.5-7b-instruct qwen2.5-14b-instruct
qwen2.5-32b-instruct qwen2.5-72b-instruct qwen2.5-72b-instruct-awq qwen3-8b qwen3-14b qwen3-32b qwen3-30b-a3b
qwen3-235b-a22b qwen3-235b-a22b-fp8 deepseek-r1 deepseek-v3 deepseek-v2-lite deepseek-r1-distill-qwen-14b
deepseek-llm-7b-chat kimi-k2-instruct gemma-2-9b-it gemma-3-27b-it gpt-oss-20b gpt-oss-120b phi-4
mistral-7b-instruct-v0.3 mistral-nemo-instruct-2407 mistral-small-3.1-24b-instruct-2503
mixtral-8x7b-instruct-v0.1
"""


class _Quantization(Spec):
    method: str
    bits: _Size
    floating: bool = False
    group: _Count = 0
    block: bool = False
    scale_bits: _Count = 16
    unquantized_parts: tuple[str, ...] = ("head",)
    unquantized_layers: tuple[int, ...] = ()
    fp8_cache: bool = False


class _Experts(Spec):
    count: _Size
    active: _Size
    width: _Size
    shared_width: _Count = 0
    dense_layers: tuple[int, ...] = ()


class _Latent(Spec):
    kv_rank: _Size
    query_rank: _Count
    rope_size: _Size
    value_size: _Size


class _Window(Spec):
    tokens: _Size
    pattern: Annotated[str, Field(pattern="^[wf]+$")] = "w"
    chunked: bool = False


class _Vision(Spec):
    parameters: _Size
    hidden: _Size
    mlp_width: _Size
    patches_per_token: _Size = 4
    largest_input_tokens: _Count = 0


class OldFigures(Spec):
    architecture: str
    layers: Annotated[int, Field(ge=1, le=1024)]
    hidden: _Size
    heads: _Size
    kv_heads: _Size
    head_size: _Size
    mlp_width: _Size
    vocabulary: _Size
    context_limit: _Size
    unscaled_limit: _Size | None = None
    default_context: _Size | None = None
    rope_values: _Size | None = None
    dtype: str = "bfloat16"
    tied_embeddings: bool = False
    gated_mlp: bool = True
    draft_layers: _Count = 0
    experts: _Experts | None = None
    latent: _Latent | None = None
    window: _Window | None = None
    vision: _Vision | None = None
    quantization: _Quantization | None = None
    doubt: str = ""


def parameters_in(old: OldFigures) -> int | None:
    """The count in the model's files, which format 1 has only where it contradicted the config."""
    found = re.search(r"its files hold ([1-9][\d,]{0,20})", old.doubt)
    return int(found[1].replace(",", "")) if found else None


def was_in_catalogue(source: ModelSource) -> bool:
    """Whether that release could size a model by its folder's name."""
    return folder_name(source.location) in _CATALOGUE.split()


def figures_in_digest(model: Model) -> list[object] | None:
    """The layers, widths and bits that format 1 took from a model's own file, or from its folder's name."""
    named = find_by_folder_name(model.source.location)
    whole = model.config or (named.config if named else {})
    try:
        nested = _first(whole, "text_config", "llm_config", "language_config") or {}
        config = FAMILIES.get(str(nested.get("model_type") or whole.get("model_type")), {}) | whole | nested
        width = _first(config, "intermediate_size_mlp", "intermediate_size", "moe_intermediate_size")
        described = _first(config, "quantization_config", "compression_config")
        return [config["num_hidden_layers"], config["hidden_size"], width, described and _bits(described)]
    except (AttributeError, LookupError, StopIteration, TypeError):
        return None


def equivalent_config(old: OldFigures) -> _Config:
    """It states everything, so that no default of its architecture applies."""
    config: _Config = {
        "model_type": old.architecture,
        "num_hidden_layers": old.layers,
        "hidden_size": old.hidden,
        "num_attention_heads": old.heads,
        "num_key_value_heads": old.kv_heads,
        "head_dim": old.head_size,
        "intermediate_size": old.mlp_width,
        "vocab_size": old.vocabulary,
        "dtype": old.dtype,
        "tie_word_embeddings": old.tied_embeddings,
        "gated_mlp": old.gated_mlp,
        "num_nextn_predict_layers": old.draft_layers,
        **_positions(old),
        **_window(old),
    }
    if latent := old.latent:
        config |= {"kv_lora_rank": latent.kv_rank, "q_lora_rank": latent.query_rank}
        config |= {"qk_nope_head_dim": old.head_size, "qk_rope_head_dim": latent.rope_size}
        config |= {"v_head_dim": latent.value_size}
    if experts := old.experts:
        config |= {"num_experts": experts.count, "num_experts_per_tok": experts.active}
        config |= {"moe_intermediate_size": experts.width, "mlp_only_layers": list(experts.dense_layers)}
        config |= {"shared_expert_intermediate_size": experts.shared_width, "n_shared_experts": 0}
    if old.quantization:
        config["quantization_config"] = _quantization(old.quantization)
    return _with_vision(config, old.vision) if old.vision else config


def _first(config: _Config, *keys: str) -> Any:
    return next((config[key] for key in keys if config.get(key)), None)


def _bits(described: _Config) -> Any:
    method = str(described.get("quant_method")).lower()
    if method in ("awq", "gptq", "auto-round"):
        return described.get("bits", described.get("w_bit", 4))
    if method == "compressed-tensors":
        return next(g["weights"]["num_bits"] for g in described["config_groups"].values() if g.get("weights"))
    nvfp4 = method.startswith("modelopt") and described["quant_algo"] == "NVFP4"
    four = nvfp4 or method == "mxfp4" or (method == "bitsandbytes" and described.get("load_in_4bit"))
    return 4 if four else 8


def _factor(whole: int, part: int) -> float:
    """What `part` is multiplied by to give `whole`, once the product is rounded down."""
    ratio = whole / part
    return ratio if int(part * ratio) == whole else math.nextafter(ratio, math.inf)


def _positions(old: OldFigures) -> _Config:
    """The context limit, and the scaling that gives rotary tables of the stored size."""
    limit, values = old.context_limit, old.rope_values or old.context_limit * old.head_size
    width = old.latent.rope_size if old.latent else old.head_size
    config: _Config = {"max_position_embeddings": old.unscaled_limit or limit, "partial_rotary_factor": 1}
    rope: _Config = {}
    if old.architecture.startswith("gemma3"):
        rope = {"rope_type": "linear", "factor": _factor(values // width - limit, limit)}
    elif values % limit == 0 and values // limit <= width and not (old.latent and values // limit < width):
        config["partial_rotary_factor"] = _factor(values // limit, width)
        if old.unscaled_limit:
            rope = {"rope_type": "yarn", "factor": _factor(limit, old.unscaled_limit)}
        elif old.default_context:
            rope = {"rope_type": "longrope", "original_max_position_embeddings": old.default_context}
    elif values > limit * width:
        config["partial_rotary_factor"] = _factor(values // (4 * limit), width)
        rope = {"rope_type": "mrope", "mrope_section": []}
    else:
        rope = {"rope_type": "yarn", "factor": 1, "original_max_position_embeddings": values // width}
    return config | ({"rope_scaling": rope} if rope else {})


def _window(old: OldFigures) -> _Config:
    window = old.window
    if not window:
        return {"sliding_window": None, "attention_chunk_size": None}
    config: _Config = {
        "use_sliding_window": not window.chunked,
        "sliding_window": None if window.chunked else window.tokens,
        "attention_chunk_size": window.tokens if window.chunked else None,
    }
    if re.fullmatch("w+f", window.pattern):
        return config | {"sliding_window_pattern": len(window.pattern)}
    pattern = window.pattern * math.ceil(old.layers / len(window.pattern))
    return config | {"layer_types": [f"{'sliding' if it == 'w' else 'full'}_attention" for it in pattern]}


def _quantization(old: _Quantization) -> _Config:
    block = [old.group] * 2 if old.block else None
    weights = {
        "num_bits": old.bits,
        "type": "float" if old.floating else "int",
        "group_size": None if old.block else old.group or None,
        "block_structure": block,
        "symmetric": old.scale_bits != 16 + old.bits,
    }
    by_method: dict[str, _Config] = {
        **{name: {"bits": old.bits, "group_size": old.group or -1} for name in ("awq", "gptq", "auto-round")},
        "fp8": {"weight_block_size": block},
        "compressed-tensors": {"config_groups": {"group_0": {"weights": weights}}},
        "modelopt": {"quant_algo": "FP8"},
        "modelopt_fp4": {"quant_algo": "NVFP4"},
        "bitsandbytes": {"load_in_4bit": old.bits == 4},
    }
    skipped = [MODULES_OF_PART[part] for part in old.unquantized_parts if part in MODULES_OF_PART]
    return {
        "quant_method": old.method,
        **by_method.get(old.method, {}),
        "ignore": [*skipped, *(f"model.layers.{layer}" for layer in old.unquantized_layers)],
        "lm_head": "head" not in old.unquantized_parts,
        "kv_cache_scheme": {"num_bits": 8, "type": "float"} if old.fp8_cache else None,
    }


def _with_vision(text: _Config, old: _Vision) -> _Config:
    """Format 1 kept only the tower's parameter count, so this finds the tower that has it."""
    hidden, merged = old.hidden, old.patches_per_token * old.hidden

    def tower(nesting: str, mergers: int, gated: bool) -> tuple[int, _Config]:
        text_hidden = text["hidden_size"] if nesting == "text_config" else 4096
        projector = (
            mergers * merged * (merged + text_hidden) if merged == 4 * hidden else hidden * text_hidden
        )
        layer = hidden * (4 * hidden + (3 if gated else 2) * old.mlp_width)
        layers = max(1, round((old.parameters - projector) / layer))
        vision = {
            "hidden_size": hidden,
            "intermediate_size": old.mlp_width,
            "num_hidden_layers": layers,
            "hidden_act": "silu" if gated else "gelu",
            "deepstack_visual_indexes": list(range(mergers - 1)),
        }
        return abs(layers * layer + projector - old.parameters), {nesting: text, "vision_config": vision}

    towers = itertools.product(("text_config", "language_config"), range(1, 9), (False, True))
    _, nearest = min(itertools.starmap(tower, towers), key=lambda found: found[0])
    family = "qwen2_vl" if old.largest_input_tokens else "vision_text"
    return {"model_type": {1: "llava", 16: "gemma3"}.get(old.patches_per_token, family), **nearest}
