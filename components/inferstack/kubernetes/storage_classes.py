"""Which storage classes can give a volume that several nodes mount. Pure."""

from collections.abc import Sequence

from inferstack.kubernetes.manifests.names import Manifest

_DEFAULT = "storageclass.kubernetes.io/is-default-class"
_ONE_NODE = {
    "cinder.csi.openstack.org", "disk.csi.azure.com", "ebs.csi.aws.com", "ebs.csi.eks.amazonaws.com",
    "kubernetes.io/aws-ebs", "kubernetes.io/azure-disk", "kubernetes.io/gce-pd", "pd.csi.storage.gke.io",
    "openshift-storage.rbd.csi.ceph.com", "rbd.csi.ceph.com", "topolvm.io", "dobs.csi.digitalocean.com",
    "blockvolume.csi.oraclecloud.com", "csi.hetzner.cloud", "rancher.io/local-path",
}  # fmt: skip
_SHARED = {
    "filestore.csi.storage.gke.io", "lustre.csi.storage.gke.io", "efs.csi.aws.com", "fsx.csi.aws.com",
    "fsx.openzfs.csi.aws.com", "file.csi.azure.com", "kubernetes.io/azure-file", "azurelustre.csi.azure.com",
    "nfs.csi.k8s.io", "cephfs.csi.ceph.com", "openshift-storage.cephfs.csi.ceph.com", "driver.longhorn.io",
}  # fmt: skip


def shares(storage_class: Manifest) -> bool | None:
    """None for a provisioner that is not known here."""
    provisioner = storage_class["provisioner"]
    return True if provisioner in _SHARED else False if provisioner in _ONE_NODE else None


def chosen_class(classes: Sequence[Manifest], wanted: str | None) -> Manifest | None:
    """Of several defaults, Kubernetes takes the newest."""
    if wanted:
        return next((it for it in classes if it["metadata"]["name"] == wanted), None)
    defaults = (it for it in classes if it["metadata"].get("annotations", {}).get(_DEFAULT) == "true")
    return max(defaults, key=lambda it: it["metadata"].get("creationTimestamp", ""), default=None)


def class_fault(classes: Sequence[Manifest], wanted: str | None, access_mode: str) -> str | None:
    """Why no such claim can ever be provisioned."""
    chosen = chosen_class(classes, wanted)
    if not chosen:
        known = ", ".join(it["metadata"]["name"] for it in classes) or "none"
        lacked = f"storage class {wanted}" if wanted else "default storage class"
        return f"The cluster has no {lacked}. It has: {known}."
    if access_mode == "ReadWriteMany" and shares(chosen) is False:
        name = chosen["metadata"]["name"]
        return f"Storage class {name} is {chosen['provisioner']}, which serves one node at a time."
    return None


def other_storage(classes: Sequence[Manifest]) -> str:
    def named(verdict: bool | None) -> str:
        return " or ".join(it["metadata"]["name"] for it in classes if shares(it) is verdict)

    ways = [
        f"Set the target's storageClass to {named(True)}, which can be shared." * bool(named(True)),
        f"Whether {named(None)} can be shared is not known." * bool(named(None)),
        "With cache.mode: perPod, no shared volume is needed.",
    ]
    return " ".join(filter(None, ways))
