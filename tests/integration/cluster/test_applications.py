"""Embeddings and an adapter on real vLLM for CPUs, in pods."""

import operator
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download

from examples.adapter import write as adapter
from tests.integration.cluster.lws_stack import lws_stack
from tests.testbed.cluster.hub import Hub

pytestmark = pytest.mark.thorough

EMBEDDER, ADAPTER = "sentence-transformers/all-MiniLM-L6-v2", "someone/noisy"


def test_they_serve(cluster, tmp_path):
    wanted = [
        "config.json",
        "modules.json",
        "sentence_*.json",
        "1_Pooling/*",
        "model.safetensors",
        "tokenizer*",
    ]
    embedder = Path(snapshot_download(EMBEDDER, allow_patterns=wanted))
    with (
        Hub(cluster, real_weights=True) as hub,
        lws_stack(tmp_path, cluster, hub, cluster.images.vllm) as stack,
    ):
        hub.add(EMBEDDER, embedder)
        hub.add(ADAPTER, Path(adapter.__file__).parent)
        stack.move_inside()
        stack.env["HF_ENDPOINT"] = hub.url
        del stack.chat["modelConfig"]
        stack.chat |= {"pipelineParallelSize": 1, "extraArgs": ["--enforce-eager"]}
        stack.config["deployments"]["embed"] = stack.chat | {"model": EMBEDDER, "maxModelLen": 256}
        stack.chat |= {"adapters": {"noisy": ADAPTER}, "maxNumBatchedTokens": 512}
        with cluster.network():
            stack.inferstack("lock", stack.stack_file)
            stack.up(timeout=1500)
        question = [{"role": "user", "content": "Tell a story about the capital of France."}]
        asked = {"max_tokens": 40, "temperature": 0, "messages": question}
        base, tuned = (stack.ask(model=it, **asked)["choices"][0]["message"] for it in ("chat", "noisy"))
        assert base["content"] != tuned["content"]
        texts = ["A cat sleeps.", "A kitten is asleep.", "Taxes are due."]
        cat, kitten, taxes = (
            it["embedding"]
            for it in stack.post({"model": "embed", "input": texts}, "/v1/embeddings").json()["data"]
        )
        assert sum(map(operator.mul, cat, kitten)) > 0.5 > sum(map(operator.mul, cat, taxes))
