"""Settings that would plan, and then stop vLLM at its start."""

import pytest

from tests.unit.plan.support import plan, pool, refused


@pytest.mark.parametrize(
    ("slip", "meant"), [("fp9", "fp8"), ("gtpq", "gptq"), ("compressed_tensors", "compressed-tensors")]
)
def test_a_near_miss_of_a_quantization_method_is_refused(slip, meant):
    assert f"Did you mean {meant}?" in str(refused(quantization=slip))


def test_a_flag_that_the_version_has_lost_is_refused():
    flags = ["--rope-scaling", '{"rope_type": "yarn", "factor": 2}']
    assert "has no --rope-scaling" in str(refused(extraArgs=flags))
    assert plan(extraArgs=flags, engineVersion="0.11.0").memory


def test_without_its_window_a_model_is_limited_to_it():
    settings = {"model": "google/gemma-2-9b-it", "extraArgs": ["--disable-sliding-window"]}
    assert plan(**settings).max_model_len == 4096
    assert "limit of 4096" in str(refused(**settings, maxModelLen=8192))


def test_a_fit_that_needs_the_whole_card_says_so():
    def warnings(model):
        return " ".join(plan(model, pool("H100-80GB", 1, 1)).warnings)

    assert "fits only if vLLM uses over 92%" in warnings("openai/gpt-oss-120b")
    assert "memory:" not in warnings("meta-llama/Llama-3.1-8B-Instruct")


@pytest.mark.parametrize(
    ("flags", "warns"),
    [
        (["--tokenizer", "org/other"], True),
        (["--speculative-config", '{"model": "org/draft", "num_speculative_tokens": 3}'], True),
        (["--tokenizer", "/models/other"], False),
    ],
)
def test_a_second_hub_model_is_not_downloaded_and_the_plan_says_so(flags, warns):
    assert ("looks like a Hub id" in " ".join(plan(extraArgs=flags).warnings)) == warns
