"""Real vLLM in KServe's head and worker pods, through the edge."""

import pytest

from tests.integration.cluster.kserve_stack import kserve_stack, roles
from tests.testbed.cluster.hub import Hub

pytestmark = pytest.mark.thorough


def test_a_head_and_a_rankless_worker_serve_at_pp_2(cluster, tmp_path):
    with (
        Hub(cluster, real_weights=True) as hub,
        kserve_stack(tmp_path, cluster, hub, cluster.images.vllm) as stack,
    ):
        stack.chat["maxNumBatchedTokens"] = 512
        stack.chat["extraArgs"] = ["--compilation-config", '{"mode":2,"backend":"eager"}']
        stack.up()
        question = [{"role": "user", "content": "What is the capital of France?"}]
        answer = stack.ask(messages=question, max_tokens=16, temperature=0)
        assert "Paris" in answer["choices"][0]["message"]["content"]
        (_,), (worker,) = roles(stack)
        assert "Worker_PP1" in stack.kubectl("logs", worker)
