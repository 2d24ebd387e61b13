import os
import shutil
import socket
import sys
from types import SimpleNamespace

import pytest

from inferstack.hosts.agent import gpu_checks, preflight, software_checks
from inferstack.hosts.agent.unit import Unit
from inferstack.toolchain import download, ollama
from tests.testbed.hosts.gpus import H100, install_driver
from tests.testbed.needs import require
from tests.unit.hosts.building import described, planned


@pytest.fixture
def host(tmp_path, monkeypatch):
    """A host with four H100s and room on its disk. `silent` holds parts of the URLs that it cannot reach."""
    programs, root, silent = tmp_path / "bin", tmp_path / "root", set()
    require(sys.platform == "linux" and shutil.which("gcc"), "made-up GPUs need Linux and gcc")
    programs.mkdir()
    monkeypatch.setenv("PATH", f"{programs}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(programs))
    monkeypatch.setenv("INFERSTACK_HOME", str(tmp_path / "home"))
    for module in (gpu_checks, software_checks):
        monkeypatch.setattr(module, "ROOT", root)

    def gpus(cuda_status=0, cuda=None, **first):
        with monkeypatch.context() as shared_cache:
            shared_cache.delenv("INFERSTACK_CACHE", raising=False)
            first = {name.replace("__", "."): value for name, value in first.items()}
            install_driver(programs, [H100 | first, H100, H100, H100], cuda_status, cuda)

    def unit(deployment=None, **target):
        plan = planned({"chat": deployment or {}}, **{"hosts": ["10.0.0.1"], **target})
        return Unit({**described(plan)["10.0.0.1"], "address": "127.0.0.1", "startAtBoot": False}, {})

    def refusals(deployment=None, **target):
        findings = preflight.check(unit(deployment, **target), {})["findings"]
        return "\n".join(f"{subject}: {found} {fix}" for subject, ok, found, fix in findings if not ok)

    def disk_usage(path):
        return SimpleNamespace(total=state.shared_memory, free=state.free(path))

    gpus()
    monkeypatch.setenv("INFERSTACK_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("shutil.disk_usage", disk_usage)
    monkeypatch.setattr(socket, "create_connection", None)
    monkeypatch.setattr(ollama, "find_program", lambda _: None)
    monkeypatch.setattr(preflight, "port_problem", lambda *_: None)
    monkeypatch.setattr(software_checks, "glibc_version", lambda: state.glibc)
    monkeypatch.setattr(software_checks, "_why_silent", software_checks._why_silent.__wrapped__)
    monkeypatch.setattr(download, "why_silent", lambda url: "timed out" * any(it in url for it in silent))
    state = SimpleNamespace(
        gpus=gpus, unit=unit, refusals=refusals, silent=silent, programs=programs, root=root
    )
    state.free, state.shared_memory, state.glibc = lambda _: 2**42, 2**34, (2, 35)
    return state
