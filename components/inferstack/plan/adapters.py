"""Checks a deployment's LoRA adapters against its model, and works out the room that vLLM keeps for them."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from inferstack.errors import Problem, Refusal, refuse_if_any
from inferstack.plan.artifacts import off_the_volume
from inferstack.plan.flags import read_flags
from inferstack.plan.models.adapter import SHAPES_KEY, UNSUPPORTED, layer_of
from inferstack.plan.models.facts import ModelFacts
from inferstack.plan.models.finder import ModelFinder, is_commit
from inferstack.plan.models.model import Model
from inferstack.plan.values import Artifact
from inferstack.plan.vllm.tables import VllmRelease
from inferstack.spec.deployment import Deployment

_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
"""Those that vLLM can keep room for."""
_USUAL_RANK = 16
_MOST_ON_THE_GPU = 8
_HIDDEN_SIDE = {-1: r"\.([qkv]|gate|up|qkv|gate_up)_proj\.lora_A\.", 0: r"\.(o|down)_proj\.lora_B\."}
"""Which side of a tensor is as long as the hidden state, and the names of such tensors."""


@dataclass(frozen=True)
class Adapters:
    artifacts: tuple[Artifact, ...] = ()
    slots: int = 0
    rank: int = 0
    """vLLM keeps room on the GPU for `slots` adapters of this rank."""
    flags: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


def find_adapters(
    finder: ModelFinder, spec: Deployment, model: Model, release: VllmRelease, path: str
) -> Adapters:
    if not spec.adapters or spec.engine != "vllm":
        return Adapters()
    flags = {flag.name: flag.value for flag in read_flags(spec.extra_args)}
    problems = list(_setting_problems(spec, model, release, flags, path))
    artifacts: list[Artifact] = []
    ranks: list[int] = []
    warnings: list[str] = []
    for name, written in sorted(spec.adapters.items()):
        where = f"{path}.adapters.{name[:60]}"
        try:
            source, config = finder.adapter(written, spec, where)
        except Refusal as refusal:
            problems += refusal.problems
            continue
        problems += off_the_volume(source, model.source, written, where)
        problems += (Problem(where, *fault) for fault in _faults(config or {}, model.facts))
        artifacts.append(Artifact("adapter", source, name=name))
        ranks.append(_rank(config) if config else 0)
        warnings += (f"adapters.{name}: {text}" for text in _doubts(artifacts[-1], config, model))
    refuse_if_any(problems)
    slots = _number(flags, "--max-loras") or min(len(artifacts), _MOST_ON_THE_GPU)
    known = [rank for rank in ranks if rank]
    needed = next(rank for rank in _RANKS if rank >= max(each or _USUAL_RANK for each in ranks))
    rank = _number(flags, "--max-lora-rank") or needed
    if rank < max(known, default=0):
        message = f"--max-lora-rank {rank} is below an adapter's rank of {max(known)}."
        raise Refusal(Problem(f"{path}.extraArgs", message, "Remove it, and it follows from the adapters."))
    if (_number(flags, "--max-cpu-loras") or slots) < slots:
        raise Refusal(
            Problem(f"{path}.extraArgs", f"--max-cpu-loras is below the {slots} on the GPU.", "Remove it.")
        )
    ours = {"--max-lora-rank": rank, "--max-loras": slots, "--max-cpu-loras": max(slots, len(artifacts))}
    words = [word for flag, value in ours.items() if flag not in flags for word in (flag, str(value))]
    return Adapters(
        tuple(artifacts),
        slots,
        rank,
        (*["--enable-lora"] * ("--enable-lora" not in flags), *words),
        tuple(warnings),
    )


def _number(flags: Mapping[str, str], name: str) -> int | None:
    return int(flags[name]) if re.fullmatch(r"\d{1,6}", flags.get(name, "")) else None


def _setting_problems(
    spec: Deployment, model: Model, release: VllmRelease, flags: Mapping[str, str], path: str
) -> Iterator[Problem]:
    where, name = f"{path}.adapters", model.architecture
    for flag in sorted(flags.keys() & {"--lora-modules", "--no-enable-lora"}):
        yield Problem(where, f"is set, and extraArgs has {flag}.", "Keep one of the two.")
    served = spec.served_name or path.removeprefix("deployments.")
    for adapter in spec.adapters:
        if adapter == served or not (adapter.isprintable() and 0 < len(adapter) <= 200):
            rule = (
                "is the model's own served name"
                if adapter == served
                else "is not 1 to 200 printable characters"
            )
            yield Problem(where, f"{adapter[:60]!r} {rule}.", "Give the adapter another name.")
    if (
        release.is_sure
        and release.has("architectures", name)
        and not release.has("architectures", name, "lora")
    ):
        message = (
            f"vLLM {release.version} has no LoRA for {name}. {release.history('architectures', name, 'lora')}"
        )
        yield Problem(where, message.strip(), "Merge the adapter into the model, and serve that.")


def _rank(config: Mapping[str, Any]) -> int:
    by_module = config.get("rank_pattern")
    stated = [config.get("r"), *(by_module.values() if isinstance(by_module, dict) else ())]
    return max((rank for rank in stated if isinstance(rank, int)), default=_USUAL_RANK)


def _faults(config: Mapping[str, Any], facts: ModelFacts | None) -> Iterator[tuple[str, str]]:
    """Each with its fix."""
    merge = "Merge it into the model, and serve that."
    saved = config.get("modules_to_save")
    unloadable = {
        f"is a {str(config.get('peft_type'))[:40]} adapter": str(config.get("peft_type", "LORA")).upper()
        != "LORA",
        "uses DoRA": config.get("use_dora"),
        "replaces whole modules (modules_to_save)": isinstance(saved, list)
        and set(map(str, saved)) - {"score", "classifier"},
        **{f"sets {key}": config.get(key) for key in UNSUPPORTED},
        "was made on changed base weights (init_lora_weights)": re.match(
            "pissa|olora|corda|loftq", str(config.get("init_lora_weights")).lower()
        ),
        "has no rank": _rank(config) < 1,
        "has biases": config.get("bias", "none") != "none",
        f"has a rank of {_rank(config)}, over {_RANKS[-1]}": _rank(config) > _RANKS[-1],
    }
    yield from ((f"{what}, which vLLM cannot load.", merge) for what, holds in unloadable.items() if holds)
    other = (
        f"Serve it with the model that it was trained on, {str(config.get('base_model_name_or_path'))[:100]}."
    )
    if not facts or facts.doubt:
        return
    for name, shape in config.get(SHAPES_KEY, {}).items():
        side = next((side for side, pattern in _HIDDEN_SIDE.items() if re.search(pattern, name)), None)
        if shape and side is not None and shape[side] != facts.hidden:
            yield f"is for a hidden size of {shape[side]}, and the model's is {facts.hidden}.", other
        elif (layer_of(name) or 0) >= len(facts.layers) + len(facts.draft_layers):
            yield f"reaches layer {layer_of(name)}, and the model has {len(facts.layers)} layers.", other
        elif len(shape) == 2 and (fault := _misfit(name, shape, facts)):
            yield fault, other


def _misfit(name: str, shape: list[int], facts: ModelFacts) -> str | None:
    """vLLM would copy a factor that is too small into a part of its own, and answer wrongly."""
    tensors = (*facts.layers, *facts.draft_layers)[layer_of(name) or 0].tensors
    found = re.search(r"(\w+\.(\w+))\.lora_([AB])\.", name)
    if not found:
        return None
    module, reads, size = found[2], found[3] == "A", shape[found[3] == "A"]
    fused = next((it.outputs for it in tensors if any(m.endswith("qkv_proj") for m in it.modules)), ())
    own = next((it for it in tensors if found[1] in it.modules), None)
    if not reads and module in ("k_proj", "v_proj") and len(fused) > 1:
        fits = abs(2 * size - fused[1].size) <= fused[1].size / 4  # keys may be longer than values
    elif not reads and own and (module == "up_proj" or (module == "q_proj" and fused)):
        fits = size == own.outputs[0].size
    elif reads and own:
        fits = size == own.inputs.size
    else:
        fits = not reads or size in {axis.size for it in tensors for axis in (it.inputs, *it.outputs)}
    return None if fits else f"has a {module} of the width {size}, which the model's does not have."


def _doubts(adapter: Artifact, config: Mapping[str, Any] | None, model: Model) -> Iterator[str]:
    if config is None:
        yield f"its files cannot be read from here. It is not checked, and gets room for rank {_USUAL_RANK}."
    elif model.source.kind == "hub" and re.fullmatch(
        r"[\w.-]+/[\w.-]+", str(base := config.get("base_model_name_or_path"))
    ):
        # A quantized copy has the name of its original, and more.
        names = sorted(
            (str(name).rpartition("/")[2].lower() for name in (base, model.source.location)), key=len
        )
        if names[0] not in names[1]:
            yield f"it was trained on {base}. With another model it loads, but may answer badly."
    if adapter.is_fetched and not is_commit(adapter.source.revision):
        yield "no commit is pinned. Run `inferstack lock STACK` where the Hub answers."
