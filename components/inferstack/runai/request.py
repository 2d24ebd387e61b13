"""The specs that we submit, as pure functions of the plan."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from inferstack.engines import launch
from inferstack.engines.vllm import vllm_launch
from inferstack.engines.weights import download_arguments, download_script, weights_folder
from inferstack.kubernetes.manifests.cache import download_settings
from inferstack.kubernetes.manifests.sizing import pod_size
from inferstack.kubernetes.manifests.variables import literal
from inferstack.plan.downloads import download_bytes
from inferstack.plan.values import DeploymentPlan
from inferstack.runai.values import Json
from inferstack.spec.runai import RunaiTarget

_HOME = "/home/inferstack"
_SCRIPT = "INFERSTACK_SCRIPT"
_CLAIM_MOUNT = "/mnt/model"
_PLAIN_WORD = re.compile(r"[A-Za-z0-9_@%+=:,./-]+")
_DOWNLOAD_RETRIES = 2
_SLOW_DOWNLOAD_BYTES_PER_SECOND = 20 * 10**6


def download_name(plan: DeploymentPlan) -> str:
    return f"{plan.identity}-weights"


def download_seconds(plan: DeploymentPlan) -> int:
    fetching = download_bytes([plan]) // _SLOW_DOWNLOAD_BYTES_PER_SECOND
    return plan.target_as(RunaiTarget).download_timeout_seconds or 3600 + -(-fetching // 3600) * 3600


def uses_data_source(plan: DeploymentPlan) -> bool:
    """A Hub model is fetched into it, and a folder under its path is read from it."""
    inside = f"{plan.model.location}/".startswith(f"{plan.target_as(RunaiTarget).data_source.path}/")
    return plan.model.kind == "hub" or (plan.model.kind == "folder" and inside)


def locks_memory(plan: DeploymentPlan) -> bool:
    """RDMA pins the memory that it sends from."""
    target = plan.target_as(RunaiTarget)
    wanted = plan.defaults.lock_memory if target.lock_memory is None else target.lock_memory
    return wanted and bool(target.extended_resources) and plan.topology.nodes > 1


def model_path(plan: DeploymentPlan) -> str:
    if plan.model.kind == "hub":
        return weights_folder(plan.model, plan.target_as(RunaiTarget).data_source.path)
    if plan.model.kind == "pvc":
        return f"{_CLAIM_MOUNT}/{plan.model.location.partition('/')[2]}".rstrip("/")
    return plan.model.location


def serving_port(target: RunaiTarget) -> Json:
    """Run:ai's own default is `public`, so the type is always given."""
    lists = {"authorizedUsers": target.authorized_users, "authorizedGroups": target.authorized_groups}
    return {
        "port": launch.API_PORT,
        "protocol": "http",
        "authorizationType": target.authorization_type,
        "exposeExternally": target.expose_externally,
        **{key: list(names) for key, names in lists.items() if names},
    }


def inference_spec(plan: DeploymentPlan) -> Json:
    """The `spec` of a distributed inference, but for what `with_assets` adds."""
    target, topology = plan.target_as(RunaiTarget), plan.topology
    spec = {
        **_scheduling(target),
        "replicas": topology.replicas,
        "workers": topology.nodes - 1,
        # The leader is ready only once its workers have joined, so they must not wait for that.
        "startupPolicy": "LeaderCreated",
        "restartPolicy": "RecreateGroupOnPodRestart",
        "servingPort": serving_port(target),
        "leader": _engine_pod(plan, rank="0"),
    }
    if topology.nodes > 1:
        spec["worker"] = _engine_pod(plan, rank="$(LWS_WORKER_INDEX)")
    return spec


def download_spec(plan: DeploymentPlan, stack: str) -> Json:
    """The `spec` of the training workload that fetches the weights, but for what `with_assets` adds."""
    target = plan.target_as(RunaiTarget)
    cache = target.data_source.path
    # Projects may share a data source, and within one the name is this deployment's alone.
    holder = f"{stack}/{plan.identity}@{target.project or ''}"
    arguments = download_arguments(plan, cache, holder)
    pod = _pod(plan, download_script(), arguments, download_settings(plan))
    return {
        **pod,
        **_scheduling(target),
        "preemptibility": "preemptible",  # it needs no quota, and carries on where it stopped
        "restartPolicy": "Never",
        "backoffLimit": _DOWNLOAD_RETRIES,
        "compute": {"gpuDevicesRequest": 0, "cpuCoreRequest": 2, "cpuMemoryRequest": "4Gi"},
    }


def with_assets(spec: Json, claims: Mapping[str, str], secrets: Mapping[str, str]) -> Json:
    """Add what only Run:ai can name: claims by mount path, and Secrets by the variable that they hold."""

    def completed(pod: Json, read_only: bool) -> Json:
        mounts = [_claim("weights", name, path, read_only) for path, name in claims.items()]
        variables = [{"name": key, "secret": {"name": name, "key": key}} for key, name in secrets.items()]
        return {
            **pod,
            "storage": {**pod["storage"], "pvc": [*pod["storage"].get("pvc", ()), *mounts]},
            "environmentVariables": [*pod["environmentVariables"], *variables],
        }

    if "leader" not in spec:
        return completed(spec, read_only=False)
    return {**spec, **{role: completed(spec[role], True) for role in ("leader", "worker") if role in spec}}


def without_script(spec: Any) -> Any:
    """What a running workload must match. It keeps its script, so that a newer one restarts nothing."""
    if isinstance(spec, list):
        return [without_script(item) for item in spec]
    if isinstance(spec, dict) and spec.get("name") != _SCRIPT:
        return {key: without_script(value) for key, value in spec.items()}
    return _SCRIPT if isinstance(spec, dict) else spec


def without_card_check(spec: Json) -> Json:
    def unchecked(pod: Json) -> Json:
        kept = [each for each in pod["environmentVariables"] if each["name"] != launch.CARD]
        return {**pod, "environmentVariables": kept}

    return {**spec, **{role: unchecked(spec[role]) for role in ("leader", "worker") if role in spec}}


def _scheduling(target: RunaiTarget) -> Json:
    pools = {"nodePools": list(target.node_pools)} if target.node_pools else {}
    return {**pools, "preemptibility": "preemptible" if target.preemptible else "non-preemptible"}


def _engine_pod(plan: DeploymentPlan, rank: str) -> Json:
    start = vllm_launch(plan, model_path(plan))
    pod = _pod(plan, launch.rank_script(), start.argv, start.env)
    pod["environmentVariables"] += [
        {"name": launch.RANK, "value": rank},
        {"name": launch.LEADER, "value": "$(LWS_LEADER_ADDRESS)"},
        {"name": launch.ADDRESS, "podFieldRef": {"path": "status.podIP"}},
    ]
    if plan.model.kind == "pvc":
        pod["storage"]["pvc"] = [_claim("model", plan.model.location.partition("/")[0], _CLAIM_MOUNT, True)]
    if locks_memory(plan):
        pod["security"]["capabilities"] = ["IPC_LOCK"]
    check = {"httpGet": {"path": launch.READY_PATH, "port": launch.HEALTH_PORT, "scheme": "HTTP"}}
    readiness = {"handler": check, "periodSeconds": 5, "timeoutSeconds": 5, "failureThreshold": 2}
    return {**pod, "compute": _compute(plan), "probes": {"readiness": readiness}}


def _compute(plan: DeploymentPlan) -> Json:
    size, given = pod_size(plan), plan.spec.resources
    compute: Json = {
        "gpuDevicesRequest": plan.topology.gpus_per_node,
        "cpuCoreRequest": size.cpus,
        "cpuCoreLimit": given.cpu_limit,
        "cpuMemoryRequest": size.memory,
        "cpuMemoryLimit": given.memory_limit,
        "largeShmRequest": True,
    }
    devices = plan.target_as(RunaiTarget).extended_resources
    if devices and plan.topology.nodes > 1:
        compute["extendedResources"] = [{"resource": k, "quantity": str(v)} for k, v in devices.items()]
    return {key: value for key, value in compute.items() if value is not None}


def _pod(plan: DeploymentPlan, script: str, arguments: Sequence[str], env: Mapping[str, str]) -> Json:
    """`command` and `args` are single strings, split by rules that Run:ai does not publish.

    So they hold only words that no rule can split. Anything else travels in a variable, and the
    kubelet puts it in place of `$(NAME)` afterwards.
    """
    target = plan.target_as(RunaiTarget)
    carried = {_SCRIPT: script}
    words = [f"$({_SCRIPT})"]
    for word in arguments:
        if not _PLAIN_WORD.fullmatch(word):
            name = f"INFERSTACK_ARGUMENT_{len(carried)}"
            carried[name], word = word, f"$({name})"
        words.append(word)
    # The image has no account for this UID, so libraries need to be told a home and a name.
    variables = {"HOME": _HOME, "USER": "inferstack", **env, **carried}
    ids = {"runAsUid": target.run_as_uid, "runAsGid": target.run_as_gid}
    security: Json = {key: value for key, value in ids.items() if value is not None}
    if security:
        security["uidGidSource"] = "custom"
    pod = {
        "image": plan.image,
        "command": "python3",
        "args": " ".join(["-u", "-c", *words]),
        "workingDir": _HOME,
        "environmentVariables": [{"name": k, "value": literal(v)} for k, v in variables.items()],
        "security": {
            **security,
            "runAsNonRoot": target.run_as_uid != 0,
            "seccompProfileType": "RuntimeDefault",
        },
        "storage": {"emptyDirVolume": [{"name": "home", "path": _HOME}]},
    }
    if target.image_pull_secrets:
        pod["imagePullSecrets"] = [
            {"name": name, "userCredential": False} for name in target.image_pull_secrets
        ]
    return pod


def _claim(name: str, claim: str, path: str, read_only: bool) -> Json:
    return {"name": name, "existingPvc": True, "claimName": claim, "path": path, "readOnly": read_only}
