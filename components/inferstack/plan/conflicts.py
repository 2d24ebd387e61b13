"""Refuses what in `extraArgs` and `env` would contradict the plan, or is no argument or variable at all."""

import re
from collections.abc import Iterator, Mapping, Sequence

from inferstack.errors import Problem
from inferstack.plan.flags import is_flag, read_flags
from inferstack.spec.deployment import Deployment

_SET_FOR_YOU = "Remove it: inferstack sets it on each node."
_AT_THE_EDGE = "Remove it: the edge holds the API keys and ends TLS."
_MORE_GPUS = "Remove it: it takes GPUs that the plan does not count. For more copies, set replicas."
_HUB_TOKEN = "Set the secret inferstack:hfToken instead."


def _use(key: str) -> str:
    return f"Remove it, and set the deployment's {key} instead."


_REFUSED_FLAGS = {
    "--tensor-parallel-size": _use("tensorParallelSize"),
    "--pipeline-parallel-size": _use("pipelineParallelSize"),
    "--enable-expert-parallel": _use("expertParallel"),
    "--no-enable-expert-parallel": _use("expertParallel"),
    "--max-model-len": _use("maxModelLen"),
    "--gpu-memory-utilization": _use("gpuMemoryUtilization"),
    "--dtype": _use("dtype"),
    "--quantization": _use("quantization"),
    "--kv-cache-dtype": _use("kvCacheDtype"),
    "--model": _use("model"),
    "--hf-config-path": _use("model"),
    "--revision": _use("revision"),
    "--served-model-name": _use("servedName"),
    "--distributed-executor-backend": _use("launcher"),
    "--worker-use-ray": _use("launcher"),
    "--hf-token": _HUB_TOKEN,
    "--config": "Write the file's settings in the stack file, where the plan can see them.",
    **dict.fromkeys(("--api-key", "--ssl-keyfile", "--ssl-certfile"), _AT_THE_EDGE),
    **dict.fromkeys(("--host", "--port", "--uds", "--headless", "--device-ids"), _SET_FOR_YOU),
    **dict.fromkeys(("--nnodes", "--node-rank", "--master-addr", "--master-port"), _SET_FOR_YOU),
    "--data-parallel-size": _use("dataParallelSize"),
    "--prefill-context-parallel-size": _MORE_GPUS,
}
_REFUSED_VARIABLES = {
    r"INFERSTACK_.*": "Remove it: names that start with INFERSTACK_ are reserved.",
    r"(CUDA|NVIDIA|HIP|ROCR)_VISIBLE_DEVICES": "Remove it: the plan decides which GPUs a replica gets.",
    r"VLLM_HOST_IP|VLLM_PORT|RAY_ADDRESS|RAY_AUTH_.*|OLLAMA_HOST|OLLAMA_MODELS": _SET_FOR_YOU,
    r"VLLM_DP_(SIZE|RANK.*|MASTER.*)": _use("dataParallelSize"),
    r"VLLM_API_KEY": _AT_THE_EDGE,
    r"HF_TOKEN|HUGGING_FACE_HUB_TOKEN": _HUB_TOKEN,
    r"OLLAMA_CONTEXT_LENGTH": _use("maxModelLen"),
    r"OLLAMA_NUM_PARALLEL": _use("minConcurrency"),
}


def conflicts(spec: Deployment, on_gpu: bool, path: str) -> Iterator[Problem]:
    yield from _malformed(spec.extra_args, f"{path}.extraArgs")
    for flag in read_flags(spec.extra_args):
        name = flag.name
        places_ranks = name.startswith(("-dp", "--data-p")) and not name.endswith("-timeout-seconds")
        if fix := _REFUSED_FLAGS.get(name, _use("dataParallelSize") if places_ranks else None):
            # The value is not shown: it may be a key.
            written = re.split(r"[=\s]", spec.extra_args[flag.position])[0][:60]
            named = name if written == name else f"{written}, which is {name},"
            yield Problem(f"{path}.extraArgs", f"{named} would contradict the plan.", fix)
    yield from _variable_conflicts(spec.env, on_gpu, f"{path}.env")


def _malformed(arguments: Sequence[str], path: str) -> Iterator[Problem]:
    for index, word in enumerate(arguments):
        where = f"{path}.{index}"
        if re.match(r"--?[\w.-]+\s", word):
            fix = f"Make each word an item of its own, or write {word.split()[0][:60]}=VALUE."
            yield Problem(where, "holds a flag and more in one item, which vLLM reads as one word.", fix)
        elif re.match("-?[\u2010-\u2015\u2212]", word):
            yield Problem(where, "starts with a typographic dash.", "Type two plain hyphens.")
        elif word == "--" or (index == 0 and not is_flag(word)):
            yield Problem(
                where, "is not a flag, and follows none.", "Start it with --, as in --enforce-eager."
            )
        elif "\0" in word:
            yield Problem(where, "holds a NUL character, which no argument can.", "Remove it.")


def _variable_conflicts(env: Mapping[str, str], on_gpu: bool, path: str) -> Iterator[Problem]:
    refused = _REFUSED_VARIABLES | ({} if on_gpu else {"VLLM_CPU_KVCACHE_SPACE": _use("cpuKvCacheGiB")})
    for name, value in env.items():
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            shown = name.partition("=")[0][:60]
            yield Problem(
                path, f"{shown!r} does not start a NAME: value pair.", "Name it with letters, digits and _."
            )
        elif "\0" in value:
            yield Problem(f"{path}.{name}", "holds a NUL character, which no variable can.", "Remove it.")
        for pattern, fix in refused.items():
            if re.fullmatch(pattern, name):
                yield Problem(f"{path}.{name}", "would contradict the plan.", fix)
