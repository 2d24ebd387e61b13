"""Settings that a stack gets from Pulumi.yaml, or from an ESC environment."""

import pytest

from inferstack.cli.main import main
from inferstack.spec.load import load_stack

POOL = "{pool: {kind: lws, gpu: H100-80GB, gpusPerNode: 8}}"
CHAT = "{chat: {model: Qwen/Qwen3-8B, replicas: 500}}"


@pytest.fixture
def stack(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PULUMI_STACK", "")
    (tmp_path / "policies").mkdir()
    (tmp_path / "policies/quotas.yaml").touch()
    return tmp_path / "Pulumi.prod.yaml"


@pytest.mark.parametrize(
    ("name", "declared"),
    [("serving", "inferstack:targets: {value: %s}"), ("inferstack", "targets: {default: %s}")],
)
def test_the_projects_settings_reach_a_stack_unless_it_has_its_own(stack, name, declared):
    stack.with_name("Pulumi.yaml").write_text(
        f"name: {name}\nconfig:\n  {declared % POOL}\n  other: {{type: string}}"
    )
    stack.write_text("encryptionsalt: v1:x")
    assert list(load_stack(stack).targets) == ["pool"]
    stack.write_text(f"config:\n  inferstack:targets: {POOL.replace('pool', 'own')}")
    assert list(load_stack(stack).targets) == ["own"]


def test_the_offline_review_counts_the_projects_deployments(stack, capsys):
    stack.with_name("Pulumi.yaml").write_text(
        f"name: a\nconfig:\n  inferstack:deployments: {{value: {CHAT}}}"
    )
    stack.write_text(f"config:\n  inferstack:targets: {POOL}")
    assert main(["review", stack.name, "--offline"]) == 1
    assert "blocked by policy" in capsys.readouterr().out


def test_commands_say_that_they_cannot_see_an_environment(stack, capsys):
    stack.write_text("environment: [team/serving]")
    assert main(["plan", "acme/serving/prod"]) == 2
    assert "imports an ESC environment, and this command cannot see" in capsys.readouterr().err
    assert main(["review", stack.name, "--offline"]) == 0
    assert "not checked, as it needs a preview" in capsys.readouterr().out


def test_version(capsys):
    assert main(["--version"]) == 0
    assert capsys.readouterr().out.startswith("inferstack 0.")
