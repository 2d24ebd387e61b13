"""Real vLLM in a leader and a worker pod, through the edge: one start for each launcher."""

import pytest

from tests.integration.cluster.lws_stack import ARBITRARY_UID, lws_stack
from tests.testbed.cluster.hub import Hub

pytestmark = pytest.mark.thorough

QUESTION = {
    "messages": [{"role": "user", "content": "What is the capital of France?"}],
    "max_tokens": 16,
    "temperature": 0,
}


@pytest.fixture(scope="module")
def stack(cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lws-vllm")
    with Hub(cluster, real_weights=True) as hub, lws_stack(folder, cluster, hub, cluster.images.vllm) as made:
        del made.target["nodes"]  # no surge: one group at a time is all that a small machine holds
        made.chat["maxNumBatchedTokens"] = 512
        made.chat["extraArgs"] = ["--compilation-config", '{"mode":2,"backend":"eager"}']
        yield made


def assert_serves_from_two_pods(stack):
    assert "Paris" in stack.ask(**QUESTION)["choices"][0]["message"]["content"]
    assert sorted(stack.pods()) == ["chat-0", "chat-0-1"]
    for pod in stack.pods():
        assert stack.kubectl("exec", pod, "--", "id", "-u").strip() == str(ARBITRARY_UID)


def processes(stack, pod):
    listing = "import psutil; print([p.cmdline()[:1] for p in psutil.process_iter()])"
    return stack.kubectl("exec", pod, "--", "python3", "-c", listing)


def test_the_native_launcher_serves(stack):
    stack.up()
    assert_serves_from_two_pods(stack)
    assert "Worker_PP1" in processes(stack, "chat-0-1")


def test_a_flag_edit_and_the_ray_launcher_serve_as_soon_as_up_returns(stack):
    before = stack.uids()
    stack.chat |= {"launcher": "ray", "maxModelLen": 1024}
    stack.up(policy=True)
    assert_serves_from_two_pods(stack)
    assert not stack.uids() & before
    assert "raylet" in processes(stack, "chat-0-1")
    too_long = stack.post({**QUESTION, "max_tokens": 1500})
    assert too_long.status_code == 400 and "1024" in too_long.text
