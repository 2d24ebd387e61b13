"""Compares the planner's tensors and caches with those that real vLLM builds from the same config.

    python -m tests.integration.oracle.compare [CONFIG...]

With no file, it compares every config of the public data set. Each takes a few seconds.
"""

import json
import math
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from inferstack import versions
from inferstack.plan.models.config_json import SIDE_FILE, SIDE_KEY, describes_quantization
from inferstack.plan.models.layers import StateCache
from inferstack.plan.models.model import from_config
from inferstack.plan.models.tensors import loaded_bytes
from inferstack.plan.values import ModelSource
from inferstack.plan.vllm.engine_config import EngineConfig
from inferstack.plan.vllm.kv_cache import cache_bytes
from inferstack.plan.vllm.options import Options
from inferstack.plan.vllm.tables import VllmRelease
from inferstack.spec.deployment import Deployment
from inferstack.spec.gpus import find_gpu
from inferstack.toolchain.vllm import ensure_cpu_vllm
from tests.testbed.needs import public_configs

TOLERANCE = 0.001


class Comparison(NamedTuple):
    failure: str = ""
    """Why vLLM could not build it."""
    weights_error: float = 0
    our_caches: Counter | None = None
    its_caches: Counter | None = None

    @property
    def agrees(self):
        return not self.failure and abs(self.weights_error) < TOLERANCE and self.our_caches == self.its_caches


def read_config(file):
    config, side = json.loads(file.read_text()), file.with_name(SIDE_FILE)
    if file.name == "config.json" and side.exists() and not describes_quantization(config):
        config[SIDE_KEY] = json.loads(side.read_text())
    return config


def compare(configs):
    """By name."""
    with tempfile.TemporaryDirectory() as temporary:
        folders = [Path(temporary, name.replace("/", "--")) for name in configs]
        for folder, config in zip(folders, configs.values(), strict=True):
            folder.mkdir()
            given = _as_published(config)
            if side := given.pop(SIDE_KEY, None):
                (folder / SIDE_FILE).write_text(json.dumps(side))
            (folder / "config.json").write_text(json.dumps(given))
        script = Path(__file__).with_name("build_on_meta.py")
        subprocess.run([ensure_cpu_vllm() / "bin" / "python", script, temporary, *folders], check=True)
        built = [json.loads(Path(f"{folder}.json").read_text()) for folder in folders]
    return {name: _compared(configs[name], it) for name, it in zip(configs, built, strict=True)}


def _as_published(config):
    """Fills in what some public copies cut short, and drops what needs a repository's own code."""
    config = json.loads(json.dumps(config))
    text = config.get("text_config", config)
    for part in (config, text):
        part.pop("auto_map", None)
    if config["model_type"] == "mimo":  # its own config class is Qwen2's under another name
        config["model_type"] = "qwen2"
    if side := config.get(SIDE_KEY):
        side.setdefault("producer", {"name": "modelopt"})
        side["quantization"] = {"group_size": 16, "exclude_modules": []} | side["quantization"]
    described = config.get("quantization_config") or {}
    if described.get("quant_method") == "compressed-tensors":
        layers = range(text["num_hidden_layers"])
        names = described.get("ignore", ())
        described["ignore"] = sorted(
            {it.replace(".layers.*.", f".layers.{n}.") for it in names for n in layers}
        )
    if "visual" in (described.get("modules_to_not_convert") or ()):
        inside = ("attn.qkv", "attn.proj", "mlp.linear_fc1", "mlp.linear_fc2")
        blocks = [f"blocks.{n}.{it}" for n in range(config["vision_config"]["depth"]) for it in inside]
        names = (*blocks, "merger.linear_fc1", "merger.linear_fc2")
        described["modules_to_not_convert"] += [f"model.visual.{name}" for name in names]
    return config


def _compared(config, built):
    if "error" in built:
        return Comparison(built["error"])
    model = from_config(ModelSource("folder", "/model"), config)
    facts, release = model.facts, VllmRelease(versions.VLLM_CPU)
    # The sparse attention that the builder gives vLLM is Hopper's. A CPU may keep any state in float32.
    options = Options(state_dtype="float32")
    engine = EngineConfig(Deployment(model="/model"), options, model, facts, find_gpu("H200"), release)
    ours = Counter(
        ("state" if isinstance(it, StateCache) else it.window or None, cache_bytes(engine, it, 1))
        for layer in facts.layers
        for it in layer.caches
    )
    its = Counter(
        ("state", it["page"]) if it["kind"] == "MambaSpec" else (it["window"], it["page"] / it["block"])
        for it in built["caches"].values()
    )
    its_bytes = sum(math.prod(shape) * width for shape, width in built["tensors"].values())
    return Comparison("", loaded_bytes(facts, 2) / its_bytes - 1, ours, its)


def main():
    files = {str(number): Path(name) for number, name in enumerate(sys.argv[1:])} or public_configs()
    results = compare({name: read_config(file) for name, file in files.items()})
    for name, it in results.items():
        caches = "agree" if it.our_caches == it.its_caches else f"{it.our_caches}, and vLLM {it.its_caches}"
        found = it.failure.strip()[-300:] or f"weights {it.weights_error:+.3%}, caches {caches}"
        print(f"{'ok  ' if it.agrees else 'FAIL'} {files[name]}: {found}")
    return int(not all(it.agrees for it in results.values()))


if __name__ == "__main__":
    sys.exit(main())
