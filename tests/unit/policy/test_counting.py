import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inferstack.policy.resource import UNKNOWN
from tests.unit.policy.objects import (
    as_resource,
    claim,
    container,
    deployment,
    engine,
    host,
    inference_service,
    ingress,
    k8s,
    lws,
    peak,
    pod,
    resource,
    runai,
    runtime,
    scaled_object,
    service,
    verdicts,
)

EIGHT, TWO = pod(container(8)), pod(container(2))


def requests(gpus):
    return {"name": "c", "resources": {"requests": {"nvidia.com/gpu": gpus}}}


def multi_node(head, worker, tp, pp, **predictor):
    return [
        runtime("rt", requests(head), requests(worker), tensorParallelSize=1, pipelineParallelSize=pp),
        inference_service("a", {"runtime": "rt"}, workerSpec={"tensorParallelSize": tp}, **predictor),
    ]


def hpa(target, most):
    spec = {"scaleTargetRef": {"kind": "Deployment", "name": target}, "maxReplicas": most}
    return k8s("autoscaling/v2", "HorizontalPodAutoscaler", "hpa", spec)


def cron_job(**spec):
    return k8s("batch/v1", "CronJob", "a", {"jobTemplate": {"spec": {"template": TWO}}, **spec})


ONE_GPU_MODEL = {"resources": {"limits": {"nvidia.com/gpu": "1"}}}
PEAKS = {
    "groups": (32, [lws("a", EIGHT, size=2, replicas=2)]),
    "a leader of its own": (16, [lws("a", EIGHT, size=3, leader=pod(container()))]),
    "surge": (48, [lws("a", EIGHT, size=2, replicas=2, surge=1)]),
    "a percentage rounds up": (32, [lws("a", EIGHT, replicas=3, surge="10%")]),
    "surge is capped at replicas": (16, [lws("a", EIGHT, surge=5)]),
    "no replicas, no surge": (0, [lws("a", EIGHT, replicas=0, surge=1)]),
    "KEDA": (40, [lws("a", EIGHT, surge=1), scaled_object("a", maxReplicaCount=4)]),
    "KEDA first": (32, [scaled_object("a", maxReplicaCount=4), lws("a", EIGHT)]),
    "KEDA's default": (800, [lws("a", EIGHT), scaled_object("a")]),
    "KEDA of another": (8, [lws("a", EIGHT), scaled_object("b")]),
    "KEDA from zero": (16, [lws("a", EIGHT, replicas=0), scaled_object("a", maxReplicaCount=2)]),
    "a Deployment's default surge": (4, [deployment("a", TWO, strategy={})]),
    "an HPA, with surge on its maximum": (20, [deployment("a", TWO, strategy={}), hpa("a", 8)]),
    "a patch": (10, [deployment("a", TWO), k8s("apps/v1", "DeploymentPatch", "a", {"replicas": 5})]),
    "a StatefulSet": (6, [k8s("apps/v1", "StatefulSet", "a", {"replicas": 3, "template": TWO})]),
    "a Job": (6, [k8s("batch/v1", "Job", "a", {"parallelism": 5, "completions": 3, "template": TWO})]),
    "a CronJob": (2, [cron_job(concurrencyPolicy="Forbid")]),
    "a Pod": (2, [k8s("v1", "Pod", "a", TWO["spec"])]),
    "containers add": (3, [deployment("a", pod(container(1), container("2")))]),
    "an init container": (4, [deployment("a", pod(container(1), initContainers=[container(4)]))]),
    "a sidecar": (
        5,
        [deployment("a", pod(container(1), initContainers=[container(4, restartPolicy="Always")]))],
    ),
    "AMD, not RDMA": (4, [deployment("a", pod({"resources": {"limits": {"amd.com/gpu": 4, "rdma/ib": 9}}}))]),
    "MIG": (2, [deployment("a", pod({"resources": {"limits": {"nvidia.com/mig-1g.10gb": 2}}}))]),
    "a ResourceQuota is no request": (
        0,
        [k8s("v1", "ResourceQuota", "a", {"hard": {"requests.nvidia.com/gpu": 9}})],
    ),
    "a runtime alone": (0, [runtime("rt", container(8))]),
    "GPUs from the runtime": (8, [runtime("rt", container(8)), inference_service("a", {"runtime": "rt"})]),
    "KServe's maximum": (3, [inference_service("a", ONE_GPU_MODEL, maxReplicas=3)]),
    "a Knative revision": (6, [inference_service("a", ONE_GPU_MODEL, mode="Serverless", maxReplicas=3)]),
    "KServe across nodes": (16, multi_node(8, 8, tp=8, pp=2)),
    "KServe rolls whole groups": (32, multi_node(8, 8, tp=8, pp=2, deploymentStrategy={})),
    "KServe ignores small requests": (16, multi_node(0, 0, tp=8, pp=2)),
    "KServe rounds nodes up": (16, multi_node(8, 8, tp=6, pp=2)),
    "Run:ai": (48, [runai("a", gpus=8, workers=2, replicas=2)]),
    "hosts": (7, [host("a", [[0, 1], [2, 3]]), host("b", [[0], [1, 2]], remote=True)]),
    "somebody else's command": (0, [resource("command:remote:Command", "a", {"create": "echo 'inferstack"})]),
    "unknown replicas without GPUs": (0, [deployment("a", pod(container()), replicas=UNKNOWN)]),
    "unknown replicas": ("unknown", [deployment("a", TWO, replicas=UNKNOWN)]),
    "unknown GPUs": ("unknown", [deployment("a", pod(container(UNKNOWN)))]),
    "an unknown container": ("unknown", [deployment("a", pod(UNKNOWN))]),
    "an unknown spec": ("unknown", [k8s("apps/v1", "Deployment", "a", UNKNOWN)]),
    "an unknown size": ("unknown", [lws("a", TWO, size=UNKNOWN)]),
    "an unknown surge": ("unknown", [lws("a", TWO, surge=UNKNOWN)]),
    "an unknown maximum": ("unknown", [lws("a", TWO), scaled_object("a", maxReplicaCount=UNKNOWN)]),
    "a negative count": ("unknown", [deployment("a", TWO, replicas=-4)]),
    "an unknown host": ("unknown", [resource(host("a", []).type, "a", {"description": UNKNOWN})]),
    "a DaemonSet": ("unknown", [k8s("apps/v1", "DaemonSet", "a", {"template": TWO})]),
    "overlapping runs": ("unknown", [cron_job()]),
    "a kind that is not known": (
        "unknown",
        [k8s("example.com/v1", "Fleet", "a", {"groups": [{"template": TWO}]})],
    ),
    "resource claims": ("unknown", [deployment("a", pod(container(), resourceClaims=[{"name": "gpu"}]))]),
    "the cluster's runtime": ("unknown", [inference_service("a", {"runtime": "theirs"})]),
    "Knative without a maximum": ("unknown", [inference_service("a", ONE_GPU_MODEL, mode="Serverless")]),
}


@pytest.mark.parametrize(("expected", "things"), PEAKS.values(), ids=PEAKS)
def test_peak(expected, things):
    assert peak(*things) == expected


def _places(value, path=()):
    children = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    for key, child in children:
        yield (*path, key)
        yield from _places(child, (*path, key))


def _with(value, path, replacement):
    if not path:
        return replacement
    copy = value.copy()
    copy[path[0]] = _with(value[path[0]], path[1:], replacement)
    return copy


STACK = [
    claim("weights", "ReadWriteOnce"),
    service("api", "LoadBalancer"),
    ingress("in", "api"),
    lws("a", pod(engine(2, "-tp", 4, env=[{"name": "A", "value": "b"}])), size=2, surge=1),
    scaled_object("a", maxReplicaCount=2),
    deployment("b", TWO, strategy={"rollingUpdate": {"maxSurge": 1}}),
    *multi_node(2, 2, tp=2, pp=2),
]
PLACES = [(index, path) for index, thing in enumerate(STACK) for path in _places(thing)]


def _stack_with(place, value):
    index, path = place
    return [
        resource(as_resource(thing).type, f"r{n}", _with(thing, path, value) if n == index else thing)
        for n, thing in enumerate(STACK)
    ]


def test_no_unknown_value_lowers_a_count():
    known = peak(*STACK)
    for place in PLACES:
        found = peak(*_stack_with(place, UNKNOWN))
        assert found == "unknown" or found >= known, place


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from(PLACES), st.sampled_from([None, "", "x", -1, 1.5, True, [], [[]], ["x"], {}, {"a": {}}])
)
def test_malformed_inputs_break_no_rule(place, junk):
    assert all(message for _, message in verdicts(*_stack_with(place, junk)))
