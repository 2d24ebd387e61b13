"""What `inferstack bench` does around its load generator, with a stack's outputs and a result given to it."""

import json

import pytest

from inferstack.checks.planning import plan_file
from inferstack.checks.summary import summarize
from inferstack.cli import bench
from inferstack.cli.load import Measured
from inferstack.cli.main import main

TRAFFIC = {"concurrency": 8, "inputTokens": 1000, "outputTokens": 100}
INSIDE = "http://prod-edge.models.svc.cluster.local:8080"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    file, loads = tmp_path / "Pulumi.prod.yaml", []

    def write(**chat):
        target = {"kind": "lws", "gpu": "H100-80GB"}
        deployments = {"chat": {"model": "Qwen/Qwen3-8B", "traffic": TRAFFIC, **chat}}
        file.write_text(
            json.dumps(
                {"config": {"inferstack:targets": {"prod": target}, "inferstack:deployments": deployments}}
            )
        )

    def command(*arguments, url="https://chat.example.com", answered=80, **chat):
        write()
        endpoints = {"chat": {"url": url, "model": "chat", "authentication": "api-key"}}
        outputs = {"capacity": summarize(plan_file(file)), "endpoints": endpoints, "apiKey": "the-key"}
        result = Measured(answered, 80_000, 8000, 500.0, 100.0, 10.0, ("3 x 429: slow down",))
        write(**chat)
        monkeypatch.setattr(bench.StoredSecrets, "outputs", lambda _: outputs)
        monkeypatch.setattr(bench, "run_load", lambda *load: loads.append(load) or result)
        return main(["bench", str(file), *arguments]), *capsys.readouterr(), loads

    return command


def test_it_announces_the_load_and_prints_measured_beside_the_prediction_for_that_run(run):
    status, out, err, [(endpoint, _, requests, _)] = run()
    assert status == 0 and (endpoint.key, requests) == ("the-key", 80) and "the-key" not in out + err
    assert "https://chat.example.com" in err and "80 requests in all" in err and "warning" not in err
    usual, burst = (json.loads(run("--json", *more)[1])["predicted"] for more in ((), ("--requests", "8")))
    assert burst["firstTokenMs"] > usual["firstTokenMs"]
    assert f"{usual['perTokenMs'] / 10 - 1:+.0%}" in out.splitlines()[3]


def test_failed_requests_fail_it_after_the_figures(run):
    status, out, err, _ = run(answered=77)
    assert status == 1 and "MEASURED" in out and "3 of 80 requests failed" in err and "429" in err


def test_it_warns_when_the_file_is_not_what_is_deployed(run):
    assert "than are deployed" in run(replicas=2)[2]


@pytest.mark.parametrize(
    ("arguments", "settings", "words"),
    [
        ((), {"traffic": None}, "traffic: is required"),
        ((), {"url": INSIDE}, "--url: is required"),
        ((), {"replicas": 0}, "nothing would answer"),
        (("--url", "http://me:secret@127.0.0.1"), {}, "not a plain URL"),
        (("--requests", "0"), {}, "--requests"),
    ],
)
def test_it_refuses_before_it_sends_anything(run, monkeypatch, arguments, settings, words):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    status, _, err, loads = run(*arguments, **settings)
    assert status == 2 and words in err and not loads and "secret" not in err
