"""Locked defaults hold until `lock --update`, or an edit that restarts the replicas anyway."""

import json

import pytest

from inferstack.checks.planning import plan_file
from inferstack.cli.main import main
from inferstack.errors import Refusal
from inferstack.plan import defaults
from inferstack.plan.lock import settings
from inferstack.spec.deployment import Deployment
from tests.unit.plan.support import CPU, H100, LLAMA_8B, LLAMA_70B, SMOL, TINY, config_file
from tests.unit.upgrade.fingerprints import fingerprints_of


class LockedStack:
    """A stack that was locked before the defaults changed."""

    def __init__(self, folder, monkeypatch, target, chat):
        self.file, self.target, self.chat = folder / "Pulumi.test.yaml", target, chat
        self.lock = folder / "inferstack.test.lock"
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        self.before = self.planned()
        assert main(["lock", str(self.file)]) == 0
        self.ran = fingerprints_of(self.file)
        vllm_env = defaults._vllm_env
        monkeypatch.setattr(defaults, "_vllm_env", lambda *given: vllm_env(*given) | {"ONE_MORE": 1})
        monkeypatch.setattr(defaults, "_STARTUP_FLOOR_SECONDS", 5000)

    def planned(self, target=None, name="chat", **edit):
        chat = {key: value for key, value in (self.chat | edit).items() if value is not None}
        config = {
            "inferstack:targets": {"pool": self.target | (target or {})},
            "inferstack:deployments": {name: chat},
        }
        self.file.write_text(json.dumps({"config": config}))
        return plan_file(self.file).deployments[name]


@pytest.fixture
def locked(tmp_path, monkeypatch):
    return lambda target=H100, **chat: LockedStack(tmp_path, monkeypatch, target, {"model": LLAMA_8B, **chat})


def has_new_defaults(plan):
    return "ONE_MORE" in plan.defaults.variables and plan.startup_timeout_seconds >= 5000


@pytest.mark.parametrize(
    "edit",
    [
        {},
        {"replicas": 3, "weight": 5, "protect": True, "maxConnections": 9},
        {"minConcurrency": 2},
        {"name": "renamed", "renamedFrom": "chat", "servedName": "chat"},
        {"model": f"https://huggingface.co/{LLAMA_8B}"},
        {"maxModelLen": 131072, "dtype": "auto", "drainSeconds": 120, "startupTimeoutSeconds": 1200},
        {"extraArgs": []},
        {"toolParser": "auto", "reasoningParser": "none", "trustRemoteCode": False},
        {"toolParser": "llama3_json"},
        {"hangTimeoutSeconds": None},
        {"target": {"gpusPerNode": 4, "nodes": 9, "gpuHourlyCost": 2}},
    ],
    ids=str,
)
def test_an_edit_that_restarts_nothing_keeps_the_defaults(locked, edit):
    stack = locked(hangTimeoutSeconds=300)
    stack.planned(**edit)
    assert fingerprints_of(stack.file) == stack.ran
    assert main(["lock", str(stack.file)]) == 0
    assert fingerprints_of(stack.file) == stack.ran


@pytest.mark.parametrize(
    "edit",
    [
        {"env": {"A": "b"}},
        {"extraArgs": ["--enforce-eager"]},
        {"maxModelLen": 4096},
        {"drainSeconds": 5},
        {"servedName": "other"},
        {"toolParser": "none"},
        {"reasoningParser": "qwen3"},
        {"trustRemoteCode": True},
        {"speculative": {"method": "ngram", "num_speculative_tokens": 3}},
        {"model": LLAMA_70B},
        {"revision": "b" * 40},
        {"engineVersion": "0.30.0"},
        {"minConcurrency": 32},
        {"target": {"gpu": "H200"}},
        {"target": {"kind": "kserve"}},
    ],
    ids=str,
)
def test_an_edit_that_restarts_anyway_takes_todays_and_says_so(locked, edit):
    stack = locked()
    plan = stack.planned(**edit)
    assert has_new_defaults(plan)
    assert any(warning.startswith("lock:") for warning in plan.warnings)
    assert not has_new_defaults(stack.planned()), "going back must find the lock as it was"


def test_a_key_that_is_removed_is_not_held(locked):
    stack = locked(maxModelLen=4096, drainSeconds=5)
    plan = stack.planned(maxModelLen=None, drainSeconds=None)
    assert (plan.max_model_len, plan.spec.drain_seconds) == (131072, 120)


def test_an_edit_that_bears_on_no_memory_keeps_the_layout(locked, monkeypatch):
    stack = locked(model=LLAMA_70B, maxModelLen=8192)
    monkeypatch.setattr("inferstack.plan.vllm.overhead._ATTENTION_WORKSPACE_GIB", 10)
    assert stack.planned(drainSeconds=5).topology == stack.before.topology
    assert stack.planned(maxModelLen=8000).topology != stack.before.topology


@pytest.mark.parametrize(
    "edit",
    [
        {"tensorParallelSize": 2},
        {"pipelineParallelSize": 1, "launcher": "native"},
        {"engineVersion": "0.35.0", "image": "docker.io/vllm/vllm-openai:v0.35.0"},
        {"model": LLAMA_70B.lower()},
    ],
    ids=str,
)
def test_writing_out_what_was_chosen_keeps_it_from_a_planner_that_would_choose_otherwise(
    locked, monkeypatch, edit
):
    stack = locked(model=LLAMA_70B, maxModelLen=8192)
    monkeypatch.setattr("inferstack.plan.vllm.overhead._ATTENTION_WORKSPACE_GIB", 10)
    stack.planned(**edit)
    assert fingerprints_of(stack.file) == stack.ran


def test_another_card_keeps_the_defaults_where_no_pod_is_placed_by_its_label(locked):
    stack = locked(H100 | {"nodeSelector": {"node.kubernetes.io/instance-type": "a"}})
    assert not has_new_defaults(stack.planned({"gpu": "H200"}))
    assert main(["lock", str(stack.file)]) == 0
    labels = stack.planned({"gpu": "H200", "nodeSelector": {}}).defaults.node_labels
    assert "NVIDIA-H200" in labels["nvidia.com/gpu.product"]


def test_a_whole_number_is_the_same_however_it_arrives(locked):
    stack = locked(CPU, model=SMOL, engine="ollama", ollama={"parameters": {"temperature": 1.0}})
    assert stack.planned(ollama={"parameters": {"temperature": 1}}).warnings == stack.before.warnings


def test_the_config_of_a_larger_model_gets_that_models_memory(locked, tmp_path):
    stack = locked({"kind": "lws", "gpu": "none"}, model="pvc://c/m", modelConfig=config_file(tmp_path, TINY))
    config_file(tmp_path, TINY | {"intermediate_size": 2**20})
    assert stack.planned().defaults.memory_gib > stack.before.defaults.memory_gib + 20


@pytest.mark.parametrize("written", [{}, {"toolParser": "auto"}])
def test_auto_keeps_the_parser_that_it_meant(locked, monkeypatch, written):
    stack = locked(**written)
    monkeypatch.setattr(
        "inferstack.plan.vllm.parsers.recipe_flags", lambda _: {"--tool-call-parser": "pythonic"}
    )
    assert stack.planned().parsers.tools == "llama3_json"
    assert stack.planned(drainSeconds=5).parsers.tools == "pythonic"


def test_a_value_that_took_the_place_of_a_failing_default_is_held(locked, monkeypatch):
    stack = locked(H100 | {"gpu": "H100-NVL"}, model="Qwen/Qwen3.5-27B", maxModelLen="32k")
    monkeypatch.setattr("inferstack.plan.vllm.overhead._ATTENTION_WORKSPACE_GIB", 16)
    assert stack.planned().spec.max_num_seqs == stack.before.spec.max_num_seqs == 512
    assert fingerprints_of(stack.file) == stack.ran
    assert stack.planned(maxModelLen="16k").spec.max_num_seqs == 256


def test_a_locked_layout_that_is_short_is_no_tight_fit_and_one_that_cannot_fit_is_refused(
    locked, monkeypatch
):
    stack = locked(model=LLAMA_70B, maxModelLen=8192)
    monkeypatch.setattr("inferstack.plan.vllm.overhead._ATTENTION_WORKSPACE_GIB", 10)
    (warning,) = (text for text in stack.planned().warnings if text.startswith("memory:"))
    assert "not expected to start" in warning and "tight" not in warning
    monkeypatch.setattr("inferstack.plan.vllm.overhead._ATTENTION_WORKSPACE_GIB", 30)
    with pytest.raises(Refusal, match=r"(?s)does not fit TP 2 x PP 1.*lock --update` for TP 4 x PP 1"):
        stack.planned()


def test_update_takes_todays(locked):
    stack = locked()
    assert main(["lock", str(stack.file), "--update"]) == 0
    assert has_new_defaults(stack.planned())


def test_ollama_is_told_of_a_new_concurrency(locked):
    stack = locked(CPU, model=SMOL, engine="ollama")
    assert stack.planned(minConcurrency=3).defaults.variables["OLLAMA_NUM_PARALLEL"] == "3"


def test_a_model_config_may_move_or_be_tidied_but_a_new_limit_in_it_counts(locked, tmp_path):
    stack = locked(modelConfig=config_file(tmp_path, TINY))
    (tmp_path / "moved.json").write_text(json.dumps(TINY | {"pad_token_id": 1}, sort_keys=True))
    assert not has_new_defaults(stack.planned(modelConfig="moved.json"))
    config_file(tmp_path, TINY | {"max_position_embeddings": 8192})
    assert stack.planned().max_model_len == 8192


def test_no_variable_or_argument_of_the_users_is_in_the_file(locked):
    stack = locked(env={"NOTE": "private-words"}, extraArgs=["--chat-template", "private-words"])
    assert "private-words" not in stack.lock.read_text()


@pytest.mark.parametrize(
    ("old", "new"), [('"drainSeconds": 120', '"drainSeconds": null'), ("DO_NOT_TRACK=1", "DO NOT TRACK")]
)
def test_a_value_that_was_damaged_by_hand_is_refused(locked, old, new):
    stack = locked()
    stack.lock.write_text(stack.lock.read_text().replace(old, new))
    with pytest.raises(Refusal, match="Restore it"):
        stack.planned()


def test_every_key_of_a_deployment_is_followed_or_known_to_choose_nothing_that_is_locked():
    followed = {
        *settings._HELD_FIELDS,
        *settings._OTHER_FIELDS,
        "model",
        "revision",
        "model_config_file",
        "served_name",
    }
    assert set(Deployment.model_fields) - followed == {
        *("target", "replicas", "weight", "backup", "max_connections", "on_hosts", "protect", "renamed_from"),
        *("resources", "autoscaling", "kubernetes", "media_domains", "extra_files", "aliases"),
    }
