"""Two clones, and two projects, that have the same stack on one machine. The tests are steps, in order."""

import os
import re
import signal

import pytest

from tests.integration.local.stacks import stand_in_clone
from tests.testbed.local import complete
from tests.testbed.waiting import eventually


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    with stand_in_clone(tmp_path_factory.mktemp("first")) as clone:
        clone.up()
        clone.served = clone.outputs()
        yield clone


@pytest.fixture(scope="module")
def second(tmp_path_factory, first):
    with stand_in_clone(tmp_path_factory.mktemp("second"), first.services) as clone:
        yield clone


def test_a_second_clone_is_refused_and_its_down_removes_nothing(first, second):
    before = first.pids()
    said = second.failed_up()
    assert "Nothing was changed" in said and str(first.directory) in said and "another name" in said
    second.destroy()
    assert first.pids() == before and complete(first.served, "smol").status_code == 200


def test_under_another_home_up_is_refused(first, tmp_path):
    assert f"services are in {first.services}" in first.failed_up(f"INFERSTACK_HOME={tmp_path}")
    assert not list(tmp_path.glob("*.dev"))


def test_another_users_engine_on_our_port_gets_no_request_and_is_no_green(first, tmp_path):
    rank = [p for p in first.processes() if "rank-0" in "".join(p.environ().values())]
    for process in rank:
        os.kill(process.pid, signal.SIGKILL)
    with stand_in_clone(tmp_path) as other:
        other.target["basePort"] = first.target["basePort"]
        other.up()
        eventually(lambda: complete(first.served, "smol").status_code == 503)
        status = first.inferstack("status", check=False)
        assert status.returncode == 1 and "No replica of smol is ready" in status.stderr
        assert "cannot be used: Address already in use" in first.failed_up()
        assert complete(first.served, "smol").status_code == 503
        other.make("down", "PULUMI_FLAGS=--skip-preview", f"INFERSTACK_HOME={tmp_path / 'elsewhere'}")
        assert not other.processes()
    first.up()


def test_taking_over_is_deliberate_and_the_old_state_then_harms_nothing(first, second):
    deliberately = re.search(r"INFERSTACK_TAKE_OVER=\w+", second.failed_up())[0]
    second.target["basePort"] = first.target["basePort"]
    second.deployments |= {"smol": first.deployments["smol"]}
    second.target["python"] = first.target["python"]
    second.deployments["broken"] = {**first.deployments["smol"], "extraArgs": ["--fake-crash"]}
    second.failed_up(deliberately)
    assert complete(first.served, "smol").status_code == 200
    del second.deployments["broken"]
    second.up()
    before, served = second.pids(), second.outputs()
    assert str(second.directory) in first.failed_up()
    first.destroy()
    assert second.pids() == before and complete(served, "smol").status_code == 200
    second.destroy()
    assert not second.processes() and not list(second.services.glob("*.dev"))
