"""The `dev` stack through `make`, the real Pulumi CLI, Ollama and HAProxy. The tests are steps, in order."""

import json
import re
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import anthropic
import ollama
import openai
import pytest
import requests

from inferstack.toolchain.cache import cache_dir
from inferstack.verify.completion import direct_session
from tests.testbed.clone import Clone
from tests.testbed.local import SMOL_CONFIG, complete, fake_environment, listening
from tests.testbed.needs import ROOT
from tests.testbed.ports import is_listening
from tests.testbed.project import run

ROUTES = (
    "/v1/chat/completions",
    "/v1/completions",
    "/v1/responses",
    "/v1/messages",
    "/api/chat",
    "/api/generate",
    "/api/inference",
)
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    clone = Clone(tmp_path_factory.mktemp("dev"), "dev", later=["mute"])
    try:
        clone.first_up = clone.make("up", timeout=3600)
        clone.served = clone.outputs()
        yield clone
    finally:
        clone.reboot()


def test_up_ends_with_the_endpoint_the_topology_and_a_curl_line_that_works(clone):
    said = clone.first_up.stdout
    assert f"Endpoint: {clone.served['endpointUrl']}" in said
    assert re.search(r"smol: \S+SmolLM2\S+ on ollama .*replicas: 2", said) and "make down" in said
    assert len(said.splitlines()) <= 50, said
    pasted = said.strip().splitlines()[-1]
    assert pasted.startswith("curl ")
    answer = json.loads(run(["sh", "-c", pasted], cwd="/", env={**clone.env, "no_proxy": "*"}).stdout)
    assert answer["choices"][0]["message"]["content"]


def test_the_tutorials_client_code_runs_as_written(clone):
    step = (ROOT / "docs/tutorial.md").read_text().partition("## 2.")[2]
    (_, exports), (_, code) = re.findall(r"```(\w+)\n(.*?)```", step, re.DOTALL)[:2]
    (clone.directory.parent / "ask.py").write_text(code)
    said = run(
        ["sh", "-ec", f"{exports}python ../ask.py"], cwd=clone.directory, env=clone.env | {"no_proxy": "*"}
    )
    assert "Paris" in said.stdout


def test_the_openai_client_lists_and_chats(clone):
    client = openai.OpenAI(base_url=f"{clone.served['endpointUrl']}/v1", api_key=clone.served["apiKey"])
    assert [model.id for model in client.models.list()] == ["smol"]
    asked = {"model": "smol", "messages": QUESTION, "temperature": 0, "max_tokens": 12}
    assert "Paris" in client.chat.completions.create(**asked).choices[0].message.content
    pieces = [
        chunk.choices[0].delta.content or "" for chunk in client.chat.completions.create(**asked, stream=True)
    ]
    assert len(pieces) > 5 and "Paris" in "".join(pieces)
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="wrong").models.list()
    assert requests.get(f"{clone.served['endpointUrl']}/v1/models", timeout=10).status_code == 401


def test_ollamas_and_anthropics_clients(clone):
    url, key = clone.served["endpointUrl"], clone.served["apiKey"]
    client = ollama.Client(url, headers={"Authorization": f"Bearer {key}"})
    assert [it.model for it in client.list().models] == [it.model for it in client.ps().models] == ["smol"]
    assert client.show("smol").template
    asked = {"options": {"temperature": 0, "num_predict": 12, "num_ctx": 2048}, "keep_alive": "5m"}
    text = client.chat("smol:latest", QUESTION, **asked).message.content
    assert (
        "Paris"
        in text
        == "".join(it.message.content for it in client.chat("smol", QUESTION, stream=True, **asked))
    )
    assert client.generate("smol", "One, two,", **asked).response
    messages = anthropic.Anthropic(base_url=url, api_key=key).messages
    with messages.stream(model="smol", messages=QUESTION, max_tokens=12) as stream:
        assert "".join(stream.text_stream)
    assert '"route":"/v1/messages"' in clone.inferstack("logs", "edge").stdout


def asking(route, text):
    """With `text` in an early turn, where the route has turns."""
    turns = [{"role": "user", "content": text}, {"role": "assistant", "content": "Yes."}, *QUESTION]
    return {
        "/v1/chat/completions": {"messages": turns, "max_tokens": 1},
        "/v1/completions": {"prompt": text, "max_tokens": 1},
        "/v1/responses": {"input": turns, "max_output_tokens": 1},
        "/v1/messages": {"messages": turns, "max_tokens": 1},
        "/api/chat": {"messages": turns, "options": {"num_predict": 1}},
        "/api/generate": {"prompt": text, "options": {"num_predict": 1}},
        "/api/inference": {"prompt": text, "options": {"num_predict": 1}},
    }[route]


def post(clone, route, body):
    headers = {"Authorization": f"Bearer {clone.served['apiKey']}"}
    url, body = clone.served["endpointUrl"] + route, {"model": "smol", **body}
    return direct_session().post(url, json=body, headers=headers, timeout=300)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("route", ROUTES)
def test_a_prompt_over_max_model_len_is_refused_and_not_cut(clone, route, stream):
    refused = post(clone, route, {**asking(route, " one" * 2100), "stream": stream})
    assert refused.status_code == 400 and "length" in refused.text, refused.text
    assert post(clone, route, {**asking(route, " one" * 20), "stream": stream}).status_code == 200


def test_a_prompt_that_just_fits_is_answered_whole(clone):
    def counted(words):
        reply = post(clone, "/v1/completions", asking("/v1/completions", " one" * words))
        return reply.json()["usage"]["prompt_tokens"] if reply.ok else reply.status_code

    template = counted(1) - 1
    assert counted(2047 - template) == 2047
    assert counted(2049 - template) == 400


def test_everything_binds_loopback_and_the_key_shows_nowhere(clone):
    assert {address for address, _ in listening(clone.processes())} == {"127.0.0.1"}
    files = [path for root in (clone.directory / ".inferstack", clone.services) for path in root.rglob("*")]
    texts = [clone.first_up.text, *(path.read_text(errors="replace") for path in files if path.is_file())]
    texts += [str([process.cmdline(), process.environ()]) for process in clone.processes()]
    assert not [text for text in texts if clone.served["apiKey"] in text]
    assert not [
        process for process in clone.processes() if "PULUMI_CONFIG_PASSPHRASE_FILE" in process.environ()
    ]


def test_a_second_up_changes_nothing_and_no_tracked_file_is_dirtied(clone):
    before = clone.pids()
    said = clone.make("up").text
    assert len(said.splitlines()) <= 20, said
    assert re.search(r"Resources:\n\s+\d+ unchanged\n", said), said
    assert clone.pids() == before
    changed = subprocess.check_output(["git", "status", "--porcelain"], cwd=clone.directory, text=True)
    assert all(line.startswith("A  ") for line in changed.splitlines()), changed


def test_a_preview_ends_with_the_plan(clone):
    assert re.search(r"unchanged\n.*smol: .*Layout", clone.make("preview").stdout, re.DOTALL)


def test_status_logs_and_doctor_read_the_running_stack(clone):
    rows = json.loads(clone.inferstack("status", "--json").stdout)
    assert [(row["replica"], row["state"], row["restarts"]) for row in rows] == [
        (0, "ready", 0),
        (1, "ready", 0),
    ]
    assert "inferstack: ready" in clone.inferstack("logs", "--replica", "1", "--lines", "2000").stdout
    assert "Choose 0 to 1" in clone.inferstack("logs", "--replica", "2", check=False).stderr
    assert "ok    localhost disk" in clone.inferstack("doctor").stdout


def test_a_restart_of_each_replica_in_turn_loses_no_request(clone):
    def engines():
        return {process.pid for process in clone.processes() if process.cmdline()[-1:] == ["serve"]}

    before, statuses = engines(), []
    with ThreadPoolExecutor() as pool:
        restart = pool.submit(clone.inferstack, "restart")
        while not restart.done():
            statuses.append(complete(clone.served, "smol", prompt=f"{len(statuses)},").status_code)
            time.sleep(0.3)
    restart.result()
    assert set(statuses) == {200}
    assert len(engines()) == len(before) and not engines() & before


def test_after_a_reboot_a_port_in_use_fails_up_and_once_it_is_free_up_brings_the_endpoint_back(clone):
    clone.reboot()
    port = clone.config["inferstack:edge"]["port"]
    with socket.create_server(("127.0.0.1", port)):
        assert f"port {port} on 127.0.0.1 cannot be used: Address already in use" in clone.failed_up()
    clone.up()
    assert complete(clone.served, "smol").status_code == 200


def test_an_unknown_model_fails_up_and_leaves_the_endpoint_serving(clone):
    model = clone.deployments["smol"]["model"]
    clone.deployments["smol"]["model"] = "HuggingFaceTB/no-such-model"
    said = clone.failed_up()
    clone.deployments["smol"]["model"] = model
    last = "\n".join(said.splitlines()[-4:])
    assert "deployments.smol.model" in last and "HuggingFaceTB/no-such-model" in last, said
    assert complete(clone.served, "smol").status_code == 200


def test_an_engine_that_cannot_generate_fails_up_beside_healthy_replicas(clone, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(SMOL_CONFIG))
    clone.target["python"] = {"environment": fake_environment(tmp_path)}
    clone.deployments["mute"] = {"model": str(tmp_path), "servedName": "smol", "extraArgs": ["--fake-mute"]}
    said = clone.failed_up()
    assert "answers /health but cannot generate" in said
    assert "RuntimeError: the stand-in engine was told to be mute" in said
    assert {complete(clone.served, "smol", prompt=str(n)).status_code for n in range(6)} == {200}
    clone.deployments["mute"]["extraArgs"] = []
    clone.deployments["smol"]["protect"] = True
    clone.up()


def test_a_protected_deployment_survives_down_and_a_rename_replaces_nothing(clone):
    before = clone.pids()
    refused = clone.make("down", "PULUMI_FLAGS=--skip-preview", check=False)
    assert refused.returncode != 0 and "protect" in refused.text
    old = clone.deployments.pop("smol")
    clone.deployments["small"] = {**old, "protect": False, "renamedFrom": "smol", "servedName": "smol"}
    clone.up()
    assert clone.pids() == before


def test_down_leaves_no_process_or_port_and_keeps_the_model(clone):
    ports = {port for _, port in listening(clone.processes())}
    clone.destroy()
    assert not clone.processes()
    assert ports and not any(map(is_listening, ports))
    assert not [path for path in clone.services.iterdir() if path.is_dir()]
    assert list(cache_dir().glob("models/HuggingFaceTB--SmolLM2-135M-Instruct/*/model.safetensors"))
