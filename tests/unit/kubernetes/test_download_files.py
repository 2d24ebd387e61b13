import pytest

from inferstack.engines.scripts.download import DownloadError, files_to_load, relative_folder

BESIDE = ["config.json", "tokenizer.model", "tokenizer_config.json", "modeling.py", "1_Pooling/config.json"]
SHARDS = [
    "model-00001-of-00002.safetensors",
    "model-00002-of-00002.safetensors",
    "model.safetensors.index.json",
]
NEVER = [
    "README.md",
    ".gitattributes",
    "original/consolidated.00.pth",
    "onnx/model.onnx",
    "training_args.bin",
]


@pytest.mark.parametrize(
    ("loaded", "skipped"),
    [
        (SHARDS, ["pytorch_model.bin", "flax_model.msgpack", "model.gguf", "original/model.safetensors"]),
        (SHARDS, ["consolidated.safetensors"]),
        (["pytorch_model.bin"], ["tf_model.h5", "optimizer.pt"]),
    ],
)
def test_one_format_of_the_weights_is_fetched(loaded, skipped):
    assert files_to_load([*BESIDE, *NEVER, *loaded, *skipped]) == sorted([*BESIDE, *loaded])


def test_mistrals_own_format_is_fetched_where_there_is_no_other_tokenizer():
    own = ["consolidated.safetensors", "params.json", "tekken.json"]
    assert files_to_load([*own, "model.safetensors"]) == own


def test_shards_in_a_folder_are_fetched_where_the_index_names_them():
    shards = ["weights/a.safetensors", "weights/b.safetensors"]
    names = [*BESIDE, *shards, "original/model.safetensors"]
    assert files_to_load(names, indexed=[*shards, "../absent"]) == sorted([*BESIDE, *shards])


def test_a_deployment_can_name_more_files_and_is_told_of_a_pattern_that_matches_none():
    more = ["speech_tokenizer/config.json", "speech_tokenizer/model.safetensors"]
    assert files_to_load([*SHARDS, *more], ["speech_tokenizer/*"]) == sorted([*SHARDS, *more])
    with pytest.raises(DownloadError, match="none of its files matches speach"):
        files_to_load([*SHARDS, *more], ["speach/*"])


def test_a_repository_without_weights_is_refused():
    with pytest.raises(DownloadError, match="no safetensors"):
        files_to_load(["config.json", "model-q4.gguf"])


def test_a_revision_with_slashes_is_one_folder():
    assert relative_folder("org/name", "refs/pr/1") == "org--name/refs%2Fpr%2F1"
