"""The real Hub client against a small Hub on loopback, and against the real Hub for one public model."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import yaml

from inferstack import versions
from inferstack.checks.planning import plan_file, plan_stack
from inferstack.cli.main import main
from inferstack.errors import Refusal
from inferstack.plan.models.catalogue import find_model
from inferstack.plan.models.finder import ModelFinder
from inferstack.plan.values import ModelSource
from inferstack.plan.vllm import overhead
from inferstack.spec.load import load_stack
from tests.testbed.needs import require
from tests.unit.plan.support import H100, LLAMA_8B, LLAMA_70B, SMOL, TINY, shape

FIRST, SECOND, TOKEN = "a" * 40, "b" * 40, "hf_forTheLocalHub"
GATED = ("org/gated", LLAMA_70B)


class HubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, self.path.partition("?")[0]
        hub.paths.append(path)
        steps = path.removeprefix("/api/models").split("/")
        model, revision = "/".join(steps[1:3]), steps[4] if steps[4:] else hub.commit
        if model not in ("org/open", *GATED):
            self.answer(401, {}, "RepoNotFound")
        elif revision not in (FIRST, SECOND):
            self.answer(404, {}, "RevisionNotFound")
        elif path.startswith("/api/"):
            files = [
                {"rfilename": "config.json", "size": 1},
                {"rfilename": "model.safetensors", "size": 12345},
            ]
            tensors = {"parameters": {"BF16": hub.parameters}, "total": hub.parameters}
            about = {"id": model, "sha": revision, "gated": model in GATED and "manual"}
            self.answer(200, about | {"siblings": files, "safetensors": tensors})
        elif model in GATED and self.headers["Authorization"] != f"Bearer {TOKEN}":
            self.answer(401, {}, "GatedRepo")
        else:
            self.answer(200, TINY | {"max_position_embeddings": 4096 if revision == FIRST else 8192})

    def answer(self, status, body, error=None):
        self.send_response(status)
        if error:
            self.send_header("X-Error-Code", error)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    server = ThreadingHTTPServer(("127.0.0.1", 0), HubHandler)
    server.commit, server.paths, server.parameters = FIRST, [], 132_654_080
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.delenv("HF_TOKEN", raising=False)
    monkeypatch.setattr("huggingface_hub.constants.HF_TOKEN_PATH", str(tmp_path / "no-token"))
    yield server
    stop(server)


def stop(server):
    server.shutdown()
    server.server_close()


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
    assert found.facts == entry.facts
    assert found.source.checkpoint_bytes == pytest.approx(found.checkpoint_estimate, rel=0.001)


def test_only_metadata_and_the_config_are_fetched(hub, write):
    planned = chat(write("org/open"))
    assert planned.model == ModelSource("hub", "org/open", FIRST, False, 12345)
    assert hub.paths == ["/api/models/org/open", f"/org/open/resolve/{FIRST}/config.json"]
    assert "inferstack lock" in planned.warnings[0]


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
    assert plan_stack(load_stack(file), file.parent, hf_token=TOKEN).deployments["chat"].model.gated
    for wrong in ("hf_wrong", "hf_wrong\nline"):
        with pytest.raises(Refusal) as caught:
            plan_stack(load_stack(file), file.parent, hf_token=wrong)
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
    stop(hub)
    assert (chat(file).model.revision, chat(file).max_model_len) == (SECOND, 8192)
    (file.parent / "inferstack.prod.lock").unlink()
    with pytest.raises(Refusal, match="the Hub cannot be reached"):
        chat(file)


def test_a_gated_catalogue_model_locks_with_no_token_and_keeps_its_commit_offline(hub, write):
    file = write(LLAMA_70B)
    assert main(["lock", str(file)]) == 0
    stop(hub)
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
        ('{"version": 2}', "Upgrade inferstack"),
        ('{"version": 1, "models": []}', "Restore it"),
    ],
)
def test_a_damaged_lock_is_refused_and_left_alone(write, text, words):
    file = write(SMOL)
    (lock := file.parent / "inferstack.prod.lock").write_text(text)
    with pytest.raises(Refusal, match=words):
        chat(file)
    assert main(["lock", str(file)]) == 2 and lock.read_text() == text
