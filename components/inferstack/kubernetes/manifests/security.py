"""Who pods run as, and the namespace that holds them to it."""

from collections.abc import Sequence
from dataclasses import dataclass

from inferstack.kubernetes.manifests.names import Leaf, Manifest, Scope, present
from inferstack.spec.kubernetes import KubernetesTarget, Security

POD_SECURITY = "pod-security.kubernetes.io/enforce"
HOME = "/home/inferstack"
HOME_VOLUME: Manifest = {"name": "home", "emptyDir": {}}
HOME_MOUNT: Manifest = {"name": "home", "mountPath": HOME}
# PyTorch looks the user up, and an assigned UID has no passwd entry. Every cache lies under HOME.
HOME_ENV = {"HOME": HOME, "USER": "inferstack", "XDG_CACHE_HOME": f"{HOME}/.cache", "HF_HOME": f"{HOME}/hub"}

_DEFAULT_UID = 1000
_FIXED_UID_SCC = "nonroot-v2"


@dataclass(frozen=True)
class PodIdentity:
    service_account: Leaf
    settings: Security = Security()  # noqa: RUF009 - frozen
    openshift: bool = False
    image_pull_secrets: Sequence[Leaf] = ()

    @property
    def needs_scc_binding(self) -> bool:
        return self.openshift and self.settings.run_as_user is not None

    def pod_fields(self, *, owns_volumes: bool = True) -> Manifest:
        """What every pod's spec starts from. The kubelet changes the group of an owned volume's files."""
        user = self.settings.run_as_user or (None if self.openshift else _DEFAULT_UID)
        group = user if self.settings.run_as_group is None else self.settings.run_as_group
        return present(
            serviceAccountName=self.service_account,
            automountServiceAccountToken=False,
            # Anyone's Service named vllm would otherwise set VLLM_PORT to an address.
            enableServiceLinks=False,
            imagePullSecrets=[{"name": name} for name in self.image_pull_secrets],
            securityContext=present(
                runAsNonRoot=True,
                runAsUser=user,
                runAsGroup=group,
                fsGroup=group if user and owns_volumes else None,
                supplementalGroups=list(self.settings.supplemental_groups),
                fsGroupChangePolicy="OnRootMismatch",
                seccompProfile={"type": "RuntimeDefault"},
            ),
        )


def container_security(*, lock_memory: bool = False) -> Manifest:
    capabilities = present(drop=["ALL"], add=["IPC_LOCK"] if lock_memory else None)
    return {"allowPrivilegeEscalation": False, "capabilities": capabilities}


def account_objects(scope: Scope, name: str, identity: PodIdentity) -> list[Manifest]:
    marks = identity.settings.service_account_annotations
    objects = [
        scope.object("v1", "ServiceAccount", name, annotations=marks, automountServiceAccountToken=False)
    ]
    if identity.needs_scc_binding:
        rbac = "rbac.authorization.k8s.io"
        role = {"apiGroup": rbac, "kind": "ClusterRole", "name": f"system:openshift:scc:{_FIXED_UID_SCC}"}
        subject = {"kind": "ServiceAccount", "name": name, "namespace": scope.namespace}
        objects.append(scope.object(f"{rbac}/v1", "RoleBinding", name, roleRef=role, subjects=[subject]))
    return objects


def namespace_object(scope: Scope, targets: Sequence[KubernetesTarget]) -> Manifest:
    """`targets` are all that share the namespace. It enforces the loosest level that any of them needs."""
    levels = {
        target.security.pod_security
        or ("privileged" if target.rdma and target.rdma.lock_memory else "restricted")
        for target in targets
    }
    level = next(level for level in ("privileged", "baseline", "restricted") if level in levels)
    metadata = {"name": scope.namespace, "labels": {**scope.labels, POD_SECURITY: level}}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}
