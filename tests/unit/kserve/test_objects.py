import pytest

from inferstack.checks.planning import plan_file
from inferstack.cli.render import stack_objects
from inferstack.engines import launch
from tests.testbed.needs import ROOT
from tests.unit.kserve.stacks import ONE_NODE, containers, pair, rendered, variables

RAY = {"launcher": "ray", "image": "example.com/vllm-with-ray:0.35.0"}


def revision(target=None, **deployment):
    services = rendered(target, **deployment)["InferenceService"]
    return services[0]["spec"]["predictor"]["annotations"]["inferstack.io/revision"]


def test_the_openshift_example():
    objects = stack_objects(plan_file(ROOT / "Pulumi.openshift.yaml"), ROOT)
    by_kind = {each["kind"]: each for each in objects}
    assert not {"PersistentVolumeClaim", "Job"} & set(by_kind)
    runtime, service = by_kind["ServingRuntime"], by_kind["InferenceService"]
    predictor = service["spec"]["predictor"]
    assert predictor["model"]["storageUri"] == "pvc://llama-model/Llama-3.3-70B-Instruct-quantized.w4a16"
    assert [predictor["workerSpec"][f"{way}ParallelSize"] for way in ("tensor", "pipeline")] == [2, 2]
    for container in containers(runtime):
        assert "llama3_json --disable-custom-all-reduce" in " ".join(container["args"])
        assert container["resources"] == {
            "requests": {"cpu": "8", "memory": "24Gi", "nvidia.com/gpu": "2"},
            "limits": {"cpu": "16", "memory": "48Gi", "nvidia.com/gpu": "2"},
        }
    for part in (runtime["spec"], runtime["spec"]["workerSpec"]):
        assert {"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": "12Gi"}} in part["volumes"]
    for part in (predictor, predictor["workerSpec"]):
        assert "runAsUser" not in part["securityContext"] and part["enableServiceLinks"] is False
    assert runtime["spec"]["annotations"]["prometheus.io/port"] == "8000"
    assert service["metadata"]["labels"]["opendatahub.io/dashboard"] == "true"


def test_a_route_always_asks_for_a_token_and_waits_long():
    objects = rendered({"openshift": True, "route": True})
    (service,), (policy,) = objects["InferenceService"], objects["NetworkPolicy"]
    assert service["metadata"]["labels"]["networking.kserve.io/visibility"] == "exposed"
    assert service["metadata"]["annotations"]["security.opendatahub.io/enable-auth"] == "true"
    assert service["metadata"]["annotations"]["haproxy.router.openshift.io/timeout"] == "1800s"
    assert service["spec"]["predictor"]["timeout"] == 1800
    open_to_all = [rule["ports"] for rule in policy["spec"]["ingress"] if "from" not in rule]
    assert open_to_all == [[{"protocol": "TCP", "port": 8443}]]


@pytest.mark.parametrize("target", [{}, {"openshift": True}])
def test_nothing_is_exposed_unless_asked(target):
    objects = rendered(target)
    assert (
        objects["InferenceService"][0]["metadata"]["labels"]["networking.kserve.io/visibility"]
        == "cluster-local"
    )
    assert all("from" in rule for rule in objects["NetworkPolicy"][0]["spec"]["ingress"])


@pytest.mark.parametrize(
    ("target", "tls"),
    [
        ({"openshift": True}, "1"),
        ({"openshift": True, "rayTls": False}, None),
        ({"openshift": True, "openshiftAi": False}, None),
        ({}, None),
    ],
)
def test_ray_tls_is_asked_of_openshift_ai_alone_and_declares_no_volume(target, tls):
    runtime, _ = pair(target, **RAY)
    for container in containers(runtime):
        assert variables(container).get("RAY_USE_TLS") == tls
        assert variables(container)["RAY_AUTH_TOKEN"] == {
            "secretKeyRef": {"name": "llama-ray", "key": "token"}
        }
    for part in (runtime["spec"], runtime["spec"]["workerSpec"]):
        assert [volume["name"] for volume in part["volumes"]] == ["shm", "home", "rank-script"]


@pytest.mark.parametrize(("nodes", "strategy"), [(None, "Recreate"), (3, "Recreate"), (4, "RollingUpdate")])
def test_it_rolls_only_where_a_whole_spare_group_fits(nodes, strategy):
    assert pair({"nodes": nodes})[1]["spec"]["predictor"]["deploymentStrategy"]["type"] == strategy


def test_each_replicas_workers_look_for_their_own_head():
    objects = rendered(replicas=2)
    hosts = [each["spec"]["predictor"]["hostname"] for each in objects["InferenceService"]]
    sought = [variables(containers(each)[1])["INFERSTACK_HEAD_HOST"] for each in objects["ServingRuntime"]]
    assert hosts == sought and len(set(hosts)) == 2
    assert pair(maxModelLen=4096)[1]["spec"]["predictor"]["hostname"] not in hosts


def test_the_revision_changes_just_when_pods_would():
    assert revision() == revision(replicas=3)
    assert revision() != revision(extraArgs=["--seed=1"])
    assert revision() != revision(revision="1" * 40)
    assert revision() != revision({"nodes": 4})  # across nodes, KServe rolls on a new strategy
    assert revision(**ONE_NODE) == revision({"nodes": 4}, **ONE_NODE)


def test_overrides_name_the_container_as_on_any_kind():
    overrides = {"spec": {"priorityClassName": "high", "containers": [{"name": "vllm", "workingDir": "/w"}]}}
    runtime, service = pair(kubernetes={"podOverrides": overrides})
    assert [container["workingDir"] for container in containers(runtime)] == ["/w", "/w"]
    predictor = service["spec"]["predictor"]
    assert predictor["priorityClassName"] == predictor["workerSpec"]["priorityClassName"] == "high"


def test_zero_replicas_leave_no_service():
    assert "InferenceService" not in rendered(replicas=0)


def test_a_newer_rank_script_changes_its_config_map_alone(monkeypatch):
    before = rendered()
    monkeypatch.setattr(launch, "rank_script", lambda: "newer")
    assert [kind for kind, objects in rendered().items() if objects != before[kind]] == ["ConfigMap"]


def test_the_files_on_a_users_own_claim_keep_their_group():
    predictor = pair(model="pvc://mine/Llama-3.1-405B-Instruct")[1]["spec"]["predictor"]
    for part in (predictor, predictor["workerSpec"]):
        assert part["securityContext"]["runAsGroup"] == 1000 and "fsGroup" not in part["securityContext"]
