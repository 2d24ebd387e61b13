import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inferstack.errors import Refusal
from inferstack.plan.models.catalogue import find_model
from inferstack.plan.models.config_json import facts_from_config
from inferstack.plan.models.tensors import checkpoint_bytes, parameter_count
from tests.unit.plan.support import LLAMA_8B, LLAMA_70B, SMOL, TINY, config_file, plan, refused


@pytest.mark.parametrize(
    ("model", "published"),
    [
        (SMOL, 134_515_008),
        ("meta-llama/Llama-3.2-1B-Instruct", 1_235_814_400),
        ("meta-llama/Llama-3.2-3B-Instruct", 3_212_749_824),
        ("meta-llama/Llama-3.1-405B-Instruct", 405_853_388_800),
        ("Qwen/Qwen2.5-32B-Instruct", 32_763_876_352),
        ("Qwen/Qwen3-235B-A22B", 235_093_634_560),
        ("deepseek-ai/DeepSeek-V3", 684_531_386_000),
        ("google/gemma-3-27b-it", 27_432_406_640),
        ("meta-llama/Llama-4-Scout-17B-16E-Instruct", 108_641_793_536),
        ("mistralai/Mistral-Small-3.1-24B-Instruct-2503", 24_011_361_280),
    ],
)
def test_parameter_counts(model, published):
    assert parameter_count(find_model(model).facts) == pytest.approx(published, rel=0.0005)


@pytest.mark.parametrize(
    ("described", "bits"),
    [
        ({"quant_method": "fp8"}, 8),
        ({"quant_method": "fp8", "weight_block_size": [128, 128]}, 8),
        ({"quant_method": "awq", "bits": 4, "group_size": 128}, 4 + 20 / 128),
        ({"quant_method": "gptq", "bits": 8, "group_size": -1}, 8),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4"}, 4.5),
        (
            {
                "quant_method": "compressed-tensors",
                "config_groups": {"g": {"weights": {"num_bits": 4, "group_size": 32}}},
            },
            4.5,
        ),
        # A quarter of each layer is attention, and there are four layers.
        ({"quant_method": "fp8", "ignored_layers": ["re:.*self_attn.*"]}, 10),
        ({"quant_method": "fp8", "modules_to_not_convert": ["model.layers.*.self_attn"]}, 10),
        ({"quant_method": "fp8", "modules_to_not_convert": ["model.layers.0."]}, 10),
        ({"quant_method": "fp8", "modules_to_not_convert": ["gate", "model.layers.10"]}, 8),
        ({"quant_method": "fp8", "ignore": ["vision_tower.encoder.layers.0", "mtp.layers.0*"]}, 8),
        ({"quant_method": "fp8", "ignore": ["re:model.layers.[01].*"]}, 12),
        ({"quant_method": "gptq", "bits": 8, "group_size": -1, "dynamic": {"-:.*attn.*": {}}}, 10),
        ({"quant_method": "quark", "global_quant_config": {"weight": {"dtype": "fp4"}}}, 4.25),
        # The output projection is a sixteenth of a layer, and the MLP's last matrix a quarter.
        ({"quant_method": "fp8", "ignore": [f"model.layers.{n}.self_attn.o_proj" for n in range(4)]}, 8.5),
        (
            {
                "quant_method": "modelopt",
                "quant_algo": "MIXED_PRECISION",
                "quantized_layers": {
                    "model.layers.0.mlp.down_proj": {"quant_algo": "NVFP4"},
                    "model.layers.1.self_attn": {"quant_algo": "FP8"},
                },
            },
            16 - 11.5 / 16 - 8 / 16,
        ),
        (
            {
                "quant_method": "compressed-tensors",
                "config_groups": {
                    "all": {"targets": ["Linear"], "weights": {"num_bits": 4, "group_size": 32}},
                    "some": {"targets": ["re:.*self_attn.*"], "weights": {"num_bits": 8, "type": "float"}},
                },
            },
            0.75 * 4.5 + 0.25 * 8,
        ),
    ],
)
def test_bits_for_each_weight_of_the_layers(described, bits):
    tables = 2 * 32000 * 1024
    facts = facts_from_config(TINY | {"quantization_config": described})
    assert 8 * (checkpoint_bytes(facts) - 2 * tables) / (parameter_count(facts) - tables) == pytest.approx(
        bits, rel=0.005
    )


@pytest.mark.parametrize(
    ("rope", "limit", "default"),
    [
        ({"type": "linear", "factor": 2}, 8192, None),
        ({"rope_type": "yarn", "factor": 8, "original_max_position_embeddings": 2048}, 16384, None),
        ({"rope_type": "llama3", "factor": 8}, 4096, None),
        ({"type": "longrope", "original_max_position_embeddings": 1024}, 4096, 1024),
    ],
)
def test_context_limits(rope, limit, default):
    facts = facts_from_config(TINY | {"rope_scaling": rope})
    assert (facts.context_limit, facts.default_context) == (limit, default)


def test_yarn_raises_the_limit_only_on_older_vllm(tmp_path):
    rope = {"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 4096}
    file = config_file(tmp_path, TINY | {"rope_scaling": rope})
    assert plan("org/model", modelConfig=file, engineVersion="0.19.0").max_model_len == 16384
    assert plan("org/model", modelConfig=file).max_model_len == 4096
    assert "YaRN" in str(refused("org/model", modelConfig=file, maxModelLen=8192))


def test_model_max_length_outranks_the_other_length_keys():
    assert facts_from_config(TINY | {"model_max_length": 131072}).context_limit == 131072


@pytest.mark.parametrize(
    "text",
    [
        f" {LLAMA_8B.lower()} ",
        f"https://huggingface.co/{LLAMA_8B}/",
        f"huggingface.co/{LLAMA_8B}?library=vllm",
        f"https://huggingface.co/{LLAMA_8B}/blob/main/config.json",
        f"hf://{LLAMA_8B}",
        "meta-llama/Meta-Llama-3.1-8B-Instruct",
    ],
)
def test_spellings_of_a_hub_model(text):
    assert plan(text).model == plan(LLAMA_8B).model


def test_an_address_can_carry_a_revision():
    assert plan(f"https://huggingface.co/{LLAMA_8B}/tree/refs%2Fpr%2F4").model.revision == "refs/pr/4"
    assert "address says v1" in str(refused(f"https://hf.co/{LLAMA_8B}/tree/v1", revision="v2"))


@pytest.mark.parametrize(
    "text", ["", "s3://bucket/x", "a/b/c", "a b", "pvc://claim/../x", "./absent", "--help", "a/$(x)"]
)
def test_what_is_no_model_is_refused(text):
    assert refused(text).problems[0].path == "deployments.chat.model"


def test_a_folder_is_read_relative_to_the_stack_file(tmp_path):
    config_file(tmp_path, TINY)
    for name in ("model.safetensors", "consolidated.safetensors"):
        (tmp_path / name).write_bytes(b"x" * 1000)
    target = {"kind": "hosts", "gpu": "T4", "hosts": ["localhost"]}
    planned = plan(f"./{tmp_path.name}", target, tmp_path.parent)
    assert (planned.model.location, planned.model.checkpoint_bytes) == (str(tmp_path), 1000)
    assert planned.max_model_len == 4096


def test_a_claim_is_recognised_by_its_folder_and_says_so():
    planned = plan("pvc://models/Llama-3.3-70B-Instruct-quantized.w4a16", maxModelLen="8k")
    assert planned.memory.weights_gib == pytest.approx(36.8, abs=0.1)
    assert "folder's name" in planned.warnings[0] and f"derived from {LLAMA_70B}" in planned.notes[0]


_KEYS = [
    *TINY,
    "head_dim",
    "num_key_value_heads",
    "num_experts",
    "sliding_window",
    "sliding_window_pattern",
    "rope_scaling",
    "text_config",
    "vision_config",
    "quantization_config",
    "kv_lora_rank",
    "layer_types",
    "partial_rotary_factor",
    *(
        "hybrid_override_pattern",
        "linear_num_value_heads",
        "mamba_d_state",
        "linear_attn_config",
        "index_topk",
    ),
    *("per_layer_config", "audio_config", "moe_layer_freq", "architectures", "auto_map", "hf_quant_config"),
]
_ODD = st.sampled_from([None, 0, -1, 1, 7, 10**30, 1.5, float("inf"), "x", [], [1], {}, {"a": 1}, True])


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.dictionaries(st.sampled_from(_KEYS), _ODD, max_size=2))
def test_a_damaged_config_plans_or_is_refused(tmp_path_factory, damage):
    file = config_file(tmp_path_factory.getbasetemp(), TINY | damage)
    try:
        planned = plan("org/model", modelConfig=file)
        assert (
            planned.memory.weights_gib > 0 if planned.memory else "cannot be sized" in str(planned.warnings)
        )
    except Refusal as refusal:
        assert refusal.problems[0].path.startswith("deployments.chat")
