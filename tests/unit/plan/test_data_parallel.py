import json

import pytest

from inferstack.checks.planning import plan_stack
from inferstack.checks.summary import summarize
from inferstack.cli.main import main
from inferstack.cli.status import row
from inferstack.engines.vllm import engine_flags
from inferstack.hosts.placement import place
from inferstack.operations import ReplicaStatus
from inferstack.policy.capacity import announced_claims, read_capacity
from tests.unit.plan.support import CPU, H100, LLAMA_8B, follow, plan, pool, refused, stack_of

DEEPSEEK, QWEN = "deepseek-ai/DeepSeek-R1", "Qwen/Qwen3-30B-A3B"
H200 = pool("H200", 8)
WIDE = {"dataParallelSize": 16, "expertParallel": True}


def shape(planned):
    it = planned.topology
    return (
        it.tensor_parallel_size,
        it.pipeline_parallel_size,
        it.data_parallel_size,
        it.nodes,
        it.gpus_per_node,
    )


@pytest.mark.parametrize(
    ("model", "target", "settings", "expected"),
    [
        (DEEPSEEK, H200, WIDE, (1, 1, 16, 2, 8)),
        (DEEPSEEK, H200, {"dataParallelSize": 2}, (4, 1, 2, 1, 8)),
        (DEEPSEEK, H200, {"dataParallelSize": 1}, (8, 1, 1, 1, 8)),
        (DEEPSEEK, H200, {"dataParallelSize": 2, "tensorParallelSize": 8}, (8, 1, 2, 2, 8)),
        # A node of 8 would hold a rank of 6 and a part of another, which vLLM cannot place.
        (
            QWEN,
            H100,
            {"dataParallelSize": 4, "tensorParallelSize": 2, "pipelineParallelSize": 3},
            (2, 3, 4, 4, 6),
        ),
        (QWEN, CPU, {"dataParallelSize": 2, "maxModelLen": 2048}, (1, 1, 2, 2, 0)),
    ],
)
def test_the_ranks_are_placed_whole(model, target, settings, expected):
    assert shape(plan(model, target, **settings)) == expected


@pytest.mark.parametrize("whole", [True, False])
def test_each_rank_has_all_but_the_experts(whole):
    one, four = (plan(QWEN, dataParallelSize=dp, expertParallel=whole).memory.weights_gib for dp in (1, 4))
    experts_gib = 48 * 128 * 3 * 2048 * 768 * 2 / 2**30
    assert one - four == pytest.approx(experts_gib * 3 / 4, rel=0.01)


def test_the_ranks_of_a_dense_model_are_copies_and_it_is_told_so():
    one, two = plan(LLAMA_8B), plan(LLAMA_8B, dataParallelSize=2)
    assert two.memory.kv_cache_tokens == 2 * one.memory.kv_cache_tokens
    assert any("Use replicas instead" in text for text in two.warnings)


def test_a_request_must_fit_one_rank_and_the_others_are_shared_out():
    pins = {"dataParallelSize": 2, "tensorParallelSize": 1, "pipelineParallelSize": 1}
    each = int(plan(LLAMA_8B).memory.max_concurrency)
    assert plan(LLAMA_8B, minConcurrency=2 * each, **pins)
    assert "will not fit" in str(refused(LLAMA_8B, minConcurrency=2 * each + 1, **pins))
    assert plan(QWEN, dataParallelSize=4, maxModelLen=1024, maxNumSeqs=8, minConcurrency=32)


@pytest.mark.parametrize(
    ("settings", "key", "words"),
    [
        ({"dataParallelSize": 5}, "dataParallelSize", "does not divide their width of 768"),
        ({"dataParallelSize": 136, "expertParallel": True}, "dataParallelSize", "the model has 128"),
        ({"dataParallelSize": 2, "launcher": "ray"}, "launcher", "ray starts one engine"),
        ({"dataParallelSize": 2, "engineVersion": "0.10.2"}, "engineVersion", "0.11.1 or later"),
    ],
)
def test_what_cannot_start_is_refused_with_fixes_that_work(settings, key, words):
    (problem,) = refused(QWEN, **settings).problems
    assert problem.path == f"deployments.chat.{key}" and words in problem.message
    for mended, target in follow(problem.fix, settings, H100):
        assert plan(QWEN, target, **mended)


@pytest.mark.parametrize("flag", ["--data-parallel-size", "-dp", "--data-parallel-rank"])
def test_the_flags_point_to_the_key(flag):
    assert "dataParallelSize" in str(refused(QWEN, extraArgs=[flag, "2"]))


def test_the_plan_says_where_ranks_would_hold_much_more_and_the_figure_is_true():
    usual = plan(DEEPSEEK, H200)
    assert usual.topology.data_parallel_size == 1
    (note,) = [text for text in usual.notes if "times as many" in text]
    ((settings, _),) = follow(note.partition("if you ")[2], {}, H200)
    wider = plan(DEEPSEEK, H200, **settings)
    assert wider.topology.total_gpus == 8 and f"{wider.memory.kv_cache_tokens:,} KV tokens" in note
    assert not any("times as many" in text for text in plan(QWEN, tensorParallelSize=2).notes)


def test_the_exchange_follows_the_network_and_a_flag_of_the_user_wins():
    def said(target, **settings):
        planned = plan(DEEPSEEK, target, **WIDE | settings)
        return " ".join((*engine_flags(planned), *planned.notes, *planned.warnings))

    slow, fast = said(H200), said(H200 | {"rdma": {"resourceName": "rdma/ib"}})
    assert "--api-server-count 8 --all2all-backend allgather_reducescatter" in fast
    assert "RDMA on the target" in slow and "waits for the network" in slow
    assert "IBGDA" in fast and "waits for the network" not in fast
    assert "allgather" not in said(H200, dataParallelSize=8)
    assert "all2all" not in said(H200, extraArgs=["--all2all-backend", "deepep_low_latency"])


def test_the_quotas_and_the_review_count_every_rank(tmp_path):
    summary = summarize(plan_stack(stack_of({"chat": {"model": DEEPSEEK, **WIDE}}, H200), tmp_path))
    assert [it.gpus_per_replica for it in announced_claims(summary)] == [16]
    assert read_capacity(summary)["chat"].layout == "TP 1 x PP 1 x DP 16 on 2 nodes"


def test_status_adds_the_requests_of_the_ranks_and_averages_their_caches():
    values = {"num_requests_running": (3, 4), "kv_cache_usage_perc": (0.6, 0.8)}
    text = "\n".join(f'vllm:{name}{{engine="{n}"}} {it[n]}' for name, it in values.items() for n in (0, 1))
    found = row(plan(QWEN, dataParallelSize=2), ReplicaStatus(0, "ready", metrics=text))
    assert (found["running"], found["kvUsePercent"]) == (7, 70)


def test_replicas_that_share_hosts_share_no_port():
    planned = plan(QWEN, CPU, dataParallelSize=2, maxModelLen=2048, replicas=2)
    ranks = [rank for replica in place(planned.target, [planned], "dev")["chat"] for rank in replica]
    ports = [port for rank in ranks for port in (*vars(rank.ports).values(), rank.ports.handshake)]
    assert len(set(ports)) == len(ports) == 24


def test_kserve_spans_nodes_only_where_it_counts_pods_from_gpus():
    target = H200 | {"kind": "kserve"}
    assert plan(DEEPSEEK, target | {"kserveVersion": "0.15.2"}, **WIDE).topology.nodes == 2
    assert "KServe 0.15.1 or later" in str(refused(DEEPSEEK, target | {"kserveVersion": "0.15.0"}, **WIDE))


def test_a_lock_keeps_the_ranks(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    config = {
        "inferstack:targets": {"prod": H200},
        "inferstack:deployments": {"chat": {"model": DEEPSEEK, **WIDE}},
    }
    (file := tmp_path / "Pulumi.prod.yaml").write_text(json.dumps({"config": config}))
    assert main(["lock", str(file)]) == 0
    assert "DP 16" in capsys.readouterr().out
    assert main(["plan", str(file), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)["deployments"]["chat"]
    assert found["topology"]["dataParallelSize"] == 16
    assert not [text for text in found["warnings"] if text.startswith("lock")]
