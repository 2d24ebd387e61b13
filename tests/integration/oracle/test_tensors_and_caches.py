"""Real vLLM builds each model with no weights, and must hold what the planner says that it holds."""

import pytest

from inferstack.plan.models.catalogue import catalogue
from inferstack.plan.models.config_json import facts_from_config
from tests.integration.oracle.compare import compare, read_config
from tests.testbed.needs import public_configs

_TEXT = {
    "hidden_size": 1024,
    "num_hidden_layers": 8,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "intermediate_size": 4096,
    "vocab_size": 32000,
    "dtype": "bfloat16",
}
_MAMBA2 = {
    "mamba_n_heads": 32,
    "mamba_d_head": 64,
    "mamba_d_state": 128,
    "mamba_n_groups": 1,
    "mamba_d_conv": 4,
}
_DELTA = {f"linear_{key}": it for key, it in (("num_key_heads", 4), ("num_value_heads", 8))}
_DELTA |= {"linear_key_head_dim": 128, "linear_value_head_dim": 128, "linear_conv_kernel_dim": 4}
# Kinds of layer that no model of the catalogue has, in made-up sizes.
OTHER_FAMILIES = {
    "GraniteMoeHybridForCausalLM": _MAMBA2
    | {"model_type": "granitemoehybrid", "layer_types": ["mamba", "attention"] * 4, "num_local_experts": 8}
    | {"shared_intermediate_size": 1024},
    "FalconH1ForCausalLM": _MAMBA2 | {"model_type": "falcon_h1", "mamba_d_ssm": 2048},
    "JambaForCausalLM": {"model_type": "jamba", "mamba_d_state": 16, "num_experts": 4}
    | {"expert_layer_period": 2, "expert_layer_offset": 1},
    "Qwen3NextForCausalLM": _DELTA
    | {"model_type": "qwen3_next", "head_dim": 256, "num_experts": 16, "moe_intermediate_size": 512}
    | {"shared_expert_intermediate_size": 512},
    "Lfm2ForCausalLM": {
        "model_type": "lfm2",
        "layer_types": ["conv", "full_attention"] * 4,
        "conv_L_cache": 3,
    }
    | {"block_dim": 1024, "conv_dim": 1024, "block_auto_adjust_ff_dim": True, "tie_word_embeddings": True},
    "Mamba2ForCausalLM": {
        "model_type": "mamba2",
        "num_heads": 32,
        "head_dim": 64,
        "state_size": 128,
        "n_groups": 8,
        "intermediate_size": 2048,
    }
    | {"tie_word_embeddings": False},
    "Gemma4ForCausalLM": {"model_type": "gemma4_text", "head_dim": 256, "global_head_dim": 512}
    | {"layer_types": ["sliding_attention", "full_attention"] * 4, "sliding_window": 512}
    | {"num_kv_shared_layers": 4, "use_double_wide_mlp": True, "hidden_size_per_layer_input": 256}
    | {"vocab_size_per_layer_input": 32000},
}


def assert_all_agree(configs):
    results = compare(configs)
    assert len(results) == len(configs) > 0
    assert {name: it for name, it in results.items() if not it.agrees} == {}


def test_a_hybrid_and_a_model_with_pages_of_two_sizes():
    assert_all_agree(
        {name: catalogue()[name].config for name in ("Qwen/Qwen3.5-9B", "google/gemma-4-31B-it")}
    )


@pytest.mark.thorough
def test_other_families():
    assert_all_agree({name: _TEXT | it | {"architectures": [name]} for name, it in OTHER_FAMILIES.items()})


@pytest.mark.thorough
def test_one_public_config_for_each_architecture_and_quantization():
    kinds = {}
    for name, file in public_configs().items():
        facts = facts_from_config(config := read_config(file))
        kind = facts.architecture, facts.quantization and facts.quantization.method, facts.schemes
        kinds.setdefault(kind, (name, config))
    assert_all_agree(dict(kinds.values()))
