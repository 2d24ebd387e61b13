"""Whether the claims that hold the weights exist or can be made."""

from collections.abc import Iterator

from inferstack.kubernetes.api import ClusterApi
from inferstack.kubernetes.api_error import if_allowed
from inferstack.kubernetes.manifests.cache import spans_nodes
from inferstack.kubernetes.manifests.footprint import Footprint
from inferstack.kubernetes.storage_classes import chosen_class, class_fault, other_storage, shares
from inferstack.operations import Check


def storage_checks(api: ClusterApi, footprint: Footprint) -> Iterator[Check]:
    target = footprint.target
    if footprint.downloads and target.cache.mode == "perPod":
        yield from _storage_class(api, footprint, "ReadWriteOnce") if target.storage_class else ()
    elif footprint.downloads:
        own = api.get("v1", "PersistentVolumeClaim", footprint.claim_name)
        # `up` replaces a claim of ours that never bound.
        if target.cache.existing_claim or (own and own["status"]["phase"] != "Pending"):
            yield _claim(api, footprint.claim_name, shared=spans_nodes(footprint.downloads))
        else:
            yield from _storage_class(api, footprint, target.cache.access_mode)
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


def _storage_class(api: ClusterApi, footprint: Footprint, mode: str) -> Iterator[Check]:
    classes, wanted = api.list("storage.k8s.io/v1", "StorageClass"), footprint.target.storage_class
    chosen = chosen_class(classes, wanted)
    if fault := class_fault(classes, wanted, mode):
        yield Check("storage class", False, fault, other_storage(classes))
    elif chosen:
        found = f"{chosen['metadata']['name']} ({chosen['provisioner']})"
        unknown = mode == "ReadWriteMany" and shares(chosen) is None
        yield Check("storage class", True, f"not checked: {found} may not offer {mode}" if unknown else found)
        driver = if_allowed(
            api.get, "storage.k8s.io/v1", "CSIDriver", chosen["provisioner"].replace("/", "-")
        )
        # An EFS access point gives its folder to whoever mounts it.
        own_folder = chosen.get("parameters", {}).get("provisioningMode") == "efs-ap"
        if (
            mode == "ReadWriteMany"
            and driver
            and driver["spec"].get("fsGroupPolicy") != "File"
            and not own_folder
        ):
            policy = driver["spec"].get("fsGroupPolicy")
            doubt = (
                f"not checked: with fsGroupPolicy {policy}, the volume itself must let the pods' user write"
            )
            yield Check("storage rights", True, doubt)
