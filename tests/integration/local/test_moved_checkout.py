"""A checkout with an environment of its own, moved while its stack runs."""

import os
import shutil
import signal

import pytest

from tests.integration.local.stacks import stand_in_clone
from tests.testbed.local import complete
from tests.testbed.needs import ROOT
from tests.testbed.waiting import eventually


@pytest.mark.thorough
def test_a_replica_restarts_and_up_and_down_work_and_no_plugin_is_installed(tmp_path):
    with stand_in_clone(tmp_path) as clone:
        shutil.rmtree(clone.directory / ".venv")
        shutil.copytree(ROOT / "components", clone.directory / "components")
        for name in ("requirements.txt", "pyproject.toml", "README.md", "LICENSE"):
            shutil.copy(ROOT / name, clone.directory)
        clone.env["PULUMI_HOME"] = str(tmp_path / "pulumi")
        clone.up()
        served = clone.outputs()

        clone.directory = clone.directory.rename(tmp_path / "moved")
        clone.stack_file = clone.directory / clone.stack_file.name
        (rank,) = [process for process in clone.processes() if "rank.py" in process.cmdline()]
        os.kill(rank.pid, signal.SIGKILL)
        eventually(lambda: {p.pid for p in clone.processes() if "rank.py" in p.cmdline()} - {rank.pid})
        eventually(lambda: complete(served, "smol").status_code == 200)

        clone.up()
        assert complete(served, "smol").status_code == 200
        clone.destroy()
        assert not clone.processes()
        assert not list(tmp_path.glob("pulumi/plugins/*"))
