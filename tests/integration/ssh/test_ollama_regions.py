"""Real Ollama on two hosts, as one model behind one edge. The tests are steps, in order."""

import json
import socket
import ssl

import pytest
import requests

from tests.integration.ssh.calling import Caller
from tests.testbed.hosts.site import site_fixture
from tests.testbed.waiting import eventually

pytestmark = pytest.mark.thorough

site = site_fixture(2)
SYSTEM = 'Say "it\'s $(id) `id`" and\nnothing else.'


@pytest.fixture(scope="module")
def project(site):
    near, far = site.machines
    ollama = {"system": SYSTEM, "parameters": {"temperature": 0}}
    shared = site.deployment(engine="ollama", servedName="smol", dtype="float16", ollama=ollama)
    config = {
        "targets": {"near": site.target([near]), "far": site.target([far])},
        "deployments": {name: {**shared, "target": name} for name in ("near", "far")},
        "edge": {"target": "near", "balance": "roundrobin"},
    }
    project = site.project("regions", config)
    project.up()
    project.call = Caller(project, "smol")
    return project


def completions_on(machine):
    (log,) = machine.home.glob(".local/share/inferstack/*/model-*/rank-0/service.log")
    return log.read_text().count('"/v1/completions"')


def takes_traffic(project, machine):
    before = completions_on(machine)
    return {project.call().status_code for _ in range(4)} == {200} and completions_on(machine) > before


def test_both_hosts_serve_one_model_with_the_users_prompt_and_context(project, site):
    for machine in site.machines:
        assert takes_traffic(project, machine)
        port = machine.named("rank.py")[0].environ()["INFERSTACK_API_PORT"]
        ask = [
            "curl",
            "--silent",
            "--noproxy",
            "*",
            f"http://127.0.0.1:{port}/api/show",
            "-d",
            '{"model": "smol"}',
        ]
        shown = json.loads(machine.run(*ask).stdout)
        assert (shown["system"], shown["details"]["quantization_level"]) == (SYSTEM, "F16")
        assert ["num_ctx", "2048"] in map(str.split, shown["parameters"].splitlines())


def test_the_far_host_opens_one_port_which_wants_tls_and_the_edges_credential(project, site):
    far = site.machines[1]
    rows = far.run("ss", "--listening", "--tcp", "--numeric", "--no-header").stdout.splitlines()
    places = [row.split()[3].rpartition(":") for row in rows]
    (gate,) = {int(port) for address, _, port in places if address != "127.0.0.1"} - {22}
    trusting = ssl.create_default_context()
    trusting.check_hostname, trusting.verify_mode = False, ssl.CERT_NONE
    with trusting.wrap_socket(socket.create_connection((far.public, gate))) as tls:
        key = project.call.outputs["apiKey"]
        tls.sendall(
            f"GET /api/tags HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {key}\r\n\r\n".encode()
        )
        assert tls.recv(100).startswith(b"HTTP/1.1 401")
    with pytest.raises(requests.ConnectionError):
        requests.get(f"http://{far.public}:{gate}/api/tags", timeout=10, proxies={"http": ""})


def test_with_one_host_cut_off_new_requests_all_succeed_and_it_rejoins(project, site):
    far = site.machines[1]
    with site.cut_off(far):
        assert {project.call().status_code for _ in range(12)} == {200}
    eventually(lambda: takes_traffic(project, far))


def test_a_rebooted_host_rejoins_with_no_up(project, site):
    far = site.machines[1]
    far.power_off()
    assert {project.call().status_code for _ in range(4)} == {200}
    far.boot()
    eventually(lambda: takes_traffic(project, far), 180)


def test_a_model_that_lands_on_the_cpu_of_a_gpu_host_fails_up(project, site):
    site.machines[1].add_gpus(1)
    project.config["targets"]["far"]["gpu"] = "H100-80GB"
    assert "Ollama put only 0% of the model on the GPU" in project.failed_up()
    # The cause may have been mended since, which only a new start can show.
    before = site.machines[1].named("rank.py")
    assert "Ollama put only 0%" in project.failed_up()
    assert site.machines[1].named("rank.py") != before
    assert project.call().status_code == 200
