"""What must hold of the performance model, whatever its constants."""

import functools
import itertools
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.planner_startups import engine_config_of
from inferstack.plan.models.tensors import checkpoint_bytes
from inferstack.plan.node_pool import NodePool
from inferstack.plan.performance.queueing import serve
from inferstack.plan.performance.replica import ReplicaModel
from inferstack.plan.vllm.search import search
from inferstack.spec.base import parse
from inferstack.spec.deployment import Deployment
from inferstack.spec.gpu_speeds import SPEEDS, VARIANTS
from inferstack.spec.gpus import GPUS, resolve_gpu
from inferstack.spec.kubernetes import LwsTarget
from inferstack.spec.target import CustomGpu
from inferstack.spec.traffic import Traffic
from tests.unit.plan.support import LLAMA_8B, LLAMA_70B, plan, pool

DEEPSEEK, QWEN = "deepseek-ai/DeepSeek-R1", "Qwen/Qwen3-30B-A3B"
# With the billions of parameters that a token uses, less its table of embeddings.
CASES = [
    (LLAMA_8B, 6.9, "L4", {}),
    (LLAMA_8B, 6.9, "H100-80GB", {"engineVersion": "0.6.3"}),
    (LLAMA_8B, 6.9, "A100-80GB", {"dataParallelSize": 2, "extraArgs": ["--enforce-eager"]}),
    (LLAMA_70B, 68, "H100-80GB", {"tensorParallelSize": 2, "maxNumSeqs": 3}),
    (LLAMA_70B, 68, "L40S", {"tensorParallelSize": 2, "pipelineParallelSize": 4}),
    (LLAMA_70B, 68, "B200", {"tensorParallelSize": 16}),
    (QWEN, 2.7, "MI300X", {"tensorParallelSize": 2}),
    (QWEN, 2.7, "RTX-5090", {"dataParallelSize": 2, "pipelineParallelSize": 2}),
    (DEEPSEEK, 35, "H200", {"dataParallelSize": 16, "expertParallel": True}),
    ("openai/gpt-oss-120b", 4.5, "B200", {}),
    ("Qwen/Qwen3.5-27B", 24, "H200", {}),
]
quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)
cases = st.sampled_from(range(len(CASES)))
lengths = st.tuples(*[st.floats(0, 12).map(lambda power: round(2**power))] * 2)
loads = st.sampled_from(["concurrency", "requestsPerSecond"])


@functools.cache
def sized(case):
    model, _, gpu, more = CASES[case]
    spec = parse(Deployment, {"model": model, "maxModelLen": 8192, **more})
    config = engine_config_of(spec, parse(LwsTarget, pool(gpu, 8)))
    return config, search(config, NodePool("", 8)).chosen


def traffic_of(tokens, load="concurrency", amount=1):
    return parse(Traffic, {"inputTokens": tokens[0], "outputTokens": tokens[1], load: amount})


def never_falls(figures):
    return all(later >= earlier * (1 - 1e-3) for earlier, later in itertools.pairwise(figures))


@quick
@given(cases, lengths, loads, st.integers(1, 3))
def test_more_load_never_lowers_latency_or_throughput(case, tokens, load, replicas):
    traffic = traffic_of(tokens, load)
    replica, least = ReplicaModel(*sized(case), traffic), 1 if load == "concurrency" else 0.01
    sweep = [serve(replica, replicas, traffic, least * 1.5**step) for step in range(32)]
    for figures in zip(*sweep, strict=True):
        assert never_falls(figures) and all(0 < it < math.inf for it in figures)


@quick
@given(cases, lengths, loads, st.integers(1, 2000))
def test_more_replicas_never_serve_less_or_more_slowly(case, tokens, load, amount):
    traffic = traffic_of(tokens, load, amount)
    replica = ReplicaModel(*sized(case), traffic)
    sweep = [serve(replica, count, traffic) for count in (1, 2, 3, 5, 8, 30, 100)]
    assert never_falls([it.output_tokens_per_second for it in sweep])
    assert never_falls([it.first_token_ms for it in sweep[::-1]])
    assert never_falls([it.per_token_ms for it in sweep[::-1]])


def test_capacity_grows_with_the_replicas():
    traffic = {"concurrency": 50, "inputTokens": 900, "outputTokens": 90}
    one, three = (plan(traffic=traffic, replicas=n).performance.max_requests_per_second for n in (1, 3))
    assert three == pytest.approx(3 * one)


@quick
@given(cases, lengths, loads, st.integers(1, 5000), st.none() | st.integers(1, 5000))
def test_nothing_beats_the_cards_arithmetic_or_bandwidth(case, tokens, load, amount, requests):
    (config, trial), billions = sized(case), CASES[case][1]
    traffic = traffic_of(tokens, load, amount).model_copy(update={"requests": requests})
    replica, speeds, layout = ReplicaModel(config, trial, traffic), config.gpu.speeds, trial.layout
    served, operations = serve(replica, 1, traffic), 2e9 * billions
    fastest = 1e12 * (max(speeds[:3]) if config.facts.quantization else speeds.tflops_16)
    rate = max(served.output_tokens_per_second / tokens[1], replica.most_per_second)
    assert rate * (sum(tokens) - 1) * operations <= layout.gpus * fastest
    assert served.first_token_ms / 1000 >= tokens[0] * operations / (layout.gpus * fastest)
    # A token reads each weight that it uses, one stage after another.
    stored = checkpoint_bytes(config.facts)
    read = 1e9 * billions * (0.5 if config.facts.quantization else 2)
    assert read < stored and served.per_token_ms / 1000 >= read / (
        layout.expert_gpus * speeds.memory_gb_s * 1e9
    )


@pytest.mark.parametrize(
    ("model", "gpu", "settings", "load", "first_token_ms", "per_token_ms"),
    [
        (LLAMA_8B, "H100-80GB", {}, (4001, 252, {"concurrency": 1}), 109.8, 6.89),
        (LLAMA_8B, "H100-80GB", {}, (1019, 1025, {"requestsPerSecond": 4.47}), 51.1, 13.6),
        (
            "Qwen/Qwen3-32B",
            "H100-80GB",
            {"tensorParallelSize": 2},
            (1024, 512, {"concurrency": 64}),
            386,
            28.5,
        ),
        (
            LLAMA_70B,
            "H100-80GB",
            {"tensorParallelSize": 4},
            (9999, 1000, {"concurrency": 128}),
            116_500,
            67.4,
        ),
    ],
)
def test_some_published_runs(model, gpu, settings, load, first_token_ms, per_token_ms):
    traffic = {"inputTokens": load[0], "outputTokens": load[1], **load[2]}
    served = plan(model, pool(gpu, 8), traffic=traffic, maxModelLen=16384, **settings).performance.served
    assert served.first_token_ms == pytest.approx(first_token_ms, rel=0.3)
    assert served.per_token_ms == pytest.approx(per_token_ms, rel=0.15)


def test_every_card_has_its_speeds_and_a_slower_make_has_its_own():
    assert set(SPEEDS) == {gpu.name for gpu in GPUS} >= set(VARIANTS)
    assert [resolve_gpu(it).speeds.memory_gb_s for it in ("H100", "NVIDIA-H100-PCIe")] == [3350, 2000]
    assert resolve_gpu("A100-80GB-PCIe").speeds.pcie and not resolve_gpu("A100-80GB").speeds.pcie


def test_another_card_takes_the_speeds_that_it_is_given_and_else_the_nearest_cards():
    like = resolve_gpu(CustomGpu(memory_gib=139, compute_capability=10.0)).speeds
    assert like == SPEEDS["B200"]
    given = resolve_gpu(
        CustomGpu(memory_gib=139, compute_capability=10.0, tflops=225, memory_gb_per_second=900)
    )
    assert given.speeds[:4] == pytest.approx((225, 450, 900, 900))
