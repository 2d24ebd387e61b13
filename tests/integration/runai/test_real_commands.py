"""What we submit, run for real: the download from the Hub, then vLLM for CPUs as a leader and a worker.

The monitoring's queries are checked here too, to spare CI another start of vLLM.
"""

import re
from types import SimpleNamespace

import pytest
import requests

from inferstack.edge.values import Address, Backend
from inferstack.engines.launch import API_PORT, HEALTH_PORT
from inferstack.toolchain.vllm import ensure_cpu_vllm
from tests.integration.edge.running import RunningHaproxy
from tests.testbed.monitored import dashboard_of, monitored_objects, of_kind, prometheus
from tests.testbed.project import SMOL, Project
from tests.testbed.runai.processes import ProcessCluster
from tests.testbed.runai.server import FakeRunai
from tests.testbed.runai.tenant import CLIENT_SECRET
from tests.testbed.waiting import eventually

pytestmark = pytest.mark.thorough

DEPLOYMENT = {
    "model": SMOL,
    "pipelineParallelSize": 2,
    "maxModelLen": 2048,
    "maxNumBatchedTokens": 512,
    "extraArgs": ["--compilation-config", '{"mode": 2, "backend": "eager"}'],
    "env": {"OMP_NUM_THREADS": 1},
}


@pytest.fixture(scope="module")
def served(contract, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runai-real")
    cluster = ProcessCluster(folder / "cluster", ensure_cpu_vllm())
    with FakeRunai(contract, cluster) as fake:
        target = fake.target(gpu="none", gpusPerNode=0, dataSource={"retain": False})
        config = {"targets": {"tenant": target}, "deployments": {"chat": DEPLOYMENT}}
        project = Project(folder / "project", config, env={"RUNAI_CLIENT_SECRET": CLIENT_SECRET})
        project.up(policy=False, timeout=1500)
        yield SimpleNamespace(project=project, tenant=fake.tenant, cluster=cluster)


def test_the_submitted_commands_serve_a_model_in_two_stages(served):
    reply = requests.post(
        f"{served.project.outputs()['endpointUrl']}/v1/completions",
        json={"model": "chat", "prompt": "The capital of France is", "max_tokens": 5, "temperature": 0},
        headers={"Authorization": f"Bearer {next(reversed(served.tenant.tokens))}"},
        timeout=300,
    )
    assert "Paris" in reply.json()["choices"][0]["text"]
    assert "Fetched model.safetensors" in served.cluster.log("chat-weights")
    assert "joined as rank 1" in served.cluster.log("chat-0-1")


def test_every_dashboard_and_alert_query_finds_real_metrics(served, tmp_path):
    objects, leader = monitored_objects(), served.cluster.address(0, 0)
    panels = dashboard_of(objects)["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    queries = [query.replace("$deployment", ".+").replace("$__rate_interval", "5m") for query in queries]
    rules = of_kind(objects, "PrometheusRule")[0]["spec"]["groups"][0]["rules"]
    # An alert that is quiet returns nothing, so each series that it reads is looked for instead.
    queries += [selector for rule in rules for selector in re.findall(r"[\w:]+\{[^}]*\}", rule["expr"])]

    backend = Backend("chat", "chat", "vllm", (Address(leader, API_PORT, HEALTH_PORT),))
    edge = RunningHaproxy(tmp_path / "edge", [backend], {"metering": True})
    addresses = {"http": f"{leader}:{API_PORT}", "metrics": f"127.0.0.1:{edge.port + 1}"}
    try:
        with prometheus(tmp_path / "prometheus", objects, addresses) as query:

            def all_answered():
                assert edge.chat(body={"max_tokens": 4}).ok
                silent = [each for each in queries if not set(query(each)) - {"NaN"}]
                assert not silent, silent
                return True

            eventually(all_answered, 180, "every query to have a value")
    finally:
        edge.stop()


def test_destroy_removes_a_data_source_that_is_not_retained(served):
    served.project.destroy()
    assert served.tenant.asset_names() == []
