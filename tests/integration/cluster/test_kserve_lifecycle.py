"""One stack through its life under KServe's controller, in a pool of just 4 GPUs. The steps are ordered."""

import json

import pytest

from inferstack.checks.planning import plan_file
from inferstack.kubernetes.kserve import operations
from inferstack.operations import Workspace
from tests.integration.cluster.kserve_stack import kserve_stack, never_down, private_gpus, roles
from tests.testbed.cluster.hub import Hub
from tests.testbed.waiting import eventually

pytestmark = pytest.mark.thorough

# Each of these means something to Go's templates, to the kubelet or to a shell.
AWKWARD = """{{ .Name }} {{{x}}} `$(HOME)` $$ "it's" """
ARGUMENTS = ["--chat-template", AWKWARD]


@pytest.fixture(scope="module")
def stack(cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("kserve")
    with Hub(cluster) as hub, kserve_stack(folder, cluster, hub, cluster.images.fake_vllm) as made:
        made.target["gpu"] = private_gpus(cluster, 4)
        made.chat |= {"extraArgs": ARGUMENTS, "env": {"NOTE": AWKWARD, "FAKE_START_SECONDS": "8"}}
        yield made


def engine_arguments(stack, pod):
    (line,) = [line for line in stack.kubectl("logs", pod).splitlines() if line.startswith("started with")]
    return json.loads(line.removeprefix("started with"))


def test_up_gives_a_head_and_a_worker_with_the_users_own_words(stack):
    stack.up()
    assert stack.ask()["fake"]["env"]["NOTE"] == AWKWARD
    (head,), (worker,) = roles(stack)
    for rank, pod in enumerate((head, worker)):
        words = engine_arguments(stack, pod)
        assert words[:2] == ["serve", "/mnt/models"]
        assert words[words.index("--chat-template") + 1] == AWKWARD
        assert words[words.index("--node-rank") + 1] == str(rank)
        limits = stack.pods()[pod]["spec"]["containers"][0]["resources"]["limits"]
        assert limits == {"amd.com/gpu": "1", "cpu": "6", "memory": "24Gi"}  # not KServe's 1 CPU and 2 GiB
    assert stack.get("ingresses") == []
    stack.kubectl("wait", "--for=condition=Ready", "inferenceservice/chat-0")


def test_a_second_up_changes_nothing(stack):
    assert stack.changes() == []


def test_an_update_that_crashes_fails_with_its_cause_and_the_old_group_serves_on(stack):
    stack.chat["extraArgs"] = ["--fake-crash"]
    with never_down(stack):
        assert "the stand-in engine was told to crash" in stack.failed_up()


def test_reverting_waits_for_new_pods_and_the_old_serve_until_those_have_loaded(stack):
    before = stack.uids()
    stack.chat["extraArgs"] = ARGUMENTS
    with never_down(stack):
        stack.up()
    assert len(stack.uids() - before) == len(stack.uids()) == 2


def test_in_a_full_pool_replicas_are_recreated_one_at_a_time(stack):
    stack.chat |= {"replicas": 2, "maxModelLen": 512, "env": {}}
    with never_down(stack):
        stack.up()
    heads, workers = roles(stack)
    assert len(heads) == len(workers) == 2
    assert all("512" in engine_arguments(stack, pod) for pod in heads + workers)
    strategies = [
        each["spec"]["strategy"]["type"] for each in stack.get("deployments", "-l", "component=predictor")
    ]
    assert strategies == ["Recreate"] * 4


def test_status_logs_and_restart(stack, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(stack.cluster.kubeconfig))
    plan = plan_file(stack.stack_file)
    chat, replica = plan.deployments["chat"], "inferstack.io/replica={}".format
    pool = operations.connect("pool", Workspace(plan, "inferstack", stack.stack, stack.directory, {}.get))
    assert "joined as rank 1" in pool.logs(chat, replica=1, rank=1, lines=50)
    assert "inferstack: ready" in pool.logs(chat, replica=1, rank=0, lines=10_000)
    untouched, restarted = stack.uids(replica(0)), stack.uids(replica(1))

    # Replica 0 loses its worker, and must heal with no help, while replica 1 restarts.
    (lost,) = stack.pods(f"{replica(0)},app.kubernetes.io/component=worker")
    stack.kubectl("delete", "pod", lost, "--grace-period=1", "--wait=false")
    pool.restart(chat, 1)
    assert not stack.uids(replica(1)) & restarted
    eventually(
        lambda: [(s.state, s.restarts > 0) for s in pool.status(chat)] == [("Ready", True), ("Ready", False)],
        180,
    )
    assert len(stack.uids(replica(0)) & untouched) == 1
    assert all(
        "vllm:num_requests_running" in s.metrics and "KV cache size" in s.log for s in pool.status(chat)
    )


def test_scaling_down_does_not_wait_for_the_removed_replicas_gpus(stack):
    stack.chat["replicas"] = 1  # which makes room to surge, and so edits the remaining service
    stack.up()
    assert [service["metadata"]["name"] for service in stack.get("inferenceservices")] == ["chat-0"]
    assert stack.ask()["usage"]["completion_tokens"]


def test_destroy_leaves_only_the_cache(stack):
    stack.destroy()
    assert stack.get("inferenceservices,servingruntimes,deployments,services,networkpolicies") == []
    assert stack.get("pods", "--selector=inferstack.io/deployment=chat") == []
    assert len(stack.get("persistentvolumeclaims")) == 1
