"""Turns a model's `config.json` into facts."""

import re
from typing import Any

from inferstack.plan.models.arrangement import arrange
from inferstack.plan.models.facts import ModelFacts, Unsizable
from inferstack.plan.models.families import FAMILIES, UNMODELLED_KEYS
from inferstack.plan.models.keys import SPELLINGS, Config, Keys
from inferstack.plan.models.layers import Axis, Tensor, whole
from inferstack.plan.models.positions import context, rotary_width
from inferstack.plan.models.quantization import quantized, read_quantization
from inferstack.plan.models.tensors import round_up
from inferstack.plan.models.towers import towers

POOLING_FILE, POOLING_KEY = "1_Pooling/config.json", "sentence_transformers_pooling"
"""A model with that file beside its config makes embeddings, and has that key added to its config."""
LENGTH_FILE, LENGTH_KEY = "sentence_bert_config.json", "max_seq_length"
"""An embedder's own limit, which vLLM takes before its config's."""
SIDE_FILE = "hf_quant_config.json"
"""Where NVIDIA's checkpoints describe their quantization."""
SIDE_KEY = "hf_quant_config"

_VOCABULARY_PADDING = 64
_UNGATED_ACTIVATIONS = ("relu", "relu2", "gelu", "gelu_new", "gelu_fast", "xielu")
_BULKY_KEYS = (
    *("id2label", "label2id", "task_specific_params", "chat_template"),
    *("suppress_tokens", "begin_suppress_tokens", "forced_decoder_ids", "bad_words_ids"),
    *("_name_or_path", "transformers_version"),
)
_LATER_EXPERT = re.compile(r"\.experts\.[1-9]")
_MEDIA = re.compile(
    r"\bvision|_vision|visual|image|img_|audio|video|speech|mel_bins|mm_|multimodal|thinker|ConditionalGeneration"
)


def without_bulk(config: Config, depth: int = 5) -> dict[str, Any]:
    """`config` less what says nothing of how it is served: labels, notes, and all experts but the first."""

    def trimmed(value: Any) -> Any:
        if isinstance(value, list):
            return [it for it in value if not (isinstance(it, str) and _LATER_EXPERT.search(it))]
        return without_bulk(value, depth - 1) if isinstance(value, dict) and depth else value

    labels = {"num_labels": len(config["id2label"])} if isinstance(config.get("id2label"), dict) else {}
    kept = (key for key in config if key not in _BULKY_KEYS and not _LATER_EXPERT.search(key))
    return {key: trimmed(config[key]) for key in kept} | labels


def describes_quantization(config: Config) -> bool:
    """Where it does, vLLM does not read `SIDE_FILE`."""
    text = Keys(config).get("text")
    return any(Keys(it).get("quantization") for it in (config, text) if isinstance(it, dict))


def names_media(config: Config) -> bool:
    """Whether it describes a model that takes images, audio or video."""
    return bool(_MEDIA.search(" ".join([*config, str(config.get("architectures"))])))


def facts_from_config(config: Config) -> ModelFacts:
    """Raises `Unsizable` where it lacks the figures that every model has, or they make no sense."""
    try:
        return _facts(Keys(config))
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, re.error):
        raise Unsizable("its config holds a value of an unexpected kind") from None


def _facts(outer: Keys) -> ModelFacts:
    text = outer.get("text") or {}
    model_type = str(text.get("model_type") or outer.get("model_type") or "unnamed")[:60]
    family = FAMILIES.get(model_type, {})
    keys = Keys(family | _without(outer.config, SPELLINGS) | _without(text, SPELLINGS))
    keys |= {name: keys.get(key) for name, key in family.get("spellings", {}).items()}
    if model_type not in FAMILIES and not keys.get("mlp_width"):
        keys |= {"mlp_width": keys.get("hidden")}  # a lower bound, where a family's usual width is not known
    gated = model_type in FAMILIES or keys.get("activation") not in _UNGATED_ACTIVATIONS
    keys |= {"gated_mlp": keys.config.get("gated_mlp", gated), "encoder": _is_encoder(model_type, keys)}
    layers, draft_layers, unknown_kinds = arrange(keys)
    hidden, vocabulary, length = keys.size("hidden"), keys.size("vocabulary"), context(model_type, keys)
    table = _table(keys.size("draft_vocab_size", vocabulary), hidden)._replace(part="head")
    unknown = [design for key, design in UNMODELLED_KEYS.items() if keys.get(key)]
    unknown += [f"has {kind} layers that are not modelled" for kind in unknown_kinds]
    if keys.get("compress_ratios") and model_type not in FAMILIES:
        unknown.append("compresses its cache in a way that is not modelled")
    facts = ModelFacts(
        model_type=model_type,
        architecture=str((outer.get("architectures") or [""])[0])[:80],
        layers=layers,
        embeddings=_embeddings(keys, len(layers), length.limit),
        head=None if keys.get("tie_word_embeddings") or keys.get("encoder") else table,
        hidden=hidden,
        heads=keys.size("heads", 1),
        vocabulary=vocabulary,
        context_limit=length.limit,
        unscaled_limit=length.unscaled_limit,
        default_context=length.default,
        rope_values=length.rotary_rows * rotary_width(keys),
        dtype=keys.get("dtype") if keys.get("dtype") in ("float16", "float32") else "bfloat16",
        draft_layers=draft_layers,
        draft_tables=0 if keys.get("single_blocks") else 2 * keys.count("num_nextn_predict_layers"),
        towers=tuple(towers(outer, keys)),
        doubt="" if model_type in FAMILIES else f"the planner does not know {model_type}",
        unknown_cache=f"its architecture, {model_type}, {unknown[0]}" if unknown else "",
    )
    return quantized(facts, read_quantization(keys)) if keys.get("quantization") else facts


def _without(config: Config, ours: Config) -> dict[str, Any]:
    """A config's key that happens to be one of our names counts only where it is a spelling of it."""
    return {key: it for key, it in config.items() if key not in ours or key in ours[key].split()}


def _is_encoder(model_type: str, keys: Keys) -> bool:
    return bool(keys.get("encoder") is True or ("bert" in model_type and not keys.get("is_decoder")))


def _table(vocabulary: int, hidden: int) -> Tensor:
    padded = round_up(vocabulary, _VOCABULARY_PADDING)
    return Tensor((Axis(padded, padded, f"vocabulary of {vocabulary}"),), Axis(hidden))


def _embeddings(keys: Keys, depth: int, limit: int) -> tuple[Tensor, ...]:
    hidden, vocabulary = keys.size("hidden"), keys.size("vocabulary")
    tensors = [_table(vocabulary, hidden)]
    if keys.get("positions"):
        tensors.append(whole(limit, hidden))
    if for_all_layers := depth * keys.count("hidden_size_per_layer_input"):
        tensors.append(_table(keys.size("vocab_size_per_layer_input", vocabulary), for_all_layers))
        tensors.append(whole(for_all_layers, hidden))
    return tuple(tensors)
