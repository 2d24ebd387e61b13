"""A model of no known family is still checked, as far as its config and its files allow."""

import json
import struct

import pytest

from inferstack.kubernetes.manifests.cache import default_size
from inferstack.plan.models.catalogue import catalogue
from tests.unit.plan.support import TINY, config_file, plan, pool, refused, shape

LARGE = TINY | {
    "model_type": "novel",
    "num_hidden_layers": 96,
    "hidden_size": 8192,
    "intermediate_size": 32768,
}
STRANGE = LARGE | {"layer_types": ["full_attention", "spectral"] * 48}
ON_A_HOST = {"kind": "hosts", "gpu": "H100-80GB", "gpusPerNode": 8, "hosts": ["localhost"]}


def headers_only(folder, size):
    header = json.dumps({"all": {"dtype": "BF16", "shape": [size // 2], "data_offsets": [0, size]}}).encode()
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(header)) + header)
    return str(folder)


@pytest.mark.parametrize("model", ["Qwen/Qwen3.5-9B", "zai-org/GLM-5.2", "moonshotai/Kimi-K2.5"])
def test_a_new_name_for_known_kinds_of_layer_needs_no_code(model, tmp_path):
    config = catalogue()[model].config
    text = config.get("text_config", config) | {"model_type": "novel", "attn_output_gate": "Qwen" in model}
    text |= {"full_attention_interval": 4} if "Qwen" in model else {}
    renamed = config | {"text_config": text, "architectures": ["NovelForCausalLM"]}
    settings = {
        "target": pool("B300", 8),
        "maxModelLen": 8192,
        "kvCacheDtype": "fp8",
        "trustRemoteCode": True,
    }
    known, novel = (
        plan(model, **settings),
        plan("org/m", modelConfig=config_file(tmp_path, renamed), **settings),
    )
    assert novel.memory.weights_gib == pytest.approx(known.memory.weights_gib, rel=0.03)
    assert novel.memory.kv_cache_tokens == pytest.approx(known.memory.kv_cache_tokens, rel=0.01)
    assert "does not know novel" in str(novel.warnings) and "no class of its own" in str(novel.warnings)


@pytest.mark.parametrize(
    "config", [LARGE, STRANGE, LARGE | {"quantization_config": {"quant_method": "novel"}}]
)
def test_what_cannot_fit_or_divide_is_refused(config, tmp_path):
    file = config_file(tmp_path, config)
    assert "the weights take" in str(
        refused("org/m", pool("L4", 1, 1), modelConfig=file, tensorParallelSize=1)
    )
    assert "8 attention heads" in str(refused("org/m", modelConfig=file, tensorParallelSize=7))


def test_a_cache_that_cannot_be_sized_is_said_so_and_the_rest_follows_from_the_weights(tmp_path):
    planned = plan("org/m", modelConfig=config_file(tmp_path, STRANGE))
    assert (shape(planned), planned.memory, planned.max_model_len) == ((4, 1, 1, 4), None, None)
    assert "has spectral layers" in str(planned.warnings) and "Nothing checks that" in str(planned.warnings)
    assert (default_size([planned]), planned.startup_timeout_seconds) == ("430Gi", 2700)


def test_a_pin_overrules_a_doubtful_cache(tmp_path):
    file = config_file(tmp_path, LARGE | {"max_position_embeddings": 2**22})
    planned = plan("org/m", pool("H100", 4, 1), modelConfig=file, tensorParallelSize=4)
    assert "not expected to start" in str(planned.warnings)


def test_the_headers_outrank_a_config_of_no_known_family(tmp_path):
    config_file(tmp_path, TINY | {"model_type": "novel"})
    planned = plan(headers_only(tmp_path, 200 * 2**30), ON_A_HOST)
    assert planned.topology.tensor_parallel_size == 4
    assert planned.memory.weights_gib == pytest.approx(50, rel=0.02)
    assert "from its files" in str(planned.warnings)


def test_with_no_usable_config_the_files_and_the_heads_are_checked(tmp_path):
    config_file(tmp_path, {"model_type": "novel", "n_heads": 12})
    folder = headers_only(tmp_path, 200 * 2**30)
    assert "cannot be sized" in str(refused(folder, ON_A_HOST))
    assert "its weights take 200.0 GiB" in str(refused(folder, ON_A_HOST, tensorParallelSize=2))
    assert "12 attention heads" in str(refused(folder, ON_A_HOST, tensorParallelSize=8))
    planned = plan(folder, ON_A_HOST, tensorParallelSize=4)
    assert planned.memory is None and "nothing checks that its cache" in str(planned.warnings)


@pytest.mark.parametrize(
    "content", [b"", b"\xff" * 20, struct.pack("<Q", 2) + b"[]", struct.pack("<Q", 2) + b"{}"]
)
def test_a_damaged_header_counts_as_the_size_of_its_file(content, tmp_path):
    config_file(tmp_path, TINY)
    (tmp_path / "model.safetensors").write_bytes(content + b" " * 100)
    assert plan(str(tmp_path), ON_A_HOST).model.checkpoint_bytes == len(content) + 100
