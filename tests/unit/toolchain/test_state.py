import json
import os
from pathlib import Path

import pytest
import yaml

from inferstack.cli.main import main
from inferstack.errors import Refusal
from inferstack.toolchain.cache import build_once
from inferstack.toolchain.first_run import announce
from inferstack.toolchain.state import StackState
from tests.testbed.needs import ROOT


@pytest.fixture
def state(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("PULUMI_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PULUMI_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "Pulumi.yaml").write_text("name: project\nruntime: python\n")
    (tmp_path / "Pulumi.prod.yaml").write_text("config:\n  inferstack:x: {version: 1.10}\n")
    return StackState(tmp_path, "prod")


def deployed(state):
    stacks = state.directory / ".inferstack/state/.pulumi/stacks/project"
    stacks.mkdir(parents=True)
    (stacks / "prod.json").touch()


def log_in(state):
    (state.directory / "home").mkdir()
    (state.directory / "home/credentials.json").write_text(json.dumps({"current": "s3://bucket"}))


def test_without_an_account_the_state_is_local_under_one_private_passphrase(state):
    env = state.environment({})
    passphrase = Path(env["PULUMI_CONFIG_PASSPHRASE_FILE"])
    first = passphrase.read_text()
    assert env["PULUMI_BACKEND_URL"].endswith("/.inferstack/state")
    assert len(first) > 32 and passphrase.stat().st_mode & 0o077 == 0
    assert state.environment({}) == env and passphrase.read_text() == first


@pytest.mark.parametrize("own", ["login", "PULUMI_BACKEND_URL", "PULUMI_ACCESS_TOKEN", "project"])
def test_a_backend_of_ones_own_is_kept(state, monkeypatch, own):
    if own == "login":
        log_in(state)
    elif own == "project":
        (state.directory / "Pulumi.yaml").write_text("name: p\nbackend: {url: 's3://bucket'}\n")
    else:
        monkeypatch.setenv(own, "s3://bucket")
    assert state.environment({}).keys() == {"PULUMI_STACK", "INFERSTACK_CONFIG_FILE"}


def test_logging_in_later_does_not_orphan_a_local_stack(state):
    deployed(state)
    log_in(state)
    assert state.is_local and not StackState(state.directory, "other").is_local


@pytest.mark.parametrize("encrypted", ["state", "stack file"])
def test_no_passphrase_is_generated_over_what_is_already_encrypted(state, encrypted):
    if encrypted == "state":
        deployed(state)
    else:
        state.stack_file.write_text("encryptionsalt: v1:abc\nconfig: {}\n")
    with pytest.raises(Refusal, match="A new passphrase could not open it"):
        state.environment({})
    assert not (state.directory / ".inferstack/passphrase").exists()


def test_a_local_stacks_salt_goes_into_a_file_that_lasts_for_one_run(state):
    with state.flags() as flags:
        assert Path(flags[-1]).read_text() == state.stack_file.read_text()
    assert not Path(flags[-1]).exists()
    state.stack_file.write_text("config:\n  inferstack:apiKeys: {search: {secure: v1:x}}\n")
    with state.flags() as flags:
        assert flags == ["--stack", "prod"]


def test_on_a_shared_backend_pulumi_gets_the_stack_file_itself(state):
    log_in(state)
    with state.flags() as flags:
        assert flags == ["--stack", "prod"]


@pytest.mark.parametrize(
    ("stack", "ci", "status", "warns"),
    [("prod", "", 0, True), ("prod", "true", 2, True), ("dev", "true", 0, False)],
)
def test_an_up_on_local_state_warns_and_in_ci_refuses_outside_the_dev_stacks(
    state, monkeypatch, capsys, stack, ci, status, warns
):
    (state.directory / f"Pulumi.{stack}.yaml").write_text((ROOT / "Pulumi.prod.yaml").read_text())
    monkeypatch.setenv("CI", ci)
    monkeypatch.setattr(
        "inferstack.cli.setup.pulumi_environment", lambda providers: {"NEEDS": " ".join(providers)}
    )
    monkeypatch.setattr(StackState, "ensure_exists", lambda *_: None)
    assert main(["setup", stack]) == status
    said = capsys.readouterr()
    assert ("pulumi login" in said.err) == warns
    assert ("export NEEDS=kubernetes" in said.out) == (status == 0)


def test_a_misspelt_stack_is_refused_before_anything_is_installed(state, capsys):
    assert main(["setup", "prdo"]) == 2
    assert capsys.readouterr().err == "Pulumi.prdo.yaml: does not exist.\n  Did you mean prod?\n"


def test_the_old_copy_gives_a_shared_stack_its_secrets_provider(state):
    log_in(state)
    before, copy = state.stack_file.read_text(), state.local_folder / state.stack_file.name
    copy.parent.mkdir()
    copy.write_text("secretsprovider: awskms://alias/a?region=b\nencryptedkey: AQ==\nconfig: {old: 1}\n")
    state.environment({})
    assert state.stack_file.read_text().startswith(before) and not copy.exists()
    assert yaml.safe_load(state.stack_file.read_text())["secretsprovider"] == "awskms://alias/a?region=b"


def test_a_first_run_says_what_it_will_fetch_and_builds_nothing_to_find_out(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("INFERSTACK_CACHE", str(tmp_path))
    build_once("haproxy", lambda _: None)
    capsys.readouterr()
    announce(lambda: [build_once(name, pytest.fail) for name in ("haproxy", "ollama-1-cpu", "pulumi-3.1")])
    said = capsys.readouterr().err
    assert "Ollama; the Pulumi CLI." in said and "minutes" in said and "HAProxy" not in said


def test_a_removed_stack_does_not_count_as_existing(state):
    deployed(state)
    (found,) = state.directory.rglob("prod.json")
    found.rename(found.with_suffix(".json.bak"))
    log_in(state)
    assert not state.is_local
