"""Hybrid, sparse and mixed models. The expected figures are what vLLM logged in public start-ups."""

import json

import pytest

from inferstack.plan.models.catalogue import catalogue
from inferstack.plan.models.config_json import facts_from_config
from inferstack.plan.models.tensors import parameter_count
from inferstack.spec.gpus import find_gpu
from tests.unit.plan.support import H100, LLAMA_8B, TINY, config_file, plan, pool, refused, shape

QWEN_27B, GEMMA = "Qwen/Qwen3.5-27B", "google/gemma-4-26B-A4B-it"
MTP = {"method": "mtp", "num_speculative_tokens": 3}


@pytest.mark.parametrize(
    ("model", "gpu", "settings", "weights", "cache_gib", "concurrency"),
    [
        (QWEN_27B, "RTX PRO 6000", {"engineVersion": "0.30.0", "maxModelLen": 8192}, 51.1, 31.63, 38.82),
        (
            QWEN_27B,
            "RTX PRO 6000",
            {"engineVersion": "0.30.0", "maxModelLen": "32k", "quantization": "fp8"},
            28.06,
            54.95,
            23.92,
        ),
        (
            "Qwen/Qwen3.6-27B-FP8",
            "H200",
            {"engineVersion": "0.33.0", "kvCacheDtype": "fp8", "speculative": MTP, "maxNumSeqs": 128},
            29.02,
            92.94,
            2_579_669 / 262_144,
        ),
        (
            GEMMA,
            "GB10",
            {"engineVersion": "0.20.0", "maxModelLen": 8192, "maxNumBatchedTokens": 4096},
            48.5,
            40.61,
            35.75,
        ),
    ],
)
def test_weights_and_the_cache_that_a_request_takes(model, gpu, settings, weights, cache_gib, concurrency):
    memory = plan(model, pool(gpu), **settings).memory
    assert memory.weights_gib == pytest.approx(weights, rel=0.005)
    assert memory.kv_cache_gib / memory.max_concurrency == pytest.approx(cache_gib / concurrency, rel=0.005)


def test_a_sparse_model_caches_an_index_only_in_the_layers_that_have_an_indexer():
    def bytes_per_token(gpu, **settings):
        memory = plan(
            "zai-org/GLM-5.2-FP8", pool(gpu, 8), tensorParallelSize=8, maxModelLen="8k", **settings
        ).memory
        return memory.kv_cache_gib * 2**30 / memory.kv_cache_tokens

    assert bytes_per_token("B300", kvCacheDtype="fp8") == pytest.approx(11.64 * 2**30 / 261_952, rel=0.002)
    assert bytes_per_token("H200", kvCacheDtype="fp8") == pytest.approx(78 * 656 + 21 * 132, rel=0.002)
    assert bytes_per_token("H200") == pytest.approx(78 * 1152 + 21 * 132, rel=0.002)


def test_experts_are_padded_to_their_kernels_tiles():
    settings = {"tensorParallelSize": 16, "maxModelLen": 4096, "maxNumSeqs": 5, "maxNumBatchedTokens": 4096}
    marlin = {"extraArgs": ["--moe-backend", "marlin"], "trustRemoteCode": True, "gpuMemoryUtilization": 0.99}
    memory = plan("moonshotai/Kimi-K3", pool("H200", 8), **settings, **marlin).memory
    assert memory.weights_gib == pytest.approx(129.75, rel=0.005)


@pytest.mark.parametrize("model", catalogue())
def test_every_model_of_the_catalogue_is_sized_with_no_doubt(model):
    planned = plan(model, pool("B200", 8), maxModelLen=4096, trustRemoteCode=True)
    assert planned.memory.kv_cache_tokens >= 4096
    assert [text for text in planned.warnings if text.startswith(("model:", "extraArgs:"))] == []


def test_a_pin_turns_no_check_off():
    too_large = refused("Qwen/Qwen3.5-397B-A17B", pool("L4", 1, 1), tensorParallelSize=1)
    assert "the weights take 739" in str(too_large)
    assert "24 attention heads" in str(refused(QWEN_27B, tensorParallelSize=7))
    assert "does not fit" in str(
        refused("deepseek-ai/DeepSeek-V3.2", pool("H100", 8, 1), tensorParallelSize=8)
    )
    nemotron = refused("nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-BF16", pool("H100", 16), tensorParallelSize=16)
    assert "8 Mamba groups" in str(nemotron)


def test_from_0_29_routed_experts_take_finer_blocks_and_shared_ones_do_not():
    assert shape(plan("Qwen/Qwen3-235B-A22B-FP8", tensorParallelSize=8, engineVersion="0.29.0"))[0] == 8
    assert "shared expert width of 1024 into 64" in str(
        refused("Qwen/Qwen3.5-122B-A10B-FP8", pool("H100", 16), tensorParallelSize=16, expertParallel=True)
    )


def test_the_side_file_is_read_beside_a_config_json_and_nowhere_else(tmp_path):
    config = catalogue()["deepseek-ai/DeepSeek-V3"].config | {"quantization_config": None}
    side = {
        "quantization": {"quant_algo": "NVFP4", "exclude_modules": ["lm_head"], "kv_cache_quant_algo": "FP8"}
    }
    (tmp_path / "hf_quant_config.json").write_text(json.dumps(side))
    (tmp_path / "other.json").write_text(json.dumps(config))
    files = config_file(tmp_path, config), str(tmp_path / "other.json")
    sizes = [shape(plan("org/m", pool("B200", 8), modelConfig=it, maxModelLen="32k"))[0] for it in files]
    assert sizes == [4, 8]


def test_a_pruned_model_has_only_the_blocks_that_its_config_lists():
    whole = {"attention": {"n_heads_in_group": 4}, "ffn": {"ffn_mult": 3.0}}
    pruned = {"attention": {"no_op": True}, "ffn": {"ffn_mult": 1.5}}
    facts = facts_from_config(TINY | {"block_configs": [whole, pruned] * 2})
    assert [len(layer.caches) for layer in facts.layers] == [1, 0, 1, 0]
    layers = 2 * 1024 * (2 * 1024 + 2 * 256 + 3 * 2048 + 3 * 1024)
    assert parameter_count(facts) == pytest.approx(layers + 2 * 32000 * 1024, rel=0.001)


def test_an_encoder_has_weights_and_no_cache_and_keeps_its_own_length(tmp_path):
    file = config_file(tmp_path, TINY | {"model_type": "bert", "max_position_embeddings": 512})
    planned = plan("org/model", modelConfig=file)
    parameters = 4 * 12 * 1024**2 + (32000 + 512) * 1024
    assert planned.memory.weights_gib * 2**30 == pytest.approx(2 * parameters, rel=0.02)
    assert (planned.memory.kv_cache_tokens, planned.max_model_len) == (0, None)


def test_a_tower_is_left_out_with_the_media_that_it_reads(tmp_path):
    sound = {"d_model": 1280, "encoder_layers": 32, "encoder_ffn_dim": 5120}
    file = config_file(tmp_path, TINY | {"audio_config": sound})

    def weights(*arguments):
        return plan("org/model", modelConfig=file, extraArgs=arguments).memory.weights_gib * 2**30

    assert weights() == weights("--limit-mm-per-prompt", '{"image": 0}')
    assert weights() - weights("--limit-mm-per-prompt.audio=0") == pytest.approx(2 * 630e6, rel=0.01)


@pytest.mark.parametrize(
    ("written", "name"),
    [
        ("NVIDIA B300", "B300"),
        ("gb300", "GB300"),
        ("GH200 96GB", "GH200"),
        ("NVIDIA-GH200-480GB", "GH200"),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", "RTX-PRO-6000"),
        ("rtx pro 6000 blackwell", "RTX-PRO-6000"),
        ("AMD Instinct MI325X", "MI325X"),
        ("MI355X", "MI355X"),
    ],
)
def test_todays_cards(written, name):
    assert find_gpu(written).name == name


def test_a_card_that_shares_the_hosts_memory_leaves_it_some():
    planned = plan(LLAMA_8B, H100 | {"gpu": "GB10", "gpusPerNode": 1})
    assert planned.spec.gpu_memory_utilization == 0.8 and "shares its memory" in planned.notes[0]
    assert "may freeze" in str(plan(LLAMA_8B, pool("GB10"), gpuMemoryUtilization=0.95).warnings)
