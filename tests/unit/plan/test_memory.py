"""The expected figures are what vLLM logged in public start-ups, or on a CPU."""

import pytest

from tests.testbed.tiny_models import HYBRID
from tests.unit.plan.support import CPU, LLAMA_8B, LLAMA_70B, SMOL, TINY, config_file, plan, pool

RUN = {"engineVersion": "0.19.0", "gpuMemoryUtilization": 0.95, "maxModelLen": 8192}


@pytest.mark.parametrize(
    ("model", "settings", "weights", "tokens", "concurrency"),
    [
        (LLAMA_8B, {}, 14.99, 476_000, 58.11),
        (LLAMA_8B, {"kvCacheDtype": "fp8"}, 14.99, 952_032, 116.21),
        (LLAMA_8B, {"quantization": "fp8"}, 8.49, 529_248, 64.61),
        (LLAMA_8B, {"dtype": "float32"}, 29.98, 175_296, 21.4),
        (LLAMA_8B, {"pipelineParallelSize": 2}, 7.51, 1_075_312, 131.26),
        ("Qwen/Qwen2.5-7B-Instruct", {"tensorParallelSize": 4}, 3.55, 5_043_280, 615.63),
        ("deepseek-ai/DeepSeek-V2-Lite", {}, 29.43, 1_505_552, 183.78),
        ("google/gemma-3-27b-it", {}, 51.45, 36_560, 4.46),
        ("meta-llama/Llama-4-Scout-17B-16E-Instruct", {}, 53.12, 365_968, 44.68),
        ("openai/gpt-oss-20b", {"tensorParallelSize": 2}, 7.01, 2_764_768, 337.17),
    ],
)
def test_logged_figures(model, settings, weights, tokens, concurrency):
    memory = plan(model, **RUN, **settings).memory
    found = memory.weights_gib, memory.kv_cache_tokens, memory.max_concurrency
    assert found == pytest.approx((weights, tokens, concurrency), rel=0.01)


@pytest.mark.parametrize(("stages", "tokens"), [(1, 46_592), (2, 93_184)])
def test_cpu_cache(stages, tokens):
    assert plan(SMOL, CPU, pipelineParallelSize=stages).memory.kv_cache_tokens == tokens


@pytest.mark.parametrize(("state", "tokens"), [("float32", 670_924), ("bfloat16", 932_010), (None, 670_924)])
def test_a_hybrids_cpu_cache_is_by_default_the_least_that_any_cpu_gives(tmp_path, state, tokens):
    config = config_file(tmp_path, HYBRID | {"vocab_size": 49216, "full_attention_interval": 4})
    flags = ["--mamba-ssm-cache-dtype", state] if state else []
    planned = plan("org/hybrid", CPU, modelConfig=config, maxModelLen=2048, extraArgs=flags)
    assert planned.memory.kv_cache_tokens == tokens


def test_the_largest_of_uneven_stages_sets_the_cache():
    # 30 layers split 7, 8, 8, 7, and a layer takes 768 bytes a token.
    assert plan(SMOL, CPU, pipelineParallelSize=4).memory.kv_cache_tokens == 2**30 // (8 * 768 * 128) * 128
    lopsided = plan(SMOL, CPU, env={"VLLM_PP_LAYER_PARTITION": "20,10"})
    assert lopsided.memory.kv_cache_tokens == 2**30 // (20 * 768 * 128) * 128


def test_graphs_come_out_of_the_cache_from_0_20():
    def cost(version):
        run = RUN | {"engineVersion": version}
        return (
            plan(**run, extraArgs=["--enforce_eager"]).memory.kv_cache_gib - plan(**run).memory.kv_cache_gib
        )

    assert (cost("0.19.0"), cost("0.20.0")) == pytest.approx((0, 0.9), abs=0.1)


def test_a_newer_release_logs_what_a_windowed_model_can_hold():
    old, new = (
        plan("google/gemma-3-27b-it", engineVersion=v, maxModelLen="64k").memory for v in ("0.20.0", "0.21.0")
    )
    assert new.kv_cache_tokens == int(old.max_concurrency * 65536) > 3 * old.kv_cache_tokens


def test_an_unset_utilization_takes_what_is_free_from_0_34():
    def used(**settings):
        memory = plan(**settings).memory
        return (memory.weights_gib + memory.overhead_gib + memory.kv_cache_gib) / 79.19

    assert [used(engineVersion=v) for v in ("0.19.1", "0.33.0", "0.34.0")] == pytest.approx([0.9, 0.92, 1])
    assert plan().memory.kv_cache_gib > plan(gpuMemoryUtilization=0.92).memory.kv_cache_gib


def test_flags_and_keys_give_the_same_batch():
    by_key = plan(maxNumSeqs=16, maxNumBatchedTokens=2048).memory
    assert plan(extraArgs=["--max-num-seqs=16", "--max-num-batched-tok", "2K"]).memory == by_key
    assert by_key.kv_cache_gib > plan().memory.kv_cache_gib + 2


def test_a_fixed_cache_size_is_taken_as_given():
    assert plan(extraArgs=["--kv-cache-memory", "20G"]).memory.kv_cache_tokens == 20 * 8192


def test_a_checkpoint_can_ask_for_an_fp8_cache(tmp_path):
    def bytes_per_token(**described):
        file = config_file(tmp_path, TINY | {"quantization_config": {"quant_method": "fp8", **described}})
        memory = plan("org/model", modelConfig=file).memory
        return round(memory.kv_cache_gib * 2**20 / memory.kv_cache_tokens)

    assert (bytes_per_token(), bytes_per_token(kv_cache_scheme={"num_bits": 8, "type": "float"})) == (16, 8)


def test_precisions_reach_vllm_as_it_spells_them():
    spec = plan(dtype="BF16", kvCacheDtype="FP8", quantization="none").spec
    assert (spec.dtype, spec.kv_cache_dtype, spec.quantization) == ("bfloat16", "fp8", None)


def test_copied_kv_heads_do_not_shrink_the_cache():
    def bytes_per_token(tp):
        memory = plan(LLAMA_70B, pool("H100", 16), tensorParallelSize=tp).memory
        return round(memory.kv_cache_gib * 2**20 / memory.kv_cache_tokens)

    assert [bytes_per_token(tp) for tp in (4, 8, 16)] == [80, 40, 40]


def test_an_old_release_that_is_asked_for_the_v1_engine_is_sized_as_one():
    def tokens(version, **env):
        return plan(engineVersion=version, maxModelLen=8192, env=env).memory.kv_cache_tokens

    assert tokens("0.7.3", VLLM_USE_V1="1") == tokens("0.8.5") < tokens("0.7.3")
