"""vLLM's launch description."""

import json

from inferstack.engines.launch import Launch, engine_env
from inferstack.engines.weights import artifact_folder
from inferstack.plan.values import DeploymentPlan
from inferstack.plan.vllm.media import media_limits
from inferstack.plan.vllm.parsers import parser_flags
from inferstack.plan.vllm.speculation import speculative_flags
from inferstack.spec.scalars import version_key


def stock_cuda_major_version(engine_version: str) -> int:
    """Of the default wheel and image."""
    return 13 if version_key(engine_version) >= (0, 20, 0) else 12


def vllm_launch(plan: DeploymentPlan, model_path: str) -> Launch:
    """`model_path` is the folder that holds the weights, as the process sees it."""
    topology, env = plan.topology, {**engine_env(plan), **media_limits(plan)[1]}
    ray = topology.launcher == "ray"
    if ray:
        env["RAY_AUTH_MODE"] = "token"
        env["INFERSTACK_RAY_GPUS"] = str(topology.gpus_per_node or topology.tensor_parallel_size)
    draft = next((artifact_folder(plan, it, model_path) for it in plan.artifacts if it.role == "draft"), None)
    speculation = speculative_flags(plan.spec, model_path, draft)
    modules = [
        json.dumps({"name": it.name, "path": artifact_folder(plan, it, model_path)}, separators=(",", ":"))
        for it in plan.adapters
    ]
    adapters = ["--lora-modules", *modules] if modules else []
    return Launch(
        ("vllm", "serve", model_path, *adapters, *engine_flags(plan), *speculation, *plan.spec.extra_args),
        env,
        needs_ray_token=ray,
    )


def engine_flags(plan: DeploymentPlan) -> tuple[str, ...]:
    """Those of our flags that are the same on every node and every target."""
    topology, spec = plan.topology, plan.spec
    backend = None
    if topology.launcher == "ray":
        backend = "ray"
    elif topology.tensor_parallel_size * topology.pipeline_parallel_size > 1:
        backend = "mp"
    values = {
        "--served-model-name": plan.served_name,
        "--tensor-parallel-size": topology.tensor_parallel_size,
        "--pipeline-parallel-size": topology.pipeline_parallel_size,
        "--data-parallel-size": topology.data_parallel_size if topology.data_parallel_size > 1 else None,
        "--distributed-executor-backend": backend,
        "--max-model-len": plan.max_model_len,
        "--dtype": None if spec.dtype == "auto" else spec.dtype,
        "--quantization": spec.quantization,
        "--kv-cache-dtype": None if spec.kv_cache_dtype == "auto" else spec.kv_cache_dtype,
        "--gpu-memory-utilization": spec.gpu_memory_utilization,
        "--max-num-batched-tokens": spec.max_num_batched_tokens,
        "--max-num-seqs": spec.max_num_seqs,
    }
    flags = [word for flag, value in values.items() if value is not None for word in (flag, str(value))]
    if spec.expert_parallel:
        flags.append("--enable-expert-parallel")
    if spec.trust_remote_code:
        flags.append("--trust-remote-code")
    return (
        *flags,
        *plan.serving_flags,
        *parser_flags(plan.parsers),
        *media_limits(plan)[0],
        *plan.defaults.flags,
    )
