"""A deployment under the real Kueue. The tests are steps, in order."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.integration.cluster.lws_stack import lws_stack
from tests.testbed.cluster.addons import kueue
from tests.testbed.cluster.hub import Hub
from tests.testbed.waiting import eventually

pytestmark = pytest.mark.thorough


@pytest.fixture(scope="module")
def stack(cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("kueue")
    with (
        Hub(cluster) as hub,
        lws_stack(folder, cluster, hub, cluster.images.fake_vllm) as made,
        kueue(cluster, made.namespace),
    ):
        made.target |= {"gpu": "H100-80GB", "gpusPerNode": 1, "nodes": 2}
        made.chat["kubernetes"] = {"queue": "team"}
        made.edge["kubernetes"]["replicas"] = 1
        yield made
        made.destroy()
        eventually(lambda: not made.get("pods"), 120)  # Kueue must be there to let them go


def make(stack, kind, name, spec):
    item = {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": kind, "metadata": {"name": name}, "spec": spec}
    stack.cluster.kubectl.apply([item], "-n", stack.namespace)


def set_quota(stack, gpus):
    amounts = {"cpu": "9", "memory": "9Gi", "nvidia.com/gpu": gpus}
    flavor = {
        "name": "any",
        "resources": [{"name": name, "nominalQuota": it} for name, it in amounts.items()],
    }
    groups = [{"coveredResources": list(amounts), "flavors": [flavor]}]
    make(stack, "ClusterQueue", stack.namespace, {"namespaceSelector": {}, "resourceGroups": groups})


def test_a_queue_that_is_missing_stops_up_before_the_download(stack):
    assert "has no LocalQueue team" in stack.failed_up(timeout=120)
    assert stack.hub.downloads == []


def test_a_group_waits_for_quota_with_that_reason_shown_and_then_runs(stack):
    make(stack, "ResourceFlavor", "any", {})
    set_quota(stack, 2)
    make(stack, "LocalQueue", "team", {"clusterQueue": stack.namespace})
    gpu = {"nvidia.com/gpu": 1}
    holder = {
        "containers": [{"name": "a", "image": "a", "resources": {"requests": gpu, "limits": gpu}}],
        "restartPolicy": "Never",
    }
    make(
        stack,
        "Workload",
        "another-team",
        {"queueName": "team", "podSets": [{"name": "main", "count": 1, "template": {"spec": holder}}]},
    )

    def status():
        return stack.inferstack("status", stack.stack_file, check=False).stdout

    with ThreadPoolExecutor() as pool:
        up = pool.submit(stack.up, policy=True)
        eventually(lambda: stack.pods(), 180)
        time.sleep(15)
        assert "waits for Kueue's quota" in status() and not up.done()
        stack.kubectl("delete", "workload", "another-team")
        assert "insufficient unused quota for nvidia.com/gpu" in up.result().text
    assert stack.ask()["usage"]["completion_tokens"]


def test_an_admitted_group_updates_in_place(stack):
    before = stack.get("leaderworkerset", "chat")["metadata"]["uid"]
    stack.chat |= {"maxModelLen": 1024, "resources": stack.chat["resources"] | {"memoryLimit": "1Gi"}}
    stack.up()
    assert "1024" in stack.ask()["fake"]["argv"]
    assert stack.get("leaderworkerset", "chat")["metadata"]["uid"] == before


@pytest.mark.parametrize("edit", ["sidecar", "queue"])
def test_what_kueue_holds_fixed_replaces_the_set(stack, edit):
    before = stack.get("leaderworkerset", "chat")["metadata"]["uid"]
    if edit == "queue":
        del stack.chat["kubernetes"]["queue"]
    else:
        security = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
        first = {
            "name": "first",
            "image": stack.chat["image"],
            "command": ["true"],
            "securityContext": security,
        }
        stack.chat["kubernetes"]["podOverrides"] = {"spec": {"initContainers": [first]}}
    stack.up()
    assert stack.ask()["usage"]["completion_tokens"]
    assert stack.get("leaderworkerset", "chat")["metadata"]["uid"] != before
