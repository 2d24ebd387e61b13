"""Real vLLM and Ray at PP 2 on two hosts. The tests are steps, in order."""

import json
import shutil

import psutil
import pytest

from inferstack.toolchain.vllm import ensure_cpu_vllm
from tests.integration.ssh.calling import Caller
from tests.testbed.hosts.site import site_fixture
from tests.testbed.hosts.vllm import pipeline_stack
from tests.testbed.needs import ROOT
from tests.testbed.waiting import eventually

pytestmark = pytest.mark.thorough

site = site_fixture(3)
HUB_TOKEN = "hf_onlyForTheTestMirror0123456789"


@pytest.fixture(scope="module", autouse=True)
def environment():
    return ensure_cpu_vllm()


@pytest.fixture(scope="module")
def project(environment, site):
    leader, worker, bastion = site.machines
    for machine in (leader, worker):
        shutil.copytree(ROOT / "tests/testbed/ray_on_cpu", machine.home / "plugin")
    site.hub.token = HUB_TOKEN
    config = pipeline_stack(site, [leader, worker], environment, "ray")
    config["deployments"]["smol"]["env"]["PYTHONPATH"] = "/home/tester/plugin"
    # These addresses are on the private network, which only the bastion joins to ours.
    target = config["targets"]["pair"]
    target["hosts"] = [machine.settings(address=machine.private) for machine in (leader, worker)]
    target["bastion"] = {"address": bastion.public, "hostKey": bastion.host_key}
    config["edge"] = {"tls": {"hostNames": [leader.public]}}
    project = site.project("cluster", config)
    project.set_secret("hfToken", HUB_TOKEN)
    project.first_up = project.up().text
    return project


def answer(project, site):
    reply = Caller(project, "smol", site.machines[0].public)(prompt="The capital of France is")
    return reply.json()["choices"][0]["text"]


def test_ray_serves_at_pp_2_through_a_bastion(project, site):
    assert project.outputs()["topology"]["smol"]["launcher"] == "ray"
    assert "Paris" in answer(project, site)
    assert any("Worker" in " ".join(process.cmdline()) for process in site.machines[1].services())
    assert not site.machines[2].services()


def test_a_ray_client_without_the_token_is_refused(project, site, environment):
    (rank,) = site.machines[0].named("rank.py")
    env = {name: value for name, value in rank.environ().items() if name.startswith("RAY_")}
    address = f"{site.machines[0].private}:{rank.environ()['INFERSTACK_RENDEZVOUS_PORT']}"
    ask = (
        f"from ray._raylet import GcsClient; print(len(GcsClient({address!r}).get_all_node_info(timeout=20)))"
    )

    def client(**changes):
        variables = [f"{name}={value}" for name, value in {**env, **changes}.items()]
        return site.machines[1].run("env", *variables, environment / "bin/python", "-c", ask, check=False)

    assert client().stdout.strip() == "2"
    refused = client(RAY_AUTH_MODE="disabled", RAY_AUTH_TOKEN_PATH="")
    assert refused.returncode != 0 and "Authentication" in refused.stderr, refused.stderr


def test_no_secret_is_in_ps_logs_or_state(project, site):
    leader = site.machines[0]
    (token_file,) = leader.home.rglob("active/ray-token")
    assert token_file.stat().st_mode & 0o077 == 0
    key_line = site.private_key.splitlines()[2]
    secrets = [HUB_TOKEN, token_file.read_text(), project.outputs()["apiKey"], key_line, "PRIVATE KEY"]
    texts = [project.first_up, project.exported_state()]
    for machine in site.machines:
        texts += [path.read_text(errors="replace") for path in machine.folder.rglob("*.log")]
        texts += [json.dumps([process.cmdline(), process.environ()]) for process in machine.services()]
    assert [secret for secret in secrets if any(secret in text for text in texts)] == []


def test_native_serves_with_every_port_on_a_private_address_but_the_edges(project, site):
    leader, worker, _ = site.machines
    project.config["deployments"]["smol"]["launcher"] = "native"
    project.up()
    assert "Paris" in answer(project, site)
    for machine, public_ports in ((leader, {"22", "8080"}), (worker, {"22"})):
        rows = machine.run("ss", "--listening", "--tcp", "--numeric", "--no-header").stdout.splitlines()
        places = [row.split()[3].rpartition(":") for row in rows]
        assert {
            port for address, _, port in places if address not in ("127.0.0.1", machine.private)
        } == public_ports
        assert not [process for process in machine.services() if "raylet" in process.name()]


def test_a_killed_worker_heals_with_no_help(project, site):
    leader, worker, _ = site.machines
    old = leader.named("serve")
    max(worker.services(), key=lambda process: process.memory_info().rss).kill()
    assert not psutil.wait_procs(old, timeout=180)[1]
    call = Caller(project, "smol", leader.public)
    eventually(lambda: call().status_code == 200, 900)


def test_destroy_leaves_only_the_weights(project, site):
    project.destroy()
    for machine in site.machines[:2]:
        assert not machine.services()
        assert not [path for path in (machine.home / ".local/share/inferstack").iterdir() if path.is_dir()]
        assert list(machine.home.glob(".cache/inferstack/models/*/*/model.safetensors"))
        assert "inferstack" not in machine.run("crontab", "-u", "tester", "-l", check=False).stdout
