"""The blocks that keep a state in place of a token cache: delta rules, Mamba and short convolutions."""

from inferstack.plan.models.keys import Keys
from inferstack.plan.models.layers import Axis, Layer, StateCache, Tensor, by_heads, by_width


def recurrent(keys: Keys) -> Layer | None:
    """The block that the config has the figures of, if any."""
    return next((build(keys) for key, build in _BY_KEY.items() if keys.get(key)), None)


def _matrix(modules: str, inputs: Axis, *outputs: Axis) -> Tensor:
    return Tensor(outputs, inputs, "attention", tuple(modules.split()))


def _layer(keys: Keys, tensors: list[Tensor], channels: list[Axis], state: Axis, float32: bool) -> Layer:
    kernel = keys.size("convolution", 4)
    return Layer(
        (*tensors, Tensor(tuple(channels), Axis(kernel))),
        (StateCache(tuple(channels), kernel - 1, state, float32),),
        activations=2 * sum(axis.size for axis in tensors[0].outputs),
    )


def _asks_for_float32(keys: Keys) -> bool:
    return bool(keys.get("state_dtype") == "float32")


def _gated_delta(keys: Keys) -> Layer:
    hidden, heads = Axis(keys.size("hidden")), keys.size("linear_num_value_heads")
    key_size, value_size = keys.size("linear_key_head_dim"), keys.size("linear_value_head_dim")
    queries_and_keys = by_heads(keys.size("linear_num_key_heads"), 2 * key_size, "linear-attention key heads")

    def values(size: int) -> Axis:
        return by_heads(heads, size, "linear-attention heads")

    tensors = [
        _matrix(
            "linear_attn.in_proj_qkv linear_attn.in_proj_qkvz",
            hidden,
            queries_and_keys,
            values(2 * value_size),
        ),
        _matrix("linear_attn.in_proj_b linear_attn.in_proj_ba", hidden, values(2)),
        _matrix("linear_attn.out_proj", values(value_size), hidden),
    ]
    channels = [queries_and_keys, values(value_size)]
    return _layer(keys, tensors, channels, values(key_size * value_size), _asks_for_float32(keys))


def _kimi_delta(keys: Keys) -> Layer:
    hidden, size = keys.size("hidden"), keys.size("delta_head_size")

    def heads(width: int) -> Axis:
        return by_heads(keys.size("delta_heads"), width, "linear-attention heads")

    full_gate = bool(keys.get("linear_attn_config.use_full_rank_gate"))
    low_rank_gates = 1 if full_gate else 2
    outputs = heads((3 + full_gate) * size + 1), Axis(low_rank_gates * size)
    tensors = [
        _matrix("self_attn.q_proj", Axis(hidden), *outputs),
        _matrix("self_attn.f_b_proj", Axis(size), heads(low_rank_gates * size)),
        _matrix("self_attn.o_proj", heads(size), Axis(hidden)),
    ]
    return _layer(keys, tensors, [heads(3 * size)], heads(size * size), float32=True)


def _mamba_width(keys: Keys) -> int:
    return keys.size("mamba_d_ssm", keys.size("mamba_expand", 2) * keys.size("hidden"))


def _mamba2(keys: Keys) -> Layer:
    hidden, count, state = Axis(keys.size("hidden")), keys.size("mamba_heads"), keys.size("mamba_state")
    size = (
        _mamba_width(keys) // count if keys.get("mamba_head_size") == "auto" else keys.size("mamba_head_size")
    )
    group_count = keys.size("mamba_groups", 1)
    groups = by_heads(group_count, 2 * state, "Mamba groups", copied=group_count == 1)

    def heads(width: int) -> Axis:
        return by_heads(count, width, "Mamba heads")

    tensors = [
        _matrix("mixer.in_proj mamba.in_proj", hidden, heads(2 * size + 1), groups),
        _matrix("mixer.out_proj mamba.out_proj", heads(size), hidden),
    ]
    return _layer(keys, tensors, [heads(size), groups], heads(size * state), _asks_for_float32(keys))


def _mamba(keys: Keys) -> Layer:
    hidden, state, inner = (
        keys.size("hidden"),
        keys.size("mamba_state"),
        by_width(_mamba_width(keys), "Mamba"),
    )
    rank = -(-hidden // 16) if keys.get("mamba_step_rank") in (None, "auto") else keys.size("mamba_step_rank")
    tensors = [
        _matrix("mixer.in_proj mamba.in_proj", Axis(hidden), inner, inner),
        _matrix("mixer.out_proj mamba.out_proj", inner, Axis(hidden)),
        Tensor((inner,), Axis(2 * rank + 2 * state + 3)),
        Tensor((inner,), Axis(state), float32=True),
    ]
    return _layer(keys, tensors, [inner], inner._replace(size=inner.size * state), _asks_for_float32(keys))


def _short_convolution(keys: Keys) -> Layer:
    hidden = keys.size("hidden")
    inner = by_width(keys.size("conv_dim", hidden), "convolution")
    tensors = [
        _matrix("conv.in_proj", Axis(hidden), inner, inner, inner),
        _matrix("conv.out_proj", inner, Axis(hidden)),
    ]
    return _layer(keys, tensors, [inner], Axis(0), float32=False)


_BY_KEY = {
    "linear_num_value_heads": _gated_delta,
    "delta_heads": _kimi_delta,
    "mamba_heads": _mamba2,
    "mamba_state": _mamba,
    "conv_L_cache": _short_convolution,
}
