"""What the measured runs cover. `make bench-planner` holds these lists to them."""

from collections.abc import Iterator

from inferstack.plan.performance.replica import ReplicaModel

CARDS = {
    "A100-80GB", "B200", "B300", "H100-80GB", "H200", "L40S", "MI300X", "RTX-4090", "RTX-5090",
    "RTX-PRO-6000",
}  # fmt: skip
FAMILIES = {
    "deepseek_v3", "glm4_moe", "gpt_oss", "kimi_k2", "llama", "minimax_m2", "qwen2", "qwen3", "qwen3_moe",
}  # fmt: skip
LONGEST_PROMPT, MOST_RANKS = 10_000, 2


def unmeasured(replica: ReplicaModel) -> Iterator[str]:
    config, layout = replica.config, replica.trial.layout
    facts, options, gpu = config.facts, config.options, config.gpu
    assert gpu
    measured_card = gpu.name in CARDS and (not gpu.own_speeds or gpu.name == "A100-80GB")
    outside = {
        f"this make of {gpu.name}" if gpu.name in CARDS else gpu.name: not measured_card,
        f"{facts.model_type} models": facts.model_type not in FAMILIES,
        "recurrent layers": facts.has_state,
        "sparse attention": "index" in facts.cache_forms,
        "a cache of unknown size": facts.unknown_cache,
        f"prompts of over {LONGEST_PROMPT:,} tokens": replica.prompt > LONGEST_PROMPT,
        f"more than {MOST_RANKS} data-parallel ranks": layout.dp > MOST_RANKS,
        "several nodes (400 Gb/s for each GPU is assumed)": layout.nodes > 1,
        "speculation (its gain and cost are left out)": options.speculation,
        "adapters (their cost is left out)": config.adapter_ranks or "--enable-lora" in options.flags,
        "offloaded weights (their cost is left out)": options.offloaded_gib,
        "another all-to-all back end": "--all2all-backend" in options.flags,
        "context parallelism": options.context_parallel > 1,
        "running without CUDA graphs": not options.graphs,
        "the V0 engine (it was half as fast in most runs)": config.v0_engine,
    }
    return (what for what, applies in outside.items() if applies)
