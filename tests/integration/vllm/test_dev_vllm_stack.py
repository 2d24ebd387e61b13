"""The `dev-vllm` stack through `make`, with real vLLM for CPUs. The tests are steps, in order."""

import json

import pytest

from tests.testbed.clone import Clone
from tests.testbed.local import complete, listening

ASKED = {"prompt": "The three largest cities of France are", "max_tokens": 40}


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    clone = Clone(tmp_path_factory.mktemp("vllm"), "dev-vllm", later=["eager"])
    try:
        clone.first_up = clone.up(timeout=3600)
        clone.served = clone.outputs()
        clone.split_answer = complete(clone.served, "smol", **ASKED).json()
        yield clone
    finally:
        clone.reboot()


def test_it_serves_over_two_nodes_on_loopback_alone(clone):
    assert "TP 1 x PP 2 on 2 nodes" in clone.first_up.stdout.rpartition("Topology:")[2]
    assert clone.served["topology"]["smol"]["nodes"] == 2
    assert clone.split_answer["usage"]["completion_tokens"] == 40
    assert "Worker_PP1" in clone.inferstack("logs", "--rank", "1").stdout
    assert {address for address, _ in listening(clone.processes())} == {"127.0.0.1"}


def test_the_predicted_kv_cache_is_what_vllm_logs(clone):
    (row,) = json.loads(clone.inferstack("status", "--json").stdout)
    assert row["kvTokensLogged"] == row["kvTokensPredicted"] == 93_184
    assert (row["state"], row["running"], row["waiting"], row["kvUsePercent"]) == ("ready", 0, 0, 0)


@pytest.mark.thorough
def test_an_engine_that_answers_health_but_cannot_generate_fails_up_beside_a_healthy_replica(clone):
    clone.deployments["eager"] = {
        **clone.deployments["smol"],
        "servedName": "smol",
        "extraArgs": ["--enforce-eager"],
    }
    said = clone.failed_up()
    assert "eager replica 0 on localhost failed to start" in said
    assert "answers /health but cannot generate" in said
    assert "Error" in said.partition("rank-0 on localhost:")[2]
    assert complete(clone.served, "smol").status_code == 200


@pytest.mark.thorough
def test_the_next_up_recovers_and_a_single_process_gives_the_same_answer(clone):
    clone.deployments["eager"] = {
        **clone.deployments["smol"],
        "servedName": "single",
        "pipelineParallelSize": 1,
    }
    clone.up()
    single = complete(clone.served, "single", **ASKED).json()
    assert single["choices"][0]["text"] == clone.split_answer["choices"][0]["text"]
    rows = {row["deployment"]: row for row in json.loads(clone.inferstack("status", "--json").stdout)}
    assert rows["eager"]["kvTokensLogged"] == rows["eager"]["kvTokensPredicted"] == 46_592


def test_down_leaves_no_process(clone):
    clone.destroy()
    assert not clone.processes()
