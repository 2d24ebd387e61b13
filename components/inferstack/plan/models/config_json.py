"""Turns a model's `config.json` into facts."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic import ValidationError

from inferstack.plan.models.architectures import DEFAULTS, UNMODELLED_KEYS
from inferstack.plan.models.facts import Experts, LatentAttention, ModelFacts, Part, Unsizable, Vision, Window
from inferstack.plan.models.quantization import read_quantization

Config = Mapping[str, Any]

_REQUIRED = ("num_hidden_layers", "hidden_size", "num_attention_heads", "vocab_size")
_LENGTH_KEYS = ("max_position_embeddings", "seq_length", "max_sequence_length", "max_seq_len")
_LAYER_TYPES = {"full_attention": "f", "attention": "f", "sliding_attention": "w", "chunked_attention": "w"}
# These kinds of scaling leave `max_position_embeddings` as the limit.
_ROPE_ALREADY_SCALED = ("llama3", "longrope", "su", "default", "mrope")
_QWEN_LARGEST_IMAGE_TOKENS = 16384
_BULKY_KEYS = (
    *("id2label", "label2id", "task_specific_params", "chat_template"),
    *("suppress_tokens", "begin_suppress_tokens", "forced_decoder_ids", "bad_words_ids"),
    *("_name_or_path", "transformers_version"),
)
_MEDIA = re.compile(
    r"\bvision|_vision|visual|image|img_|audio|video|speech|mel_bins|mm_|multimodal|thinker|ConditionalGeneration"
)


def without_bulk(config: Config) -> dict[str, Any]:
    """`config` less the long lists and the notes of its making, which say nothing of how it is served."""

    def trimmed(part: Config) -> dict[str, Any]:
        labels = {"num_labels": len(part["id2label"])} if isinstance(part.get("id2label"), dict) else {}
        return {key: value for key, value in part.items() if key not in _BULKY_KEYS} | labels

    return {key: trimmed(it) if isinstance(it, dict) else it for key, it in trimmed(config).items()}


def names_media(config: Config) -> bool:
    """Whether it describes a model that takes images, audio or video."""
    return bool(_MEDIA.search(" ".join([*config, str(config.get("architectures"))])))


def facts_from_config(config: Config) -> ModelFacts:
    """Raises `Unsizable` for a design that is not modelled, or figures that make no sense."""
    try:
        return _facts(config)
    except ValidationError as error:
        field = ".".join(map(str, error.errors()[0]["loc"]))
        raise Unsizable(f"its config gives no usable figure for {field}") from None
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, re.error):
        raise Unsizable("its config holds a value of an unexpected kind") from None


def _facts(whole: Config) -> ModelFacts:
    nested = _first(whole, "text_config", "llm_config", "language_config") or {}
    architecture = str(nested.get("model_type") or whole.get("model_type") or "unnamed")[:60]
    config = DEFAULTS.get(architecture, {}) | dict(whole) | dict(nested)
    _check_modelled(architecture, config)
    layers, hidden, heads = config["num_hidden_layers"], config["hidden_size"], config["num_attention_heads"]
    latent = _latent(config)
    head_size = config["qk_nope_head_dim"] if latent else config.get("head_dim") or hidden // heads
    rope_size = latent.rope_size if latent else int(head_size * (config.get("partial_rotary_factor") or 1))
    limit, positions, default_context, unscaled_limit = _context(architecture, config)
    dtype = _first(config, "dtype", "torch_dtype")
    known = architecture in DEFAULTS
    facts = ModelFacts(
        architecture=architecture,
        layers=layers,
        hidden=hidden,
        heads=heads,
        kv_heads=config.get("num_key_value_heads") or heads,
        head_size=head_size,
        mlp_width=_first(config, "intermediate_size_mlp", "intermediate_size", "moe_intermediate_size"),
        vocabulary=config["vocab_size"],
        context_limit=limit,
        unscaled_limit=unscaled_limit,
        default_context=default_context,
        rope_values=None if positions * rope_size == limit * head_size else positions * rope_size,
        dtype=dtype if dtype in ("float16", "float32") else "bfloat16",
        tied_embeddings=bool(config.get("tie_word_embeddings")),
        gated_mlp=config.get("gated_mlp", True),
        draft_layers=config.get("num_nextn_predict_layers") or 0,
        experts=_experts(config),
        latent=latent,
        window=_window(config),
        vision=_vision(whole),
        doubt="" if known else f"the planner does not model {architecture}, and sized it as a plain decoder",
    )
    described = _first(config, "quantization_config", "compression_config")
    if not described:
        return facts
    parts = [_parts(facts, layer) for layer in range(layers)]
    return facts.model_copy(update={"quantization": read_quantization(described, parts)})


def _check_modelled(architecture: str, config: Config) -> None:
    for pattern, design in UNMODELLED_KEYS.items():
        if any(value and re.match(pattern, key) for key, value in config.items()):
            raise Unsizable(f"its architecture, {architecture}, {design}")
    if not _LAYER_TYPES.keys() >= set(config.get("layer_types") or ()):
        raise Unsizable(f"its architecture, {architecture}, has layers other than attention")
    if "bert" in architecture or architecture in ("mpnet", "vit"):
        raise Unsizable(f"its architecture, {architecture}, is an encoder")
    for key in _REQUIRED:
        if not isinstance(config.get(key), int):
            unknown = (
                "" if architecture in DEFAULTS else f"its architecture, {architecture}, is not modelled and "
            )
            raise Unsizable(f"{unknown}its config gives no {key}")
    if config["num_hidden_layers"] > 1024:
        raise Unsizable("its config gives over 1,024 layers")


def _first(config: Config, *keys: str) -> Any:
    return next((config[key] for key in keys if config.get(key)), None)


class _Context(NamedTuple):
    limit: int
    rotary_rows: int
    default: int | None = None
    unscaled_limit: int | None = None


def _context(architecture: str, config: Config) -> _Context:
    shortest = min((config[key] for key in _LENGTH_KEYS if config.get(key)), default=2048)
    limit = config.get("model_max_length") or shortest
    rope = _first(config, "rope_scaling", "rope_parameters") or {}
    rope = rope.get("full_attention", rope)
    kind, factor = _first(rope, "rope_type", "type") or "default", rope.get("factor") or 1
    original = (config | rope).get("original_max_position_embeddings") or limit
    if architecture.startswith("gemma3"):  # its windowed layers have a table of their own
        return _Context(limit, int(limit * factor) + limit)
    if "mrope_section" in rope and kind != "yarn":  # with room for the positions of video frames
        return _Context(limit, 4 * limit)
    if kind in _ROPE_ALREADY_SCALED:
        return _Context(limit, limit, default=original if kind in ("longrope", "su") else None)
    scaled = int((original if "yarn" in kind else limit) * factor)
    return _Context(
        max(limit, scaled), scaled, unscaled_limit=limit if "yarn" in kind and scaled > limit else None
    )


def _latent(config: Config) -> LatentAttention | None:
    if not config.get("kv_lora_rank"):
        return None
    return LatentAttention(
        kv_rank=config["kv_lora_rank"],
        query_rank=config.get("q_lora_rank") or 0,
        rope_size=config["qk_rope_head_dim"],
        value_size=config["v_head_dim"],
    )


def _experts(config: Config) -> Experts | None:
    count = _first(config, "n_routed_experts", "num_local_experts", "num_experts", "moe_num_experts")
    if not count:
        return None
    width = _first(config, "moe_intermediate_size", "intermediate_size")
    step = _first(config, "decoder_sparse_step", "interleave_moe_layer_step") or 1
    return Experts(
        count=count,
        active=_first(config, "num_experts_per_tok", "experts_per_token", "moe_k") or 2,
        width=width,
        shared_width=_first(config, "shared_expert_intermediate_size", "shared_intermediate_size")
        or width * (_first(config, "n_shared_experts", "num_shared_experts") or 0),
        dense_layers=tuple(
            layer
            for layer in range(config["num_hidden_layers"])
            if layer < (config.get("first_k_dense_replace") or 0)
            or layer in (config.get("mlp_only_layers") or ())
            or (layer + 1) % step
        ),
    )


def _window(config: Config) -> Window | None:
    chunk = config.get("attention_chunk_size")
    tokens = chunk or (config.get("use_sliding_window", True) and config.get("sliding_window"))
    if not tokens:
        return None
    period = config.get("sliding_window_pattern")
    if config.get("layer_types"):
        pattern = "".join(_LAYER_TYPES[kind] for kind in config["layer_types"])
    elif isinstance(period, int):
        pattern = "w" * min(period - 1, 1024) + "f"
    else:
        pattern = "w"
    shortest = pattern[: (pattern + pattern).index(pattern, 1)]
    return Window(tokens=tokens, pattern=shortest, chunked=bool(chunk)) if "w" in pattern else None


def _vision(whole: Config) -> Vision | None:
    config = whole.get("vision_config")
    if not config:
        return None
    model_type = str(whole.get("model_type"))
    text_hidden = (_first(whole, "text_config", "llm_config") or whole).get("hidden_size") or 4096
    hidden = _first(config, "embed_dim", "hidden_size") or 1024
    width = config.get("intermediate_size") or 4 * hidden
    layers = _first(config, "num_hidden_layers", "depth") or 24
    gated = config.get("hidden_act") == "silu" or config.get("model_type") == "pixtral"
    patches = 1 if model_type.startswith("llava") else 16 if model_type == "gemma3" else 4
    merged = patches * hidden
    mergers = 1 + len(config.get("deepstack_visual_indexes") or ())
    projector = mergers * merged * (merged + text_hidden) if patches == 4 else hidden * text_hidden
    return Vision(
        parameters=layers * hidden * (4 * hidden + (3 if gated else 2) * width) + projector,
        hidden=hidden,
        mlp_width=width,
        patches_per_token=patches,
        largest_input_tokens=_QWEN_LARGEST_IMAGE_TOKENS if model_type.startswith("qwen") else 0,
    )


def _parts(facts: ModelFacts, layer: int) -> tuple[Part, ...]:
    if facts.experts and facts.has_experts(layer):
        return ("attention", "experts", "shared") if facts.experts.shared_width else ("attention", "experts")
    return ("attention", "mlp")
