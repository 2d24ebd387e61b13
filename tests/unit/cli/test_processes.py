"""What shows only when the command line is a process of its own."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from tests.testbed.waiting import eventually

_DRIVER = """
import sys, pathlib
from inferstack.cli.load import _run
_run(["sh", "-c", "sleep 600 & touch started; wait"], pathlib.Path(sys.argv[1]), {}, 1)
"""


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGHUP])
def test_a_bench_that_is_ended_leaves_no_worker_sending(ending, tmp_path):
    bench = psutil.Popen([sys.executable, "-c", _DRIVER, tmp_path])
    eventually(lambda: (tmp_path / "started").exists())
    workers = bench.children(recursive=True)
    bench.send_signal(ending)
    assert bench.wait(60) == 128 + ending and len(workers) >= 2
    eventually(lambda: not any(it.is_running() and it.status() != psutil.STATUS_ZOMBIE for it in workers))


def test_a_plan_prints_the_same_under_an_ascii_locale(tmp_path):
    file = tmp_path / "Pulumi.prod.yaml"
    target = {"kind": "hosts", "gpu": "H100-80GB", "hosts": ["gpu-1.example.com"]}
    chat = {"model": "/models/été/Llama-3.1-8B-Instruct"}
    config = {"inferstack:targets": {"prod": target}, "inferstack:deployments": {"chat": chat}}
    file.write_text(json.dumps({"config": config}))

    def printed(**env):
        command = [sys.executable, "-m", "inferstack", "plan", file]
        return subprocess.run(command, env=os.environ | env, capture_output=True, check=True).stdout

    usual = printed(LC_ALL="C.UTF-8")
    assert not usual.isascii() and printed(LC_ALL="C", PYTHONUTF8="0", PYTHONCOERCECLOCALE="0") == usual
