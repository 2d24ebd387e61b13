"""Storage classes, and a provisioner that gives each claim a folder on the node."""

import time

import requests
import yaml

from tests.testbed.cluster.layout import LATE_STORAGE_CLASS, STORAGE_CLASS

_PROVISIONER = "testbed.local/folder"


def storage_classes():
    def storage_class(name, binding, default):
        annotations = {"storageclass.kubernetes.io/is-default-class": default}
        return {
            "apiVersion": "storage.k8s.io/v1",
            "kind": "StorageClass",
            "metadata": {"name": name, "annotations": annotations},
            "provisioner": _PROVISIONER,
            "volumeBindingMode": binding,
            "allowVolumeExpansion": True,
        }

    return [
        storage_class(STORAGE_CLASS, "Immediate", "true"),
        storage_class(LATE_STORAGE_CLASS, "WaitForFirstConsumer", "false"),
    ]


def provision_forever(layout):
    config = yaml.safe_load(layout.inner_kubeconfig.read_text())
    api = f"{config['clusters'][0]['cluster']['server']}/api/v1"
    session = requests.Session()
    session.trust_env = False
    session.verify = str(layout.certificates / "ca.crt")
    session.headers["Authorization"] = f"Bearer {config['users'][0]['user']['token']}"
    while True:
        try:
            for claim in session.get(f"{api}/persistentvolumeclaims", timeout=60).json().get("items", []):
                if _awaits_us(claim):  # a repeat is answered with 409, which is fine
                    session.post(f"{api}/persistentvolumes", json=volume_for(layout, claim), timeout=60)
        except requests.RequestException as error:
            print(f"provisioner: {error}", flush=True)
        time.sleep(1)


def _awaits_us(claim):
    asked = claim["metadata"].get("annotations", {}).get("volume.kubernetes.io/storage-provisioner")
    return asked == _PROVISIONER and not claim["spec"].get("volumeName")


def volume_for(layout, claim):
    metadata, spec = claim["metadata"], claim["spec"]
    name = f"pvc-{metadata['uid']}"
    folder = layout.volumes / name
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o777)  # the kubelet applies no fsGroup to a hostPath, as with NFS
    return {
        "metadata": {"name": name},
        "spec": {
            "storageClassName": spec["storageClassName"],
            "accessModes": spec["accessModes"],
            "capacity": spec["resources"]["requests"],
            "claimRef": {key: metadata[key] for key in ("namespace", "name", "uid")},
            "hostPath": {"path": str(folder)},
        },
    }
