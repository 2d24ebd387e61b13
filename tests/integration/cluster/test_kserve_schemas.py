"""What we render for each KServe release, in a server-side dry run."""

import pytest

from inferstack.checks.planning import plan_file
from inferstack.cli.render import stack_objects
from tests.testbed.cluster.kubectl import KubectlError
from tests.testbed.needs import ROOT, shared_data
from tests.testbed.waiting import eventually
from tests.unit.kserve.stacks import ONE_NODE, pair

pytestmark = pytest.mark.thorough

OPENSHIFT_AI = {"openshift": True, "route": True, "nodes": 4, "imagePullSecrets": ["registry"]}
RAY = {"launcher": "ray", "image": "example.com/vllm-with-ray:0.35.0"}


def objects_for(version, **deployment):
    return pair({"kserveVersion": version, "namespace": "default", **OPENSHIFT_AI}, **deployment)


@pytest.mark.parametrize(
    ("crds", "cases"),
    [
        ("kserve-v0.15.0", [("0.14.1", ONE_NODE), ("0.15.0", {}), ("0.15.0", RAY)]),
        ("kserve-v0.20.0", [("0.16.0", {}), ("0.19.0", RAY), ("0.20.0", ONE_NODE), ("0.21.0", {})]),
    ],
)
def test_other_releases_crds_accept_every_field(bare_cluster, crds, cases):
    kubectl, folder = bare_cluster.kubectl, shared_data("crds", crds)
    kubectl.install_crds(folder)
    try:
        objects = [each for version, deployment in cases for each in objects_for(version, **deployment)]
        # Discovery follows a new CRD a moment later.
        eventually(lambda: kubectl.apply(objects, "--dry-run=server"), 120)
        objects[-1]["spec"]["predictor"]["workerCount"] = 1
        with pytest.raises(KubectlError, match="workerCount"):
            kubectl.apply(objects[-1:], "--dry-run=server")
    finally:
        kubectl("delete", f"--filename={folder}")


def test_the_real_webhooks_accept_the_openshift_example(cluster, namespace):
    objects = stack_objects(plan_file(ROOT / "Pulumi.openshift.yaml"), ROOT)
    moved = [
        {**each, "metadata": {**each["metadata"], "namespace": namespace}}
        for each in objects
        if each["kind"] not in ("Namespace", "Secret")
    ]
    assert "inferenceservice.serving.kserve.io/llama-0" in cluster.kubectl.apply(moved, "--dry-run=server")


def test_the_real_webhook_rejects_another_releases_autoscaler_class(cluster):
    with pytest.raises(KubectlError, match="autoscaler"):
        cluster.kubectl.apply(objects_for("0.15.0"), "--dry-run=server")
