"""All of `doctor`'s checks of one target, in order."""

from collections.abc import Iterable, Iterator, Sequence

from inferstack.errors import Failure
from inferstack.kubernetes.api import ClusterApi
from inferstack.kubernetes.api_error import ApiError
from inferstack.kubernetes.doctor.access import api_checks, permission_checks, secret_checks
from inferstack.kubernetes.doctor.capacity import capacity_checks
from inferstack.kubernetes.doctor.controller import Controller, cluster_check, controller_checks
from inferstack.kubernetes.doctor.pods import admission_checks, wait_checks
from inferstack.kubernetes.doctor.storage import storage_checks
from inferstack.kubernetes.manifests.footprint import Footprint
from inferstack.kubernetes.manifests.names import Manifest
from inferstack.kubernetes.rules import token_problems
from inferstack.operations import Check


def examine(
    footprint: Footprint,
    controller: Controller,
    objects: Sequence[Manifest],
    *,
    has_token: bool,
) -> Iterator[Check]:
    """`objects` are all that the target would make."""
    if footprint.stores_token and not has_token:
        for problem in token_problems(footprint.downloads):
            yield Check("Hugging Face token", False, problem.message, problem.fix)
    try:
        api = ClusterApi(footprint.namespace, footprint.target.context)
        yield cluster_check(api)
    except Failure as error:
        yield Check(
            "Kubernetes",
            False,
            str(error),
            f"Check KUBECONFIG, your login and targets.{footprint.name}.context.",
        )
        return
    if footprint.deployments:
        yield from _as_far_as_allowed(f"{controller.title} controller", controller_checks(api, controller))
    yield from _as_far_as_allowed("APIs", api_checks(api, footprint))
    yield from permission_checks(api, objects)
    yield from _as_far_as_allowed("storage", storage_checks(api, footprint))
    yield from _as_far_as_allowed("Secrets", secret_checks(api, footprint))
    yield from _as_far_as_allowed("nodes", capacity_checks(api, footprint))
    yield from _as_far_as_allowed("pods", admission_checks(api, footprint, objects))
    yield from _as_far_as_allowed("waiting pods", wait_checks(api, footprint))


def _as_far_as_allowed(subject: str, checks: Iterable[Check]) -> Iterator[Check]:
    """A tenant may deploy without the right to see nodes or storage classes, so that is no failure."""
    try:
        yield from checks
    except ApiError as error:
        if error.status == 403:
            yield Check(subject, True, f"not checked: {error}")
        else:
            yield Check(subject, False, str(error), "Put that right, then ask again.")
