import json
import os
import socket
from types import SimpleNamespace

import pytest

from inferstack.errors import Failure
from inferstack.toolchain.state_files import mend, require_room


@pytest.fixture
def state(tmp_path):
    path = tmp_path / "state/.pulumi/stacks/project/dev.json"
    path.parent.mkdir(parents=True)
    return path


def test_only_operations_that_are_safe_to_repeat_are_forgotten(state):
    pending = [
        {"resource": {"type": kind}} for kind in ("pulumi-python:dynamic/inferstack:Watcher", "aws:Bucket")
    ]
    state.write_text(json.dumps({"checkpoint": {"latest": {"pending_operations": pending}}}))
    mend(state)
    assert json.loads(state.read_text())["checkpoint"]["latest"]["pending_operations"] == pending[1:]


def test_nothing_is_touched_while_a_run_holds_the_lock(state):
    lock = state.parents[2] / "locks/organization/project/dev/a.json"
    lock.parent.mkdir(parents=True)
    lock.write_text(json.dumps({"pid": os.getpid(), "hostname": socket.gethostname()}))
    state.write_text("{half")
    mend(state)
    assert lock.exists() and state.read_text() == "{half"


def test_a_disk_with_no_room_for_the_state_is_refused(state, monkeypatch):
    state.write_text(" " * 200_000)
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=2 * 2**20))
    with pytest.raises(Failure, match="Free some space"):
        require_room(state)
