"""One stack's life, in order, on real Kubernetes, LeaderWorkerSet and HAProxy. The engine is a stand-in."""

import json

import pytest

from tests.integration.cluster.lws_stack import lws_stack
from tests.testbed.cluster.hub import REVISION, SECOND_REVISION, Hub
from tests.testbed.load import steady_requests
from tests.testbed.waiting import eventually

EDGE_PODS = "app.kubernetes.io/component=edge"
KUBELET_TEXT = "$(HOME) costs $$5 or $5"


@pytest.fixture(scope="module")
def stack(cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lws")
    with Hub(cluster) as hub, lws_stack(folder, cluster, hub, cluster.images.fake_vllm) as made:
        made.chat["env"] = {"GREETING": KUBELET_TEXT, "FAKE_TOKEN_SECONDS": "0.1"}
        made.chat["extraArgs"] = ["--chat-template", KUBELET_TEXT]
        made.set_secret("hfToken", "hf_first")
        made.up(policy=True)
        yield made


def under_load(stack):
    return steady_requests(lambda: stack.post({"max_tokens": 5}))


def test_the_engine_gets_the_users_text_and_no_token(stack):
    engine = stack.ask()["fake"]
    assert engine["env"]["GREETING"] == KUBELET_TEXT
    assert KUBELET_TEXT in engine["argv"]
    assert "HF_TOKEN" not in engine["env"]
    assert "hf_first" not in stack.exported_state()
    assert not {"onnx/model.onnx", "training_args.bin"} & {name for _, name in stack.hub.downloads}


def test_a_second_up_changes_nothing(stack):
    stack.up("--expect-no-changes")


def test_an_edge_edit_a_new_token_and_a_newer_script_restart_no_model_pod_and_drop_no_request(stack):
    engines, edges = stack.uids(), stack.uids(EDGE_PODS)
    stack.edge["balance"] = "roundrobin"
    stack.set_secret("hfToken", "hf_second")
    stack.upgrade_rank_script()
    with under_load(stack) as outcomes:
        stack.up()
    assert stack.uids() == engines
    assert len(stack.uids(EDGE_PODS) - edges) == 2
    assert set(outcomes) == {200}


def test_an_update_that_cannot_start_leaves_the_old_replica_and_can_be_reverted(stack):
    before, working = stack.uids(), stack.chat["extraArgs"]
    with under_load(stack) as outcomes:
        stack.chat["extraArgs"] = ["--fake-crash"]
        assert "the stand-in engine was told to crash" in stack.failed_up()
        stack.chat["extraArgs"] = working
        stack.up()
    assert stack.uids() == before
    assert set(outcomes) == {200}


def test_a_new_revision_rolls_without_a_gap_and_going_back_downloads_nothing(stack):
    stack.chat["revision"] = SECOND_REVISION
    with under_load(stack) as outcomes:
        stack.up()
    assert stack.ask()["fake"]["argv"][1].endswith(SECOND_REVISION)
    assert set(outcomes) == {200}

    stack.hub.downloads.clear()
    stack.chat["revision"] = REVISION
    del stack.target["nodes"]  # no room to surge, which is quicker too
    stack.up()
    assert stack.ask()["fake"]["argv"][1].endswith(REVISION)
    assert stack.hub.downloads == []


def test_deleting_the_worker_heals(stack):
    before = stack.uids()
    stack.kubectl("delete", "pod", "chat-0-1", "--wait=false")
    eventually(lambda: len(stack.uids() - before) == 2, 180, "a new group")
    assert eventually(stack.ask, 180, "it to serve")["fake"]["env"]["SCRIPT"] == "newer"


def test_another_cluster_is_refused_and_the_state_kept(stack, bare_cluster, monkeypatch):
    def objects_in_state():
        resources = json.loads(stack.exported_state())["deployment"]["resources"]
        return {item["urn"] for item in resources if item["type"].startswith("kubernetes:")}

    before = objects_in_state()
    monkeypatch.setitem(stack.env, "KUBECONFIG", str(bare_cluster.kubeconfig))
    assert "points at another cluster" in stack.failed_up()
    refused = stack.destroy(check=False)
    assert refused.returncode and "points at another cluster" in refused.text
    assert objects_in_state() == before != set()
    assert stack.namespace not in bare_cluster.kubectl("get", "namespaces")


def test_destroy_keeps_the_cache_and_up_downloads_nothing(stack):
    stack.destroy()
    assert stack.get("leaderworkersets,deployments,jobs,secrets") == []
    assert [claim["metadata"]["name"] for claim in stack.get("pvc")] == ["pool-models"]
    stack.hub.downloads.clear()
    stack.up()
    assert stack.ask()["usage"]["completion_tokens"]
    assert stack.hub.downloads == []
