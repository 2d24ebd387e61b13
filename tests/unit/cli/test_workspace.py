import json
import shutil

import pytest

from inferstack.cli import workspace
from inferstack.cli.main import main
from inferstack.spec.stack import SECRET_KEYS
from tests.testbed.needs import ROOT
from tests.testbed.ports import free_ports
from tests.testbed.project import SMOL


@pytest.fixture
def pulumi_calls(monkeypatch):
    calls = []
    monkeypatch.setattr(workspace, "pulumi_environment", dict)
    monkeypatch.setattr(workspace, "run", lambda command, **_: calls.append(command[:4]) or "stored\n")
    for variable in filter(None, SECRET_KEYS.values()):
        monkeypatch.setenv(variable, "ambient")
    return calls


@pytest.mark.parametrize("example", sorted(ROOT.glob("Pulumi.*.yaml")), ids=lambda path: path.name)
def test_a_secret_that_only_a_comment_names_comes_from_the_environment(
    example, tmp_path, pulumi_calls, monkeypatch
):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    shutil.copy(example, tmp_path)
    shutil.copytree(ROOT / "examples/adapter", tmp_path / "examples/adapter")
    if (lock := ROOT / f"inferstack.{example.name.split('.')[1]}.lock").exists():
        shutil.copy(lock, tmp_path)
    before = set(tmp_path.iterdir())
    opened = workspace.open_workspace(tmp_path / example.name)
    assert {opened.secret(key) for key, variable in SECRET_KEYS.items() if variable} == {"ambient"}
    assert (pulumi_calls, set(tmp_path.iterdir())) == ([], before)


def test_a_secret_that_is_set_comes_from_pulumi(tmp_path, pulumi_calls):
    file = tmp_path / "Pulumi.prod.yaml"
    file.write_text((ROOT / file.name).read_text() + "  inferstack:hfToken: {secure: sealed}\n")
    assert workspace.open_workspace(file).secret("hfToken") == "stored"
    assert pulumi_calls == [["pulumi", "config", "get", "inferstack:hfToken"]]


@pytest.mark.parametrize("command", ["plan", "render"])
def test_a_stacks_name_stands_for_its_file(command, monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    outputs = [(main([command, file]), capsys.readouterr().out) for file in ("prod", "Pulumi.prod.yaml")]
    assert outputs[0] == outputs[1] and "llama" in outputs[0][1]


def test_status_keeps_its_table_and_fails_when_a_host_is_unreachable(tmp_path, capsys):
    key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI" + "A" * 43
    host = {"address": "127.0.0.1", "port": free_ports(), "hostKey": key}
    config = {
        "inferstack:targets": {"pool": {"kind": "hosts", "gpu": "none", "hosts": [host]}},
        "inferstack:deployments": {"chat": {"model": SMOL}},
    }
    (tmp_path / "Pulumi.a.yaml").write_text(json.dumps({"config": config}))
    assert main(["status", str(tmp_path / "Pulumi.a.yaml")]) == 1
    table, errors = capsys.readouterr()
    assert [line.split()[-1] for line in table.splitlines()] == ["STATE", "unreachable"]
    assert "127.0.0.1 cannot be reached" in errors
