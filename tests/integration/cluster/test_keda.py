"""Scaling with the real KEDA and Prometheus. The tests are steps, in order."""

import contextlib
import json
import secrets
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from inferstack.verify.completion import direct_session
from tests.integration.cluster.lws_stack import lws_stack
from tests.testbed.cluster.addons import PROMETHEUS, keda, prometheus
from tests.testbed.cluster.hub import Hub
from tests.testbed.load import steady_requests
from tests.testbed.waiting import eventually

pytestmark = pytest.mark.thorough

BOUND = 100


@pytest.fixture(scope="module")
def stack(cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("keda")
    with (
        Hub(cluster) as hub,
        lws_stack(folder, cluster, hub, cluster.images.fake_vllm) as made,
        keda(cluster),
        prometheus(cluster, made.namespace, folder / "prometheus"),
    ):
        made.target["security"]["metricsNamespaces"] = ["monitoring"]
        made.target["nodes"] = 8
        made.config["deployments"]["other"] = made.chat | {"pipelineParallelSize": 1}
        made.chat["autoscaling"] = {
            "maxReplicas": 2,
            "prometheusUrl": PROMETHEUS,
            "scaleDownAfterSeconds": 20,
        }
        made.chat["autoscaling"]["waitingRequestsPerReplica"] = 2
        made.chat |= {"env": {"FAKE_SLOTS": "1", "FAKE_TOKEN_SECONDS": "0.1"}, "startupTimeoutSeconds": 120}
        made.edge["maxQueuedRequests"], made.edge["kubernetes"]["replicas"] = BOUND, 1
        yield made
        made.destroy()  # KEDA must be there to let its object go


def groups(stack):
    return stack.get("leaderworkerset", "chat")["spec"]["replicas"]


def await_sleep(stack):
    eventually(
        lambda: groups(stack) == 0 and not stack.get("pods", "--selector=inferstack.io/deployment=chat"), 400
    )


def test_a_whole_group_is_added_under_load_and_removed_with_no_request_lost(stack):
    stack.up(policy=True)
    served_by = set()

    def ask(tokens=2):
        reply = stack.post(
            {"max_tokens": tokens, "messages": [{"role": "user", "content": secrets.token_hex()}]}
        )
        served_by.add(reply.json().get("fake", {}).get("env", {}).get("HOSTNAME"))
        return reply

    with steady_requests(ask, 0.2) as light:
        with contextlib.ExitStack() as crowd:
            heavy = [crowd.enter_context(steady_requests(lambda: ask(20))) for _ in range(10)]
            eventually(lambda: "chat-1" in served_by, 300, "a second group")
            assert sorted(stack.pods()) == ["chat-0", "chat-0-1", "chat-1", "chat-1-1"]
            assert stack.changes() == []
        eventually(lambda: len(stack.get("pods", "--selector=inferstack.io/deployment=chat")) == 2, 400)
    assert {status for each in (light, *heavy) for status in each} == {200}


def test_an_idle_deployment_sleeps_and_neither_a_preview_nor_an_edit_of_the_edge_wakes_it(stack):
    stack.chat["autoscaling"] |= {"minReplicas": 0, "wakeTimeoutSeconds": 300}
    stack.up(policy=True)
    await_sleep(stack)
    rows = json.loads(stack.inferstack("status", stack.stack_file, "--json").stdout)
    assert {row["deployment"]: row["state"] for row in rows} == {"chat": "Asleep", "other": "Ready"}
    assert stack.changes() == []
    generation = stack.get("leaderworkerset", "chat")["metadata"]["generation"]
    stack.chat["aliases"] = ["another"]
    stack.up()
    assert stack.get("leaderworkerset", "chat")["metadata"]["generation"] == generation


def test_a_change_is_proven_before_it_sleeps_though_it_loads_for_longer_than_it_may_idle(stack):
    stack.chat["extraArgs"] = ["--fake-mute"]
    assert "cannot generate" in stack.failed_up()
    del stack.chat["extraArgs"]
    stack.chat["env"]["FAKE_START_SECONDS"] = "30"
    stack.up()
    assert len(stack.pods()) == 2
    await_sleep(stack)


def test_requests_wake_it_and_are_all_answered(stack):
    def held():
        with stack.cluster.network():
            query = {"query": 'sum(haproxy_backend_current_sessions{proxy="model:chat"})'}
            reply = direct_session().get(f"{PROMETHEUS}/api/v1/query", params=query, timeout=10)
        return int(reply.json()["data"]["result"][0]["value"][1])

    stack.ask(model="other")
    with contextlib.suppress(requests.Timeout):
        stack.post({"max_tokens": 1000}, timeout=1)
    with ThreadPoolExecutor(BOUND) as pool:
        replies = [pool.submit(stack.post, {"max_tokens": 1}, timeout=400) for _ in range(BOUND)]
        eventually(lambda: held() == BOUND)
        extra = stack.post({})
        assert extra.status_code == 503 and extra.headers["Retry-After"]
        assert stack.ask(model="other") and not any(it.done() for it in replies)
        assert [it.result().text for it in replies if not it.result().ok] == []
    leader = stack.pods()["chat-0"]["status"]["podIP"]
    with stack.cluster.network():
        metrics = direct_session().get(f"http://{leader}:8000/metrics", timeout=10).text
    assert 'running{model_name="chat"} 0' in metrics  # the client that left would still be running
