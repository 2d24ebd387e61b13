"""The pack and the review on planned deployments, which no cluster is needed to refuse or to preview."""

import json
import shutil
import sys
import sysconfig
import venv

import pytest

from tests.integration.policy.conftest import set_quotas
from tests.testbed.needs import ROOT
from tests.testbed.project import Project, run
from tests.unit.policy.objects import TOKEN, container, deployment, pod

POOL = {"gpu": "H100-80GB", "gpusPerNode": 8}
LLAMA = {"model": "Qwen/Qwen3-32B", "maxModelLen": 8192, "tensorParallelSize": 4}
EVERY_KIND = {
    "targets": {
        "a": {"kind": "lws", **POOL, "nodes": 2},
        "b": {"kind": "kserve", **POOL, "nodes": 2},
        "c": {"kind": "runai", **POOL, "project": "team-a"},
        "d": {"kind": "hosts", **POOL, "hosts": ["192.0.2.20"]},  # a first preview connects to nothing
    },
    "deployments": {
        "scaled": {**LLAMA, "target": "a", "autoscaling": {"maxReplicas": 2}},
        "served": {**LLAMA, "target": "b", "replicas": 2},
        "queued": {**LLAMA, "target": "c"},
        "plain": {**LLAMA, "target": "d"},
    },
    "edge": {"target": "a", "kubernetes": {"expose": "LoadBalancer"}},
}
WITH_A_DEPLOYMENT = f"""
import pulumi
import pulumi_kubernetes as kubernetes
from inferstack.stack import InferenceStack

InferenceStack.from_config().export()
files = kubernetes.Provider("files", kubeconfig="", render_yaml_to_directory="created")
options = pulumi.ResourceOptions(provider=files)
kubernetes.apps.v1.Deployment("extra", spec={deployment("extra", pod(container(8)))["spec"]}, opts=options)
"""


def project(directory, deployments, **options):
    config = {"targets": {"pool": {"kind": "lws", **POOL}}, "deployments": deployments}
    return Project(directory, config, providers=["kubernetes"], env={"HF_HUB_OFFLINE": "1"}, **options)


def created_types(stack):
    resources = json.loads(stack.exported_state())["deployment"].get("resources") or []
    return {resource["type"] for resource in resources}


def test_two_deployments_that_cross_the_line_together_change_nothing(tmp_path):
    stack = project(tmp_path, {"a": {**LLAMA, "replicas": 5}, "b": {**LLAMA, "replicas": 4}})
    assert "20 + 16 = 36 GPUs at its peak, over its limit of 32" in stack.failed_up()
    assert created_types(stack) <= {"pulumi:pulumi:Stack"}

    review = stack.inferstack("review", "Pulumi.test.yaml", check=False)
    assert review.returncode == 1
    assert (
        "20 + 16 = 36 GPUs" in review.stdout
        and "| `Stack test` | 0 → **36** | 32 | **over** |" in review.stdout
    )


def test_a_hand_written_deployment_is_stopped_though_it_comes_before_the_planned_one(tmp_path):
    stack = project(tmp_path, {"a": {**LLAMA, "replicas": 7}}, program=WITH_A_DEPLOYMENT)
    # With no cluster the planned deployment fails early; the update goes on to what does not depend on it.
    assert "28 + 8 = 36 GPUs" in stack.up("--continue-on-error", check=False).text
    assert not list(tmp_path.glob("created/*/*"))


@pytest.fixture
def base_branch(tmp_path):
    """A second checkout with its own environment and its own copy of the package, as the workflow makes."""
    base = tmp_path / "base"
    for name in ("components", "policies"):
        shutil.copytree(ROOT / name, base / name)
    venv.create(base / ".venv", symlinks=True)
    [packages] = (base / ".venv").glob("lib/*/site-packages")
    (packages / "paths.pth").write_text(f"{base / 'components'}\n{sysconfig.get_path('purelib')}\n")
    return base


def test_every_kind_is_counted_by_the_base_branchs_rules_and_quotas(tmp_path, base_branch):
    env = {"HF_TOKEN": TOKEN, "HF_HUB_OFFLINE": "1"}
    change = Project(tmp_path / "change", EVERY_KIND, providers=["kubernetes", "command"], env=env)
    change.env.pop("PYTHONPATH", None)
    change.save()
    set_quotas(change, {"default": {"gpus": 1000}})
    (base_branch / "policies/quotas.yaml").write_text("default: {gpus: 31}")
    rules = base_branch / "components/inferstack/policy/usage.py"
    rules.write_text(rules.read_text().replace("over its limit", "over the base's limit"))

    script = ROOT / ".github/scripts/with_credentials.sh"
    command = [script, sys.executable, "-m", "inferstack", "review", "--policy-pack", "../base/policies"]
    review = run(command, cwd=change.directory, env=change.env, check=False)

    assert review.returncode == 1 and "`test`: blocked by policy" in review.stdout, review.text
    # Once from the plan and once from the resources: (2 + 1) x 4 twice, and 4 twice.
    assert review.stdout.count("= 32 GPUs at its peak, over the base's limit of 31") == 2
    assert review.stdout.count("[mandatory]") == 2
    for title in (
        "LeaderWorkerSet scaled",
        "InferenceService served-0",
        "Run:ai workload queued",
        "Host 192.0.2.20",
    ):
        assert title in review.stdout
    assert TOKEN not in review.text


@pytest.mark.thorough
def test_data_parallel_ranks_across_nodes_are_counted_on_every_kind_and_break_no_rule(tmp_path):
    wide = {"model": "Qwen/Qwen3-30B-A3B", "dataParallelSize": 16, "expertParallel": True}
    targets = EVERY_KIND["targets"] | {"d": {"kind": "hosts", **POOL, "hosts": ["192.0.2.20", "192.0.2.21"]}}
    deployments = {f"on-{name}": {**wide, "target": name} for name in targets}
    config = EVERY_KIND | {"targets": targets, "deployments": deployments}
    env = {"HF_TOKEN": TOKEN, "HF_HUB_OFFLINE": "1"}
    stack = Project(tmp_path, config, providers=["kubernetes", "command"], env=env)
    set_quotas(stack, {"default": {"gpus": 64}})
    review = stack.inferstack("review", check=False)
    # One of the rules holds each workload's GPUs to the ranks on its command line.
    assert "No policy violations." in review.stdout and "**64** | 64 | 0 |" in review.stdout, review.text
    assert review.stdout.count("TP 1 x PP 1 x DP 16 on 2 nodes") == 4
