"""Real Ollama's copy of a model, in a cache of the test's own."""

import json
import os
import shutil

import pytest

from inferstack.errors import Failure
from inferstack.hosts.agent.ollama_store import bytes_to_import, ensure_store, is_verified
from inferstack.toolchain.ollama import ensure_ollama
from tests.testbed.cluster.hub import model_folder


@pytest.fixture
def model(tmp_path, monkeypatch):
    ollama, folder = ensure_ollama(), shutil.copytree(model_folder(), tmp_path / "model")
    for name in ("HOME", "INFERSTACK_HOME", "OLLAMA_MODELS"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    recipe = {"create": {"model": "smol"}, "quantizationLevel": None}
    size = (folder / "model.safetensors").stat().st_size
    described = {"kind": "folder", "location": str(folder), "cache": str(tmp_path / "cache"), "bytes": size}
    return ollama, {**described, "ollama": recipe}


def test_one_copy_stays_and_a_damaged_one_is_made_again(model, tmp_path):
    ollama, described = model
    assert bytes_to_import(described) == 2 * described["bytes"]
    blobs = ensure_store(ollama, described) / "blobs"
    (weights,) = [blob for blob in blobs.iterdir() if blob.stat().st_size > 10**7]
    assert is_verified(described) and bytes_to_import(described) == 0
    assert not (tmp_path / "home" / ".ollama").exists()

    whole = weights.read_bytes()
    for size in (10**8, len(whole)):  # the second pads it with zeros
        os.truncate(weights, size)
    assert not is_verified(described)
    ensure_store(ollama, described)
    assert is_verified(described) and weights.read_bytes() == whole


def test_a_chat_template_that_ollama_drops_is_refused_until_one_is_given(model, tmp_path):
    ollama, described = model
    file = tmp_path / "model" / "tokenizer_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"chat_template": "{{ unheard_of }}" * 200}))
    for _ in range(2):
        with pytest.raises(Failure, match="does not recognize the chat template"):
            ensure_store(ollama, described)
    described["ollama"]["create"]["template"] = "User: {{ .Prompt }}"
    assert ensure_store(ollama, described).is_dir()
