"""The families that the planner knows, by `model_type`: what their configs leave unsaid.

A config is read by its keys, whatever its type. A row here says that the result is right, and gives the
defaults of the family's class in transformers or vLLM. These keys are our own:

    gated_mlp       false where an MLP has two matrices and not three
    no_rope         it has no rotary tables
    positions       it learns a table of positions
    encoder         it has no cache and no head
    single_blocks   a layer is a mixer or an MLP, and not both
    both_mixers     every layer has attention beside a recurrent state
    experts_beside  a layer has its dense MLP beside its experts, which are not inside that module
    float32_router  its routers are kept in float32
    expert_bias     its experts have biases
    spellings       a figure of `keys.py`, and the key that only this family has it under
"""

from typing import Any

_Defaults = dict[str, Any]

_TIED = {"tie_word_embeddings": True}
_PLAIN_MLP = {"gated_mlp": False}
_GEMMA = _TIED | {"head_dim": 256, "vocab_size": 256000, "max_position_embeddings": 8192}
_GEMMA3 = _GEMMA | {
    "vocab_size": 262208,
    "max_position_embeddings": 131072,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "sliding_window": 4096,
    "sliding_window_pattern": 6,
}
_LLAMA = {
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "vocab_size": 32000,
    "max_position_embeddings": 2048,
}
_QWEN = {"use_sliding_window": False, "max_position_embeddings": 32768}
_QWEN_HYBRID = {"attn_output_gate": True, "full_attention_interval": 4, "partial_rotary_factor": 0.25}
_LEARNED = _PLAIN_MLP | _TIED | {"no_rope": True, "positions": True}
_STATE_ONLY = _TIED | {"no_rope": True, "single_blocks": True, "layer_types": ["mamba"]}


def _each(names: str, defaults: _Defaults) -> dict[str, _Defaults]:
    return dict.fromkeys(names.split(), defaults)


FAMILIES: dict[str, _Defaults] = {
    **_each("deepseek deepseek_v2 deepseek_v3 deepseek_v32 deepseek_v4 kimi_k2 glm_moe_dsa", {}),
    **_each("glm glm4 glm4_moe_lite granite granitemoe granitemoeshared internlm2 internlm3 mimo", {}),
    **_each("ministral ministral3 mixtral olmo2 olmo3 olmoe phi3 phimoe seed_oss stablelm", {}),
    **_each("exaone4 exaone_moe ernie4_5 ernie4_5_moe qwen3_vl_text qwen3_vl_moe_text", {}),
    **_each("granitemoehybrid laguna nemotron-nas solar_open", {}),
    "lfm2": _TIED,
    **_each("qwen2 qwen2_moe qwen2_vl qwen2_5_vl qwen2_vl_text qwen2_5_vl_text qwen3_moe", _QWEN),
    **_each("qwen3_next qwen3_5_text qwen3_5_moe_text", _QWEN_HYBRID),
    **_each("glm4_moe minimax_m2", {"float32_router": True}),
    **_each("gemma3 gemma3_text", _GEMMA3),
    **_each("arcee nemotron phi", _PLAIN_MLP),
    **_each("gpt2 opt", _LEARNED),
    **_each("bert distilbert mpnet roberta xlm-roberta", _LEARNED | {"encoder": True}),
    **_each("mamba falcon_mamba", _STATE_ONLY),
    "cohere": _TIED,
    "cohere2": _TIED | {"sliding_window_pattern": 4},
    "falcon_h1": {"both_mixers": True},
    "gemma": _GEMMA,
    "gemma2": _GEMMA | {"sliding_window": 4096, "sliding_window_pattern": 2},
    "gemma4_text": _TIED
    | {"experts_beside": True, "sliding_window_pattern": 6}
    | {"hidden_size_per_layer_input": 256, "vocab_size_per_layer_input": 262144},
    "gpt_neox": _PLAIN_MLP | {"partial_rotary_factor": 0.25},
    "gpt_oss": {"head_dim": 64, "sliding_window": 128, "sliding_window_pattern": 2, "expert_bias": True},
    "jamba": {"no_rope": True, "attn_layer_period": 8, "attn_layer_offset": 4},
    "kimi_linear": {"no_rope": True},
    "llama": _LLAMA,
    "llama4_text": {"attention_chunk_size": 8192, "sliding_window_pattern": 4, "n_shared_experts": 1},
    "mamba2": _STATE_ONLY | {"spellings": {"mamba_heads": "num_heads", "mamba_head_size": "head_dim"}},
    "minimax_m3_vl": {"float32_router": True, "num_nextn_predict_layers": 1},
    "mistral": _LLAMA | {"intermediate_size": 14336, "num_key_value_heads": 8, "sliding_window": 4096},
    "nemotron_h": _PLAIN_MLP
    | {"no_rope": True, "single_blocks": True, "float32_router": True, "mamba_ssm_cache_dtype": "float32"},
    "qwen3": _QWEN | {"head_dim": 128},
    "smollm3": _TIED | {"use_sliding_window": False},
    "starcoder2": _PLAIN_MLP | _TIED,
}

# Keys that give away a cache which follows other rules.
UNMODELLED_KEYS = {
    "is_encoder_decoder": "has cross-attention",
    "cross_attention_layers": "has cross-attention",
    "zero_expert_num": "has two blocks of attention in each layer",
    "dsa_config": "has sparse attention of a form that is not modelled",
}

FLOAT16_UNSTABLE = frozenset({"gemma2", "gemma3", "gemma3_text", "glm4"})

# vLLM builds these models' embedding and head on every pipeline stage, until about the version given.
ENDS_ON_EVERY_STAGE = {
    **dict.fromkeys(("gemma", "gemma2", "gemma4_text", "mixtral", "qwen2_moe"), (1,)),
    **dict.fromkeys(("gemma3", "gemma3_text", "gpt_oss", "qwen3_moe"), (0, 35)),
}
