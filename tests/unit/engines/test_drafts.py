"""A draft model is sized, fetched with the model, and given to vLLM as a folder on every kind of target."""

import json
from pathlib import Path

import pytest

from inferstack.checks.planning import plan_stack
from inferstack.cli.render import stack_objects
from inferstack.engines.vllm import vllm_launch
from inferstack.hosts.agent.rank_inputs import CACHE_MARK
from inferstack.hosts.description import StackHosts, describe_all
from inferstack.hosts.placement import place
from inferstack.plan.downloads import download_bytes
from inferstack.runai.request import download_spec, inference_spec
from tests.unit.plan.support import CPU, H100, TINY, config_file, plan, refused, stack_of

MODEL, DRAFT = "Qwen/Qwen3-8B", "Qwen/Qwen3-0.6B"
SPECULATIVE = {"model": DRAFT, "revision": "v1", "num_speculative_tokens": 3.0}
BESIDE = f"--beside=draft={DRAFT}@v1"


def config_in(argv):
    return json.loads(argv[list(argv).index("--speculative-config") + 1])


def objects(kind):
    stack = stack_of({"chat": {"model": MODEL, "speculative": SPECULATIVE}}, H100 | {"kind": kind})
    return {it["kind"]: it for it in stack_objects(plan_stack(stack, Path("/nonexistent"), "s"), Path("/"))}


def test_its_weights_and_its_cache_are_counted():
    alone, with_draft, draft = plan(MODEL), plan(MODEL, speculative=SPECULATIVE), plan(DRAFT)
    assert with_draft.memory.weights_gib == pytest.approx(alone.memory.weights_gib + draft.memory.weights_gib)
    assert download_bytes([with_draft]) == download_bytes([alone, draft])
    bytes_per_token = with_draft.memory.kv_cache_gib * 2**30 / with_draft.memory.kv_cache_tokens
    assert bytes_per_token == pytest.approx((36 + 28) * 4096, rel=0.001)


def test_on_leader_worker_set():
    made = objects("lws")
    assert BESIDE in made["Job"]["spec"]["template"]["spec"]["containers"][0]["args"]
    group = made["LeaderWorkerSet"]["spec"]["leaderWorkerTemplate"]
    argv = (group.get("leaderTemplate") or group["workerTemplate"])["spec"]["containers"][0]["args"]
    assert config_in(argv) == {"model": "/models/Qwen--Qwen3-0.6B/v1", "num_speculative_tokens": 3}


def test_on_kserve_the_whole_claim_is_mounted():
    made = objects("kserve")
    argv = made["ServingRuntime"]["spec"]["containers"][0]["args"]
    uri = made["InferenceService"]["spec"]["predictor"]["model"]["storageUri"]
    assert uri == f"pvc://{made['PersistentVolumeClaim']['metadata']['name']}/"
    assert argv[2] == "/mnt/models/Qwen--Qwen3-8B/main"
    assert config_in(argv)["model"] == "/mnt/models/Qwen--Qwen3-0.6B/v1"


def test_on_runai():
    planned = plan(MODEL, H100 | {"kind": "runai"}, speculative=SPECULATIVE)
    assert BESIDE in download_spec(planned, "s")["args"].split()
    values = [it.get("value", "") for it in inference_spec(planned)["leader"]["environmentVariables"]]
    (config,) = (json.loads(it) for it in values if it.startswith('{"model"'))
    assert config["model"] == f"{planned.target.data_source.path}/Qwen--Qwen3-0.6B/v1"


def test_on_hosts():
    planned = plan(MODEL, CPU, speculative=SPECULATIVE, maxModelLen=2048)
    replicas = place(planned.target, [planned], "s")["chat"]
    (unit,) = describe_all(StackHosts("p", "s", "prod", planned.target, None), planned, replicas).values()
    assert BESIDE in unit["model"]["download"] and unit["model"]["beside"] == ["Qwen--Qwen3-0.6B/v1"]
    assert config_in(unit["argv"])["model"] == f"{CACHE_MARK}/Qwen--Qwen3-0.6B/v1"


@pytest.mark.parametrize(
    ("model", "at", "draft", "found"),
    [
        ("pvc://claim/a/Qwen3-8B", "/models/a/Qwen3-8B", "pvc://claim/Qwen3-0.6B", "/models/Qwen3-0.6B"),
        (MODEL, "/models/Qwen--Qwen3-8B/main", "/image/Qwen3-0.6B", "/image/Qwen3-0.6B"),
    ],
)
def test_a_draft_that_is_not_downloaded(model, at, draft, found):
    planned = plan(model, speculative={"model": draft, "num_speculative_tokens": 2})
    assert config_in(vllm_launch(planned, at).argv)["model"] == found


def test_a_models_own_draft_layers_need_no_download():
    mtp = {"method": "mtp", "num_speculative_tokens": 1}
    by_key = plan("Qwen/Qwen3.5-9B", speculative=mtp)
    assert [it.role for it in by_key.artifacts] == ["model"] and config_in(
        vllm_launch(by_key, "/m").argv
    ) == mtp
    assert by_key.memory == plan("Qwen/Qwen3.5-9B", extraArgs=["-sc", json.dumps(mtp)]).memory
    assert by_key.memory.weights_gib - plan("Qwen/Qwen3.5-9B").memory.weights_gib == pytest.approx(
        0.45, abs=0.02
    )


@pytest.mark.parametrize(
    ("model", "settings", "words"),
    [
        (MODEL, {"speculative": {"model": "meta-llama/Llama-3.2-1B-Instruct"}}, "vocabulary of 128256"),
        ("pvc://claim/Qwen3-8B", {"speculative": SPECULATIVE}, "Put it on the model's claim"),
        (MODEL, {"speculative": {"method": "eagle3"}}, "needs a draft model"),
        (MODEL, {"speculative": {"method": "ngram"}}, "needs num_speculative_tokens"),
        (MODEL, {"speculative": {"model": ["a"]}}, "not text"),
        (MODEL, {"speculative": {"model": "a b"}}, "chat.speculative.model: 'a b' is not a model"),
        (MODEL, {"speculative": SPECULATIVE, "extraArgs": ["-sc", "{}"]}, "Keep one of the two"),
        (MODEL, {"speculative": SPECULATIVE, "tensorParallelSize": 32}, "draft model's 16 attention heads"),
    ],
)
def test_what_cannot_work_is_refused(model, settings, words):
    assert words in str(refused(model, **settings))


def test_with_model_config_the_hub_is_not_asked_and_the_plan_says_what_is_not_counted(tmp_path):
    planned = plan("org/m", modelConfig=config_file(tmp_path, TINY), speculative={"model": "org/draft"})
    assert planned.draft.location == "org/draft" and "the memory for the draft model" in str(planned.warnings)
