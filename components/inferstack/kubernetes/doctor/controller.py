"""Whether the cluster and the controller that runs the replicas are there, and new enough."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from inferstack.kubernetes.api import ClusterApi
from inferstack.kubernetes.api_error import ApiError
from inferstack.kubernetes.manifests.names import Manifest
from inferstack.operations import Check
from inferstack.spec.scalars import version_key

SAMPLE_NAME = "dry-run"
SAMPLE_CONTAINER = {"name": "doctor", "image": "doctor"}
_OLDEST_KUBERNETES = "1.27"


@dataclass(frozen=True)
class Controller:
    title: str
    install: str
    """The fix where it is missing."""
    deployment: str
    """Upstream's name for its Deployment, whose image states its version."""
    sample: Manifest
    """An object that its webhook accepts."""
    was_defaulted: Callable[[Manifest], bool]
    """Whether the webhook has been at work on `sample`."""
    if_rejected: str
    """The fix where the webhook rejects `sample`."""
    version_fix: Callable[[str], str | None]
    """The fix, if this installed version does not suit the stack."""


def cluster_check(api: ClusterApi) -> Check:
    version = api.request("GET", "/version")["gitVersion"]
    recent = version_key(version) >= version_key(_OLDEST_KUBERNETES)
    fix = "" if recent else f"Upgrade to {_OLDEST_KUBERNETES} or newer."
    return Check("Kubernetes", recent, f"{version} at {api.server}", fix)


def controller_checks(api: ClusterApi, controller: Controller) -> Iterator[Check]:
    """A dry run goes through the controller's webhook, so it shows a live controller and not only its CRD."""
    subject, sample = f"{controller.title} controller", controller.sample
    if not api.serves(sample["apiVersion"], sample["kind"]):
        yield Check(subject, False, f"the cluster has no {sample['kind']} CRD", controller.install)
        return
    try:
        live = controller.was_defaulted(dry_run(api, sample))
    except ApiError as error:
        if "failed calling webhook" in str(error):
            yield Check(
                subject, False, str(error), f"See why the pods of {controller.deployment} are not ready."
            )
        elif "admission webhook" in str(error):
            yield Check(subject, False, str(error), controller.if_rejected)
        else:
            raise
    else:
        found = "its webhook answers" if live else "its CRD is there, but no webhook is registered"
        yield Check(subject, live, found, "" if live else controller.install)
    if version := _installed_version(api, controller.deployment):
        fix = controller.version_fix(version)
        yield Check(f"{controller.title} version", not fix, version, fix or "")


def dry_run(api: ClusterApi, sample: Manifest) -> Manifest:
    path, query = api.path(sample["apiVersion"], sample["kind"]), {"dryRun": "All"}
    try:
        return api.request("POST", path, sample, query)
    except ApiError as error:
        if error.status != 404:
            raise
    # Before the first `up` the namespace may not exist.
    return api.request(
        "POST", path.replace(f"/namespaces/{api.namespace}/", "/namespaces/default/"), sample, query
    )


def _installed_version(api: ClusterApi, deployment: str) -> str | None:
    """None where we may not look, or the image has no version in its tag."""
    try:
        found = api.request(
            "GET", "/apis/apps/v1/deployments", query={"fieldSelector": f"metadata.name={deployment}"}
        )
    except ApiError as error:
        if error.status != 403:
            raise
        return None
    images = (
        container["image"]
        for item in found["items"]
        for container in item["spec"]["template"]["spec"]["containers"]
        if container["name"] == "manager"
    )
    return next((tag[1] for image in images if (tag := re.search(r":v?(0\.\d+\.\d+)", image))), None)
