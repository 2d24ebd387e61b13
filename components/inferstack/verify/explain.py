"""Finds the engine's own error in its log, and says what the known ones mean."""

import re

_ERROR_LINE = re.compile(r"\b\w*(Error|Exception)\b:|\berror:|level=ERROR|\[ALERT\]|inferstack: failed")
_DECORATION = re.compile(r"\x1b\[[0-9;]*m|^(\(\w+[^)]*\)\s*)+|(ERROR|WARNING) [\d-]+ [\d:]+ \[[^]]*\] ?")
_VERDICT = "inferstack: failed"
_MOST_LINES = 8
_LONGEST_LINE = 400
NEWER_DRIVER = (
    "Upgrade the driver (on GKE: make the pool with gpu-driver-version=latest), use a build for an older "
    'CUDA, or in a container set VLLM_ENABLE_CUDA_COMPATIBILITY: "1" in env.'
)

KNOWN_FAILURES = (
    (
        r"CUDA out of memory|OutOfMemoryError|No available memory for the cache|Free memory on device",
        "The GPU ran out of memory. Stop whatever else uses it, lower gpuMemoryUtilization or maxNumSeqs, "
        "or pin a larger layout.",
    ),
    (
        r"larger than the (available|maximum).* KV cache|estimated maximum model length",
        "One request of maxModelLen does not fit the KV cache. Lower maxModelLen or pin a larger layout.",
    ),
    (
        r"OOMKilled|(?m:^(?!.*ibv_).*Cannot allocate memory)|Available memory on node",
        "The machine or pod ran out of main memory. Raise resources.memory, or free some.",
    ),
    (
        r"(/dev/shm|shared memory).*(No space|[Ii]nsufficient|failed)"
        r"|Error while creating shared memory|Bus error",
        "Shared memory is too small. Raise resources.sharedMemory; on a host, enlarge /dev/shm.",
    ),
    (
        r"(ibv_reg_mr|ibv_create_[cq][qp])\w* failed|RLIMIT_MEMLOCK",
        "RDMA could not lock memory. On a host, lift the memlock limit. A pod needs IPC_LOCK and UID 0, or a "
        "container runtime with no such limit. NCCL_IB_DISABLE=1 in env does without RDMA.",
    ),
    (
        r"[Ee]rror 802|system not yet initialized",
        "CUDA waits for the NVLink fabric. Start the nvidia-fabricmanager of that node's driver.",
    ),
    (
        r"Ninja build failed|nvcc fatal|ninja: build stopped|Could not find nvcc",
        "A kernel could not be compiled at start-up. That needs g++, and a CUDA toolkit of 12.8 or newer in "
        "/usr/local/cuda or in env's CUDA_HOME. Most come ready-made with `vllm download-kernels`.",
    ),
    (
        r"no socket interface found|Unable to find (address|interface) for|Gloo connectFullMesh failed"
        r"|ncclSystemError|NCCL error: (unhandled system|remote process)",
        "NCCL or Gloo cannot reach the other ranks. Allow all TCP between the nodes of a replica, and check "
        "that their private addresses are on the interface that joins them. NCCL_DEBUG=WARN in env shows "
        "if the cause is locked or shared memory instead.",
    ),
    (
        r"GatedRepoError|gated repo|Access to model .* is restricted|Invalid (user token|credentials)",
        "The Hub refused the token. Accept the model's licence on its page, and set inferstack:hfToken "
        "or HF_TOKEN to a token of that account.",
    ),
    (
        r"driver on your system is too old|CUDA driver version is insufficient|Error 80[34]:",
        f"The GPU driver does not suit this engine's CUDA. {NEWER_DRIVER}",
    ),
    (
        r"Failed to infer device type|No (CUDA|HIP) GPUs are available|/dev/kfd.*[Pp]ermission denied",
        "The engine finds no GPU. For AMD's in a pod, put the id of the nodes' `render` group in "
        "security.supplementalGroups. For NVIDIA's, check the driver; on GKE, an older image needs "
        "LD_LIBRARY_PATH: /usr/local/nvidia/lib64 in env.",
    ),
    (
        r"Failed to initialize any NET plugin|network IB not found",
        "NCCL finds no RDMA device, and may not fall back to TCP. Check `rdma`, or set NCCL_NET in env.",
    ),
    (
        r"[Aa]ddress already in use",
        "Another program holds a port that this one needs. Stop it or move the port.",
    ),
    (
        r"trust_remote_code=True|--trust-remote-code.* flag",
        "The model needs the code in its repository. If you trust it, set trustRemoteCode.",
    ),
    (
        r"exceeds available Mamba cache blocks",
        "Each sequence needs a cache block for its state. Lower maxNumSeqs to the number that vLLM gives.",
    ),
    (r"unrecognized arguments", "The engine does not know one of extraArgs. Check them against its version."),
    (r"No space left on device", "The disk is full."),
)


def explain(log: str) -> str:
    """The lines of `log` that say what went wrong, indented, then advice for any known failure."""
    lines = [_DECORATION.sub("", line).strip()[:_LONGEST_LINE] for line in log.splitlines()]
    errors = list(dict.fromkeys(line for line in lines if _ERROR_LINE.search(line)))
    # The first errors are the cause; those after them are other processes noticing.
    shown = errors[:_MOST_LINES] or [line for line in lines if line][-_MOST_LINES:]
    shown += [line for line in errors if line.startswith(_VERDICT) and line not in shown][:1]
    return "\n".join([*(f"  | {line}" for line in shown), *(f"  {meaning}" for meaning in advice(log))])


def advice(log: str) -> list[str]:
    return [meaning for pattern, meaning in KNOWN_FAILURES if re.search(pattern, log)]
