"""`doctor` on both Kubernetes kinds, and `status`, `logs` and `restart` on a LeaderWorkerSet."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from inferstack.checks.planning import plan_stack
from inferstack.connecting import connect_operations
from inferstack.errors import Failure
from inferstack.operations import Workspace
from inferstack.spec.base import parse
from inferstack.spec.stack import Stack
from inferstack.verify.completion import direct_session
from tests.testbed.cluster.hub import MODEL, REVISION, model_folder
from tests.testbed.cluster.layout import GPUS, STORAGE_CLASS
from tests.testbed.needs import ROOT
from tests.testbed.waiting import eventually

pytestmark = pytest.mark.thorough

KINDS_HERE = pytest.mark.parametrize("kind", ["lws", "kserve"])


@pytest.fixture
def connect(cluster, namespace, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(cluster.kubeconfig))

    def connect(kind, target=None, **deployment):
        pool = {"kind": kind, "gpu": "H100-80GB", "namespace": namespace, **(target or {})}
        little = {"cpus": 0.001, "memory": "16Mi"}
        chat = {"model": MODEL, "pipelineParallelSize": 2, "resources": little, **deployment}
        plan = plan_stack(
            parse(Stack, {"targets": {"pool": pool}, "deployments": {"chat": chat}}), ROOT, "test"
        )
        return connect_operations("pool", Workspace(plan, "inferstack", "test", ROOT, {}.get))

    return connect


def failures(pool):
    failed = [check for check in pool.doctor() if not check.ok]
    assert all(check.fix for check in failed)
    return {check.subject: f"{check.found}\n{check.fix}" for check in failed}


@KINDS_HERE
def test_doctor_passes_a_ready_cluster_and_changes_nothing(cluster, namespace, connect, kind):
    pool = connect(kind, {"namespace": f"{namespace}-new"})
    checks = {check.subject: check for check in pool.doctor()}
    assert all(check.ok for check in checks.values()), checks
    assert {"Kubernetes", "permissions", "storage class", "GPUs for chat"} < set(checks)
    assert [check.found for name, check in checks.items() if "controller" in name] == ["its webhook answers"]
    everything = cluster.kubectl("get", "namespaces,leaderworkersets,inferenceservices", "-A", "-o", "name")
    assert "dry-run" not in everything and f"{namespace}-new" not in everything


@KINDS_HERE
def test_doctor_names_too_few_gpus_and_a_missing_storage_class(connect, kind):
    found = failures(connect(kind, {"storageClass": "fast"}, replicas=GPUS))
    assert set(found) == {"GPUs for chat", "storage class"}
    assert f"{2 * GPUS} pod(s) of 1 nvidia.com/gpu" in found["GPUs for chat"]
    assert "no storage class fast" in found["storage class"] and STORAGE_CLASS in found["storage class"]


@pytest.mark.parametrize(("kind", "title"), [("lws", "LeaderWorkerSet"), ("kserve", "KServe")])
def test_doctor_names_a_missing_controller(cluster, bare_cluster, connect, monkeypatch, kind, title):
    monkeypatch.setenv("KUBECONFIG", str(bare_cluster.kubeconfig))
    pool, subject = connect(kind), f"{title} controller"
    found = failures(pool)
    assert "CRD\nInstall" in found[subject]
    assert "no default" in found["storage class"] and "no node" in found["GPUs for chat"]

    # A CRD that an uninstalled controller left behind is no controller.
    plural = {
        "lws": "leaderworkersets.leaderworkerset.x-k8s.io",
        "kserve": "inferenceservices.serving.kserve.io",
    }
    crd = cluster.kubectl.get("crd", plural[kind])
    bare_cluster.kubectl.apply([{**crd, "metadata": {"name": plural[kind]}, "status": {}}])
    try:
        eventually(lambda: "no webhook" in failures(pool)[subject])
    finally:
        bare_cluster.kubectl("delete", "crd", plural[kind])


def test_doctor_names_a_wrong_kserve_version(cluster, namespace, connect):
    assert "kserveVersion" in failures(connect("kserve", {"kserveVersion": "0.15.0"}))["KServe controller"]
    # Here the controller is a plain process. Elsewhere a Deployment such as this states its version.
    name = "kserve-controller-manager"
    creation = ["create", "deployment", name, "--image=kserve/manager:v0.17.0", "--replicas=0"]
    cluster.kubectl(*creation, "-n", namespace)
    try:
        assert "kserveVersion to 0.17.0" in failures(connect("kserve"))["KServe version"]
    finally:
        cluster.kubectl("delete", "deployment", name, "-n", namespace)


def test_doctor_names_a_missing_claim_secret_and_token_and_another_gpu(connect):
    found = failures(connect("lws", {"gpu": "L4", "imagePullSecrets": ["registry"]}, model="pvc://weights/m"))
    assert set(found) == {"claim weights", "Secret registry", "GPUs for chat"}
    assert "NVIDIA-H100-80GB-HBM3" in found["GPUs for chat"]
    assert set(failures(connect("lws", model="meta-llama/Llama-3.1-8B-Instruct"))) == {"Hugging Face token"}


def test_doctor_names_missing_permissions(cluster, namespace, connect, monkeypatch, tmp_path):
    cluster.kubectl("create", "serviceaccount", "viewer", "-n", namespace)
    binding = [
        "create",
        "rolebinding",
        "viewer",
        "--clusterrole=view",
        f"--serviceaccount={namespace}:viewer",
    ]
    cluster.kubectl(*binding, "-n", namespace)
    config = json.loads(cluster.kubeconfig.read_text())
    config["users"][0]["user"]["token"] = cluster.kubectl(
        "create", "token", "viewer", "-n", namespace
    ).strip()
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    found = failures(connect("lws"))
    assert set(found) == {"permissions"}  # what it may not look at is not held against it
    assert (
        "get, create pods/portforward" in found["permissions"]
        and "delete leaderworkersets" in found["permissions"]
    )


def test_doctor_names_an_unknown_context(connect):
    assert "elsewhere" in failures(connect("lws", {"context": "elsewhere"}))["Kubernetes"]


def test_status_logs_and_a_drained_restart(cluster, namespace, connect, hub):
    pool = connect(
        "lws",
        {"cache": {"downloadEnv": {"HF_ENDPOINT": hub.url}}},
        revision=REVISION,
        modelConfig=str(model_folder() / "config.json"),
        image=cluster.images.fake_vllm,
        env={"FAKE_TOKEN_SECONDS": "0.1"},
    )
    plan = pool.workspace.plan
    chat = plan.deployments["chat"]
    assert [status.state for status in pool.status(chat)] == ["Absent"]
    with pytest.raises(Failure, match="has no pods"):
        pool.restart(chat, 0)

    _, *objects = pool.footprint.objects(pool.engine_objects, ROOT, has_token=False)
    objects.remove(group := next(each for each in objects if each["kind"] == "LeaderWorkerSet"))
    cluster.kubectl.apply(objects)
    cluster.kubectl(
        "wait", "--for=condition=Complete", "job/chat-download", "-n", namespace, "--timeout=180s"
    )
    cluster.kubectl.apply([group])
    eventually(lambda: pool.status(chat)[0].state == "Ready", 180)
    (status,) = pool.status(chat)
    assert (
        status.restarts == 0
        and "vllm:num_requests_running" in status.metrics
        and "KV cache size" in status.log
    )
    assert "joined as rank 1" in pool.logs(chat, replica=0, rank=1, lines=20)
    assert len(pool.logs(chat, replica=0, rank=0, lines=1).splitlines()) == 1
    with pytest.raises(Failure, match="no pod of rank 2"):
        pool.logs(chat, replica=0, rank=2, lines=20)

    before = {pod["metadata"]["uid"] for pod in cluster.kubectl.get("pods", "-n", namespace)}
    leader = cluster.kubectl.get("pod", "chat-0", "-n", namespace)["status"]["podIP"]
    with cluster.network():
        request = {"model": "chat", "max_tokens": 80, "stream": True}
        running = direct_session().post(
            f"http://{leader}:8000/v1/completions", json=request, stream=True, timeout=60
        )
    with ThreadPoolExecutor() as background:
        restarting = background.submit(pool.restart, chat, 0)
        assert running.text.endswith("data: [DONE]\n\n")
        restarting.result()
    assert pool.status(chat)[0].state == "Ready"
    after = cluster.kubectl.get("pods", "-n", namespace, "-l", "inferstack.io/deployment=chat")
    assert len(after) == 2 and not {pod["metadata"]["uid"] for pod in after} & before

    cluster.kubectl("delete", "pod", "chat-0-1", "-n", namespace, "--wait=false")
    eventually(lambda: pool.status(chat)[0].restarts)
