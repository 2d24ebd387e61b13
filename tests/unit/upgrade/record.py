"""Has the last release lock its examples and some more stacks: `python -m tests.unit.upgrade.record`.

The record holds each stack's files, its lock, and what that release ran for it. Run this to add a case.
"""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import yaml

from inferstack.spec.gpus import GPUS
from tests.testbed.model_listing import ModelListing
from tests.testbed.releases import RELEASED, released
from tests.unit.plan.support import CPU, H100, LLAMA_8B, LLAMA_70B, LLAMA_405B, SMOL, TINY
from tests.unit.upgrade.fingerprints import fingerprints

RECORD = Path(__file__).with_name(f"{RELEASED}.json")

_LARGE = TINY | {"num_hidden_layers": 96, "hidden_size": 8192, "intermediate_size": 32768}
_EXPERTS = {"n_routed_experts": 16, "moe_intermediate_size": 512, "n_shared_experts": 1}
_LATENT = {"kv_lora_rank": 512, "qk_rope_head_dim": 64, "qk_nope_head_dim": 128, "v_head_dim": 128}
_YARN = {"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 4096}
CONFIGS = {
    "dense": _LARGE,
    "nvfp4": _LARGE | {"quantization_config": {"quant_method": "modelopt", "quant_algo": "NVFP4"}},
    "awq": TINY | {"quantization_config": {"quant_method": "awq", "modules_to_not_convert": ["layers.0"]}},
    "hybrid": _LARGE | {"model_type": "jamba", "mamba_d_state": 16},
    "latent": TINY | _EXPERTS | _LATENT | {"model_type": "deepseek_v3", "first_k_dense_replace": 1},
    "yarn": TINY | {"rope_scaling": _YARN},
    "longrope": TINY | {"rope_scaling": {"type": "longrope", "original_max_position_embeddings": 1024}},
    "windowed": TINY | {"model_type": "mistral", "sliding_window": 1024},
    "vision": {"model_type": "llava", "text_config": TINY, "vision_config": {"num_hidden_layers": 6}},
}
_SETTINGS = {
    "hybrid": {"tensorParallelSize": 4},
    "yarn": {"engineVersion": "0.19.0"},
    "windowed": {"extraArgs": ["--disable-sliding-window"]},
}
_EVERY_KEY = {
    "model": LLAMA_8B.lower(),
    "servedName": "old-name",
    "renamedFrom": "old-name",
    "image": "example.com/vllm:v0.9.2",
    "launcher": "ray",
    "maxModelLen": "8k",
    "minConcurrency": 4,
    "dtype": "FP16",
    "quantization": "none",
    "kvCacheDtype": "auto",
    "gpuMemoryUtilization": 0.85,
    "maxNumSeqs": 64,
    "env": {"HF_HUB_OFFLINE": "0", "A": "b"},
    "drainSeconds": 30,
    "startupTimeoutSeconds": 100,
    "resources": {"sharedMemory": "3Gi"},
}
_MORE = {
    "custom-card": (
        {**H100, "gpu": {"memoryGiB": 39.25, "computeCapability": 9.0}},
        {"a": {"model": LLAMA_70B}},
    ),
    "model-config": (
        H100,
        {
            name: {"model": f"org/{name}", "modelConfig": f"{name}.json", **_SETTINGS.get(name, {})}
            for name in ("dense", "nvfp4", "hybrid", "yarn")
        }
        | {"on-a-claim": {"model": "pvc://claim/model", "modelConfig": "nvfp4.json"}},
    ),
    "hub": (H100, {name: {"model": f"org/{name}", **_SETTINGS.get(name, {})} for name in CONFIGS}),
    "every-key": (H100, {"new-name": _EVERY_KEY}),
    "kserve": (
        {**H100, "kind": "kserve", "nodes": 5},
        {"a": {"model": LLAMA_405B}, "b": {"model": LLAMA_8B}},
    ),
    "cpu-pods": ({"kind": "lws", "gpu": "none"}, {"a": {"model": "/image/Qwen3-8B", "cpuKvCacheGiB": 8}}),
    "folder": (CPU, {"a": {"model": "./model"}, "b": {"model": "some:tag", "engine": "ollama"}}),
}

# It runs under the release, and so uses that release's modules.
_WHAT_IT_RUNS = """
import json, pathlib, sys
from inferstack.cli.render import stack_objects
from inferstack.hosts.description import Pool, describe_all
from inferstack.hosts.placement import place
from inferstack.plan.planner import plan_file
from inferstack.runai.request import inference_spec

file = pathlib.Path(sys.argv[1])
plan, descriptions, specs = plan_file(file), {}, {}
for each in plan.deployments.values():
    if each.target.kind == "hosts":
        placed = place(each.target, plan.on_target(each.target_name), plan.name)[each.name]
        hosts = Pool("project", plan.name, each.target_name, each.target, None)
        descriptions[each.identity] = list(describe_all(hosts, each, placed).values())
    elif each.target.kind == "runai":
        specs[each.identity] = inference_spec(each)
print(json.dumps([stack_objects(plan, plan.name, file.parent), descriptions, specs]))
"""


def write_case(folder, stack, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    return folder / f"Pulumi.{stack}.yaml"


def _stack_file(targets, deployments, **more):
    settings = {"targets": targets, "deployments": deployments, **more}
    return {"config": {f"inferstack:{key}": value for key, value in settings.items()}}


def _cases(release):
    for path in sorted(release.checkout.glob("Pulumi.*.yaml")):
        yield path.name.split(".")[1], {path.name: yaml.safe_load(path.read_text())}
    for stack, (target, deployments) in _MORE.items():
        named = (each["modelConfig"] for each in deployments.values() if "modelConfig" in each)
        files = {name: CONFIGS[name.removesuffix(".json")] for name in named}
        files |= {"model/config.json": TINY} if stack == "folder" else {}
        yield stack, {f"Pulumi.{stack}.yaml": _stack_file({"pool": target}, deployments), **files}
    cards = {gpu.name.lower(): {"kind": "lws", "gpu": gpu.name} for gpu in GPUS}
    small = {f"on-{name}": {"model": SMOL, "target": name, "engineVersion": "0.19.1"} for name in cards}
    yield "every-card", {"Pulumi.every-card.yaml": _stack_file(cards, small, edge={"target": "t4"})}


def main():
    release, lines = released(), []
    configs = {f"org/{name}": config for name, config in CONFIGS.items()}
    with ModelListing(configs, gated=[LLAMA_405B]) as hub, tempfile.TemporaryDirectory() as name:
        hub.weights_bytes = 80 * 10**9
        env = {**os.environ, "HF_ENDPOINT": hub.url, "HF_TOKEN": ""}
        for stack, files in _cases(release):
            file = write_case(Path(name, stack), stack, files)
            subprocess.run([release.python, "-m", "inferstack", "lock", file], env=env, check=True)
            lock = file.with_name(f"inferstack.{stack}.lock")
            runs = json.loads(subprocess.check_output([release.python, "-c", _WHAT_IT_RUNS, file], env=env))
            case = {
                "files": {**files, lock.name: json.loads(lock.read_text())},
                "runs": fingerprints(file, *runs),
            }
            lines.append(f"{json.dumps(stack)}: {json.dumps(case)}")
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
