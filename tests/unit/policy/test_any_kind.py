"""Whatever may hold an accelerator is counted or refused, and what holds none passes."""

import pytest

from inferstack.policy.devices import Devices
from inferstack.policy.resource import UNKNOWN
from tests.unit.policy.objects import (
    container,
    deployment,
    inference_service,
    k8s,
    lws,
    peak,
    pod,
    resource,
    runtime,
    verdicts,
)

EIGHT, ONE, NONE = pod(container(8)), pod(container(1)), pod(container())
LIMITS = {"limits": {"nvidia.com/gpu": 8}}


def custom(spec, kind="Thing"):
    return k8s("example.com/v1", kind, "a", spec)


def release(values, chart="app"):
    return resource(
        "kubernetes:helm.sh/v3:Release", "a", {"chart": chart, "namespace": "team", "values": values}
    )


def asking(**limits):
    return deployment("a", pod({"resources": {"limits": limits}}))


def sharing(replicas, **annotations):
    return deployment("a", {**NONE, "metadata": {**NONE["metadata"], "annotations": annotations}}, replicas)


def ray(**group):
    return {"headGroupSpec": {"template": NONE}, "workerGroupSpecs": [{"template": EIGHT, **group}]}


def llm(**spec):
    return k8s("serving.kserve.io/v1alpha1", "LLMInferenceService", "a", spec)


def scaler(kind, target, **spec):
    return k8s(
        "example.com/v1", kind, "s", {"scaleTargetRef": {"kind": "Deployment", "name": target}, **spec}
    )


def job_set(**job):
    jobs = [{"name": "w", "replicas": 2, "template": {"spec": {"template": EIGHT, **job}}}]
    return k8s("jobset.x-k8s.io/v1alpha2", "JobSet", "a", {"replicatedJobs": jobs})


def torch(**spec):
    roles = {"Master": {"template": ONE}, "Worker": {"replicas": 2, "template": EIGHT}}
    return k8s("kubeflow.org/v1", "PyTorchJob", "a", {"pytorchReplicaSpecs": roles, **spec})


COUNTED = {
    "Ray's maximum": (24, [k8s("ray.io/v1", "RayCluster", "a", ray(replicas=1, maxReplicas=3))]),
    "Ray's hosts": (32, [k8s("ray.io/v1", "RayCluster", "a", ray(replicas=2, numOfHosts=2))]),
    "a RayJob": (8, [k8s("ray.io/v1", "RayJob", "a", {"rayClusterSpec": ray(replicas=1)})]),
    "a RayService's upgrade": (
        16,
        [k8s("ray.io/v1", "RayService", "a", {"rayClusterConfig": ray(replicas=1)})],
    ),
    "a JobSet": (48, [job_set(parallelism=3)]),
    "a PyTorchJob": (17, [torch()]),
    "an elastic one": (33, [torch(elasticPolicy={"maxReplicas": 4})]),
    "Volcano": (
        24,
        [k8s("batch.volcano.sh/v1alpha1", "Job", "a", {"tasks": [{"replicas": 3, "template": EIGHT}]})],
    ),
    "prefill": (
        18,
        [llm(replicas=2, template=EIGHT["spec"], prefill={"replicas": 2, "template": ONE["spec"]})],
    ),
    "a pipeline": (24, [llm(template=EIGHT["spec"], worker=EIGHT["spec"], parallelism={"pipeline": 3})]),
    "data parallel": (16, [llm(worker=EIGHT["spec"], parallelism={"data": 16, "dataLocal": 8})]),
    "its own surge": (16, [llm(template=EIGHT["spec"], rolloutStrategy={"maxSurge": 1})]),
    "fractions round up once": (2, [sharing(5, **{"gpu-fraction": "0.3"})]),
    "through KServe": (
        4,
        [
            runtime("r", container()),
            inference_service("a", {"runtime": "r"}, annotations={"gpu-fraction": "0.5"}, maxReplicas=8),
        ],
    ),
    "tenths are exact": (3, [sharing(30, **{"gpu-fraction": "0.1"})]),
    "of several cards": (4, [sharing(4, **{"gpu-fraction": "0.25", "gpu-fraction-num-devices": "4"})]),
    "a card's memory beside it": (1, [asking(**{"nvidia.com/gpu": 1, "nvidia.com/gpumem": 3000})]),
    "any scaler's maximum": (24, [deployment("a", EIGHT), scaler("Sizer", "a", maxReplicas=3)]),
    "KServe's Deployment": (
        24,
        [inference_service("a", {"resources": LIMITS}), scaler("S", "a-predictor", maxReplicas=3)],
    ),
    "an older predictor": (8, [inference_service("a", None, triton={"resources": LIMITS})]),
    "a patch of an image": (
        8,
        [deployment("a", EIGHT), k8s("apps/v1", "DeploymentPatch", "a", {"template": NONE})],
    ),
}
UNCOUNTABLE = {
    "a pod template": [custom({"roles": [{"template": EIGHT}]})],
    "a bare limit": [custom({"worker": LIMITS})],
    "a limit by no vendor": [custom({"limits": {"gpu": "2"}})],
    "a key": [custom({"numGpus": 2})],
    "a key in capitals": [custom({"GPUsPerWorker": 2})],
    "a card and a count": [custom({"accelerators": "A100:8"})],
    "a name as a value": [custom({"device": {"name": "amd.com/gpu", "amount": 2}})],
    "a machine type": [custom({"instanceType": "Standard_NC24ads_A100_v4"})],
    "a profile": [custom({"resourceProfile": "nvidia-gpu-l4:1"})],
    "a command line": [custom({"script": "srun --gres=gpu:8 train"})],
    "values as text": [custom({"valuesContent": "resources:\n  limits:\n    nvidia.com/gpu: 8\n"})],
    "values in any order": [custom({"values": "gpu:\n  # ours\n  type: nvidia\n  enabled: true\n"})],
    "a chart elsewhere": [custom({"chartRef": {"name": "vllm"}})],
    "a JSON patch": [custom({"patch": "- {op: add, path: /limits/nvidia.com~1gpu, value: 8}"})],
    "a maximum that is the default": [k8s("v1", "LimitRange", "a", {"limits": [{"max": LIMITS["limits"]}]})],
    "a parameter": [custom({"parameters": [{"name": "limits.nvidia\\.com/gpu", "value": "8"}]})],
    "a device that is not known": [custom({"resources": {"limits": {"example.com/wormhole": 1}}})],
    "a runtime elsewhere": [custom({"runtimeRef": {"name": "big"}})],
    "a share": [custom({"metadata": {"annotations": {"gpu-fraction": "0.5"}}})],
    "an unknown spec": [custom(UNKNOWN)],
    "unknown limits": [custom({"resources": {"limits": UNKNOWN}})],
    "a known name in another group": [
        k8s("example.com/v1", "Deployment", "a", {"template": EIGHT, "copies": 5})
    ],
    "a known kind, written otherwise": [inference_service("a", None, novel={"resources": LIMITS})],
    "a chart's switch": [release({"gpu": {"enabled": True}})],
    "a model server's chart": [release({}, "vllm-stack")],
    "a default for every container": [
        k8s("v1", "LimitRange", "a", {"limits": [{"default": LIMITS["limits"]}]})
    ],
    "an unknown RayCluster": [k8s("ray.io/v1", "RayCluster", "a", UNKNOWN)],
    "Ray without a maximum": [
        k8s("ray.io/v1", "RayCluster", "a", {**ray(), "enableInTreeAutoscaling": True})
    ],
    "base configs": [llm(template=NONE["spec"], baseRefs=[{"name": "big"}])],
    "a pod's device that is not known": [asking(**{"example.com/wormhole": 1})],
    "memory alone": [asking(**{"aliyun.com/gpu-mem": 8})],
    "Run:ai's memory": [sharing(1, **{"gpu-memory": "4000"})],
    "a claim beside a GPU": [deployment("a", pod(container(1), resourceClaims=[{"name": "more"}]))],
    "a scaler with no maximum": [scaler("Cron", "a"), deployment("a", ONE)],
    "a patch of the size": [
        lws("a", ONE),
        k8s(
            "leaderworkerset.x-k8s.io/v1", "LeaderWorkerSetPatch", "a", {"leaderWorkerTemplate": {"size": 5}}
        ),
    ],
}
HARMLESS = {
    "a custom resource": [custom({"replicas": 9, "template": NONE, "name": UNKNOWN})],
    "a switch that is off": [release({"gpu": {"enabled": False, "number": 1}, "gpus": 0, "gpuType": ""})],
    "a count of none": [custom({"gpu": {"vendor": "nvidia.com/gpu", "count": 0}})],
    "a toleration": [release({"tolerations": [{"key": "nvidia.com/gpu"}], "migrations": 3, "inputs": 2})],
    "a note": [
        k8s("example.com/v1", "Thing", "a", {}, annotations={"why": "gpus: 8"}, labels={"gpu": "yes"})
    ],
    "a Kueue queue": [k8s("kueue.x-k8s.io/v1beta1", "ClusterQueue", "a", {"covered": ["nvidia.com/gpu"]})],
    "a ResourceQuota": [k8s("v1", "ResourceQuota", "a", {"hard": LIMITS["limits"]})],
    "a LimitRange's maximum": [
        k8s("v1", "LimitRange", "a", {"limits": [{"type": "Pod", "max": LIMITS["limits"]}]})
    ],
    "the GPU operator": [release({"mig": {"strategy": "mixed"}, "gpuDirect": True}, "gpu-operator")],
    "an address": [
        custom({"env": [{"name": "GPU_SERVICE_URL", "value": "http://a"}], "instanceName": "db-a10"})
    ],
    "an affinity": [release({"nodeAffinity": {"key": "nvidia.com/gpu.present"}})],
    "text that is off": [custom({"values": "gpu:\n  enabled: false\n  number: 1\n"})],
    "a ConfigMap": [{**k8s("v1", "ConfigMap", "a", None), "data": {"values": "gpus: 8"}}],
    "a chart that is judged by its objects": [
        resource("kubernetes:helm.sh/v4:Chart", "a", {"values": LIMITS})
    ],
    "a scaler of what has none": [scaler("Cron", "a"), deployment("a", NONE)],
    "one GPU under Ray": [k8s("ray.io/v1", "RayCluster", "a", ray(replicas=1, template=ONE))],
}


@pytest.mark.parametrize(("gpus", "things"), COUNTED.values(), ids=COUNTED)
def test_counted(gpus, things):
    assert peak(*things) == gpus


@pytest.mark.parametrize("things", UNCOUNTABLE.values(), ids=UNCOUNTABLE)
def test_refused_until_declared_as_the_message_says(things):
    message = verdicts(*things, rule="gpu-quota")[0][1]
    assert "cannot be counted" in message
    key = message.partition("`objects: {")[2].partition(":")[0]
    assert not verdicts(*things, rule="gpu-quota", quotas={"default": {"objects": {key: 32}}})
    over = verdicts(*things, rule="gpu-quota", quotas={"default": {"objects": {key: 33}}})
    assert "needs 33 GPUs" in over[0][1]


@pytest.mark.parametrize("things", HARMLESS.values(), ids=HARMLESS)
def test_passes(things):
    assert verdicts(*things) == []


def test_a_scaler_of_something_outside_the_stack_is_refused_at_the_end():
    stranger = scaler("Sizer", "theirs", maxReplicas=9)
    assert "Deployment theirs, which is not in this stack" in verdicts(stranger)[0][1]
    assert not verdicts(stranger, quotas={"default": {"objects": {"Sizer/s": 0}}})
    assert "needs 40 GPUs" in verdicts(stranger, quotas={"default": {"objects": {"Sizer/s": 40}}})[0][1]


def test_a_declaration_does_not_lower_what_can_be_counted():
    assert verdicts(deployment("a", EIGHT, 5), quotas={"default": {"objects": {"Deployment/a": 1}}})


def test_the_quotas_say_what_a_device_is():
    things = [asking(**{"example.com/wormhole": 40})]
    assert not verdicts(
        *things, rule="gpu-quota", quotas={"resources": {"notGpus": ["example.com/wormhole"]}}
    )
    assert "needs 40" in verdicts(*things, quotas={"resources": {"gpus": ["example.com/wormhole"]}})[0][1]


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        (
            "gpu",
            "nvidia.com/pgpu nvidia.com/gpu-h100 nvidia.com/NVIDIA_A10-24Q nvidia.com/A100",
        ),
        (
            "gpu",
            "huawei.com/Ascend910 amd.com/cpx_nps4 aws.amazon.com/neuroncore google.com/tpu habana.ai/gaudi",
        ),
        ("gpu", "deviceclass.resource.kubernetes.io/gpu.nvidia.com gpu.intel.com/xe volcano.sh/vgpu-number"),
        (
            "other",
            "cpu hugepages-2Mi nvidia.com/ib0 rdma/hca_shared vpc.amazonaws.com/efa nvidia.com/mlnxnics",
        ),
        (
            "other",
            "intel.com/sriov_net networking.gke.io.networks/gvnic-1 devices.kubevirt.io/kvm squat.ai/fuse",
        ),
        ("part", "nvidia.com/gpumem volcano.sh/vgpu-cores koordinator.sh/gpu-memory-ratio"),
        ("unknown", "graphcore.ai/ipu deviceclass.resource.kubernetes.io/big nvidia.com/compute"),
    ],
)
def test_device_names(kind, names):
    assert {name: Devices().kind(name) for name in names.split()} == dict.fromkeys(names.split(), kind)
