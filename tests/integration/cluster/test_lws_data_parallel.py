"""Real vLLM at DP 2 with expert parallelism, in two pods. The tests are steps, in order."""

import pytest
import requests

from inferstack.kubernetes.manifests.pods import ENGINE_CONTAINER
from tests.integration.cluster.lws_stack import lws_stack
from tests.testbed import data_parallel
from tests.testbed.cluster.hub import Hub
from tests.testbed.waiting import eventually

pytestmark = pytest.mark.thorough

PODS = ["chat-0", "chat-0-1"]
KILL_THE_WORKER = """import psutil
(it,) = [p for p in psutil.process_iter() if "Worker" in "".join(p.cmdline()[:1])]
it.kill()"""
METRICS = "import urllib.request as it; print(it.urlopen('http://127.0.0.1:8000/metrics').read().decode())"


@pytest.fixture(scope="module")
def expected():
    return data_parallel.tokens_of_one_process()


@pytest.fixture(scope="module")
def stack(expected, cluster, tmp_path_factory):
    with (
        Hub(cluster, real_weights=True, folder=data_parallel.model()) as hub,
        lws_stack(tmp_path_factory.mktemp("lws-experts"), cluster, hub, cluster.images.vllm) as made,
    ):
        del made.target["nodes"], made.chat["pipelineParallelSize"]
        made.chat |= data_parallel.settings("/plugin")
        made.chat["kubernetes"] = {"podOverrides": with_plugin(made)}
        made.up(policy=True)
        made.ask(max_tokens=1)  # it finds the endpoint, before several threads would
        yield made


def with_plugin(stack):
    """From a ConfigMap, so that the image stays as the other tests have it."""
    files = [it for it in data_parallel.PLUGIN.rglob("*") if it.is_file() and it.suffix != ".pyc"]
    stack.kubectl("create", "configmap", "plugin", *(f"--from-file={it}" for it in files))
    items = [{"key": it.name, "path": str(it.relative_to(data_parallel.PLUGIN))} for it in files]
    return {
        "spec": {
            "volumes": [{"name": "plugin", "configMap": {"name": "plugin", "items": items}}],
            "containers": [
                {"name": ENGINE_CONTAINER, "volumeMounts": [{"name": "plugin", "mountPath": "/plugin"}]}
            ],
        }
    }


def tokens(stack, rounds=1):
    return data_parallel.greedy_tokens(lambda **body: stack.post(body, route="/v1/completions"), rounds)


def test_both_ranks_take_requests_and_give_the_tokens_of_one_process(stack, expected):
    def answered():
        return data_parallel.requests_by_rank(stack.kubectl("exec", PODS[0], "--", "python3", "-c", METRICS))

    assert sorted(stack.pods()) == PODS
    assert tokens(stack) == expected
    before = answered()
    assert tokens(stack, rounds=6) == expected * 6
    after = answered()
    assert after[0] > before[0] and after[1] > before[1]
    for pod in PODS:
        assert "Local/global number of experts: 4/8" in stack.kubectl("logs", pod)


@pytest.mark.parametrize("killed", PODS[::-1])
def test_the_group_heals_when_a_rank_is_killed(stack, expected, killed):
    def answers():
        try:
            return stack.post({"prompt": "One,", "max_tokens": 2}, route="/v1/completions").status_code == 200
        except requests.RequestException:
            return False

    before = stack.uids()
    stack.kubectl("exec", killed, "--", "python3", "-c", KILL_THE_WORKER)
    eventually(lambda: len(stack.uids() - before) == 2, 300)
    eventually(answers, 900)
    assert tokens(stack) == expected
