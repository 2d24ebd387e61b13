"""One `up` that waits five minutes for a node, five for a volume, and through two failed pulls."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.integration.cluster.lws_stack import lws_stack
from tests.testbed.cluster.layout import NODE
from tests.testbed.cluster.storage import volume_for
from tests.testbed.waiting import eventually

pytestmark = pytest.mark.thorough

SLOW_SECONDS = 300


def test_each_wait_is_shown_and_ends_green(cluster, hub, tmp_path):
    slow = {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "slow"}}
    cluster.kubectl.apply([{**slow, "provisioner": "example.com/slow"}])
    with lws_stack(tmp_path, cluster, hub, cluster.images.fake_vllm) as stack, ThreadPoolExecutor() as pool:
        name, own_copy = stack.namespace, {"cache": stack.target["cache"] | {"mode": "perPod"}}
        late_image = f"127.0.0.1:1/{name}:1.0"
        stack.chat |= {"pipelineParallelSize": 1, "target": "pool"}
        stack.edge["target"], stack.edge["kubernetes"]["replicas"] = "pool", 1
        stack.config["targets"] |= {
            "new": stack.target | own_copy | {"nodeSelector": {name: "here"}, "schedulingTimeoutSeconds": 45},
            "any": stack.target | own_copy,
        }
        stack.config["deployments"] |= {
            "node": stack.chat | {"target": "new"},
            "image": stack.chat | {"target": "any", "image": late_image},
        }
        stack.target["storageClass"] = "slow"
        up = pool.submit(stack.up)

        pod, claim = (
            eventually(lambda it=it: stack.get(*it), 180)
            for it in (("pod", "node-0"), ("pvc", "pool-models"))
        )
        began = time.monotonic()
        stack.tell(pod, "TriggeredScaleUp", "pod triggered scale-up: [{gpu-pool 0->1 (max: 2)}]")
        stack.tell(claim, "Provisioning", "External provisioner is provisioning volume for claim")
        stack.tell(claim, "ProvisioningFailed", "rpc error: code = DeadlineExceeded desc = not ready")
        eventually(
            lambda: any("Failed to pull" in it["message"] and it["count"] > 1 for it in stack.get("events")),
            180,
        )
        cluster.images.tag(cluster.images.fake_vllm, late_image)
        time.sleep(max(0, began + SLOW_SECONDS - time.monotonic()))
        assert not up.done(), up.result().text
        status = stack.inferstack("status", stack.stack_file, check=False).stdout
        doctor = stack.inferstack("doctor", stack.stack_file, check=False).stdout
        cluster.kubectl("label", "node", NODE, f"{name}=here")
        cluster.kubectl.apply(
            [{"apiVersion": "v1", "kind": "PersistentVolume", **volume_for(cluster.layout, claim)}]
        )
        said = up.result().text
    assert all("waits for a new node. TriggeredScaleUp" in it for it in (said, status, doctor))
    assert "waits for its volume to be made" in said and "waits for another pull of its image" in said
