"""What real clouds ask of our objects, and what `doctor` makes of their nodes and classes."""

import pytest

from inferstack.kubernetes.doctor.capacity import judge
from inferstack.kubernetes.manifests.footprint import Footprint
from inferstack.kubernetes.storage_classes import class_fault, other_storage
from inferstack.kubernetes.watch.way_in import read_report
from inferstack.verify.explain import advice
from tests.testbed.cloud_nodes import PAIRS
from tests.unit.kubernetes.stacks import (
    SMALL,
    container,
    engine_pods,
    one,
    planned,
    refusal,
    rendered,
    variables,
)


def node(labels, annotations=None, version="v1.34.1"):
    room = {
        "cpu": "96",
        "memory": "1Ti",
        "ephemeral-storage": "1Ti",
        "nvidia.com/gpu": "8",
        "amd.com/gpu": "8",
    }
    status = {
        "allocatable": room,
        "conditions": [{"type": "Ready", "status": "True"}],
        "nodeInfo": {"kubeletVersion": version},
    }
    return {
        "metadata": {"name": "a", "labels": labels, "annotations": annotations or {}},
        "spec": {},
        "status": status,
    }


def failures(nodes, target=None, autoscaler=None, **deployment):
    footprint = Footprint(planned(target, SMALL | {"maxModelLen": 2048} | deployment), "prod", "live")
    return " ".join(f"{it.found} {it.fix}" for it in judge(nodes, [], footprint, autoscaler) if not it.ok)


@pytest.mark.parametrize(("gpu", "right", "wrong"), PAIRS.values(), ids=PAIRS)
@pytest.mark.parametrize("selector", [{}, {"spot": "true"}])
def test_only_the_right_card_is_in_the_pool(gpu, right, wrong, selector):
    target = {"gpu": gpu, "nodeSelector": selector}
    assert failures([node(right | selector)], target) == ""
    assert "outside its node affinity" in failures([node(wrong | selector)], target)


def test_a_selector_that_names_the_card_is_all_that_autopilot_sees():
    objects = rendered({"nodeSelector": {"cloud.google.com/gke-accelerator": "nvidia-h100-80gb"}})
    assert not any("affinity" in pod["spec"] for pod in engine_pods(objects))
    assert "tolerations" not in one(objects, "Job")["spec"]["template"]["spec"]


def test_under_kueue_every_term_rules_out_the_flavors_of_other_cards():
    leader, _ = engine_pods(rendered(llama={"kubernetes": {"queue": "a"}}))
    (required,) = leader["spec"]["affinity"]["nodeAffinity"].values()
    for term in required["nodeSelectorTerms"]:
        ruled_out = {
            value for it in term["matchExpressions"] if it["operator"] == "NotIn" for value in it["values"]
        }
        assert {"nvidia-l4", "l4", "g6.xlarge"} <= ruled_out and "h100" not in ruled_out


def test_an_empty_pool_passes_where_an_autoscaler_is_seen():
    assert "no node" in failures([]) and failures([], autoscaler="Karpenter") == ""


@pytest.mark.parametrize(
    "old",
    [
        node({}, {"cloud.google.com/cuda.driver-version.major": "570"}),
        node({"cloud.google.com/gke-gpu-driver-version": "default"}, version="v1.33.5-gke.1"),
    ],
)
def test_gkes_old_driver_is_found(old):
    assert "gpu-driver-version=latest" in failures([old])
    assert failures([old], env={"VLLM_ENABLE_CUDA_COMPATIBILITY": "1"}) == ""


@pytest.mark.parametrize(
    ("log", "words"),
    [
        ("RuntimeError: Error 803: system has unsupported display driver", "gpu-driver-version=latest"),
        ("RuntimeError: Failed to infer device type", "supplementalGroups"),
    ],
)
def test_a_crash_for_want_of_a_gpu_gets_advice(log, words):
    assert words in " ".join(advice(log))


@pytest.mark.parametrize(
    "disk", ["pd.csi.storage.gke.io", "ebs.csi.eks.amazonaws.com", "kubernetes.io/azure-disk"]
)
def test_a_disk_cannot_be_shared_and_the_other_ways_are_named(disk):
    default = {"storageclass.kubernetes.io/is-default-class": "true"}
    classes = [
        {"metadata": {"name": "disk", "annotations": default}, "provisioner": disk},
        {"metadata": {"name": "efs"}, "provisioner": "efs.csi.aws.com"},
    ]
    assert "one node at a time" in class_fault(classes, None, "ReadWriteMany")
    assert class_fault(classes, None, "ReadWriteOnce") is class_fault(classes, "efs", "ReadWriteMany") is None
    assert "no default" in class_fault(classes[1:], None, "ReadWriteMany")
    assert "to efs," in other_storage(classes) and "perPod" in other_storage(classes)


def test_pods_name_their_registry_ask_for_disk_and_are_not_moved():
    objects = rendered(llama=SMALL)
    job, (leader, _) = one(objects, "Job")["spec"]["template"], engine_pods(objects)
    for pod, disk in ((job, "32Gi"), (leader, "4Gi")):  # the engine has one of the node's eight GPUs
        assert container(pod)["image"].startswith("docker.io/vllm/")
        assert container(pod)["resources"]["requests"]["ephemeral-storage"] == disk
        assert pod["metadata"]["annotations"]["karpenter.sh/do-not-disrupt"] == "true"
    queued, _ = engine_pods(rendered(llama={"kubernetes": {"queue": "a"}}))
    assert "ephemeral-storage" not in container(queued)["resources"]["requests"]


def test_rdma_may_not_fall_back_to_tcp():
    efa = {"rdma": {"resourceName": "vpc.amazonaws.com/efa"}}
    assert "lacks its libraries" in refusal(efa)
    assert "NCCL_NET" not in variables(engine_pods(rendered(efa, {"image": "example.com/efa:v0.35.0"}))[0])
    assert variables(engine_pods(rendered({"rdma": {"resourceName": "rdma/ib"}}))[0])["NCCL_NET"] == "IB"


@pytest.mark.parametrize(
    ("target", "llama", "words"),
    [
        ({"gpu": "MI300X"}, SMALL, "supplementalGroups"),
        ({}, {"kubernetes": {"queue": "a"}}, "waitForPodsReady"),
    ],
)
def test_warnings(target, llama, words):
    assert words in " ".join(planned(target, llama).deployments["llama"].warnings)


@pytest.mark.parametrize("kind", ["lws", "kserve"])
def test_per_pod_needs_no_claim_and_no_job(kind):
    objects = rendered({"kind": kind, "cache": {"mode": "perPod"}}, SMALL | {"replicas": 2})
    assert not {"PersistentVolumeClaim", "Job"} & {it["kind"] for it in objects}
    assert "download.py" in one(objects, "ConfigMap", "llama-script")["data"]
    assert "initContainers" in str(objects)


def test_per_pod_takes_the_nodes_disk_unless_a_class_is_named():
    leader, _ = engine_pods(rendered({"cache": {"mode": "perPod"}}, SMALL))
    assert container(leader)["resources"]["requests"]["ephemeral-storage"] == "21Gi"
    assert "HF_TOKEN" not in variables(leader)
    leader, _ = engine_pods(rendered({"cache": {"mode": "perPod"}, "storageClass": "gp3"}, SMALL))
    claim = leader["spec"]["volumes"][-1]["ephemeral"]["volumeClaimTemplate"]["spec"]
    assert (claim["storageClassName"], claim["accessModes"]) == ("gp3", ["ReadWriteOnce"])
    assert "needs the model on a claim" in refusal({"kind": "kserve", "cache": {"mode": "perPod"}})
    assert "no use for existingClaim" in refusal({"cache": {"mode": "perPod", "existingClaim": "a"}})


class Holding:
    """A cluster that has one object, and lets nothing else be read."""

    namespace = "a"

    def __init__(self, **item):
        self.item = {"metadata": {"name": "edge", "generation": 2}, **item}

    def get(self, *_):
        return self.item

    def path(self, *_):
        return ""

    def request(self, *_):
        return None


def test_a_route_that_the_router_refuses_is_not_ready():
    def router(status):
        verdict = {"type": "Admitted", "status": status, "reason": "HostAlreadyClaimed", "message": "taken"}
        return Holding(spec={"host": "a"}, status={"ingress": [{"host": "a", "conditions": [verdict]}]})

    refused, admitted = (read_report(router(status), "Route", "edge") for status in ("False", "True"))
    assert refused.refused and "HostAlreadyClaimed" in refused.fault
    assert admitted.ready and admitted.host == "a"


def test_a_gateway_that_refuses_timeouts_names_the_setting_that_mends_it():
    def report(generation):
        verdict = {
            "type": "Accepted",
            "status": "False",
            "reason": "UnsupportedValue",
            "observedGeneration": generation,
        }
        status = {"parents": [{"parentRef": {"name": "g"}, "conditions": [verdict]}]}
        return read_report(
            Holding(apiVersion="v", spec={"parentRefs": [{"name": "g"}]}, status=status), "HTTPRoute", "edge"
        )

    assert report(2).refused and "gateway.timeouts: false" in report(2).advice
    assert not report(1).refused and not report(1).ready
    way_in = {"expose": "HTTPRoute", "host": "a.example.com", "gateway": {"name": "g", "timeouts": False}}
    assert "timeouts" not in str(one(rendered(edge={"kubernetes": way_in}), "HTTPRoute"))
