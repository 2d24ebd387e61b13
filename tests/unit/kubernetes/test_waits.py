"""The real watch, on a clock of the test's own, with the events that autoscalers and provisioners emit."""

import math
from types import SimpleNamespace

import pytest

from inferstack.errors import Failure
from inferstack.kubernetes.api_error import ApiError
from inferstack.kubernetes.manifests.names import COMPONENT
from inferstack.kubernetes.watch import pods as watch
from inferstack.kubernetes.watch.diagnosis import Crash
from inferstack.kubernetes.watch.download import DownloadWatch

MINUTE = 60
NO_GPU = "Unschedulable: 0/3 nodes are available: 3 Insufficient nvidia.com/gpu."
UNBOUND = "Unschedulable: pod has unbound immediate PersistentVolumeClaims"
BINDING = 'SchedulerError: running PreBind plugin "VolumeBinding": binding volumes: context deadline exceeded'
SCALE_UP = "TriggeredScaleUp: pod triggered scale-up: [{gpu-pool 0->1 (max: 2)}]"
NOMINATED = "Nominated: Pod should schedule on: nodeclaim/gpu-x7k2p"
ASKED = "ExternalProvisioning: Waiting for a volume to be created by the external provisioner"
MAKING = "Provisioning: External provisioner is provisioning volume for claim"
FAILED = 'ProvisioningFailed: failed to provision volume with StorageClass "a": rpc error: code = '
BROKEN_PULL = "ErrImagePull: failed to pull and unpack image: failed to copy: read: connection reset by peer"
CLASSES = [
    {"metadata": {"name": "standard-rwo"}, "provisioner": "pd.csi.storage.gke.io"},
    {"metadata": {"name": "premium-rwx"}, "provisioner": "filestore.csi.storage.gke.io"},
]


def said(words, **more):
    reason, _, message = words.partition(": ")
    return {"reason": reason, "message": message, **more}


def state(
    scheduler=None, container=None, events=(), claim=None, workload=None, node_claim=None, running=None
):
    """Of one pod, and of what is said around it. Events are given oldest first."""
    pod = {
        "metadata": {"name": "chat-0", "uid": "pod", "labels": {}},
        "spec": {"volumes": [{"name": "models", "persistentVolumeClaim": {"claimName": "models"}}]},
        "status": {"phase": "Pending"},
    }
    if scheduler:
        pod["status"]["conditions"] = [said(scheduler, type="PodScheduled", status="False")]
    if container or running:
        pod["spec"]["nodeName"] = "a"
        now = {"running": {}} if running else {"waiting": said(container)}
        pod["status"]["containerStatuses"] = [{"name": running or "vllm", "state": now, "started": False}]
    if workload:
        pod["spec"]["schedulingGates"] = [{"name": "kueue.x-k8s.io/admission"}]
        pod["metadata"]["annotations"] = {"kueue.x-k8s.io/prebuilt-workload-name": "w"}
    about = {"pod": events, "claim": claim or (), "gpu-x7k2p": node_claim or ()}
    return SimpleNamespace(
        pods=[pod],
        events=[
            said(words, involvedObject={"uid": uid, "name": uid}, lastTimestamp=f"2026-01-01T00:00:0{n}Z")
            for uid, each in about.items()
            for n, words in enumerate(each)
        ],
        PersistentVolumeClaim={
            "metadata": {"name": "models", "uid": "claim"},
            "status": {"phase": "Bound" if claim is None else "Pending"},
        },
        Workload={"metadata": {"name": "w"}, "status": {"conditions": [workload]}},
    )


def queued(message):
    return state(workload=said(f"Pending: {message}", type="QuotaReserved", status="False"))


class Scripted(watch.PodWatch):
    """Goes through `script`, pairs of seconds and a state, and is done at its end."""

    def __init__(self, script, monkeypatch, **settings):
        usual = {"name": "chat", "selector": {}, "timeoutSeconds": 3000, "schedulingSeconds": 600}
        super().__init__({**usual, "admissionSeconds": 3600, "downloadSeconds": 14400, **settings})
        self.script, self.now, self.api = script, 0, self
        clock = SimpleNamespace(monotonic=lambda: self.now, sleep=lambda _: self.follow_pods(None, None))
        monkeypatch.setattr(watch, "time", clock)

    @property
    def scene(self):
        end = 0
        return next((it for seconds, it in self.script if self.now < (end := end + seconds)), None)

    def awaited(self, pods):
        return self.scene and "its pod"

    def list(self, _, kind, labels=None):
        if isinstance(self.scene, Exception):
            raise self.scene
        scene = self.scene or state()
        return {"Pod": scene.pods, "Event": [*scene.events], "StorageClass": CLASSES}[kind]

    def get(self, _, kind, name):
        return getattr(self.scene, kind)

    def request(self, *_):
        raise ApiError("forbidden", 403)

    def follow_pods(self, *_):
        self.now += 5
        return ()

    def log(self, *_):
        return ""


HOPELESS = {
    "a disk for a shared claim": (
        state(BINDING, claim=[ASKED, MAKING, f"{FAILED}InvalidArgument desc = x"]),
        "premium-rwx.*perPod",
    ),
    "no class": (
        state(
            UNBOUND,
            claim=[
                "FailedBinding: no persistent volumes available for this claim and no storage class is set"
            ],
        ),
        "storageClass",
    ),
    "no pool fits": (
        state(NO_GPU, events=["NotTriggerScaleUp: pod didn't trigger scale-up: 2 node(s) didn't match"]),
        "didn't match",
    ),
    "no quota": (state(NO_GPU, events=[SCALE_UP, "FailedScaleUp: GCE quota exceeded"]), "quota exceeded"),
    "back-off": (
        state(NO_GPU, events=[SCALE_UP, "NotTriggerScaleUp: 1 in backoff after failed scale-up"]),
        "GPU quota",
    ),
    "no NodePool": (
        state(NO_GPU, events=["FailedScheduling: Failed to schedule pod, incompatible with nodepool"]),
        "nodepool",
    ),
    "a short name": (state(container="ImageInspectError: short name mode is enforcing"), "docker.io"),
    "no signature": (state(container="SignatureValidationFailed: rejected"), "policy"),
    "no such tag": (
        state(container="ImagePullBackOff: Back-off", events=["Failed: Failed to pull image: not found"]),
        "imagePullSecrets",
    ),
    "no disk": (state(container="ErrImagePull: write /var/lib/x: no space left on device"), "larger disks"),
    "no Secret": (state(container='CreateContainerConfigError: secret "a" not found'), 'secret "a"'),
    "no LocalQueue": (queued("LocalQueue a doesn't exist"), "Create the LocalQueue"),
    "too large": (
        queued("insufficient quota for nvidia.com/gpu in flavor a, request > maximum capacity (16 > 8)"),
        "never admit",
    ),
    "evicted": (
        state(
            workload=said(
                "PodsReadyTimeout: Exceeded", lastTransitionTime="9999", type="Evicted", status="True"
            )
        ),
        "waitForPodsReady",
    ),
}


@pytest.mark.parametrize(("scene", "words"), HOPELESS.values(), ids=HOPELESS)
def test_a_hopeless_wait_ends_within_two_minutes_with_its_cause(scene, words, monkeypatch):
    with pytest.raises(Failure, match=f"(?s){words}"):
        Scripted([(115, scene)], monkeypatch).wait()


PULLING = state(container=BROKEN_PULL, events=["Failed: Failed to pull image", "Pulling: Pulling image"])
NO_DRIVER = "FailedMount: driver name efs.csi.aws.com not found in the list of registered CSI drivers"
HEALTHY = {
    "a pool from zero": [(2 * MINUTE, state(NO_GPU)), (18 * MINUTE, state(NO_GPU, events=[SCALE_UP]))],
    "Karpenter": [
        (15 * MINUTE, state(NO_GPU, events=[NOMINATED, "FailedScheduling: 0/3 nodes are available"]))
    ],
    "drivers being installed": [
        (8 * MINUTE, state(NO_GPU, events=[SCALE_UP, "NotTriggerScaleUp: 1 max node group size reached"]))
    ],
    "a second zone": [
        (30, state(NO_GPU, events=[SCALE_UP, "FailedScaleUp: out of resources"])),
        (600, state(NO_GPU, events=["FailedScaleUp: a", SCALE_UP])),
    ],
    "a full pool, twice": [
        (15 * MINUTE, state(NO_GPU, events=[SCALE_UP, *["NotTriggerScaleUp: max node group size"] * 2]))
    ],
    "two autoscalers": [
        (15 * MINUTE, state(NO_GPU, events=[SCALE_UP, "FailedScheduling: Failed to schedule pod, no"]))
    ],
    "an old eviction": [
        (
            600,
            state(
                workload=said("PodsReadyTimeout: a", lastTransitionTime="2000", type="Evicted", status="True")
            ),
        )
    ],
    "a pull whose event has expired": [(3600, PULLING), (3600, state(container="ContainerCreating"))],
    "Filestore": [(17 * MINUTE, state(BINDING, claim=[MAKING, f"{FAILED}DeadlineExceeded", ASKED]))],
    "FSx": [
        (17 * MINUTE, state(UNBOUND, claim=[MAKING, f"{FAILED}Internal desc = Filesystem is not ready"]))
    ],
    "progress after a failure": [(30 * MINUTE, state(UNBOUND, claim=[f"{FAILED}Internal", MAKING]))],
    "two broken pulls": [
        (20, state(container=BROKEN_PULL)),
        (600, PULLING),
        (40, state(container=BROKEN_PULL)),
        (3600, PULLING),
    ],
    "a storage driver that is starting": [
        (6 * MINUTE, state(container="ContainerCreating", events=[NO_DRIVER]))
    ],
    "quota": [
        (50 * MINUTE, queued("insufficient unused quota for nvidia.com/gpu in flavor a, 8 more needed"))
    ],
    "a download and a long load": [(7200, state(running="download")), (9000, state(running="vllm"))],
    "an upgrade of the control plane": [
        (5, state(NO_GPU)),
        (12 * MINUTE, ApiError("down")),
        (60, state(NO_GPU)),
    ],
}


@pytest.mark.parametrize("script", HEALTHY.values(), ids=HEALTHY)
def test_a_slow_healthy_wait_is_shown_and_not_cut_short(script, monkeypatch, capsys):
    Scripted(script, monkeypatch).wait()
    lines = capsys.readouterr().err.splitlines()
    assert 1 <= len(lines) <= 3 and all(" waits for " in line for line in lines)


LIMITED = {
    "a state that is not known": (
        state(container="SomethingNew: its own words"),
        "SomethingNew: its own words",
    ),
    "a gate": (state("SchedulingGated: blocked"), "SchedulingGated"),
    "no driver": (state(UNBOUND, claim=[ASKED]), "driver is installed"),
    "a node that never comes": (state(NO_GPU, events=[SCALE_UP]), "never became ready"),
    "no stock": (
        state(NO_GPU, events=[NOMINATED], node_claim=["InsufficientCapacityError: none"]),
        "no such machine",
    ),
    "no autoscaler": (state(NO_GPU), "Insufficient nvidia.com/gpu"),
}


@pytest.mark.parametrize(("scene", "words"), LIMITED.values(), ids=LIMITED)
def test_any_other_wait_is_shown_and_ends_within_half_an_hour(scene, words, monkeypatch, capsys):
    with pytest.raises(Failure, match=words):
        Scripted([(30 * MINUTE, scene)], monkeypatch).wait()
    assert "Pod chat-0 waits for" in capsys.readouterr().err


def test_a_pull_that_keeps_failing_ends_though_each_attempt_looks_healthy(monkeypatch):
    with pytest.raises(Failure, match="connection reset"):
        Scripted(
            [(60, state(container=BROKEN_PULL, events=["Failed: a"])), (30, PULLING)] * 12, monkeypatch
        ).wait()


def test_a_limit_of_the_users_own_outlasts_an_autoscalers_no(monkeypatch):
    Scripted([(3000, HOPELESS["back-off"][0])], monkeypatch, schedulingSeconds=3600).wait()


def test_a_group_that_runs_and_never_forms_is_no_slow_load(monkeypatch):
    scene = state(running="vllm")
    scene.pods[0]["status"]["phase"], scene.pods[0]["spec"]["containers"] = "Running", [{"name": "vllm"}]
    scene.pods[0]["metadata"]["labels"] = {COMPONENT: "leader"}
    monkeypatch.setattr(Scripted, "log", lambda *_: "inferstack: waiting for 1 worker(s)\n")
    with pytest.raises(Failure, match="cannot reach it"):
        Scripted([(15 * MINUTE, scene)], monkeypatch).wait()


def test_one_pods_scale_up_covers_its_group(monkeypatch):
    scene, other = state(NO_GPU, events=[SCALE_UP]), state(NO_GPU).pods[0]
    scene.pods.append(other | {"metadata": {"name": "chat-0-1", "uid": "other", "labels": {}}})
    Scripted([(15 * MINUTE, scene)], monkeypatch).wait()
    with pytest.raises(Failure, match="never became ready"):
        Scripted([(math.inf, scene)], monkeypatch).wait()


def test_a_download_fails_at_its_third_eviction():
    download = DownloadWatch({"name": "chat-download"})
    for n in range(3):
        download.fail_if_crashing(set())
        download.crashes[str(n)] = Crash(
            f"p{n}", "", str(n), "Evicted", last_words="low on ephemeral-storage"
        )
    with pytest.raises(Failure, match="evicted 3 times: low on ephemeral-storage"):
        download.fail_if_crashing(set())
