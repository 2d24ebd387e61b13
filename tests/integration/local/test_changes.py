"""Swaps and keys on a running stack. The tests are steps, in order."""

import json
import os
import socket

import pytest
import yaml

from tests.integration.local.stacks import stand_in_clone
from tests.testbed.load import steady_requests
from tests.testbed.local import complete
from tests.testbed.project import run

MINE = "sk-a-key-that-the-user-chose"


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    with stand_in_clone(tmp_path_factory.mktemp("changes")) as clone:
        clone.up()
        clone.served = clone.outputs()
        yield clone


def status_with(clone, key):
    return complete({**clone.served, "apiKey": key}, "smol").status_code


def test_a_swap_loses_no_request_whether_the_new_deployment_fails_or_starts(clone):
    slow = {"servedName": "smol", "env": {"FAKE_START_SECONDS": "3"}}
    clone.deployments["next"] = new = clone.deployments.pop("smol") | slow
    with steady_requests(lambda: complete(clone.served, "smol"), 0.05) as outcomes:
        new["extraArgs"] = ["--fake-crash"]
        assert "failed to start" in clone.failed_up()
        del new["extraArgs"]
        clone.up()
    assert set(outcomes) == {200}
    assert [path.name for path in clone.services.glob("*/model-*")] == ["model-next"]


def test_a_replica_that_is_added_takes_traffic_before_the_old_one_restarts(clone):
    clone.deployments["next"] |= {"replicas": 2, "env": {"FAKE_START_SECONDS": "2"}}
    with steady_requests(lambda: complete(clone.served, "smol"), 0.05) as outcomes:
        clone.up()
    assert set(outcomes) == {200}


def test_a_replaced_key_never_works_again(clone):
    generated = clone.served["apiKey"]
    clone.pulumi("config", "set", "--secret", "inferstack:apiKey", stdin=MINE)
    clone.up()
    assert (status_with(clone, generated), status_with(clone, MINE)) == (401, 200)

    clone.config["inferstack:edge"]["keys"] = {"default": {"rotation": "leaked"}}
    assert "comes from inferstack:apiKey" in clone.failed_up()
    clone.pulumi("config", "rm", "inferstack:apiKey")
    clone.up()
    clone.served = clone.outputs()
    assert [status_with(clone, key) for key in (generated, MINE, clone.served["apiKey"])] == [401, 401, 200]

    clone.pulumi("config", "set", "--secret", "inferstack:apiKey", stdin=MINE)
    assert "replaced earlier" in clone.failed_up()
    assert MINE not in clone.pulumi("preview", "--json").text
    clone.pulumi("config", "rm", "inferstack:apiKey")
    assert status_with(clone, MINE) == 401


def test_no_secret_reaches_plain_state_or_a_previews_json(clone):
    clone.config["inferstack:apiKey"] = "sk-in-plain-text"
    assert "is in plain text" in clone.failed_up()
    del clone.config["inferstack:apiKey"]
    clone.save()
    script = "config set --secret --path inferstack:deployments.next.env.KEY --config-file nested.yaml"
    nested = clone.directory / "nested.yaml"
    nested.write_text(clone.stack_file.read_text())
    clone.by_hand(f"pulumi {script}", stdin="sk-nested")
    preview = clone.by_hand("pulumi preview --json --config-file nested.yaml", check=False)
    assert "holds a nested secret" in preview.text and "sk-nested" not in preview.text
    files = (path for path in (clone.directory / ".inferstack/state").rglob("*") if path.is_file())
    assert not [path for path in files if "sk-in-plain" in (text := path.read_text()) or MINE in text]


def test_a_state_that_was_cut_short_under_a_dead_lock_is_restored(clone):
    root = clone.directory / ".inferstack/state/.pulumi"
    state, lock = root / "stacks/inferstack/dev.json", root / "locks/organization/inferstack/dev/killed.json"
    state.write_bytes(state.read_bytes()[:16000])
    lock.parent.mkdir(parents=True, exist_ok=True)
    if not (dead := os.fork()):
        os._exit(0)
    os.waitpid(dead, 0)
    lock.write_text(json.dumps({"pid": dead, "hostname": socket.gethostname(), "username": "me"}))
    before = clone.pids()
    assert "was cut short, so it is restored" in clone.up().text
    assert clone.pids() == before and status_with(clone, clone.served["apiKey"]) == 200
    clone.destroy()
    assert not clone.processes()


def test_a_stack_that_a_shared_backend_lacks_is_not_made_there(clone, tmp_path):
    (clone.directory / "Pulumi.team.yaml").write_text(clone.stack_file.read_text())
    shared = ["STACK=team", f"PULUMI_BACKEND_URL=file://{tmp_path}", "PULUMI_CONFIG_PASSPHRASE=shared"]
    assert "pulumi stack init team" in clone.make("preview", *shared, check=False).stderr
    assert not list(tmp_path.rglob("team.json"))


def test_a_secret_can_be_set_before_a_stacks_first_up(clone):
    file = clone.directory / "Pulumi.fresh.yaml"
    file.write_text(yaml.safe_dump({"config": clone.config}))
    words = [clone.python, "-m", "inferstack", "pulumi", "fresh", "config"]
    run([*words, "set", "--secret", "inferstack:apiKey"], cwd=clone.directory, env=clone.env, stdin=MINE)
    assert MINE not in file.read_text()
    assert (
        run([*words, "get", "inferstack:apiKey"], cwd=clone.directory, env=clone.env).stdout.strip() == MINE
    )
