import subprocess
import sys

import pytest

from inferstack.checks.planning import plan_file
from inferstack.checks.quotas import check_plan
from inferstack.errors import Refusal
from tests.testbed.needs import ROOT
from tests.unit.review.previews import CHAT, planned

PAIR = {"chat": {**CHAT, "replicas": 2}, "code": {**CHAT, "autoscaling": {"maxReplicas": 3}}}


def check(directory, quotas):
    (directory / "policies").mkdir(exist_ok=True)
    (directory / "policies/quotas.yaml").write_text(quotas)
    try:
        check_plan(planned("lws", PAIR, nodes=1), "test", directory)
    except Refusal as refusal:
        return str(refusal)
    return ""


@pytest.mark.parametrize("file", sorted(ROOT.glob("Pulumi.*.yaml")), ids=lambda file: file.name)
def test_the_example_stacks_meet_the_shipped_limits(file):
    plan = plan_file(file)
    assert check_plan(plan, plan.name, ROOT) is None


def test_the_peak_is_the_autoscalers_maximum_plus_surge(tmp_path):
    assert not check(tmp_path, "default: {gpus: 7}")
    refused = check(tmp_path, "default: {gpus: 6}")
    assert "4 + 3 = 7 GPUs" in refused and "deployments.code: (3 replicas + 1 surge) x 1 GPU = 4" in refused


def test_every_overrun_is_told_at_once(tmp_path):
    refused = check(
        tmp_path,
        "default: {gpusPerDeployment: 3, gpuTypes: {H100-80GB: 1}, monthlyBudget: 1}\n"
        "namespaces: {inferstack-test: {gpus: 8, shares: {test: 2}}}\n"
        "gpuHourlyCosts: {H100-80GB: 1}",
    )
    for subject in ("Deployment code", "GPU type H100-80GB", "namespace inferstack-test", "The budget"):
        assert subject in refused
    assert "Deployment chat" not in refused


def test_an_advisory_quota_and_no_file_refuse_nothing(tmp_path):
    assert check_plan(planned("lws", {"chat": {**CHAT, "replicas": 99}}), "test", tmp_path) is None
    assert not check(tmp_path, "default: {gpus: 1, levels: {gpu-quota: advisory}}")


@pytest.mark.parametrize(
    ("quotas", "meant"),
    [
        ("stacks: {tset: {gpus: 1}}", "test"),
        ("stacks: {Test: {gpus: 1}}", "test"),
        ("stacks: {test: {deployments: {chatt: 1}}}", "chat"),
        ("namespaces: {inferstak-test: {gpus: 1, shares: {}}}", "inferstack-test"),
        ("stacks: {test2: {gpus: 1}, best: {gpus: 1}}", None),
        ("stacks: {tests: {gpus: 1}}", None),
    ],
)
def test_a_limit_under_a_misspelt_name_is_an_error(tmp_path, quotas, meant):
    (tmp_path / "Pulumi.tests.yaml").touch()
    refused = check(tmp_path, quotas)
    assert f"Did you mean {meant}?" in refused if meant else not refused


def test_the_rules_import_nothing_of_the_planner():
    script = "import sys, inferstack.policy.judge; sys.exit('inferstack.plan' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
