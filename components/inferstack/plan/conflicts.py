"""Reads `extraArgs` and `env` as the engine will, and refuses what would contradict the plan."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from inferstack.errors import Problem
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
    "--device-memory-utilization": _use("gpuMemoryUtilization"),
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
    **dict.fromkeys(("--data-parallel-size", "--prefill-context-parallel-size"), _MORE_GPUS),
}
# Flags whose values we read.
_READ_FLAGS = (
    "--allowed-media-domains",
    "--block-size",
    "--compilation-config",
    "--cpu-offload-gb",
    "--decode-context-parallel-size",
    "--disable-hybrid-kv-cache-manager",
    "--disable-sliding-window",
    "--enable-chunked-prefill",
    "--enable-lora",
    "--enforce-eager",
    "--hf-overrides",
    "--kv-cache-memory-bytes",
    "--language-model-only",
    "--limit-mm-per-prompt",
    "--load-format",
    "--max-cudagraph-capture-size",
    "--max-num-batched-tokens",
    "--max-num-seqs",
    "--no-async-scheduling",
    "--no-enable-chunked-prefill",
    "--no-enable-extensible-kv-cache",
    "--no-enforce-eager",
    "--num-gpu-blocks-override",
    "--optimization-level",
    "--performance-mode",
    "--rope-scaling",
    "--skip-mm-profiling",
    "--spec-model",
    "--speculative-config",
)
_SHORT_FLAGS = {
    "-tp": "--tensor-parallel-size",
    "-pp": "--pipeline-parallel-size",
    "-ep": "--enable-expert-parallel",
    "-pcp": "--prefill-context-parallel-size",
    "-dcp": "--decode-context-parallel-size",
    "-cc": "--compilation-config",
    "-sc": "--speculative-config",
}
# These may have their value joined on, as in -qfp8.
_LETTER_FLAGS = {"q": "--quantization", "n": "--nnodes", "r": "--node-rank", "O": "--optimization-level"}

_REFUSED_VARIABLES = {
    r"INFERSTACK_.*": "Remove it: names that start with INFERSTACK_ are reserved.",
    r"(CUDA|NVIDIA|HIP|ROCR)_VISIBLE_DEVICES": "Remove it: the plan decides which GPUs a replica gets.",
    r"VLLM_HOST_IP|VLLM_PORT|RAY_ADDRESS|RAY_AUTH_.*|OLLAMA_HOST|OLLAMA_MODELS": _SET_FOR_YOU,
    r"VLLM_DP_(SIZE|RANK.*|MASTER.*)": _MORE_GPUS,
    r"VLLM_API_KEY": _AT_THE_EDGE,
    r"HF_TOKEN|HUGGING_FACE_HUB_TOKEN": _HUB_TOKEN,
    r"OLLAMA_CONTEXT_LENGTH": _use("maxModelLen"),
    r"OLLAMA_NUM_PARALLEL": _use("minConcurrency"),
}


class Flag(NamedTuple):
    name: str
    """The full long form, however it was written."""
    value: str
    position: int


def read_flags(arguments: Sequence[str]) -> list[Flag]:
    """`--a.b c`, vLLM's way to write JSON, gives the flag `--a` the value `b=c`."""
    flags = []
    for index, word in enumerate(arguments):
        if not _is_flag(word):
            continue
        written, equals, value = word.partition("=")
        if word[1] in _LETTER_FLAGS and not equals and word[2:3] not in ("", "."):
            written, equals, value = word[:2], "=", word[2:]
        following = arguments[index + 1 : index + 2]
        if not equals and following and not _is_flag(following[0]):
            value = following[0]
        name, dot, field = written.partition(".")
        flags.append(Flag(_full_name(name), f"{field}={value}" if dot else value, index))
    return flags


def conflicts(spec: Deployment, on_gpu: bool, path: str) -> Iterator[Problem]:
    yield from _malformed(spec.extra_args, f"{path}.extraArgs")
    for flag in read_flags(spec.extra_args):
        if fix := _REFUSED_FLAGS.get(flag.name):
            # The value is not shown: it may be a key.
            written = re.split(r"[=\s]", spec.extra_args[flag.position])[0][:60]
            named = flag.name if written == flag.name else f"{written}, which is {flag.name},"
            yield Problem(f"{path}.extraArgs", f"{named} would contradict the plan.", fix)
    yield from _variable_conflicts(spec.env, on_gpu, f"{path}.env")


def _is_flag(word: str) -> bool:
    return bool(re.match(r"--?[A-Za-z]", word))


def _full_name(written: str) -> str:
    name = written.split()[0].replace("_", "-")
    if name.startswith(("-dp", "--data-p")):
        return "--data-parallel-size"
    if not name.startswith("--"):
        starts = [full for short, full in _SHORT_FLAGS.items() if short.startswith(name)]
        return _LETTER_FLAGS.get(name[1]) or (starts[0] if starts else name)
    # argparse takes any unambiguous prefix. An ambiguous one fails anyway, so it may count as refused.
    known = [*_REFUSED_FLAGS, *_READ_FLAGS]
    return name if name in known else next((flag for flag in known if flag.startswith(name)), name)


def _malformed(arguments: Sequence[str], path: str) -> Iterator[Problem]:
    for index, word in enumerate(arguments):
        where = f"{path}.{index}"
        if re.match(r"--?[\w.-]+\s", word):
            fix = f"Make each word an item of its own, or write {word.split()[0][:60]}=VALUE."
            yield Problem(where, "holds a flag and more in one item, which vLLM reads as one word.", fix)
        elif re.match("-?[\u2010-\u2015\u2212]", word):
            yield Problem(where, "starts with a typographic dash.", "Type two plain hyphens.")
        elif word == "--" or (index == 0 and not _is_flag(word)):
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
