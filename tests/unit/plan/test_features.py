"""What a model, a release or a card lacks, and the defaults of vLLM's that would fail."""

import pytest

from inferstack.engines.vllm import vllm_launch
from inferstack.errors import Refusal
from tests.unit.plan.support import CPU, H100, LLAMA_8B, TINY, config_file, plan, pool, refused, shape
from tests.unit.plan.test_refusals import assert_each_fix_plans

QWEN_27B, GEMMA, V4 = "Qwen/Qwen3.5-27B", "google/gemma-4-26B-A4B-it", "deepseek-ai/DeepSeek-V4-Flash"
GLM, KIMI, QWEN_235B = "zai-org/GLM-5.2-FP8", "moonshotai/Kimi-K2-Instruct", "Qwen/Qwen3-235B-A22B-FP8"
MTP = {"method": "mtp", "num_speculative_tokens": 2}
ONE_NVL, SHORT = pool("H100-NVL", 1, 1), {"maxModelLen": "32k"}


def command(planned):
    return " ".join(vllm_launch(planned, "/model").argv)


@pytest.mark.parametrize(
    ("model", "target", "settings", "flag"),
    [
        (QWEN_27B, ONE_NVL, {"engineVersion": "0.25.1"}, "--max-num-seqs 512"),
        (GEMMA, pool("A100-80GB"), {"engineVersion": "0.20.1"}, "--max-num-batched-tokens 4096"),
        (V4, pool("H200", 4), {"engineVersion": "0.24.0"}, "--kv-cache-dtype fp8"),
        (V4, pool("H200", 4), {}, "--block-size 256"),
        ("meta-llama/Llama-3.1-405B-Instruct-FP8", H100, {}, "--allow-deprecated-quantization"),
    ],
)
def test_a_default_that_would_fail_is_replaced_and_the_plan_says_so(model, target, settings, flag):
    planned = plan(model, target, **SHORT, **settings)
    assert flag in command(planned) and planned.notes[0].startswith("It runs with")


@pytest.mark.parametrize(
    ("model", "target", "settings", "flag"),
    [
        (QWEN_27B, ONE_NVL, {"engineVersion": "0.19.1"}, "--max-num-seqs"),
        (QWEN_27B, ONE_NVL, {"extraArgs": ["--enforce-eager"]}, "--max-num-seqs"),
        (QWEN_27B, pool("H200"), {}, "--max-num-seqs"),
        (GEMMA, pool("A100-80GB"), {"engineVersion": "0.22.0"}, "--max-num-batched-tokens"),
        (
            GEMMA,
            pool("A100-80GB"),
            {"engineVersion": "0.20.1", "extraArgs": ["--language-model-only"]},
            "batched",
        ),
        (V4, pool("H200", 4), {"engineVersion": "0.30.0"}, "--kv-cache-dtype"),
    ],
)
def test_a_default_that_works_is_left_alone(model, target, settings, flag):
    assert flag not in command(plan(model, target, **SHORT, **settings))


@pytest.mark.parametrize(
    ("model", "target", "settings", "words"),
    [
        (QWEN_27B, ONE_NVL, {"maxNumSeqs": 1024}, "1024 sequences need a cache block each"),
        (GEMMA, H100, {"maxNumBatchedTokens": 2048}, "less than the 2496 tokens of one image or video"),
        (V4, pool("H200", 4), {"kvCacheDtype": "bfloat16"}, "is not FP8"),
        (GEMMA, pool("A100-80GB"), {"kvCacheDtype": "fp8"}, "needs compute capability 8.9"),
        ("Qwen/Qwen3-32B-FP8", H100, {"kvCacheDtype": "fp8_e5m2"}, "cannot be used with an FP8 checkpoint"),
        (QWEN_27B, H100, {"engineVersion": "0.16.0"}, "It came in 0.17.0."),
        (KIMI, pool("H200", 8), {}, "--trust-remote-code"),
        (LLAMA_8B, H100, {"speculative": MTP}, "this model has none"),
        (
            GLM,
            H100,
            {"speculative": MTP, "engineVersion": "0.28.0", "pipelineParallelSize": 2},
            "from vLLM 0.30",
        ),
        (V4, pool("H200", 4), {"engineVersion": "0.20.2", "pipelineParallelSize": 2}, "lacks for DeepseekV4"),
        (
            LLAMA_8B,
            H100,
            {"maxNumBatchedTokens": 4096, "extraArgs": ["--no-enable-chunked-prefill"]},
            "without chunked prefill",
        ),
    ],
)
def test_it_is_refused_with_fixes_that_plan(model, target, settings, words):
    refusal = refused(model, target, **SHORT, **settings)
    assert words in str(refusal)
    assert_each_fix_plans(refusal, model, target, SHORT | settings)


@pytest.mark.parametrize(
    ("model", "target", "settings", "words"),
    [
        (GLM, pool("A100-80GB", 8), {}, "sparse attention needs compute capability 9.0"),
        (V4, pool("L40S", 8), {}, "sparse attention needs compute capability 9.0"),
        (V4, pool("H200", 4), {"extraArgs": ["--block-size", 16]}, "not a multiple of the 256"),
        (
            V4,
            pool("H200", 4),
            {"engineVersion": "0.24.0", "extraArgs": ["--enable-lora"]},
            "It came in 0.29.0",
        ),
        (QWEN_235B, pool("H20", 4, 1), {"extraArgs": ["-dcp", 4]}, "Remove --decode-context-parallel-size"),
        (GEMMA, H100, {"extraArgs": ["-dcp", 2], "engineVersion": "0.30.0"}, "sliding windows"),
        (KIMI, H100, {"trustRemoteCode": False, "extraArgs": ["--trust-remote-code"]}, "Keep one of the two"),
    ],
)
def test_it_is_refused_with_advice(model, target, settings, words):
    assert words in str(refused(model, target, **SHORT, **settings))


def test_the_search_keeps_to_layouts_that_the_features_allow():
    assert shape(plan(QWEN_235B, pool("H200", 8), extraArgs=["-dcp", 2]))[:2] == (8, 1)
    assert shape(plan(GLM, speculative=MTP, **SHORT))[:2] == (8, 2)
    assert "PP 2 needs pipeline stages" in str(refused(GLM, speculative=MTP, engineVersion="0.28.0", **SHORT))


def test_remote_code_is_refused_where_it_is_surely_needed_and_warned_of_elsewhere(tmp_path):
    own = {"auto_map": {"AutoConfig": "configuration.Config"}}
    config_file(tmp_path, TINY | own | {"model_type": "internlm2"})
    assert "config loads only with the code" in str(refused(str(tmp_path), CPU))
    assert "--trust-remote-code" in command(plan(str(tmp_path), CPU, trustRemoteCode=True))
    config_file(tmp_path, TINY | own)
    planned = plan(str(tmp_path), CPU)
    assert "trustRemoteCode:" in str(planned.warnings) and "trust" not in command(planned)


def test_a_build_with_no_table_may_have_a_newer_architecture():
    planned = plan(QWEN_27B, image="example.com/patched:v0.16.0")
    assert any("It came in 0.17.0." in text for text in planned.warnings)


@pytest.mark.parametrize(
    ("model", "fix"),
    [("Qwen/Qwen3-8B", "Set model qwen3:8b."), ("mistralai/Mistral-Nemo-Instruct-2407", "mistral-nemo:12b")],
)
def test_ollama_is_not_given_what_it_cannot_import(model, fix):
    with pytest.raises(Refusal, match="cannot import") as caught:
        plan(model, CPU, engine="ollama")
    assert fix in str(caught.value)
