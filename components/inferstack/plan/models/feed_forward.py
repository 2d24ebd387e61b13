"""The blocks that follow attention: a dense MLP, or experts."""

from inferstack.plan.models.keys import Keys
from inferstack.plan.models.layers import Axis, Experts, Layer, Part, Tensor, by_width, whole

_BLOCKS = ("mlp", "feed_forward", "block_sparse_moe", "ffn", "mixer", "moe")
_NOUNS: dict[Part, str] = {"mlp": "MLP", "experts": "expert", "shared": "shared expert"}
_UP, _DOWN = ("up_proj", "gate_up_proj", "w3"), ("down_proj", "w2")


def dense(keys: Keys) -> Layer:
    hidden = keys.size("hidden")
    width = keys.size("mlp_width", 4 * hidden) * keys.size("mlp_factor", 1)
    if keys.get("block_auto_adjust_ff_dim"):
        step = keys.size("block_multiple_of", 256)
        width = -(-int(2 * width // 3 * (keys.get("block_ffn_dim_multiplier") or 1)) // step) * step
    return _mlp(keys, "mlp", ("mlp",) if keys.get("experts_beside") else _BLOCKS, hidden, width)


def experts(keys: Keys) -> Layer:
    hidden, count, width = keys.size("hidden"), keys.size("experts"), keys.size("expert_width")
    inner = keys.size("expert_hidden", hidden)
    homes = ["", "moe."] if keys.get("experts_beside") else [f"{block}." for block in _BLOCKS]
    modules = tuple(f"{home}experts{number}" for home in homes for number in (".0", ""))
    tensors = [
        whole(count, hidden, bool(keys.get("float32_router"))),
        *_mlp(keys, "experts", modules, inner, width, count).tensors,
    ]
    if keys.get("expert_bias"):
        tensors.append(whole(count, 2 * width + inner))
    for name in ("fc1_latent_proj", "fc2_latent_proj") if inner != hidden else ():
        # Only Nemotron's can be quantized.
        part: Part | None = "mlp" if keys.get("moe_latent_size") else None
        tensors.append(Tensor((Axis(inner),), Axis(hidden), part, (f"mixer.{name}",)))
    layer = Layer(tuple(tensors), experts=Experts(count, keys.size("active_experts", 2), width, inner))
    if shared := keys.count("shared_width") or width * keys.count("shared_experts"):
        names = [f"{home}shared_expert{ending}" for home in homes for ending in ("", "s")]
        layer += _mlp(keys, "shared", (*names, "shared_mlp"), hidden, shared)
    return layer + dense(keys) if keys.get("experts_beside") else layer


def _mlp(keys: Keys, part: Part, homes: tuple[str, ...], hidden: int, width: int, copies: int = 1) -> Layer:
    inner, gates = by_width(width, _NOUNS[part]), 2 if keys.get("gated_mlp") else 1
    up, down = (tuple(f"{home}.{name}" for home in homes for name in names) for names in (_UP, _DOWN))
    return Layer(
        (
            Tensor((inner,) * gates, Axis(hidden), part, up, copies),
            Tensor((Axis(hidden),), inner, part, down, copies),
        ),
        activations=(gates + 1) * width,
    )
