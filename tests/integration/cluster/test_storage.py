"""Clusters with no shared volume, and models in S3. The tests are steps, in order."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from examples.adapter import write as adapter
from tests.integration.cluster.lws_stack import lws_stack
from tests.testbed.cluster.hub import Hub, model_folder
from tests.testbed.cluster.layout import NODE_ADDRESS, STORAGE_CLASS
from tests.testbed.store import KEY_ID, SECRET, s3_store, store_program
from tests.testbed.waiting import eventually

pytestmark = pytest.mark.thorough

CLASSES = {
    "disk": "pd.csi.storage.gke.io",
    "files": "filestore.csi.storage.gke.io",
    "absent": "example.com/none",
}


@pytest.fixture(scope="module")
def stack(cluster, tmp_path_factory):
    api = {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass"}
    cluster.kubectl.apply(
        {**api, "metadata": {"name": name}, "provisioner": it} for name, it in CLASSES.items()
    )
    image = cluster.images.fake_vllm_with_boto3
    with Hub(cluster) as hub, lws_stack(tmp_path_factory.mktemp("storage"), cluster, hub, image) as made:
        made.edge["kubernetes"]["replicas"] = 1
        yield made
    cluster.kubectl("delete", "storageclasses", *CLASSES)


def test_a_disk_for_a_shared_claim_ends_up_and_names_the_other_ways(stack):
    stack.target["storageClass"] = "disk"
    said = stack.failed_up(timeout=120)
    assert "serves one node at a time" in said and "storageClass to files" in said and "perPod" in said
    assert "serves one node at a time" in stack.inferstack("doctor", stack.stack_file, check=False).stdout
    assert stack.get("pvc") == []


def test_so_does_a_drivers_own_refusal_and_the_empty_claim_gives_way_to_another_class(stack):
    stack.target["storageClass"] = "absent"
    with ThreadPoolExecutor() as pool:
        failing = pool.submit(stack.failed_up, timeout=120)
        claim = eventually(lambda: stack.get("pvc", "pool-models"), 100)
        stack.tell(
            claim, "ProvisioningFailed", "rpc error: code = InvalidArgument desc = invalid AccessModes"
        )
        assert "invalid AccessModes" in failing.result() and "perPod" in failing.result()
    stack.target["storageClass"] = STORAGE_CLASS
    stack.up()
    assert stack.ask()["usage"]["completion_tokens"]


def test_per_pod_serves_with_a_volume_for_each_pod(stack):
    stack.target["cache"]["mode"] = "perPod"
    stack.up(policy=True)
    assert stack.ask()["usage"]["completion_tokens"] and stack.get("jobs") == []
    assert {"chat-0-models", "chat-0-1-models"} <= {it["metadata"]["name"] for it in stack.get("pvc")}


def test_a_model_and_its_adapter_come_from_s3_with_no_volume_and_no_hub(stack, tmp_path):
    model, tuned = tmp_path / "model", tmp_path / "tuned"
    shutil.copytree(model_folder(), model, ignore=shutil.ignore_patterns("*.safetensors"))
    (model / "model.safetensors").write_bytes(bytes(2**16))
    tuned.mkdir()
    adapter.write(tuned)
    store_program()
    stack.move_inside()
    with stack.cluster.network(), s3_store(tmp_path / "store", NODE_ADDRESS) as store:
        stack.hub.downloads.clear()
        for key in ("revision", "modelConfig"):
            del stack.chat[key]
        stack.chat |= {
            "model": store.put(model, "our models/smol"),
            "adapters": {"tuned": store.put(tuned, "tuned")},
        }
        stack.chat["env"] = {"AWS_ENDPOINT_URL": store.url}
        stack.target = stack.config["targets"]["pool"] = {**stack.target, "cache": {"mode": "perPod"}}
        del stack.target["storageClass"]
        keys = {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET}
        stack.inferstack("lock", stack.stack_file, env=keys)
        stack.set_secret("s3Credentials", f"{KEY_ID}:wrong")
        assert "the store refused the credentials" in stack.failed_up()
        stack.set_secret("s3Credentials", f"{KEY_ID}:{SECRET}")
        said = stack.up(policy=True).text
        assert SECRET not in said + stack.exported_state() and stack.hub.downloads == []
    engine = stack.ask(model="tuned")["fake"]
    assert engine["argv"][1].startswith("/models/s3--models--our--models--smol-")
    assert "AWS_SECRET_ACCESS_KEY" not in engine["env"]
