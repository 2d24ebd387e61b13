from itertools import product

import pytest

from inferstack.errors import Refusal
from inferstack.plan.node_pool import Demand, NodePool
from tests.unit.plan.support import (
    CPU,
    H100,
    LLAMA_8B,
    LLAMA_70B,
    LLAMA_405B,
    SMOL,
    plan,
    plan_many,
    pool,
    refused,
    shape,
)


@pytest.mark.parametrize(
    ("model", "target", "settings", "expected"),
    [
        (LLAMA_405B, H100, {}, (8, 2, 2, 8)),
        (LLAMA_8B, H100, {}, (1, 1, 1, 1)),
        (LLAMA_70B, H100, {}, (4, 1, 1, 4)),
        (LLAMA_70B, H100, {"maxModelLen": "8k"}, (2, 1, 1, 2)),
        (LLAMA_70B, H100, {"maxModelLen": "8k", "minConcurrency": 32}, (4, 1, 1, 4)),
        (LLAMA_70B, pool("H100", 1), {}, (1, 3, 3, 1)),
        ("deepseek-ai/DeepSeek-R1", H100, {}, (8, 2, 2, 8)),
        ("deepseek-ai/DeepSeek-R1", pool("H200", 8), {}, (8, 1, 1, 8)),
        # Its 10 KV heads allow TP 2 at most, so a node holds several stages.
        ("microsoft/phi-4", pool("T4", 4), {"minConcurrency": 3}, (2, 2, 1, 4)),
        ("Qwen/Qwen2.5-32B-Instruct", pool("T4", 6, 1), {"maxModelLen": "8k"}, (2, 3, 1, 6)),
        (LLAMA_405B, H100, {"tensorParallelSize": 4}, (4, 4, 2, 8)),
        (LLAMA_405B, H100, {"pipelineParallelSize": 1}, (16, 1, 2, 8)),
        (LLAMA_8B, H100, {"pipelineParallelSize": 2}, (1, 2, 1, 2)),
        (LLAMA_8B, pool("H100", 4), {"tensorParallelSize": 2, "pipelineParallelSize": 3}, (2, 3, 3, 2)),
        (SMOL, pool("T4", 1, 2), {"pipelineParallelSize": 2, "engineVersion": "0.32.0"}, (1, 2, 2, 1)),
        (SMOL, CPU, {"pipelineParallelSize": 2}, (1, 2, 2, 0)),
    ],
)
def test_the_smallest_layout_is_chosen(model, target, settings, expected):
    assert shape(plan(model, target, **settings)) == expected


def test_each_smaller_layout_has_its_reason():
    first, second, third = plan(LLAMA_70B).rejected
    assert first.startswith("TP 1 x PP 1: the weights take 131.4 GiB")
    assert second.startswith("TP 2 x PP 1") and "20.00 GiB is needed" in second
    assert third == "TP 3: does not divide the model's 64 attention heads"


def test_a_pin_that_is_larger_than_needed_is_noted():
    assert "one GPU would do" in plan(tensorParallelSize=4).notes[0]
    assert not plan(LLAMA_70B, tensorParallelSize=4).notes


def test_a_fit_within_the_error_warns_and_one_beyond_it_is_refused():
    card = pool("L4", 1, 1)
    tokens = plan(target=card, maxModelLen=4096).memory.kv_cache_tokens
    for length in (tokens - 512, tokens + 512):
        assert any("tight fit" in text for text in plan(target=card, maxModelLen=length).warnings)
    assert not any("tight fit" in text for text in plan(target=card, maxModelLen=tokens // 2).warnings)
    assert "will not fit" in str(refused(target=card, maxModelLen=tokens + 10_000))
    assert shape(plan(target=pool("L4", 2, 1), maxModelLen=tokens + 512))[0] == 2


def test_the_pool_counts_every_deployment_at_its_largest():
    big, small = {"model": LLAMA_70B}, {"model": LLAMA_8B, "replicas": 4}
    assert len(plan_many({"big": big, "small": small}, pool("H100", 8, 1))) == 2
    with pytest.raises(Refusal, match=r"9 GPUs on 2 nodes \(small: 5 replicas x 1 GPU; big") as caught:
        plan_many({"big": big, "small": small | {"autoscaling": {"maxReplicas": 5}}}, pool("H100", 8, 1))
    assert caught.value.problems[0].fix == "Set targets.prod.nodes 2."


def test_no_replicas_take_no_gpus():
    both = {"old": {"model": LLAMA_405B, "replicas": 0}, "new": {"model": LLAMA_405B}}
    assert plan_many(both, pool("H100", 8, 2))["old"].topology.total_gpus == 0


@pytest.mark.parametrize(("nodes", "surges"), [(None, [0, 0]), (4, [0, 0]), (6, [1, 0]), (8, [1, 1])])
def test_a_rollout_surges_only_where_there_is_room(nodes, surges):
    plans = plan_many({name: {"model": LLAMA_405B} for name in "ab"}, pool("H100", 8, nodes)).values()
    assert [it.surge_replicas for it in plans] == surges
    assert [any("outage" in text for text in it.warnings) for it in plans] == [not it for it in surges]


def test_packing_agrees_with_placing_pods_one_by_one():
    for counts in product(range(4), repeat=4):
        pods, free = dict(zip((5, 3, 2, 1), counts, strict=True)), []
        for size in (size for size, count in pods.items() for _ in range(count)):
            room = min((room for room in free if room >= size), default=None)
            if room:
                free.remove(room)
            free.append((room or 8) - size)
        assert NodePool("", 8).nodes_needed(*(Demand(1, size, n) for size, n in pods.items())) == len(free)


@pytest.mark.parametrize(
    ("target", "settings", "version", "image", "launcher"),
    [
        (H100, {}, "0.35.0", "docker.io/vllm/vllm-openai:v0.35.0", "native"),
        (H100, {"engineVersion": "v0.11.0"}, "0.11.0", "docker.io/vllm/vllm-openai:v0.11.0", "ray"),
        (
            H100,
            {"image": "example.org/vllm:v0.11.1-cu129"},
            "0.11.1",
            "example.org/vllm:v0.11.1-cu129",
            "native",
        ),
        (H100, {"image": "example.org/vendor:3.2.1"}, "0.35.0", "example.org/vendor:3.2.1", "native"),
        (pool("MI300X", 4), {}, "0.35.0", "docker.io/vllm/vllm-openai-rocm:v0.35.0", "native"),
    ],
)
def test_version_image_and_launcher(target, settings, version, image, launcher):
    planned = plan(LLAMA_405B, target, **settings)
    assert (planned.engine_version, planned.image, planned.topology.launcher) == (version, image, launcher)
