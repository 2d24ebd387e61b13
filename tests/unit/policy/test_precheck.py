import subprocess
import sys

import pytest

from inferstack.checks.planning import plan_file
from inferstack.checks.quotas import check_plan
from inferstack.cli.main import main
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
    assert check_plan(plan, plan.name, ROOT).limits(plan.name).gpus == 32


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
        ("stacks: {tast: {gpus: 1}}", "test"),
        ("stacks: {testing: {gpus: 1}}", "test"),
        ("stacks: {test: {deployments: {chet: 1}}}", "chat"),
        ("default: {deployments: {chet: 1}}", "chat"),
        ("namespaces: {inferstack-tast: {gpus: 1, shares: {}}}", "inferstack-test"),
        ("default: {deployments: {of-another-stack: 1}}", None),
        ("namespaces: {of-another-stack: {gpus: 1, shares: {tests: 1}}}", None),
        ("stacks: {prod: {gpus: 32}}", None),
        ("stacks: {tests: {gpus: 1}}", None),
    ],
)
def test_a_limit_under_a_misspelt_name_is_an_error(tmp_path, quotas, meant):
    (tmp_path / "Pulumi.tests.yaml").touch()
    (tmp_path / "Pulumi.test.yaml").touch()
    refused = check(tmp_path, quotas)
    assert f"Did you mean {meant}" in refused if meant else not refused


@pytest.mark.parametrize(
    ("quotas", "said"),
    [
        ("stacks: {acme/test: {gpus: 1}}", "is not one stack's name"),
        ("stacks: {'te*': {gpus: 1}}", "is not one stack's name"),
        ("stacks: {default: {gpus: 1}}", "a top-level key"),
        ("stacks: {test: {deployments: {embed: 1}}}", "deployments.embed: names nothing in stack test"),
        ("namespaces: {serving: {gpus: 1, shares: {test: 1}}}", "namespaces.serving: names nothing"),
        ("default: {gpusPerDeployment: 8}\nstacks: {test: {gpusPerDeployment: }}", "is not a limit"),
        ("stacks: {test: {monthlyBudget: }}", "is not a limit"),
        ("default: {gpuTypes: {H100-80GB: 8, NVIDIA-H100-80GB-HBM3: 64}}", "are both H100-80GB"),
        ("default: {objects: {tuning: 8}}", "is not a kind and a name"),
        ("default: {listedPoolsOnly: true}", "over its limit of 0"),
    ],
)
def test_a_limit_that_would_hold_nothing_is_an_error(tmp_path, quotas, said):
    (tmp_path / "Pulumi.test.yaml").touch()
    assert said in check(tmp_path, quotas)


def test_a_program_of_ones_own_may_have_what_a_limit_names(tmp_path):
    quotas = "stacks: {test: {deployments: {embed: 1}}}"
    (tmp_path / "__main__.py").write_text((ROOT / "__main__.py").read_text())
    assert "names nothing" in check(tmp_path, quotas)
    (tmp_path / "__main__.py").write_text((ROOT / "__main__.py").read_text() + "import embed\n")
    assert not check(tmp_path, quotas)


def test_a_pack_whose_quotas_are_misnamed_is_refused(tmp_path):
    (tmp_path / "policies").mkdir()
    (tmp_path / "policies/quotas.yml").touch()
    with pytest.raises(Refusal, match=r"Rename quotas\.yml"):
        check_plan(planned("lws", PAIR), "test", tmp_path)


def test_plan_prints_the_plan_and_then_the_quota_that_it_breaks(tmp_path, capsys):
    (tmp_path / "Pulumi.prod.yaml").write_text((ROOT / "Pulumi.prod.yaml").read_text())
    check(tmp_path, "default: {gpus: 8}")
    assert main(["plan", str(tmp_path / "Pulumi.prod.yaml")]) == 2
    said = capsys.readouterr()
    assert "TP 8 x PP 2" in said.out and "over its limit of 8" in said.err


def test_the_rules_import_nothing_of_the_planner():
    script = "import sys, inferstack.policy.judge; sys.exit('inferstack.plan' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
