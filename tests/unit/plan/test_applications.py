"""Tasks, adapters and aliases, as they are planned."""

import json

import pytest

from examples.adapter import write as example
from inferstack.engines.vllm import vllm_launch
from tests.unit.plan.support import CPU, H100, SMOL, TINY, config_file, plan, refused

BERT = TINY | {"model_type": "bert", "max_position_embeddings": 512}


def of_kind(folder, architecture, base=BERT, **more):
    return {
        "model": "org/m",
        "modelConfig": config_file(folder, base | {"architectures": [architecture], **more}),
    }


@pytest.fixture
def adapter(tmp_path):
    def written(shapes=example.SHAPES, **config):
        example.write(tmp_path, shapes)
        file = tmp_path / "adapter_config.json"
        file.write_text(json.dumps(json.loads(file.read_text()) | config))
        return {"tuned": str(tmp_path)}

    return written


@pytest.mark.parametrize(
    ("architecture", "base", "task", "route"),
    [
        ("BertModel", BERT, "embed", "/v1/embeddings"),
        ("BertForSequenceClassification", BERT | {"id2label": {"0": "LABEL_0"}}, "rerank", "/v1/rerank"),
        ("VoyageQwen3BidirectionalEmbedModel", TINY, "embed", "/v1/embeddings"),
        ("LlamaModel", TINY, "embed", "/v1/embeddings"),
    ],
)
@pytest.mark.parametrize("kind", ["lws", "kserve", "runai"])
def test_the_files_say_the_task_and_so_the_probe(tmp_path, architecture, base, task, route, kind):
    planned = plan(target=H100 | {"kind": kind}, **of_kind(tmp_path, architecture, base))
    launch = vllm_launch(planned, "/m")
    assert planned.task == task and "pooling" in launch.argv and "--tool-call-parser" not in launch.argv
    assert [it["path"] for it in json.loads(launch.env["INFERSTACK_PROBES"])] == [route]


@pytest.mark.parametrize(
    ("architecture", "settings", "words"),
    [
        ("WhisperForConditionalGeneration", {}, "for speech"),
        ("BertForTokenClassification", {}, "for classification"),
        ("BertForSequenceClassification", {}, "for classification"),
        ("Qwen3TTSForConditionalGeneration", {}, "for speech"),
        ("BertModel", {"maxModelLen": 512, "maxNumBatchedTokens": 256}, "without chunked prefill"),
        ("BertModel", {"task": "generate"}, "this model is for embed"),
        ("BertModel", {"toolParser": "hermes"}, "the task is embed"),
        ("BertModel", {"engine": "ollama", "target": CPU}, "Ollama"),
    ],
)
def test_a_task_that_cannot_be_served_is_refused(tmp_path, architecture, settings, words):
    assert words in str(refused(**of_kind(tmp_path, architecture), **settings))


def test_an_embedder_is_held_to_its_own_length(tmp_path):
    (tmp_path / "sentence_bert_config.json").write_text('{"max_seq_length": 1024}')
    embedder = of_kind(tmp_path, "LlamaModel", TINY)
    assert plan(**embedder).max_model_len is None
    assert "1024" in str(refused(**embedder, maxModelLen=2048)).replace(",", "")


def test_a_model_with_no_head_that_scores_is_no_reranker():
    assert "no head that scores" in str(refused(task="rerank", extraArgs=["--runner", "pooling"]))


@pytest.mark.parametrize(
    ("flag", "nearest"),
    [
        ("--limit-mm-per-prompt=image=2", "double quotes"),
        ("--moe-backend=deep_gem", "deep_gemm"),
        ("--tokenizer-mode=mistrall", "mistral"),
        ("--scheduling-policy=PRIORITY", "priority"),
    ],
)
def test_an_ill_valued_flag_is_refused(flag, nearest):
    assert nearest in refused(extraArgs=[flag]).problems[0].fix


def test_an_adapter_is_loaded_probed_and_counted(adapter):
    base, tuned = plan(SMOL), plan(SMOL, adapters=adapter(r=40))
    launch = vllm_launch(tuned, "/m")
    assert launch.argv[launch.argv.index("--max-lora-rank") + 1] == "64"
    assert [it["body"]["model"] for it in json.loads(launch.env["INFERSTACK_PROBES"])] == ["chat", "tuned"]
    # Both factors of q, k, v, o, gate, up and down, on 30 layers, in 16 bits.
    sides = 2 * (576 + 576) + 2 * (576 + 192) + 3 * (576 + 1536)
    assert (tuned.memory.weights_gib - base.memory.weights_gib) * 2**30 == pytest.approx(30 * 64 * 2 * sides)


@pytest.mark.parametrize(
    ("written", "words"),
    [
        ({"shapes": {"lora_A": (1, 1536), "lora_B": (4096, 1)}}, "hidden size of 4096"),
        ({"shapes": {"lora_A": (1, 1024), "lora_B": (576, 1)}}, "down_proj of the width 1024"),
        ({"init_lora_weights": "pissa_niter_4"}, "changed base weights"),
        ({"use_qalora": True}, "use_qalora"),
        ({"use_dora": True}, "DoRA"),
        ({"r": 1024}, "rank of 1024"),
        ({"modules_to_save": ["lm_head"]}, "modules_to_save"),
    ],
)
def test_an_adapter_that_cannot_load_is_refused(adapter, written, words):
    assert words in str(refused(SMOL, adapters=adapter(**written)))


def test_an_alias_reaches_no_engine():
    assert vllm_launch(plan(SMOL, aliases=["gpt-4o"]), "/m") == vllm_launch(plan(SMOL), "/m")
