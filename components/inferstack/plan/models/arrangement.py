"""Which blocks each layer of a model has, from the many ways in which configs say so."""

from collections.abc import Callable
from typing import Any, NamedTuple

from inferstack.plan.models.attention import attention
from inferstack.plan.models.facts import Unsizable
from inferstack.plan.models.feed_forward import dense, experts
from inferstack.plan.models.keys import SPELLINGS, Keys
from inferstack.plan.models.layers import Layer, whole
from inferstack.plan.models.recurrent import recurrent
from inferstack.plan.models.tensors import round_up

_MOST_LAYERS = 1024
_NAMES = {
    **dict.fromkeys(("*", "G", "attention", "full_attention", "deepseek_sparse_attention"), "full"),
    **dict.fromkeys(("L", "sliding_attention", "chunked_attention"), "window"),
    **dict.fromkeys(("M", "mamba", "mamba2", "linear_attention", "conv"), "state"),
    **dict.fromkeys(("E", "moe"), "experts"),
    **dict.fromkeys(("-", "mlp"), "dense"),
}
_PATTERNS = ("hybrid_override_pattern", "layers_block_type", "layer_types")


def _state_unless(attends: object) -> str:
    return "full" if attends else "state"


def _at(values: Any, layer: int) -> Any:
    return values[layer % len(values)]


def _by_name(names: Any, layer: int, _: Keys) -> str:
    return _NAMES.get(name := _at(names, layer), str(name)[:40])


def _by_window_period(period: Any, layer: int, keys: Keys) -> str:
    if isinstance(period, str):
        return _by_name(period, layer, keys)
    return "window" if (layer + 1) % period else "full"


# The first of these keys that a config has gives each layer's kind.
_KIND_BY_KEY: dict[str, Callable[[Any, int, Keys], str]] = {
    **dict.fromkeys(_PATTERNS, _by_name),
    "linear_attn_config.kda_layers": lambda listed, layer, _: _state_unless(layer + 1 not in listed),
    "full_attention_interval": lambda period, layer, _: _state_unless((layer + 1) % period == 0),
    "layer_group_size": lambda period, layer, _: _state_unless((layer + 1) % period == 0),
    "attn_type_list": lambda types, layer, _: _state_unless(_at(types, layer)),
    "attn_layer_indices": lambda listed, layer, _: _state_unless(layer in listed),
    "full_attn_idxs": lambda listed, layer, _: _state_unless(layer in listed),
    "attn_layer_period": lambda n, layer, keys: _state_unless(layer % n == keys.count("attn_layer_offset")),
    "hybrid_layer_pattern": lambda types, layer, _: "window" if _at(types, layer) else "full",
    "window_period": _by_window_period,
}
# A layer has experts unless one of these keys says that it has not.
_DENSE_BY_KEY: dict[str, Callable[[Any, int, Keys], object]] = {
    "dense_layers": lambda count, layer, _: layer < count,
    "mlp_only_layers": lambda listed, layer, _: layer in listed,
    "mlp_layer_types": lambda types, layer, _: _at(types, layer) == "dense",
    "expert_period": lambda period, layer, _: (layer + 1) % period,
    "moe_layer_freq": lambda it, layer, _: not _at(it, layer) if isinstance(it, list) else layer % it,
    "moe_layers": lambda listed, layer, _: layer not in listed,
    "moe_layers_enum": lambda listed, layer, _: str(layer) not in listed.replace(" ", "").split(","),
    "expert_layer_period": lambda n, layer, keys: layer % n != keys.count("expert_layer_offset"),
}
# A layer of a sparse model has an indexer of its own unless one of these keys says that it has not.
_UNINDEXED_BY_KEY: dict[str, Callable[[Any, int, Keys], object]] = {
    "indexer_types": lambda types, layer, _: _at(types, layer) == "shared",
    "index_topk_pattern": lambda types, layer, _: _at(types, layer) == "S",
    "index_topk_freq": lambda n, layer, keys: max(layer + 1 - keys.size("index_skip_topk_offset", 2), 0) % n,
    "sparse_attention_config.sparse_attention_freq": lambda types, layer, _: not _at(types, layer),
}
# Figures that layers of one kind have of their own.
_OWN_FIGURES = {
    "full": {"head_size": "global_head_dim", "kv_heads": "global_kv_heads"},
    "window": {
        "heads": "window_heads",
        "kv_heads": "window_kv_heads",
        "head_size": "window_head_size",
        "v_head_dim": "swa_v_head_dim",
    },
}
# These may be lists, with a figure for each layer.
_LISTED_FIGURES = {
    **{name: name for name in ("heads", "kv_heads", "mlp_width", "expert_width", "active_experts")},
    **{name: name for name in ("shared_experts", "compress_ratios")},
    "num_attention_heads_per_layer": "heads",
}
_BY_SPELLING = {key: name for name in _LISTED_FIGURES for key in SPELLINGS.get(name, "").split()}


class Arrangement(NamedTuple):
    layers: tuple[Layer, ...]
    draft_layers: tuple[Layer, ...]
    unknown_kinds: tuple[str, ...]
    """Kinds of layer that are not modelled. Attention stands in for each."""


class _Recipe(NamedTuple):
    """All that tells one layer from another."""

    kind: str
    has_experts: bool
    figures: tuple[tuple[str, Any], ...]


def arrange(keys: Keys) -> Arrangement:
    pattern = next(filter(None, map(keys.get, _PATTERNS)), ())
    depth, drafts = keys.size("layers", len(pattern)), keys.count("draft_layers")
    if depth + drafts > _MOST_LAYERS:
        raise Unsizable(f"its config gives over {_MOST_LAYERS:,} layers")
    recipes = _recipes(keys, depth)
    built = {recipe: _build(keys, recipe) for recipe in dict.fromkeys(recipes)}
    known = {"full", "window", "dense", "experts", *(["state"] if recurrent(keys) else [])}
    unknown = [recipe.kind for recipe in built if recipe.kind not in known]
    if "state" in known and not keys.get("both_mixers") and all(it.kind != "state" for it in built):
        unknown += [] if pattern or keys.get("full_attn_idxs") else ["state"]
    return Arrangement(
        tuple(built[recipe] for recipe in recipes),
        (_draft(keys, recipes),) * drafts if drafts else (),
        tuple(dict.fromkeys("recurrent" if kind == "state" else kind for kind in unknown)),
    )


def _recipes(keys: Keys, depth: int) -> list[_Recipe]:
    def in_use(rules: dict[str, Any]) -> list[tuple[Any, Any]]:
        return [(rule, value) for key, rule in rules.items() if (value := keys.get(key))]

    kind_rules, dense_rules = in_use(_KIND_BY_KEY), in_use(_DENSE_BY_KEY)
    index_rules, blocks = in_use(_UNINDEXED_BY_KEY), keys.get("block_configs")
    listed = [(name, values) for name, values in in_use(_LISTED_FIGURES) if isinstance(values, list)]
    by_number = {int(number): it for number, it in (keys.get("per_layer_config") or {}).items()}
    first_borrower, sparse = depth - keys.count("num_kv_shared_layers"), (keys.get("experts") or 0) > 1
    recipes = []
    for layer in range(depth):
        kind = kind_rules[0][0](kind_rules[0][1], layer, keys) if kind_rules else "window"
        figures = {name: _at(values, layer) for name, values in listed}
        if layer in by_number:
            figures |= {_BY_SPELLING.get(key, key): it for key, it in by_number[layer].items()}
        figures |= _block_figures(keys, blocks[layer]) if blocks else {}
        figures["indexed"] = not any(rule(value, layer, keys) for rule, value in index_rules)
        if layer >= first_borrower:
            figures |= {"borrows_cache": True, "mlp_factor": 2 if keys.get("use_double_wide_mlp") else 1}
        has_experts = sparse and not any(rule(value, layer, keys) for rule, value in dense_rules)
        recipes.append(_Recipe(kind, has_experts, tuple(figures.items())))
    return recipes


def _block_figures(keys: Keys, block: dict[str, Any]) -> dict[str, Any]:
    """A layer of a model that a search has pruned, as Llama-Nemotron's are."""
    attends, ffn = Keys(block["attention"]), Keys(block["ffn"])
    width = ffn.count("intermediate_size") or round_up(
        int(2 * (ffn.get("ffn_mult") or 0) * keys.size("hidden") / 3), 256
    )
    return {
        "kv_heads": keys.size("heads") // attends.size("n_heads_in_group", 1),
        "mlp_width": width,
        "no_mixer": bool(attends.get("no_op")),
        "no_mlp": bool(ffn.get("no_op")),
    }


def _build(keys: Keys, recipe: _Recipe) -> Layer:
    if keys.get("attention_k_eq_v"):
        keys |= {"global_kv_heads": keys.count("num_global_key_value_heads")}
    own = {name: value for name, key in _OWN_FIGURES.get(recipe.kind, {}).items() if (value := keys.get(key))}
    keys = keys | own | dict(recipe.figures)
    hidden = keys.size("hidden")
    if recipe.kind == "window":
        chunk = keys.count("attention_chunk_size") if not keys.get("hybrid_layer_pattern") else 0
        sliding = keys.count("window") if keys.config.get("use_sliding_window", True) else 0
        keys |= {"span": chunk or sliding, "chunked": bool(chunk)}
    feed_forward = {"dense": dense, "experts": experts}
    if recipe.kind in feed_forward:
        return Layer((whole(1, hidden),)) + feed_forward[recipe.kind](keys)
    state = recurrent(keys) if recipe.kind == "state" or keys.get("both_mixers") else None
    layer = state if state and recipe.kind == "state" else attention(keys) + (state or Layer())
    if keys.get("single_blocks"):
        return Layer((whole(1, hidden),)) + layer
    if per_layer_input := keys.count("hidden_size_per_layer_input"):
        layer += Layer((whole(2 * per_layer_input, hidden),))
    mlp = Layer() if keys.get("no_mlp") else (experts if recipe.has_experts else dense)(keys)
    return Layer((whole(2, hidden),)) + (Layer() if keys.get("no_mixer") else layer) + mlp


def _draft(keys: Keys, recipes: list[_Recipe]) -> Layer:
    """A layer of full attention like the model's last, behind a projection of two hidden states."""
    figures = dict(recipes[-1].figures) | {"indexed": True, "single_blocks": False, "borrows_cache": False}
    figures |= {"compress_ratios": 0} if "compress_ratios" in figures else {}
    has_experts = any(recipe.has_experts for recipe in recipes)
    hidden = keys.size("hidden")
    return Layer((whole(hidden, 2 * hidden),)) + _build(
        keys, _Recipe("full", has_experts, (*figures.items(),))
    )
