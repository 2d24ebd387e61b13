"""The real Hub client against a small Hub on loopback, and against the real Hub for one public model."""

import json

import pytest
import yaml

from inferstack import versions
from inferstack.checks.planning import plan_file, plan_stack
from inferstack.cli.main import main
from inferstack.engines.vllm import vllm_launch
from inferstack.errors import Refusal
from inferstack.plan.models.catalogue import find_model
from inferstack.plan.models.config_json import facts_from_config
from inferstack.plan.models.finder import ModelFinder
from inferstack.plan.models.hub import Hub
from inferstack.plan.models.tensors import checkpoint_bytes
from inferstack.plan.standalone import plan_deployment
from inferstack.plan.values import ModelSource
from inferstack.plan.vllm import overhead
from inferstack.spec.base import parse
from inferstack.spec.deployment import Deployment
from inferstack.spec.kubernetes import LwsTarget
from inferstack.spec.load import load_stack
from tests.testbed.model_listing import FIRST, SECOND, TOKEN, ModelListing
from tests.testbed.needs import require
from tests.unit.plan.support import H100, LLAMA_8B, LLAMA_70B, SMOL, TINY, figures_of, shape

CONFIGS = {FIRST: TINY, SECOND: TINY | {"max_position_embeddings": 8192}}


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with ModelListing({"org/open": CONFIGS, "org/gated": CONFIGS}, ("org/gated", LLAMA_70B)) as server:
        server.parameters = 132_654_080
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.delenv("HF_TOKEN", raising=False)
        monkeypatch.setattr("huggingface_hub.constants.HF_TOKEN_PATH", str(tmp_path / "no-token"))
        yield server


@pytest.fixture
def write(tmp_path):
    def stack_file(model, **settings):
        deployments = {"chat": {"model": model, **settings}}
        config = {"inferstack:targets": {"prod": H100}, "inferstack:deployments": deployments}
        (tmp_path / "Pulumi.prod.yaml").write_text(yaml.safe_dump({"config": config}))
        return tmp_path / "Pulumi.prod.yaml"

    return stack_file


def chat(file):
    return plan_file(file).deployments["chat"]


def test_the_real_hub_agrees_with_the_catalogue(tmp_path):
    entry = find_model(SMOL)
    try:
        found = ModelFinder(tmp_path, {}).from_hub(ModelSource("hub", SMOL), "")
    except Refusal as refusal:
        require(False, f"the Hub is out of reach: {refusal}")
    assert figures_of(facts_from_config(found.config)) == figures_of(entry.facts)
    assert Hub(None).header_bytes(SMOL, found.commit) == 2 * 134_515_008
    assert found.checkpoint_bytes == pytest.approx(checkpoint_bytes(entry.facts), rel=0.001)


def test_only_metadata_and_the_config_are_fetched(hub, write):
    planned = chat(write("org/open"))
    assert planned.model == ModelSource("hub", "org/open", FIRST, False, 12345)
    assert hub.paths == ["/api/models/org/open", f"/org/open/resolve/{FIRST}/config.json"]
    assert "inferstack lock" in planned.warnings[0]


def test_the_side_file_is_fetched_and_locked(hub, write):
    plain = chat(write("org/open"))
    hub.side_file = {"quantization": {"quant_algo": "NVFP4", "exclude_modules": ["lm_head"]}}
    file = write("org/open")
    assert main(["lock", str(file)]) == 0
    hub.stop()
    layers_gib = 4 * 16 * 2**20 * 2 / 2**30
    saved = plain.memory.weights_gib - chat(file).memory.weights_gib
    assert saved == pytest.approx(layers_gib * (1 - 4.5 / 16), rel=0.01)


def test_the_files_give_the_weights_of_an_unknown_family(hub, write):
    hub.configs["org/open"], hub.parameters = TINY | {"model_type": "novel"}, 100 * 10**9
    assert shape(chat(write("org/open"))) == (4, 1, 1, 4)


def test_a_draft_is_locked_with_the_model(hub, write):
    file = write("org/open", speculative={"model": "org/gated", "num_speculative_tokens": 2})
    hub.gated = ()
    assert main(["lock", str(file)]) == 0
    locked, hub.commit = chat(file), SECOND
    assert main(["lock", str(file)]) == 0
    assert chat(file) == locked and locked.draft.revision == FIRST
    assert main(["lock", str(file), "--update"]) == 0
    hub.stop()
    assert f"org--gated/{SECOND}" in " ".join(vllm_launch(chat(file), "/models").argv)


def test_the_catalogue_and_model_config_never_ask(hub, write, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(TINY))
    assert chat(write(LLAMA_70B)).memory and chat(write("org/open", modelConfig="config.json")).memory
    assert hub.paths == []


def test_tensor_counts_that_contradict_the_config_are_warned_of(hub, write):
    hub.parameters *= 2
    assert any("its files hold 265,308,160" in warning for warning in chat(write("org/open")).warnings)


@pytest.mark.parametrize(
    ("model", "settings", "words"),
    [
        ("org/absent", {}, "unknown model"),
        (LLAMA_8B[:-1], {}, f"Did you mean {LLAMA_8B}?"),
        ("org/open", {"revision": "v9"}, "no commit, tag or branch 'v9'"),
        ("org/gated", {}, "is gated, and there is no token"),
    ],
)
def test_each_failure_names_its_cause(hub, write, model, settings, words):
    with pytest.raises(Refusal) as caught:
        chat(write(model, **settings))
    assert words in str(caught.value)


def test_a_token_opens_a_gated_model_and_is_never_shown(hub, write):
    file = write("org/gated")
    assert (
        plan_stack(load_stack(file), file.parent, secrets={"hfToken": TOKEN}).deployments["chat"].model.gated
    )
    for wrong in ("hf_wrong", "hf_wrong\nline"):
        with pytest.raises(Refusal) as caught:
            plan_stack(load_stack(file), file.parent, secrets={"hfToken": wrong})
        assert "hf_wrong" not in str(caught.value)


def test_a_lock_outlasts_a_push_and_needs_no_network(hub, write):
    file = write("org/open")
    unlocked = chat(file)
    assert main(["lock", str(file)]) == 0
    hub.commit = SECOND
    assert main(["lock", str(file)]) == 0
    locked = chat(file)
    assert (locked.model, locked.topology, locked.memory) == (
        unlocked.model,
        unlocked.topology,
        unlocked.memory,
    )
    assert main(["lock", str(file), "--update"]) == 0
    hub.stop()
    assert (chat(file).model.revision, chat(file).max_model_len) == (SECOND, 8192)
    (file.parent / "inferstack.prod.lock").unlink()
    with pytest.raises(Refusal, match="the Hub cannot be reached"):
        chat(file)


def test_a_gated_catalogue_model_locks_with_no_token_and_keeps_its_commit_offline(hub, write):
    file = write(LLAMA_70B)
    assert main(["lock", str(file)]) == 0
    hub.stop()
    assert main(["lock", str(file), "--update"]) == 2
    assert (chat(file).model.revision, shape(chat(file))) == (FIRST, (4, 1, 1, 4))


def test_a_lock_outlasts_a_newer_planner_until_the_settings_change(hub, write, monkeypatch):
    file = write(LLAMA_70B, maxModelLen=8192)
    assert main(["lock", str(file)]) == 0
    before = chat(file)
    monkeypatch.setattr(versions, "VLLM", "0.36.0")
    monkeypatch.setattr(overhead, "_ATTENTION_WORKSPACE_GIB", 10)
    after = chat(write(LLAMA_70B, maxModelLen=8192, weight=5))
    assert (after.topology, after.image) == (before.topology, before.image)
    changed = chat(write(LLAMA_70B, maxModelLen=8000))
    assert (shape(before), shape(changed), changed.image) == ((2, 1, 1, 2), (4, 1, 1, 4), before.image)
    assert any(warning.startswith("lock:") for warning in changed.warnings)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("<<<<<<< ours", "is not JSON"),
        ('{"version": 3}', "Upgrade inferstack"),
        ('{"version": 1, "models": []}', "Restore it"),
        ('{"version": 2, "newer": {}}', "upgrade inferstack if a newer one wrote it"),
    ],
)
def test_a_damaged_lock_is_refused_and_left_alone(write, text, words):
    file = write(SMOL)
    (lock := file.parent / "inferstack.prod.lock").write_text(text)
    with pytest.raises(Refusal, match=words):
        chat(file)
    assert main(["lock", str(file)]) == 2 and lock.read_text() == text


def test_the_lock_has_the_config_less_its_bulk_so_a_better_planner_needs_no_update(hub, write, monkeypatch):
    hybrid = TINY | {"cross_attention_layers": [1], "time_step_limit": [0.0, float("inf")]}
    hub.configs["org/open"] = hybrid | {"id2label": {str(number): "x" for number in range(1000)}}
    file = write("org/open", tensorParallelSize=1)
    assert main(["lock", str(file)]) == 0
    hub.stop()
    stored = json.loads((file.parent / "inferstack.prod.lock").read_text())["models"]["org/open"]
    assert stored["config"] == hybrid | {"num_labels": 1000}
    before = chat(file)
    monkeypatch.setattr("inferstack.plan.models.config_json.UNMODELLED_KEYS", {})
    after = chat(file)
    assert not before.memory and after.memory
    assert vllm_launch(after, "/model") == vllm_launch(before, "/model")
    assert main(["plan", str(file)]) == 0


def test_a_model_that_loses_its_model_config_keeps_its_commit(hub, write, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(TINY))
    assert main(["lock", str(write("org/gated", modelConfig="config.json"))]) == 0
    hub.commit, hub.gated = SECOND, ()
    file = write("org/gated")
    assert main(["lock", str(file)]) == 0
    hub.stop()
    assert (chat(file).model.revision, chat(file).max_model_len) == (FIRST, 4096)


def test_a_format_1_lock_gains_the_config_that_it_lacked_at_its_own_commit(hub, write):
    file = write("org/open", tensorParallelSize=1)
    old = {"version": 1, "models": {"org/open": {"commit": FIRST, "unsizedBecause": "it was new"}}}
    (file.parent / "inferstack.prod.lock").write_text(json.dumps(old))
    hub.commit = SECOND
    assert not chat(file).memory and not hub.paths
    assert main(["lock", str(file)]) == 0
    assert chat(file).memory and chat(file).model.revision == FIRST


def test_a_program_locks_each_deployment_until_it_asks_for_an_update(hub, tmp_path, monkeypatch, capsys):
    def planned(name="chat", model="org/open", **options):
        deployment, target = parse(Deployment, {"model": model}), parse(LwsTarget, H100)
        return plan_deployment(name, deployment, target, tmp_path, lock="models.lock", **options)

    first, other = planned(), planned("other", LLAMA_70B)
    assert "Commit it" in capsys.readouterr().err
    hub.commit = SECOND
    hub.paths.clear()
    monkeypatch.setattr(versions, "VLLM", "0.35.1")
    monkeypatch.setattr("inferstack.plan.defaults._STARTUP_FLOOR_SECONDS", 1)
    assert planned() == first
    assert not hub.paths and not capsys.readouterr().err

    updated = planned(update_lock=True)
    assert (updated.model.revision, updated.engine_version) == (SECOND, "0.35.1")
    assert updated.startup_timeout_seconds < first.startup_timeout_seconds
    hub.stop()
    assert (planned(), planned("other", LLAMA_70B)) == (updated, other)
    with pytest.raises(Refusal, match="left as it was"):
        planned("other", LLAMA_70B, update_lock=True)


def test_a_program_that_adds_a_draft_locks_it_and_keeps_the_models_commit(hub, tmp_path):
    def planned(**settings):
        deployment = parse(Deployment, {"model": "org/open", **settings})
        return plan_deployment("chat", deployment, parse(LwsTarget, H100), tmp_path, lock="models.lock")

    planned()
    hub.commit, hub.gated, draft = SECOND, (), {"model": "org/gated", "num_speculative_tokens": 2}
    drafted = planned(speculative=draft)
    assert (drafted.model.revision, drafted.draft.revision) == (FIRST, SECOND)
    hub.stop()
    assert planned(speculative=draft) == drafted
