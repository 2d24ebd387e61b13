"""Tells one cluster from another, whatever the kubeconfig calls them."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

from inferstack.errors import Failure
from inferstack.kubernetes.api_error import ApiError

if TYPE_CHECKING:
    from inferstack.kubernetes.api import ClusterApi

ACCEPT_VARIABLE = "INFERSTACK_ACCEPT_CLUSTER"


def cluster_marks(api: "ClusterApi") -> dict[str, str]:
    """The UIDs of kube-system and of our namespace, as far as the user may read them, and the address."""
    marks = {"server": api.server}
    for namespace in ("kube-system", api.namespace):
        try:
            found = api.get("v1", "Namespace", namespace)
        except ApiError as error:
            if error.status != 403:
                raise
            found = None
        if found:
            marks[f"namespace/{namespace}"] = found["metadata"]["uid"]
    return marks


def require_same_cluster(remembered: Mapping[str, str], found: Mapping[str, str]) -> None:
    # The best mark that both have decides. An address may be reused, and one cluster may have several.
    shared = sorted(remembered.keys() & found.keys(), key=lambda key: (key != "namespace/kube-system", key))
    mark = shared[0]
    if found[mark] in (remembered[mark], os.environ.get(ACCEPT_VARIABLE)):
        return
    raise Failure(
        f"The kubeconfig points at another cluster. This stack lives in the one at {remembered['server']} "
        f"({mark} {remembered[mark]}), and this is {found['server']} ({found[mark]}). Nothing was changed.\n"
        "  Point KUBECONFIG, or the target's context, at the right one. If it was rebuilt as this one, "
        f"run `{ACCEPT_VARIABLE}={found[mark]} pulumi up --refresh`."
    )
