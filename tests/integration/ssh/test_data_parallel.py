"""Real vLLM at DP 2 with expert parallelism, on two hosts. The tests are steps, in order."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from inferstack.toolchain.vllm import ensure_cpu_vllm
from tests.integration.ssh.calling import Caller
from tests.testbed import data_parallel
from tests.testbed.hosts.site import site_fixture
from tests.testbed.waiting import eventually

pytestmark = pytest.mark.thorough

site = site_fixture(2)


@pytest.fixture(scope="module", autouse=True)
def expected():
    return data_parallel.tokens_of_one_process()


@pytest.fixture(scope="module")
def project(site):
    for machine in site.machines:
        shutil.copytree(data_parallel.PLUGIN, machine.home / "plugin")
    site.hub.files = {path.name: path.read_bytes() for path in data_parallel.model().glob("[!.]*")}
    deployment = site.deployment(**data_parallel.settings("/home/tester/plugin"))
    # As a leader with several ranks has.
    deployment["extraArgs"] += ["--api-server-count", "2"]
    target = site.target(site.machines, python={"environment": str(ensure_cpu_vllm())})
    project = site.project("experts", {"targets": {"pair": target}, "deployments": {"chat": deployment}})
    project.up()
    return project


@pytest.fixture(scope="module")
def call(project):
    return Caller(project, "chat")


def metrics(site):
    (rank,) = site.machines[0].named("rank.py")
    url = f"http://127.0.0.1:{rank.environ()['INFERSTACK_API_PORT']}/metrics"
    fetch = f"import urllib.request as it; print(it.urlopen({url!r}).read().decode())"
    return site.machines[0].run("python3", "-c", fetch).stdout


def test_both_ranks_take_requests_and_give_the_tokens_of_one_process(project, site, call, expected):
    topology = project.outputs()["topology"]["chat"]
    assert (topology["dataParallelSize"], topology["nodes"]) == (2, 2)
    before = data_parallel.requests_by_rank(metrics(site))
    assert data_parallel.greedy_tokens(call, rounds=6) == expected * 6
    after = data_parallel.requests_by_rank(metrics(site))
    assert after[0] > before[0] and after[1] > before[1]
    for machine in site.machines:
        logged = "".join(path.read_text(errors="replace") for path in machine.folder.rglob("*.log"))
        assert "Local/global number of experts: 4/8" in logged


def test_a_caller_cannot_pick_a_rank(call):
    """vLLM answers 400 to a rank that it lacks."""
    assert call(headers={"X-data-parallel-rank": "7"}).status_code == 200


def test_status_shows_one_replica_with_the_cache_that_was_planned(project):
    (row,) = json.loads(project.inferstack("status", "experts", "--json").stdout)
    assert row["state"].startswith("ready") and row["kvTokensPredicted"] == row["kvTokensLogged"]


@pytest.mark.parametrize("killed", [1, 0])
def test_the_group_heals_when_a_rank_is_killed(site, call, expected, killed):
    engines = [process for machine in site.machines for process in machine.named("serve")]
    (worker,) = [it for it in site.machines[killed].services() if "Worker" in " ".join(it.cmdline()[:1])]
    worker.kill()
    assert not psutil.wait_procs(engines, timeout=180)[1]
    eventually(lambda: call().status_code == 200, 900)
    assert data_parallel.greedy_tokens(call) == expected


def test_a_stop_drains_both_ranks(site, call):
    def running():
        lines = [it for it in metrics(site).splitlines() if it.startswith("vllm:num_requests_running")]
        return len(lines) == 2 and all(float(line.split()[-1]) for line in lines)

    with ThreadPoolExecutor(8) as threads:
        replies = [
            threads.submit(call, max_tokens=240, n=16, temperature=1, ignore_eos=True) for _ in range(8)
        ]
        eventually(running, 60)
        (rank,) = site.machines[1].named("rank.py")
        rank.terminate()
    assert [it.result().json()["usage"]["completion_tokens"] for it in replies] == [240 * 16] * 8


def test_destroy_stops_every_rank(project, site):
    project.destroy()
    assert not any(machine.services() for machine in site.machines)
