"""Whether the cluster would take our pods, and why those that it has are waiting."""

from collections.abc import Iterator, Sequence

from inferstack.kubernetes.api import ClusterApi
from inferstack.kubernetes.api_error import ApiError
from inferstack.kubernetes.doctor.capacity import leader_pod
from inferstack.kubernetes.doctor.controller import SAMPLE_NAME, dry_run
from inferstack.kubernetes.manifests.footprint import Footprint
from inferstack.kubernetes.manifests.names import Manifest
from inferstack.kubernetes.watch.waits import advice_for, look_around, waits_of
from inferstack.operations import Check

_HOPELESS_SECONDS = 120


def admission_checks(api: ClusterApi, footprint: Footprint, objects: Sequence[Manifest]) -> Iterator[Check]:
    """A dry run of each real pod, as a Job, which every user of ours may make and admission rules read."""
    pods = {
        f"pods of {it['metadata']['name']}": it["spec"]["template"] for it in objects if it["kind"] == "Job"
    }
    pods |= {f"pods of {plan.name}": leader_pod(footprint, plan) for plan in footprint.deployments}
    for subject, pod in pods.items():
        template = {**pod, "spec": {**pod["spec"], "restartPolicy": "Never"}}
        job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": SAMPLE_NAME}}
        try:
            dry_run(api, {**job, "spec": {"template": template}})
        except ApiError as error:
            if error.status == 403 and "cannot create" in str(error):
                raise
            fix = "Meet that rule with the target's nodeSelector, or with podOverrides."
            yield Check(subject, False, str(error), fix)
        else:
            yield Check(subject, True, "a dry run is accepted")


def wait_checks(api: ClusterApi, footprint: Footprint) -> Iterator[Check]:
    pods = api.list("v1", "Pod", footprint.scope.labels)
    for wait in {it.cause: it for it in waits_of(pods, look_around(api, pods))}.values():
        hopeless = not isinstance(wait.cause.limit, str) and wait.cause.limit <= _HOPELESS_SECONDS
        yield Check("waiting pods", not hopeless, str(wait), advice_for(wait, api) * hopeless)
