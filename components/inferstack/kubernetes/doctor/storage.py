"""Whether the claims that hold the weights exist or can be made."""

from collections.abc import Iterator

from inferstack.kubernetes.api import ClusterApi
from inferstack.kubernetes.manifests.cache import spans_nodes
from inferstack.kubernetes.manifests.footprint import Footprint
from inferstack.operations import Check

_DEFAULT = "storageclass.kubernetes.io/is-default-class"
# Block devices and local folders, which cannot give a ReadWriteMany file system.
_ONE_NODE_PROVISIONERS = {
    "cinder.csi.openstack.org",
    "disk.csi.azure.com",
    "ebs.csi.aws.com",
    "kubernetes.io/aws-ebs",
    "kubernetes.io/gce-pd",
    "openshift-storage.rbd.csi.ceph.com",
    "rancher.io/local-path",
    "rbd.csi.ceph.com",
    "topolvm.io",
}


def storage_checks(api: ClusterApi, footprint: Footprint) -> Iterator[Check]:
    if footprint.downloads:
        if footprint.target.cache.existing_claim or api.get(
            "v1", "PersistentVolumeClaim", footprint.claim_name
        ):
            yield _claim(api, footprint.claim_name, shared=spans_nodes(footprint.downloads))
        else:
            yield _storage_class(api, footprint)
    for plan in footprint.deployments:
        if plan.model.kind == "pvc":
            yield _claim(api, str(footprint.weights(plan).claim), shared=spans_nodes([plan]))


def _claim(api: ClusterApi, name: str, *, shared: bool) -> Check:
    subject, claim = f"claim {name}", api.get("v1", "PersistentVolumeClaim", name)
    if not claim:
        return Check(
            subject, False, f"it is not in namespace {api.namespace}", "Create it, or correct its name."
        )
    modes, size = claim["spec"]["accessModes"], claim["spec"]["resources"]["requests"]["storage"]
    found = f"{size}, {' and '.join(modes)}, {claim['status']['phase']}"
    if shared and not {"ReadWriteMany", "ReadOnlyMany"} & set(modes):
        return Check(subject, False, found, "Pods on several nodes mount it. Use a ReadWriteMany claim.")
    if claim["status"]["phase"] != "Bound" and not _binds_late(api, claim["spec"].get("storageClassName")):
        return Check(subject, False, found, f"See why: kubectl describe pvc {name} -n {api.namespace}")
    return Check(subject, True, found)


def _binds_late(api: ClusterApi, name: str | None) -> bool:
    found = api.get("storage.k8s.io/v1", "StorageClass", name) if name else None
    return bool(found and found.get("volumeBindingMode") == "WaitForFirstConsumer")


def _storage_class(api: ClusterApi, footprint: Footprint) -> Check:
    classes = {each["metadata"]["name"]: each for each in api.list("storage.k8s.io/v1", "StorageClass")}
    defaults = [
        n for n, each in classes.items() if each["metadata"].get("annotations", {}).get(_DEFAULT) == "true"
    ]
    name = footprint.target.storage_class or next(iter(defaults), None)
    mode = footprint.target.cache.access_mode
    known = ", ".join(classes) or "none"
    fix = f"Set targets.{footprint.name}.storageClass to one that gives {mode}. The cluster has: {known}."
    if name not in classes:
        return Check("storage class", False, f"{name} does not exist" if name else "there is no default", fix)
    provisioner = classes[name]["provisioner"]
    if mode == "ReadWriteMany" and provisioner in _ONE_NODE_PROVISIONERS:
        return Check("storage class", False, f"{name} is {provisioner}, which serves one node at a time", fix)
    return Check("storage class", True, f"{name} ({provisioner})")
