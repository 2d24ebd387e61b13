"""Tiny models with random weights, for real vLLM."""

import json
import subprocess
from pathlib import Path

from inferstack.toolchain.cache import build_once, short_digest
from inferstack.toolchain.vllm import ensure_cpu_vllm
from tests.testbed.cluster.hub import model_folder


def tiny_model(config):
    script, text = Path(__file__).with_name("write_tiny_model.py"), json.dumps(config)

    def write(folder):
        subprocess.run(
            [ensure_cpu_vllm() / "bin" / "python", script, model_folder(), text, folder], check=True
        )

    return build_once(f"testbed-tiny-{short_digest(text, script.read_text())}", write)
