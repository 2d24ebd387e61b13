"""Sizing for traffic, as a user meets it."""

import json
import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest
import yaml

from inferstack.checks.planning import plan_stack
from inferstack.checks.summary import summarize
from inferstack.cli.main import main
from inferstack.engines.vllm import engine_flags
from inferstack.errors import Refusal
from inferstack.plan.performance import sizing
from inferstack.review.markdown import markdown
from inferstack.review.report import report_on_plans
from tests.unit.plan.support import CPU, H100, LLAMA_8B, LLAMA_70B, SMOL, plan, pool, refused, stack_of

DEEPSEEK, QWEN = "deepseek-ai/DeepSeek-R1", "Qwen/Qwen3-32B"
LOAD = {"requestsPerSecond": 40, "inputTokens": 2000, "outputTokens": 300}
GOALS = LOAD | {"firstTokenMs": 1000, "perTokenMs": 40}
PRICED = H100 | {"gpuHourlyCost": 2.5}
FLAGS = ["--model", QWEN, "--requests-per-second", "40", "--input-tokens", "2000", "--output-tokens", "300"]


def said(planned):
    return " ".join(text for text in planned.warnings if text.startswith("traffic"))


@pytest.fixture
def stack_file(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)

    def write(target=PRICED, **chat):
        config = {
            "inferstack:targets": {"prod": target},
            "inferstack:deployments": {"chat": {"model": QWEN, **chat}},
        }
        (file := tmp_path / "Pulumi.prod.yaml").write_text(json.dumps({"config": config}))
        return str(file)

    return write


@pytest.fixture
def planned(capsys):
    def run(file):
        capsys.readouterr()
        assert main(["plan", file, "--json"]) == 0
        return json.loads(capsys.readouterr().out)["deployments"]["chat"]

    return run


def test_the_json_has_the_figures_of_all_replicas_together(stack_file, planned):
    found = planned(stack_file(traffic=GOALS))
    speed = found["performance"]
    assert speed["outputTokensPerSecond"] == 40 * 300 and speed["maxRequestsPerSecond"] >= 1.2 * 40
    assert speed["firstTokenMs"] <= 1000 and speed["perTokenMs"] <= 40
    hourly = 2.5 * found["topology"]["totalGpus"]
    assert speed["costPerMillionTokens"] == pytest.approx(hourly / (12_000 * 3600) * 1e6, rel=1e-4)
    assert found["performanceBasis"]["medianError"].keys() == speed.keys()
    assert len(found["performanceBasis"]["runnersUp"]) == 3
    assert planned(stack_file(H100, traffic=GOALS))["performance"]["costPerMillionTokens"] is None
    assert "performance" not in planned(stack_file())


@pytest.mark.parametrize("traffic", [GOALS, LOAD | {"perTokenMs": 15}, LOAD | {"firstTokenMs": 200}])
def test_no_pin_meets_the_goals_on_fewer_gpus(traffic):
    chosen = plan(QWEN, traffic=traffic)
    assert not said(chosen)
    for tp in (1, 2, 4, 8):
        replicas = (chosen.topology.total_gpus - 1) // tp
        pins = {
            "tensorParallelSize": tp,
            "pipelineParallelSize": 1,
            "replicas": replicas,
            "maxModelLen": 40960,
        }
        more = {"requestsPerSecond": 48, "inputTokens": 2000, "outputTokens": 300}
        try:
            other = plan(QWEN, traffic=more, **pins)
        except Refusal:
            continue
        served = other.performance.served
        late = served.first_token_ms > traffic.get("firstTokenMs", 1e9)
        assert said(other) or late or served.per_token_ms > traffic.get("perTokenMs", 1e9)


def test_pins_and_given_replicas_are_kept():
    assert plan(QWEN, traffic=GOALS, tensorParallelSize=8).topology.tensor_parallel_size == 8
    few, many = (plan(QWEN, traffic=GOALS, replicas=n).topology for n in (7, 30))
    assert (few.replicas, many.replicas) == (7, 30) and few.gpus_per_replica > many.gpus_per_replica


def test_few_replicas_that_cost_many_gpus_are_warned_of():
    assert "26 GPUs" in said(few := plan(QWEN, traffic=GOALS, replicas=4)) and "raise replicas" in said(few)
    assert "fewer GPUs" not in " ".join(few.notes)


def test_a_replica_runs_no_more_than_the_edge_sends_it():
    assert plan(QWEN, traffic=GOALS, maxConnections=4).topology.total_gpus > 100


def test_the_length_of_a_run_has_no_say_in_the_choice():
    assert plan(QWEN, traffic=GOALS | {"requests": 50}).topology == plan(QWEN, traffic=GOALS).topology


def test_a_sleeper_wakes_with_one_replica():
    scaling = {"minReplicas": 0, "maxReplicas": 20}
    assert plan(QWEN, H100 | {"monitoring": True}, traffic=GOALS, autoscaling=scaling).topology.replicas == 1


def test_no_replicas_keep_the_layout_that_the_goals_need():
    asleep, awake = plan(QWEN, traffic=GOALS, replicas=0), plan(QWEN, traffic=GOALS)
    assert asleep.performance is None and asleep.topology.total_gpus == 0
    assert engine_flags(asleep) == engine_flags(awake)


def test_without_a_goal_nothing_is_chosen_and_overload_is_a_warning_with_its_cure():
    loaded = plan(QWEN, traffic=LOAD)
    assert loaded.topology == plan(QWEN).topology and "overloaded" in said(loaded)
    assert not said(plan(QWEN, traffic=LOAD, replicas=int(re.search(r"takes (\d+)", said(loaded))[1])))


def test_ranks_are_chosen_for_long_requests_and_span_nodes_only_on_a_fast_network():
    traffic = {"concurrency": 400, "inputTokens": 8000, "outputTokens": 8000, "perTokenMs": 150}
    slow, fast = (
        plan(DEEPSEEK, pool("H200", 8) | more, traffic=traffic, maxModelLen="16k", pipelineParallelSize=1)
        for more in ({}, {"rdma": {"resourceName": "rdma/ib"}})
    )
    assert slow.topology.data_parallel_size > 1 and "--enable-expert-parallel" in engine_flags(slow)
    assert slow.topology.nodes == 1 and not any("DP 16" in it.layout for it in slow.performance.curves())
    assert any("DP 16" in it.layout for it in fast.performance.curves())
    kept = plan(DEEPSEEK, pool("H200", 8), traffic=traffic, maxModelLen="16k", expertParallel=False)
    assert "--enable-expert-parallel" not in engine_flags(kept)


@pytest.mark.parametrize(
    ("target", "settings", "goal", "also"),
    [
        (H100, {}, {"perTokenMs": 1}, ""),
        (H100, {}, {"firstTokenMs": 5, "perTokenMs": 1}, ""),
        (pool("H100", 8, 1), {}, {"firstTokenMs": 1000}, "raise targets.prod.nodes to"),
        (H100, {"replicas": 1, "pipelineParallelSize": 1}, {"firstTokenMs": 1000}, "raise replicas"),
        (
            H100,
            {"autoscaling": {"maxReplicas": 1}, "pipelineParallelSize": 1},
            {"firstTokenMs": 1000},
            "raise autoscaling.maxReplicas",
        ),
    ],
)
def test_a_goal_that_nothing_meets_is_refused_with_the_nearest_that_something_does(
    target, settings, goal, also
):
    (problem,) = refused(QWEN, target, traffic=LOAD | goal, **settings).problems
    assert problem.path.startswith("deployments.chat.traffic") and also in problem.fix
    nearest = {key: int(value) for key, value in re.findall(r"(\w+Ms) (\d+)", problem.fix)}
    assert nearest.keys() == goal.keys()
    gpus = plan(QWEN, target, traffic=LOAD | nearest, **settings).topology.total_gpus
    assert f"on {gpus:,} GPU" in problem.message
    assert refused(QWEN, target, traffic=LOAD | {key: it * 0.7 for key, it in nearest.items()}, **settings)


@pytest.mark.parametrize(
    ("model", "target", "settings", "words"),
    [
        (QWEN, H100, {"traffic": {"inputTokens": 1, "outputTokens": 1}}, "says no load"),
        (QWEN, H100, {"traffic": LOAD | {"concurrency": 2}}, "Keep one of the two"),
        (QWEN, H100, {"traffic": LOAD | {"perTokenMs": 0}}, "perTokenMs"),
        (QWEN, H100, {"traffic": LOAD, "maxModelLen": 2048}, "set maxModelLen 2300"),
        (QWEN, H100, {"traffic": GOALS | {"inputTokens": "1m"}}, "the longest that is served has 40,960"),
        (QWEN, H100, {"traffic": LOAD, "task": "embed"}, "is for a model that generates"),
        (SMOL, CPU, {"traffic": GOALS}, "not predicted on CPUs"),
        (LLAMA_70B, pool("L4", 1, 1), {"traffic": GOALS}, "does not fit"),
    ],
)
def test_traffic_that_cannot_be_honoured_is_refused(model, target, settings, words):
    assert words in str(refused(model, target, **settings))


def test_on_cpus_traffic_is_only_for_the_benchmark():
    planned = plan(SMOL, CPU, traffic=LOAD)
    assert planned.performance is None and any("inferstack bench" in text for text in planned.notes)


def test_what_no_run_measured_is_marked():
    assert plan(LLAMA_8B, traffic=LOAD).performance.unmeasured == ()
    guessed = {"method": "ngram", "num_speculative_tokens": 3}
    marks = " ".join(
        plan("Qwen/Qwen3.5-27B", pool("GH200"), traffic=LOAD, speculative=guessed).performance.unmeasured
    )
    assert all(word in marks for word in ("GH200", "qwen3_5", "recurrent", "speculation"))


def test_a_lock_holds_the_choice_against_a_new_model_of_speed_until_the_traffic_changes(
    stack_file, planned, monkeypatch
):
    file = stack_file(traffic=GOALS)
    assert main(["lock", file]) == 0
    locked = planned(file)
    assert not [text for text in locked["warnings"] if text.startswith(("lock", "traffic"))]

    real = sizing.ReplicaModel
    monkeypatch.setattr(
        sizing, "ReplicaModel", lambda *given: real(*given, real(*given).fitted._replace(block_us=300))
    )
    later = planned(file)
    assert later["topology"] == locked["topology"] and "lock --update" in " ".join(later["warnings"])
    monkeypatch.setattr(sizing, "ReplicaModel", real)

    scaled = planned(stack_file(traffic=GOALS, replicas=50))
    assert scaled["topology"]["tensorParallelSize"] == locked["topology"]["tensorParallelSize"]
    assert scaled["topology"]["replicas"] == 50
    lighter = planned(stack_file(traffic=GOALS | {"requestsPerSecond": 4}))
    assert lighter["topology"]["totalGpus"] < locked["topology"]["totalGpus"]


def test_a_lock_holds_chosen_ranks_and_their_whole_experts(stack_file, capsys):
    traffic = {"concurrency": 400, "inputTokens": 8000, "outputTokens": 8000, "perTokenMs": 150}
    file = stack_file(
        pool("H200", 8), model=DEEPSEEK, maxModelLen="16k", pipelineParallelSize=1, traffic=traffic
    )

    def layout():
        assert main(["plan", file]) == 0
        return re.findall(r"(?:Layout|Replicas|Memory|Speed) .*|lock: .*", capsys.readouterr().out)

    before = layout()
    assert main(["lock", file]) == 0
    assert layout() == before and "expert parallel" in before[0]


def test_traffic_without_a_goal_is_no_edit_to_a_lock(stack_file, planned):
    assert main(["lock", stack_file()]) == 0
    assert not [text for text in planned(stack_file(traffic=LOAD))["warnings"] if text.startswith("lock")]


def test_autoscaling_follows_the_goals_unless_told(stack_file, capsys):
    def trigger(traffic, **scaling):
        assert (
            main(
                [
                    "render",
                    stack_file(traffic=traffic, replicas=1, autoscaling={"maxReplicas": 40, **scaling}),
                ]
            )
            == 0
        )
        (scaler,) = [it for it in yaml.safe_load_all(capsys.readouterr().out) if it["kind"] == "ScaledObject"]
        assert scaler["spec"]["minReplicaCount"] == 1
        found = scaler["spec"]["triggers"][0]["metadata"]
        return "num_requests_running" in found["query"], float(found["threshold"])

    assert trigger(None) == (False, 4) and trigger(GOALS, waitingRequestsPerReplica=9) == (False, 9)
    loose, tight = trigger(GOALS), trigger(GOALS | {"perTokenMs": 15})
    assert loose[0] and loose[1] > tight[1] >= 1
    # At the planned traffic, the autoscaler asks for the planned replicas.
    found = plan(QWEN, traffic=GOALS, replicas=1, autoscaling={"maxReplicas": 40}).performance
    assert found.replicas - 1 < found.served.in_flight * found.replicas / found.scale_at <= found.replicas


def test_the_review_shows_the_change_in_speed_and_cost(tmp_path):
    def summary(**chat):
        return summarize(plan_stack(stack_of({"chat": {"model": QWEN, **chat}}, PRICED), tmp_path))

    def comment(before, after):
        return markdown(report_on_plans("prod", before, after, None, [], [], None))

    pins = {"traffic": LOAD, "tensorParallelSize": 2}
    table = comment(summary(replicas=20, **pins), summary(replicas=40, **pins)).partition("### Predicted")[2]
    _, _, capacity, first, each, cost = table.split("| `chat` ")[1].split("|")[:6]
    doubled = [int(re.search(r"\((\+\d+)%", cell)[1]) for cell in (capacity, cost)]
    assert doubled == pytest.approx([100, 100], abs=2) and "(-" in first and "(-" in each
    assert "Predicted" not in comment(summary(), summary(replicas=2))
    assert "Predicted" in comment(summary(), summary(traffic=LOAD))


def test_one_plan_compares_cards_by_cost(capsys):
    cards = ["--gpu", "H200,T4,H100-80GB", "--gpu-hourly-cost", "9,0.3,2.5", "--per-token-ms", "20"]
    assert main(["plan", *FLAGS, *cards]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[-3:]]
    assert [row[0] for row in rows] == ["H100-80GB", "H200", "T4"] and rows[2] == ["T4", "refused"]
    assert main(["plan", *FLAGS, "--gpu", "H200,T4", "--gpu-hourly-cost", "3"]) == 2
    assert main(["plan", *FLAGS, "--gpu", "H200,H999"]) == 2
    assert re.search("1 price for 2 cards.*not in the GPU catalogue", capsys.readouterr().err, re.DOTALL)


def test_the_plot_names_the_layouts_and_the_goal(tmp_path, capsys):
    assert (
        main(["plan", *FLAGS, "--gpu", "H200", "--per-token-ms", "30", "--plot", str(tmp_path / "a.svg")])
        == 0
    )
    texts = {it.text for it in ElementTree.parse(tmp_path / "a.svg").iter() if it.tag.endswith("text")}
    assert {"TP 1 x PP 1", "TP 8 x PP 1", "Goal", "GPU-hours for a million output tokens"} <= texts


def test_a_plot_that_cannot_be_drawn_says_why(tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    for flags, name, words in [
        (FLAGS, "a.txt", ".svg"),
        (FLAGS[:2], "a.svg", "traffic"),
        (FLAGS, "a.svg", "extra"),
    ]:
        assert main(["plan", *flags, "--gpu", "H200", "--plot", str(tmp_path / name)]) == 2
        assert words in capsys.readouterr().err


def test_a_stack_without_traffic_loads_no_model_of_speed(stack_file):
    script = "import sys; from inferstack.cli.main import main; main(sys.argv[1:]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script, "plan", stack_file()], text=True).split()
    assert "inferstack.plan.vllm.search" in loaded
    assert not {"inferstack.plan.performance.step", "matplotlib", "numpy"} & set(loaded)
