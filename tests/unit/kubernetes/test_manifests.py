import re

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from inferstack.cli.main import main
from inferstack.kubernetes.manifests.names import REVISION
from inferstack.kubernetes.manifests.variables import literal
from tests.testbed.needs import ROOT
from tests.unit.kubernetes.stacks import (
    POOL,
    SMALL,
    all_pods,
    container,
    engine_pods,
    one,
    rendered,
    variables,
)


@pytest.fixture(scope="module")
def objects():
    return rendered()


def test_render_prints_the_reference_case(capsys):
    assert main(["render", str(ROOT / "Pulumi.prod.yaml")]) == 0
    printed = list(yaml.load_all(capsys.readouterr().out, getattr(yaml, "CSafeLoader", yaml.SafeLoader)))
    assert {item["metadata"]["labels"]["inferstack.io/stack"] for item in printed} == {"prod"}
    assert {v for item in printed for v in item.get("stringData", {}).values()} == {"[secret]"}
    claim = one(printed, "PersistentVolumeClaim")["spec"]
    assert (claim["accessModes"], claim["resources"]["requests"]["storage"]) == (["ReadWriteMany"], "2T")
    assert one(printed, "LeaderWorkerSet")["spec"]["leaderWorkerTemplate"]["size"] == 2
    for pod in engine_pods(printed):
        arguments = " ".join(container(pod)["args"])
        assert arguments.startswith("vllm serve /models/")
        assert (
            "--tensor-parallel-size 8 --pipeline-parallel-size 2 --distributed-executor-backend mp"
            in arguments
        )
        assert container(pod)["resources"]["limits"] == {"nvidia.com/gpu": "8"}


def test_names_are_those_that_users_have(objects):
    assert [f"{item['kind']}/{item['metadata']['name']}" for item in objects] == [
        "Namespace/inferstack-live",
        "ServiceAccount/prod-pods",
        "Secret/prod-hf-token",
        "PersistentVolumeClaim/prod-models",
        "Job/llama-download",
        "ConfigMap/llama-script",
        "Service/llama-leaders",
        "PodDisruptionBudget/llama",
        "NetworkPolicy/llama",
        "LeaderWorkerSet/llama",
        "ConfigMap/llama-served",
        "ConfigMap/prod-edge",
        "Secret/prod-edge",
        "Deployment/prod-edge",
        "Service/prod-edge",
        "PodDisruptionBudget/prod-edge",
        "NetworkPolicy/prod-edge",
    ]


def test_long_names_fit_and_stay_apart():
    made = rendered(llama=SMALL, deployments={"a" * 49 + end: SMALL for end in "bc"})
    sets = [item["metadata"]["name"] for item in made if item["kind"] == "LeaderWorkerSet"]
    assert len(set(sets)) == 3 and max(map(len, sets)) <= 47
    assert max(len(item["metadata"]["name"]) for item in made) <= 63


def test_every_engine_pod_has_what_failed_elsewhere(objects):
    for pod in engine_pods(objects):
        assert pod["spec"]["enableServiceLinks"] is False
        volumes = {volume["name"]: volume for volume in pod["spec"]["volumes"]}
        mounts = {mount["mountPath"]: volumes[mount["name"]] for mount in container(pod)["volumeMounts"]}
        assert mounts["/dev/shm"]["emptyDir"] == {"medium": "Memory", "sizeLimit": "16Gi"}
        assert "emptyDir" in mounts[variables(pod)["HOME"]] and variables(pod)["USER"]
        assert variables(pod)["INFERSTACK_ADDRESS"] == {"fieldRef": {"fieldPath": "status.podIP"}}
        startup = container(pod)["startupProbe"]
        assert startup["periodSeconds"] * startup["failureThreshold"] > 3600  # 812 GB from shared storage
        assert pod["spec"]["terminationGracePeriodSeconds"] > int(variables(pod)["INFERSTACK_DRAIN_SECONDS"])


def test_only_the_download_has_the_token_and_it_takes_no_gpu(objects):
    job = one(objects, "Job")["spec"]["template"]
    assert variables(job)["HF_TOKEN"]["secretKeyRef"]["name"] == "prod-hf-token"
    assert "gpu" not in str(container(job)["resources"])
    assert "hf-token" not in str(engine_pods(objects))


def test_an_existing_secret_and_claim_are_used_and_not_made():
    made = rendered({"hfTokenSecret": {"name": "hub", "key": "k"}, "cache": {"existingClaim": "shared"}})
    assert not [o for o in made if o["kind"] == "PersistentVolumeClaim" or "token" in o["metadata"]["name"]]
    job = one(made, "Job")["spec"]["template"]
    assert variables(job)["HF_TOKEN"] == {"secretKeyRef": {"name": "hub", "key": "k"}}
    assert all("'claimName': 'shared'" in str(pod) for pod in [job, *engine_pods(made)])


def test_the_default_cache_holds_two_revisions(objects):
    size = one(objects, "PersistentVolumeClaim")["spec"]["resources"]["requests"]["storage"]
    assert 2 * 811e9 < int(size.removesuffix("Gi")) * 2**30 < 2.5 * 811e9


def test_a_model_on_a_claim_downloads_nothing():
    made = rendered(llama={"model": "pvc://weights/llama/v1", "tensorParallelSize": 8})
    assert not {"Job", "PersistentVolumeClaim"} & {item["kind"] for item in made}
    assert container(engine_pods(made)[0])["args"][2] == "/models/llama/v1"
    source = engine_pods(made)[0]["spec"]["volumes"][-1]["persistentVolumeClaim"]
    assert source == {"claimName": "weights", "readOnly": True}


def test_the_download_is_told_what_last_served(objects):
    source = variables(one(objects, "Job")["spec"]["template"])["INFERSTACK_SERVED"]["configMapKeyRef"]
    folder = one(objects, "ConfigMap", source["name"])["data"][source["key"]]
    assert source["optional"] and container(engine_pods(objects)[0])["args"][2] == f"/models/{folder}"


def test_the_download_takes_a_mirror_and_a_proxy_from_env_and_nothing_else():
    env = {"HF_ENDPOINT": "http://mirror", "HTTPS_PROXY": "http://one", "NCCL_DEBUG": "INFO"}
    made = rendered({"cache": {"downloadEnv": {"HTTPS_PROXY": "http://two"}}}, {"env": env})
    found = variables(one(made, "Job")["spec"]["template"])
    assert [found.get(name) for name in env] == ["http://mirror", "http://two", None]


def test_a_download_to_a_one_node_cache_joins_the_engine_that_has_it_mounted():
    made = rendered({"cache": {"accessMode": "ReadWriteOnce"}}, SMALL)
    affinity = one(made, "Job")["spec"]["template"]["spec"]["affinity"]
    (wish,) = affinity["podAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"]
    wanted = wish["podAffinityTerm"]["labelSelector"]["matchLabels"]
    assert affinity["nodeAffinity"] and wanted.items() <= engine_pods(made)[0]["metadata"]["labels"].items()


@pytest.mark.parametrize(
    ("target", "uid", "bound"),
    [
        ({}, 1000, False),
        ({"openshift": True}, None, False),
        ({"openshift": True, "security": {"runAsUser": 1000}}, 1000, True),
    ],
)
def test_the_uid_is_left_to_openshift_unless_it_is_fixed(target, uid, bound):
    made = rendered(target)
    for pod in all_pods(made):
        context = pod["spec"]["securityContext"]
        assert [context.get(key) for key in ("runAsUser", "runAsGroup", "fsGroup")] == [uid] * 3
        assert pod["spec"]["automountServiceAccountToken"] is False
    roles = [item["roleRef"]["name"] for item in made if item["kind"] == "RoleBinding"]
    assert roles == ["system:openshift:scc:nonroot-v2"] * bound


@pytest.mark.parametrize(("nodes", "surge"), [(None, 0), (3, 0), (4, 1)])
def test_it_surges_only_into_room(nodes, surge):
    strategy = one(rendered({"nodes": nodes}), "LeaderWorkerSet")["spec"]["rolloutStrategy"]
    assert strategy["rollingUpdateConfiguration"] == {"maxSurge": surge, "maxUnavailable": 1 - surge}


def test_only_what_changes_a_pod_changes_the_revision(objects):
    def revision(made):
        return engine_pods(made)[0]["metadata"]["annotations"][REVISION]

    scaled = rendered({"nodes": 9}, {"replicas": 3, "weight": 5}, {"port": 9000})
    assert engine_pods(scaled) == engine_pods(objects)
    assert revision(rendered(llama={"maxNumSeqs": 8})) != revision(objects)


def test_the_engine_is_open_to_its_own_pods_the_edge_and_named_scrapers():
    made = rendered({"security": {"metricsNamespaces": "watchers"}})
    own, edge, scrapers = one(made, "NetworkPolicy", "llama")["spec"]["ingress"]
    assert own == {"from": [{"podSelector": {"matchLabels": {"inferstack.io/deployment": "llama"}}}]}
    edge_labels = one(made, "Deployment")["spec"]["template"]["metadata"]["labels"]
    assert edge["from"][0]["podSelector"]["matchLabels"].items() <= edge_labels.items()
    assert "watchers" in str(scrapers["from"]) and [port["port"] for port in scrapers["ports"]] == [8000]


def test_rdma_is_requested_only_across_nodes():
    rdma = {"rdma": {"resourceName": "rdma/ib", "devicesPerPod": 8, "networks": ["ib0", "ib1"]}}
    made = rendered(rdma)
    for pod in engine_pods(made):
        assert container(pod)["resources"]["limits"]["rdma/ib"] == "8"
        assert container(pod)["securityContext"]["capabilities"]["add"] == ["IPC_LOCK"]
        assert pod["metadata"]["annotations"]["k8s.v1.cni.cncf.io/networks"] == "ib0,ib1"
    assert one(made, "Namespace")["metadata"]["labels"]["pod-security.kubernetes.io/enforce"] == "privileged"
    assert "rdma/ib" not in str(engine_pods(rendered(rdma, SMALL)))


def test_overrides_merge_by_name_and_cannot_unselect_a_pod():
    mine = {"name": "vllm", "env": [{"name": "INFERSTACK_ADDRESS", "value": "::1"}], "livenessProbe": None}
    overrides = {
        "metadata": {"labels": {"team": "a", "inferstack.io/deployment": "other"}},
        "spec": {"priorityClassName": "high", "tolerations": [{"key": "spot"}], "containers": [mine]},
    }
    for pod in engine_pods(rendered(llama={"kubernetes": {"podOverrides": overrides}})):
        assert {"team": "a", "inferstack.io/deployment": "llama"}.items() <= pod["metadata"]["labels"].items()
        assert pod["spec"]["priorityClassName"] == "high"
        assert [entry["key"] for entry in pod["spec"]["tolerations"]] == ["nvidia.com/gpu", "spot"]
        assert {"name": "INFERSTACK_ADDRESS", "value": "::1"} in container(pod)["env"]
        assert "image" in container(pod) and "livenessProbe" not in container(pod)


def test_an_autoscaler_owns_replicas():
    made = rendered(llama={"replicas": 2, "autoscaling": {"maxReplicas": 20}})
    assert "replicas" not in one(made, "LeaderWorkerSet")["spec"]
    spec = one(made, "ScaledObject")["spec"]
    assert (spec["minReplicaCount"], spec["maxReplicaCount"]) == (2, 20)
    leaders = re.search(r'pod=~"(.*?)"', spec["triggers"][0]["metadata"]["query"])[1]
    assert [pod for pod in ("llama-12", "llama-0-1", "llama-big-0") if re.fullmatch(leaders, pod)] == [
        "llama-12"
    ]
    assert (
        int(
            re.search(
                r"server-template \S+ (\d+)", one(made, "ConfigMap", "prod-edge")["data"]["haproxy.cfg"]
            )[1]
        )
        > 20
    )


def test_two_pools_share_a_namespace():
    made = rendered(
        targets={"small": {**POOL, "gpu": "L40S"}}, deployments={"qwen": {**SMALL, "target": "small"}}
    )
    names = [(item["kind"], item["metadata"]["name"]) for item in made]
    assert len(names) == len(set(names))
    assert (
        "qwen-leaders.inferstack-live.svc.cluster.local"
        in one(made, "ConfigMap", "prod-edge")["data"]["haproxy.cfg"]
    )


def test_no_way_in_cuts_a_stream():
    def way_in(kind, **more):
        return one(rendered(edge={"kubernetes": {"expose": kind, "host": "llm.example.com", **more}}), kind)

    assert way_in("Route")["metadata"]["annotations"]["haproxy.router.openshift.io/timeout"] == "3600s"
    assert way_in("HTTPRoute", gateway={"name": "g"})["spec"]["rules"][0]["timeouts"] == {"request": "0s"}
    annotations = way_in("Ingress")["metadata"]["annotations"]
    assert annotations["nginx.ingress.kubernetes.io/proxy-read-timeout"] == "3600"
    assert annotations["nginx.ingress.kubernetes.io/proxy-buffering"] == "off"


def test_a_load_balancer_gets_tls_and_never_the_private_port():
    made = rendered(edge={"kubernetes": {"expose": "loadbalancer"}})
    assert [port["port"] for port in one(made, "Service", "prod-edge")["spec"]["ports"]] == [8080]
    assert "tls.key" in one(made, "Secret", "prod-edge")["stringData"]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.text("$()A ", max_size=8))
def test_the_kubelet_gives_back_the_users_text(text):
    def expanded(value):
        return re.sub(r"\$\$|\$\(A\)", lambda found: "$" if found[0] == "$$" else "replaced", value)

    assert expanded(literal(text)) == text


def test_a_rendered_edge_has_the_replicas_on_hosts_too():
    rented = {"kind": "hosts", "gpu": "RTX-4090", "hosts": ["192.0.2.10"]}
    made = rendered(
        targets={"rented": rented},
        deployments={"far": {"model": "Qwen/Qwen3-8B", "maxModelLen": "8k", "target": "rented"}},
    )
    assert "server far.0 192.0.2.10:" in one(made, "ConfigMap", "prod-edge")["data"]["haproxy.cfg"]
    assert "ca-far.pem" in one(made, "Secret", "prod-edge")["stringData"]
