"""Each way of not coming up fails `up` by its name. The deadlines that it might wait out are over an hour."""

import pytest

from tests.integration.cluster.lws_stack import LwsStack, lws_stack
from tests.testbed.cluster.hub import Hub

pytestmark = pytest.mark.thorough

SOON = 300
"""Seconds for a whole `up` on a busy machine."""


@pytest.fixture(scope="module")
def stack(cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lws-failures")
    with Hub(cluster) as hub, lws_stack(folder, cluster, hub, cluster.images.fake_vllm) as made:
        made.target |= {"gpu": "H100-80GB", "gpusPerNode": 1, "nodes": 2, "schedulingTimeoutSeconds": 5}
        made.chat["startupTimeoutSeconds"] = 3600
        made.edge["kubernetes"]["replicas"] = 1
        yield made


def test_a_missing_crd_stops_up_before_anything_is_made(stack, bare_cluster, tmp_path):
    other = LwsStack(tmp_path, stack.cluster, "never-made", stack.hub, stack.chat["image"])
    other.env["KUBECONFIG"] = str(bare_cluster.kubeconfig)
    assert "The cluster has no LeaderWorkerSet CRD" in other.failed_up(timeout=SOON)
    assert "never-made" not in bare_cluster.kubectl("get", "namespaces")


def test_a_bad_token_fails_before_any_gpu_is_taken(stack):
    stack.hub.token = "hf_right"
    stack.set_secret("hfToken", "hf_wrong")
    said = stack.failed_up(timeout=SOON)
    assert "the Hub refused the token (HTTP 401)" in said
    assert "hf_wrong" not in said
    assert stack.get("leaderworkersets") == []


def test_a_mended_token_downloads_and_an_unschedulable_group_fails(stack):
    stack.set_secret("hfToken", "hf_right")
    stack.target["nodeSelector"] = {"pool": "elsewhere"}
    said = stack.failed_up(timeout=SOON)
    assert "cannot be scheduled" in said and "node affinity/selector" in said
    assert stack.hub.downloads


def test_a_crash_loop_fails_with_the_engines_words(stack):
    del stack.target["nodeSelector"]
    stack.chat["extraArgs"] = ["--fake-crash"]
    assert "RuntimeError: the stand-in engine was told to crash" in stack.failed_up(timeout=SOON)


def test_pods_that_admission_refuses_fail_with_its_words(stack):
    del stack.chat["extraArgs"]
    stack.chat["kubernetes"] = {"podOverrides": {"spec": {"hostIPC": True}}}
    assert "violates PodSecurity" in stack.failed_up(timeout=SOON)


def test_mending_it_all_gives_a_green_up_with_gpus(stack):
    del stack.chat["kubernetes"]
    stack.up(policy=True, timeout=SOON)
    assert stack.ask()["usage"]["completion_tokens"]
    limits = [pod["spec"]["containers"][0]["resources"]["limits"] for pod in stack.pods().values()]
    assert limits == [{"nvidia.com/gpu": "1"}] * 2
