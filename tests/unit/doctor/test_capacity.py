"""Pools of several nodes, which the one-node test cluster cannot show."""

import pytest

from inferstack.kubernetes.doctor.capacity import judge
from inferstack.kubernetes.manifests.footprint import Footprint
from tests.unit.kserve.stacks import planned

PRODUCT, CUDA = "nvidia.com/gpu.product", "nvidia.com/cuda.runtime-version.major"


def node(name, *, gpus=8, cpu="96", labels=None, ready="True", **spec):
    status = {
        "allocatable": {"cpu": cpu, "memory": "1Ti", "ephemeral-storage": "1Ti", "nvidia.com/gpu": str(gpus)},
        "conditions": [{"type": "Ready", "status": ready}],
    }
    labels = {PRODUCT: "NVIDIA-H100-80GB-HBM3", **(labels or {})}
    return {"metadata": {"name": name, "labels": labels}, "spec": spec, "status": status}


def findings(nodes, others=(), target=None, **deployment):
    """Of a deployment that takes two whole nodes."""
    checks = list(judge(nodes, others, Footprint(planned(target, **deployment), "pool", "test")))
    assert all(check.fix for check in checks if not check.ok)
    return "\n".join(check.found for check in checks if not check.ok)


def test_two_free_nodes_do():
    assert findings([node("a"), node("b", taints=[{"key": "nvidia.com/gpu", "effect": "NoSchedule"}])]) == ""


def test_enough_gpus_in_all_are_not_enough_on_each_node():
    found = findings([node(name, gpus=4) for name in "abcd"])
    assert "2 pod(s) of 8 nvidia.com/gpu, and 16 are free on 4 node(s); 0 fit" in found


def test_other_pods_count():
    other = {"spec": {"nodeName": "b", "containers": [{"resources": {"requests": {"nvidia.com/gpu": "1"}}}]}}
    assert "15 are free on 2 node(s); 1 fit" in findings([node("a"), node("b")], [other])


def test_it_names_the_resource_that_is_short():
    assert "too little cpu" in findings([node("a"), node("b", cpu="3500m")])


@pytest.mark.parametrize(
    ("unfit", "why"),
    [
        ({"labels": {PRODUCT: "Tesla-T4"}}, "GPU: Tesla-T4"),
        ({"taints": [{"key": "team", "value": "x", "effect": "NoSchedule"}]}, "with the taint team"),
        ({"unschedulable": True}, "cordoned"),
        ({"ready": "Unknown"}, "not ready"),
    ],
)
def test_it_says_why_nodes_are_outside_the_pool(unfit, why):
    assert why in findings([node("a", **unfit), node("b", **unfit)])


def test_the_targets_selector_and_tolerations_apply():
    nodes = [
        node(name, labels={"pool": "x"}, taints=[{"key": "t", "value": "1", "effect": "NoExecute"}])
        for name in "ab"
    ]
    target = {"nodeSelector": {"pool": "x"}, "tolerations": [{"key": "t", "value": "1"}]}
    assert findings(nodes, target=target) == ""
    assert "without the label pool=y" in findings(nodes, target={**target, "nodeSelector": {"pool": "y"}})


def test_drivers_are_held_to_the_images_cuda():
    nodes = [node("a", labels={CUDA: "13"}), node("b", labels={CUDA: "12"})]
    assert "built for CUDA 13, and the driver of b stops at 12" in findings(nodes)
    assert findings(nodes, engineVersion="0.19.0") == ""
    assert findings(nodes, image="vllm/vllm-openai:v0.35.0-cu129") == ""
