"""The rank script, mounted from a ConfigMap. Were it in the pod, a newer one would restart every replica."""

from inferstack.engines import launch
from inferstack.engines.weights import download_script
from inferstack.kubernetes.manifests.names import Manifest, Scope, engine_selector, object_name
from inferstack.plan.values import DeploymentPlan
from inferstack.spec.kubernetes import KubernetesTarget

_FOLDER, _FILE, _DOWNLOAD = "/opt/inferstack", "rank.py", "download.py"
DOWNLOAD_COMMAND = ("python3", "-u", f"{_FOLDER}/{_DOWNLOAD}")
SCRIPT_COMMAND = ("python3", "-u", f"{_FOLDER}/{_FILE}")
SCRIPT_MOUNT: Manifest = {"name": "rank-script", "mountPath": _FOLDER, "readOnly": True}


def script_map(scope: Scope, plan: DeploymentPlan) -> Manifest:
    labels = engine_selector(plan.identity)
    scripts = {_FILE: launch.rank_script()}
    if plan.fetched and plan.target_as(KubernetesTarget).cache.mode == "perPod":
        scripts[_DOWNLOAD] = download_script()
    return scope.object("v1", "ConfigMap", _name(plan), labels=labels, data=scripts)


def script_volume(plan: DeploymentPlan) -> Manifest:
    return {"name": SCRIPT_MOUNT["name"], "configMap": {"name": _name(plan)}}


def _name(plan: DeploymentPlan) -> str:
    return object_name(plan.identity, "script")
