import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inferstack.errors import Refusal
from inferstack.plan.models.catalogue import catalogue
from tests.unit.plan.support import (
    CPU,
    H100,
    LLAMA_8B,
    LLAMA_405B,
    SMOL,
    config_file,
    follow,
    plan,
    plan_many,
    pool,
    refused,
)

_QWEN_72B_AWQ = {
    "model_type": "qwen2",
    "num_hidden_layers": 80,
    "hidden_size": 8192,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "intermediate_size": 29568,
    "vocab_size": 152064,
    "quantization_config": {"quant_method": "awq", "bits": 4, "group_size": 128},
}
_QWEN_235B_GPTQ = {
    "model_type": "qwen3_moe",
    "num_hidden_layers": 94,
    "hidden_size": 4096,
    "num_attention_heads": 64,
    "num_key_value_heads": 4,
    "head_dim": 128,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 1536,
    "vocab_size": 151936,
    "quantization_config": {"quant_method": "gptq", "bits": 4, "group_size": 128},
}
_R1 = "deepseek-ai/DeepSeek-R1"

# Public reports of failed deployments, on the vLLM of their day: model, target, settings, what is said.
REPORTS = {
    "heads-not-divisible": (
        "Qwen/Qwen2.5-32B-Instruct",
        pool("T4", 6, 1),
        {"tensorParallelSize": 6},
        "40 attention heads.\n  Set tensorParallelSize 2 and pipelineParallelSize 3",
    ),
    "vocab-not-divisible": (
        "Qwen/Qwen3-14B",
        H100,
        {"tensorParallelSize": 5, "engineVersion": "0.19.0"},
        "8 KV heads or its vocabulary of 151936",
    ),
    "quant-group-misaligned": (
        _QWEN_72B_AWQ,
        pool("A800-80GB", 2, 1),
        {"tensorParallelSize": 2, "engineVersion": "0.7.2"},
        "29568 into 14784, which is not a multiple of the 128-wide quantization group",
    ),
    "quant-moe-fails-on-first-request": (
        _QWEN_235B_GPTQ,
        pool("A800 40GB", 8, 1),
        {"tensorParallelSize": 8, "gpuMemoryUtilization": 0.85, "engineVersion": "0.9.1"},
        "expert width of 1536 into 192",
    ),
    "context-exceeds-kv-cache": (
        f"{LLAMA_405B}-FP8",
        pool("H100", 8, 1),
        {"engineVersion": "0.5.3.post1"},
        "1 request of 131,072 tokens (the model's limit) will not fit",
    ),
    "no-memory-left-for-kv": (
        "openai/gpt-oss-120b",
        pool("H100", 1, 1),
        {"engineVersion": "0.10.1"},
        "leave none of a GPU's 71.3 GiB",
    ),
    "pp-divides-usable-context": (
        "mistralai/Mistral-Nemo-Instruct-2407",
        pool("L4", 1, 2),
        {"pipelineParallelSize": 2, "quantization": "fp8", "maxModelLen": 128000, "engineVersion": "0.5.5"},
        "only one stage's share",
    ),
    "utilization-leaves-no-headroom": (
        _R1,
        pool("H20-3e 141GB", 8, 2),
        {"tensorParallelSize": 8, "pipelineParallelSize": 2, "gpuMemoryUtilization": 1, "maxNumSeqs": 1},
        "1 leaves nothing",
    ),
    "fp8-on-ampere": (
        _R1,
        pool("A800-SXM4-80GB", 8),
        {"engineVersion": "0.7.3"},
        "block-FP8 weights need compute capability 8.9",
    ),
    "ollama-silent-cpu-fallback": (
        "mistral-small3.1:24b",
        {**CPU, "gpu": "RTX-3090", "gpusPerNode": 2},
        {"engine": "ollama", "maxModelLen": "128K"},
        "fall back to the CPU",
    ),
}
# These are the rules of a target's kind, and their fixes are not the planner's.
KIND_REPORTS = {
    "rwo-volume-shared": ({"chat": {"model": LLAMA_405B}}, H100 | {"cache": {"accessMode": "ReadWriteOnce"}}),
    "name-too-long": ({"a" * 52: {"model": LLAMA_8B}}, H100),
    "kserve-tp-across-nodes": (
        {"chat": {"model": LLAMA_405B, "tensorParallelSize": 16, "pipelineParallelSize": 1}},
        H100 | {"kind": "kserve", "kserveVersion": "0.14.1"},
    ),
}


def assert_each_fix_plans(refusal, model, target, given_settings):
    for problem in refusal.problems:
        for new_settings, new_target in follow(problem.fix, given_settings, target):
            plan(model, new_target, **new_settings)


@pytest.mark.parametrize("report", REPORTS)
def test_a_reported_failure_is_refused_with_fixes_that_plan(report, tmp_path):
    model, target, given_settings, words = REPORTS[report]
    if isinstance(model, dict):
        model, given_settings = "org/model", {**given_settings, "modelConfig": config_file(tmp_path, model)}
    refusal = refused(model, target, **given_settings)
    assert words in str(refusal)
    assert_each_fix_plans(refusal, model, target, given_settings)


@pytest.mark.parametrize("report", KIND_REPORTS)
def test_a_reported_failure_is_refused_by_its_kind(report):
    with pytest.raises(Refusal) as caught:
        plan_many(*KIND_REPORTS[report])
    assert all(problem.fix for problem in caught.value.problems)


@pytest.mark.parametrize("tp", [2, 4, 8])
def test_the_padded_awq_checkpoint_splits(tp):
    assert plan("Qwen/Qwen2.5-72B-Instruct-AWQ", tensorParallelSize=tp).topology.gpus_per_node == tp


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    model=st.sampled_from(list(catalogue())),
    target=st.builds(
        pool,
        st.sampled_from(["T4", "L4", "A100-40GB", "H100", "MI300X"]),
        st.sampled_from([1, 2, 4, 6, 8]),
        st.sampled_from([1, 2, 4]),
    ),
    given_settings=st.fixed_dictionaries(
        {},
        optional={
            "tensorParallelSize": st.integers(1, 9),
            "pipelineParallelSize": st.sampled_from([1, 2, 3, 200]),
            "maxModelLen": st.sampled_from([2048, 32768, 200_000]),
            "minConcurrency": st.sampled_from([4, 200]),
            "replicas": st.integers(0, 3),
            "dtype": st.sampled_from(["bfloat16", "float16"]),
            "gpuMemoryUtilization": st.sampled_from([0.5, 0.9, 1.0, 90]),
            "expertParallel": st.booleans(),
            "engineVersion": st.sampled_from(["0.4.1", "0.8.5", "0.17.1", "0.35.0"]),
            "quantization": st.sampled_from(["fp8", "awq"]),
        },
    ),
)
def test_every_suggested_fix_plans(model, target, given_settings):
    try:
        plan(model, target, **given_settings)
    except Refusal as refusal:
        assert all(problem.fix for problem in refusal.problems)
        # The other fixes call for different hardware or another checkpoint.
        if all(it.fix.startswith(("Set ", "Remove ")) for it in refusal.problems):
            assert_each_fix_plans(refusal, model, target, given_settings)


def test_a_fix_leaves_room_for_the_other_deployments():
    others = {"other": {"model": LLAMA_8B, "maxModelLen": 4096}}
    chat, target = {"model": LLAMA_8B, "tensorParallelSize": 1, "pipelineParallelSize": 1}, pool("L4", 2, 1)
    with pytest.raises(Refusal) as caught:
        plan_many({**others, "chat": chat}, target)
    for new_chat, new_target in follow(caught.value.problems[0].fix, chat, target):
        assert len(plan_many({**others, "chat": new_chat}, new_target)) == 2


@pytest.mark.parametrize(
    ("model", "target", "given_settings", "words"),
    [
        (LLAMA_8B, H100, {"maxModelLen": "256k"}, "over the model's limit of 131072"),
        (LLAMA_8B, H100, {"pipelineParallelSize": 33}, "more stages than the model's 32 layers"),
        (LLAMA_8B, H100, {"expertParallel": True}, "needs a model with experts"),
        (LLAMA_8B, H100, {"quantization": "awq"}, "this one is not quantized"),
        (LLAMA_8B, pool("T4", 4), {"dtype": "bfloat16"}, "needs compute capability 8.0"),
        (LLAMA_8B, pool("V100-32GB", 4), {}, "needs compute capability 7.5"),
        (LLAMA_8B, pool("H100", 4, 1), {"tensorParallelSize": 8}, "takes 2 nodes of 4 GPUs"),
        (LLAMA_8B, pool("H100", 2, 1), {"replicas": 3}, "3 replicas x 1 GPU"),
        ("google/gemma-2-9b-it", H100, {"dtype": "half"}, "refuses float16"),
        (
            "Qwen/Qwen3-235B-A22B-FP8",
            H100,
            {"tensorParallelSize": 8, "engineVersion": "0.28.0"},
            "128-wide quantization block",
        ),
        (LLAMA_405B, H100, {"launcher": "native", "engineVersion": "0.10.0"}, "native needs vLLM 0.11.1"),
        (SMOL, CPU, {"minConcurrency": 8}, "cpuKvCacheGiB 2"),
    ],
)
def test_a_rule_is_named_and_its_fixes_plan(model, target, given_settings, words):
    refusal = refused(model, target, **given_settings)
    assert words in str(refusal)
    assert_each_fix_plans(refusal, model, target, given_settings)


def test_every_problem_comes_at_once():
    deployments = {
        "a": {"model": LLAMA_8B, "tensorParallelSize": 3, "dtype": "bflot16", "extraArgs": ["--port=1"]},
        "b": {"model": LLAMA_8B, "target": "prd"},
        "c": {"model": "llama3.1:8b"},
    }
    with pytest.raises(Refusal) as caught:
        plan_many(deployments)
    paths = {problem.path.removeprefix("deployments.") for problem in caught.value.problems}
    assert paths == {"a.tensorParallelSize", "a.dtype", "a.extraArgs", "b.target", "c.model"}
    assert "Did you mean bfloat16?" in str(caught.value) and "Did you mean prod?" in str(caught.value)
