"""Reads how a checkpoint is quantized, and gives each tensor its scheme."""

import re
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any, NamedTuple, get_args

from inferstack.plan.models.facts import ModelFacts, StoredAs
from inferstack.plan.models.keys import Keys
from inferstack.plan.models.layers import Layer, Part, Scheme, Tensor
from inferstack.plan.models.selection import Place, Selection

FP8 = Scheme(8, floating=True, scale_bits=32)
BLOCK_FP8 = Scheme(8, floating=True, group=128, scale_bits=32, block=True)
MXFP8 = Scheme(8, floating=True, group=32, scale_bits=8)
INT8 = Scheme(8)
INT4 = Scheme(4, group=128)
INT4_WITH_ZEROS = Scheme(4, group=128, scale_bits=20)
NVFP4 = Scheme(4, floating=True, group=16, scale_bits=8)
MXFP4 = Scheme(4, floating=True, group=32, scale_bits=8)

_IN_LAYERS: frozenset[Part] = frozenset(get_args(Part)) - {"head"}
_EXPERTS: frozenset[Part] = frozenset({"experts"})
_SKIP_LISTS = "ignore ignored_layers modules_to_not_convert exclude_modules exclude llm_int8_skip_modules"
# By a fragment of the name that ModelOpt and Quark give a format. The first that fits counts.
_BY_FORMAT = {
    "NVFP4": NVFP4,
    "MXFP8": MXFP8,
    "FP4": MXFP4,
    "FP8_PB": BLOCK_FP8,
    "AWQ": INT4,
    "INT4": INT4,
    "FP8": FP8._replace(scale_bits=0),
    "INT8": INT8,
}
_ASSUMED_BITS = 4


class Rule(NamedTuple):
    scheme: Scheme | None
    """None leaves a tensor as it is."""
    parts: frozenset[Part] = _IN_LAYERS
    modules: Selection | None = None
    """None is all of those parts."""


@dataclass(frozen=True, eq=False)
class Quantization:
    stored_as: StoredAs
    rules: tuple[Rule, ...]
    """The first that covers a tensor gives its scheme."""
    doubt: str = ""


@cache
def uniform(method: str, scheme: Scheme, *parts: Part) -> Quantization:
    return Quantization(StoredAs(method), (Rule(scheme, frozenset(parts) or _IN_LAYERS),))


def usual_form(method: str, model_name: str) -> Quantization | None:
    """What a method mostly means, for when the checkpoint's own description is not at hand."""
    name = model_name.lower()
    if method in ("compressed-tensors", "modelopt", "modelopt_fp4"):
        four_bits = re.search("w4|int4|awq|4bit", name)
        fp8 = "fp8" in name or method == "modelopt"
        return uniform(
            method, NVFP4 if "fp4" in name + method else INT4 if four_bits else FP8 if fp8 else INT8
        )
    if method.removesuffix("_marlin").removeprefix("auto_") in ("awq", "gptq", "moe_wna16"):
        bits = 8 if "int8" in name and "awq" not in method else 4
        return uniform("awq" if "awq" in method else "gptq", INT4_WITH_ZEROS._replace(bits=bits))
    if method == "fbgemm_fp8":
        return uniform(method, FP8, "mlp")
    return uniform(method, MXFP4, "experts") if method == "mxfp4" else None


@lru_cache(maxsize=256)
def quantized(facts: ModelFacts, quantization: Quantization) -> ModelFacts:
    selections = [rule.modules for rule in quantization.rules if rule.modules]
    done: dict[Hashable, Layer] = {}
    by_tensors: dict[Hashable, Layer] = {}

    def with_scheme(tensor: Tensor, place: Place | None) -> Tensor:
        for scheme, parts, modules in quantization.rules:
            if tensor.part in parts and (
                not modules or (modules.has(place, tensor.modules) if place else modules.has_head())
            ):
                return tensor._replace(scheme=scheme)
        return tensor

    def at(place: Place, layer: Layer) -> Layer:
        key = layer, *(selection.likeness(place) for selection in selections)
        if key not in done:
            tensors = tuple(with_scheme(tensor, place) for tensor in layer.tensors)
            expansion = layer.expansion and with_scheme(layer.expansion, place)
            changed = replace(layer, tensors=tensors, expansion=expansion)
            done[key] = by_tensors.setdefault((layer, tensors), changed)
        return done[key]

    depth = len(facts.layers)
    return replace(
        facts,
        layers=tuple(at(Place(number), layer) for number, layer in enumerate(facts.layers)),
        draft_layers=tuple(at(Place(depth + n, n), layer) for n, layer in enumerate(facts.draft_layers)),
        head=facts.head and with_scheme(facts.head, None),
        quantization=quantization.stored_as,
        doubt=facts.doubt or quantization.doubt,
    )


def read_quantization(model: Keys) -> Quantization:
    described = model.get("quantization")
    keys = Keys(described | (described.get("quantization") or {}))
    method = str(keys.get("quant_method") or ("modelopt" if keys.get("quant_algo") else "unnamed")).lower()[
        :40
    ]
    if method == "modelopt" and keys.get("quant_algo") == "NVFP4":
        method = "modelopt_fp4"
    skipped = [name for key in _SKIP_LISTS.split() for name in keys.get(key) or ()]
    skipped += [f"re:{name[2:]}" for name in keys.get("dynamic") or () if name.startswith("-:")]
    rules, doubt = _rules(method, keys), ""
    if not rules:
        bits = _bits(keys.get("bits") or keys.get("num_bits") or keys.get("w_bit") or _ASSUMED_BITS)
        rules, doubt = (
            [Rule(Scheme(bits))],
            f"its quantization, {method}, is not known and is taken as {bits}-bit",
        )
    if model.get("expert_dtype") == "fp4":
        # Such a checkpoint lists what is not in the experts' format, and that is still FP8.
        nvfp4 = keys.get("moe_quant_algo") == "NVFP4"
        rules, skipped = [Rule(NVFP4 if nvfp4 else MXFP4, _EXPERTS), Rule(BLOCK_FP8)], []
    if keys.get("lm_head"):
        rules.append(Rule(rules[-1].scheme, frozenset({"head"})))
    if skipped:
        rules.insert(0, Rule(None, _IN_LAYERS | {"head"}, Selection(skipped)))
    fp8_cache = "FP8" in (keys.get("kv_cache_quant_algo"), keys.get("kv_cache_scheme"))
    stored_as = StoredAs(method, fp8_cache or keys.get("kv_cache_scheme.num_bits") == 8)
    return Quantization(stored_as, tuple(rules), doubt)


def _rules(method: str, keys: Keys) -> list[Rule]:
    """Empty for a method or a format that is not known."""
    if method in ("fp8", "fbgemm_fp8"):
        block = keys.get("weight_block_size")
        return [Rule(BLOCK_FP8._replace(group=_group(block[-1])) if block else FP8)]
    if method in ("awq", "gptq", "auto-round"):
        bits = _bits(keys.get("bits") or keys.get("w_bit") or 4)
        group = _group(keys.get("group_size") or keys.get("q_group_size") or 128)
        return [Rule(Scheme(bits, group=group, scale_bits=16 + bits))]
    if method == "compressed-tensors":
        return _by_groups(keys.get("config_groups") or {})
    if method.startswith("modelopt") and keys.get("quantized_layers"):
        return _by_modules(keys.get("quantized_layers"))
    if method == "bitsandbytes":
        return [Rule(Scheme(4 if keys.get("load_in_4bit") else 8, group=64, scale_bits=32))]
    if method == "mxfp4":
        return [Rule(MXFP4, _EXPERTS)]
    scheme = _named(keys.get("quant_algo") or keys.get("global_quant_config.weight.dtype") or method)
    if not (scheme and method.startswith(("modelopt", "quark", "mxfp8"))):
        return []
    # By hf_quant_config.json, the head is quantized too unless it is listed.
    return [Rule(scheme, _IN_LAYERS | {"head"} if keys.get("quantization") else _IN_LAYERS)]


def _named(name: str) -> Scheme | None:
    return next((scheme for fragment, scheme in _BY_FORMAT.items() if fragment in name.upper()), None)


def _by_modules(formats: dict[str, Any]) -> list[Rule]:
    """ModelOpt's mixed precision names the format of every module that has one."""
    modules: dict[Scheme | None, list[str]] = {}
    for name, described in formats.items():
        modules.setdefault(_named(described["quant_algo"]), []).append(name)
    rules = [Rule(scheme, _IN_LAYERS | {"head"}, Selection(names)) for scheme, names in modules.items()]
    return [] if None in modules else rules


def _by_groups(groups: dict[str, Any]) -> list[Rule]:
    """A group of compressed-tensors targets modules by name, or all of a class. Names come first."""
    by_name, by_class = [], []
    for group in groups.values():
        if not (weights := group.get("weights")):
            continue
        bits, floating, block = (
            _bits(weights["num_bits"]),
            weights.get("type") == "float",
            weights.get("block_structure"),
        )
        size = _group(block[-1] if block else weights.get("group_size") or 0)
        scale_bits = (8 if size and not block else 32) if floating else 16
        zero_point = 0 if weights.get("symmetric", True) else bits
        scheme = Scheme(bits, floating, size, scale_bits + zero_point, bool(block))
        targets = group.get("targets") or ["Linear"]
        by_name.append(Rule(scheme, _IN_LAYERS | {"head"}, Selection(targets)))
        by_class += [Rule(scheme)] if "Linear" in targets else []
        by_class += [Rule(scheme, _EXPERTS)] if re.search("MoE|Experts", " ".join(targets)) else []
    return [*by_name, *sorted(by_class, key=lambda rule: len(rule.parts))]


def _bits(value: Any) -> int:
    if not 1 <= int(value) <= 16:
        raise ValueError(value)
    return int(value)


def _group(value: Any) -> int:
    return max(int(value), 0)
