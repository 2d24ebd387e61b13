"""A model's config, read by what a key means and not by how one family spells it."""

from collections.abc import Mapping
from typing import Any

from inferstack.plan.models.facts import Unsizable

Config = Mapping[str, Any]

# Our name for a figure, and its spellings in the order in which they count. A dot looks inside a map.
SPELLINGS = {
    "layers": "num_hidden_layers num_layers n_layer n_layers decoder_layers depth vt_num_hidden_layers",
    "hidden": "hidden_size n_embd d_model dim",
    "heads": "num_attention_heads n_head n_heads decoder_attention_heads num_heads",
    "kv_heads": "num_key_value_heads num_attention_groups multi_query_group_num n_kv_heads"
    " attn_config.kv_n_heads",
    "head_size": "head_dim attention_head_dim kv_channels d_kv",
    "vocabulary": "vocab_size padded_vocab_size",
    "mlp_width": "intermediate_size_mlp dense_intermediate_size intermediate_size ffn_hidden_size ffn_dim"
    " n_inner decoder_ffn_dim d_ff hidden_dim block_ff_dim",
    "activation": "mlp_hidden_act hidden_act hidden_activation activation_function activation",
    "window": "sliding_window sliding_window_size",
    "window_period": "sliding_window_pattern global_attn_every_n_layers",
    "window_heads": "swa_num_attention_heads attention_other_setting.num_attention_heads",
    "window_kv_heads": "swa_num_key_value_heads attention_other_setting.num_attention_groups",
    "window_head_size": "swa_head_dim attention_other_setting.head_dim",
    "gated_attention": "attn_output_gate attention_output_gate mla_use_output_gate",
    "experts": "n_routed_experts num_local_experts num_experts moe_num_experts num_routed_experts"
    " ffn_config.moe_num_experts",
    "active_experts": "num_experts_per_tok num_experts_per_token experts_per_token top_k_experts moe_k"
    " moe_top_k moe_topk ffn_config.moe_top_k",
    "expert_width": "moe_intermediate_size expert_intermediate_size expert_ffn_hidden_size"
    " moe_ffn_hidden_size expert_hidden_dim intermediate_size ffn_config.ffn_hidden_size",
    "expert_hidden": "moe_latent_size routed_expert_hidden_size",
    "shared_width": "shared_expert_intermediate_size shared_intermediate_size"
    " moe_shared_expert_intermediate_size share_expert_dim",
    "shared_experts": "n_shared_experts num_shared_experts moe_num_shared_experts num_shared_expert",
    "dense_layers": "first_k_dense_replace num_dense_layers moe_layer_start_index n_dense_first_layers",
    "expert_period": "decoder_sparse_step interleave_moe_layer_step moe_layer_interval",
    "draft_layers": "num_nextn_predict_layers mtp_num_hidden_layers",
    "delta_heads": "linear_attn_config.num_heads linear_num_heads",
    "delta_head_size": "linear_attn_config.head_dim linear_head_dim",
    "mamba_heads": "mamba_num_heads mamba_n_heads",
    "mamba_head_size": "mamba_head_dim mamba_d_head",
    "mamba_groups": "mamba_n_groups mamba_num_groups n_groups",
    "mamba_state": "ssm_state_size mamba_d_state mamba_state_dim state_size",
    "mamba_expand": "mamba_expand expand",
    "mamba_step_rank": "mamba_dt_rank time_step_rank",
    "convolution": "linear_conv_kernel_dim linear_attn_config.short_conv_kernel_size conv_kernel mamba_d_conv"
    " conv_L_cache",
    "state_dtype": "mamba_ssm_dtype mamba_ssm_cache_dtype",
    "dtype": "dtype torch_dtype",
    "rope": "rope_scaling rope_parameters",
    "quantization": "quantization_config compression_config hf_quant_config",
    "text": "text_config llm_config language_config thinker_config.text_config",
    "vision": "vision_config thinker_config.vision_config",
    "audio": "audio_config thinker_config.audio_config sound_config",
}
_PATHS = {name: [key.split(".") for key in keys.split()] for name, keys in SPELLINGS.items()}


class Keys:
    def __init__(self, config: Config) -> None:
        self.config = config

    def __or__(self, overrides: Config) -> "Keys":
        return Keys({**self.config, **overrides})

    def get(self, name: str) -> Any:
        """The first spelling that is set. Our own name comes first, so that a layer can override it."""
        if value := self.config.get(name):
            return value
        for first, *rest in _PATHS.get(name) or [name.split(".")]:
            value = self.config.get(first)
            for step in rest:
                value = value.get(step) if isinstance(value, dict) else None
            if value:
                return value
        return None

    def count(self, name: str) -> int:
        """0 where it is not set."""
        value = self.get(name) or 0
        if not isinstance(value, int) or not 0 <= value <= 2**40:
            raise Unsizable(f"its config gives no usable figure for {_usual_spelling(name)}")
        return value

    def size(self, name: str, default: int = 0) -> int:
        if value := self.count(name) or default:
            return value
        raise Unsizable(f"its config gives no {_usual_spelling(name)}")


def _usual_spelling(name: str) -> str:
    return SPELLINGS.get(name, name).split()[0]
