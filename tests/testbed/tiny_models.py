"""Tiny models with random weights, for real vLLM."""

import json
import subprocess
from pathlib import Path

from inferstack.toolchain.cache import build_once, short_digest
from inferstack.toolchain.vllm import ensure_cpu_vllm
from tests.testbed.cluster.hub import model_folder

DENSE = {
    "model_type": "qwen3",
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "max_position_embeddings": 4096,
}
HYBRID = DENSE | {
    "model_type": "qwen3_next",
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 128,
    "shared_expert_intermediate_size": 128,
}


def tiny_model(config):
    script, text = Path(__file__).with_name("write_tiny_model.py"), json.dumps(config)

    def write(folder):
        subprocess.run(
            [ensure_cpu_vllm() / "bin" / "python", script, model_folder(), text, folder], check=True
        )

    return build_once(f"testbed-tiny-{short_digest(text, script.read_text())}", write)
