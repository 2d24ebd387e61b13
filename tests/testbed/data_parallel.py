"""A tiny mixture of experts at DP 2, and what the tests on hosts and on pods ask of it."""

import json
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from inferstack.toolchain.cache import build_once
from inferstack.toolchain.vllm import ensure_cpu_vllm
from tests.testbed.tiny_models import tiny_model

PLUGIN = Path(__file__).with_name("experts_on_cpu")
PROMPTS = ["The capital of France is", "One, two, three,", "Once upon a time", "def main():"]
TOKENS = 8
# Wide weights, so that the experts decide the token, and by more than a rounding error.
_CONFIG = {
    "model_type": "qwen3_moe",
    "hidden_size": 128,
    "intermediate_size": 128,
    "moe_intermediate_size": 128,
    "num_experts": 8,
    "num_experts_per_tok": 2,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "max_position_embeddings": 1024,
    "initializer_range": 0.2,
}
_ONE_PROCESS = f"""
import json, sys, vllm
engine = vllm.LLM(sys.argv[1], dtype="float32", enforce_eager=True, max_model_len=256)
replies = engine.generate({PROMPTS!r}, vllm.SamplingParams(temperature=0, max_tokens={TOKENS}))
json.dump([reply.outputs[0].token_ids for reply in replies], open(sys.argv[2], "w"))
"""


def model():
    return tiny_model(_CONFIG)


def settings(plugin_folder):
    return {
        "model": "tiny/experts",
        "modelConfig": str(model() / "config.json"),
        "dataParallelSize": 2,
        "expertParallel": True,
        "dtype": "float32",
        "maxModelLen": 256,
        "extraArgs": ["--enforce-eager"],
        "env": {"PYTHONPATH": plugin_folder, "OMP_NUM_THREADS": "1"},
    }


def tokens_of_one_process():
    """From stock vLLM, with no plugin."""

    def generate(folder):
        env = {"VLLM_CPU_KVCACHE_SPACE": "1", "VLLM_CPU_OMP_THREADS_BIND": "nobind", "OMP_NUM_THREADS": "1"}
        env |= {"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "VLLM_NO_USAGE_STATS": "1", "HF_HUB_OFFLINE": "1"}
        env |= {"VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
        command = [ensure_cpu_vllm() / "bin" / "python", "-c", _ONE_PROCESS, model(), folder / "tokens.json"]
        subprocess.run(command, env=os.environ | env, check=True)

    return json.loads((build_once(f"{model().name}-tokens", generate) / "tokens.json").read_text())


def greedy_tokens(complete, rounds=1):
    """`complete` posts a completion's fields, and gives the reply. All are sent at once."""

    def ask(prompt):
        reply = complete(prompt=prompt, max_tokens=TOKENS, temperature=0, return_token_ids=True)
        assert reply.status_code == 200, reply.text
        return reply.json()["choices"][0]["token_ids"]

    with ThreadPoolExecutor(len(PROMPTS) * rounds) as threads:
        return list(threads.map(ask, PROMPTS * rounds))


def requests_by_rank(metrics):
    counts = [0, 0]
    for rank, count in re.findall(r'^vllm:request_success_total{.*engine="(\d)".* (\S+)$', metrics, re.M):
        counts[int(rank)] += int(float(count))
    return counts
