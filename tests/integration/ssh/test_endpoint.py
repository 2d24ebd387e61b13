"""Green means that the printed URL answers from here. vLLM is the stand-in. The tests are steps, in order."""

import json
import re

import pytest

from tests.integration.ssh.calling import Caller
from tests.testbed.hosts.site import site_fixture
from tests.testbed.local import fake_environment

pytestmark = pytest.mark.thorough

site = site_fixture(2)


@pytest.fixture(scope="module")
def project(site):
    for machine in site.machines:
        fake_environment(machine.home / "env")
    target = site.target([], python={"environment": "~/env"})
    target["hosts"] = [{"address": each.public, "hostKey": each.host_key} for each in site.machines]
    config = {"targets": {"pool": target}, "deployments": {"chat": site.deployment(replicas=2)}}
    return site.project("endpoint", config)


def test_a_firewall_fails_up_before_any_download_unless_the_endpoint_is_private(project, site):
    edge = site.machines[0]
    with site.cut_off(edge, "iif != lo tcp dport 8080 drop"):
        assert f"Allow TCP 8080 on {edge.public}" in project.failed_up()
        assert not site.hub.downloads
        project.config["targets"]["pool"]["privateEndpoint"] = True
        project.up()
        assert project.changes() == []


def test_one_that_looks_like_a_port_with_no_listener_fails_it_at_the_end(project, site):
    edge = site.machines[0]
    del project.config["targets"]["pool"]["privateEndpoint"]
    with site.cut_off(edge, "iif != lo tcp dport 8080 reject with tcp reset"):
        assert f"The edge runs, but {edge.public} does not answer on port 8080" in project.failed_up()


def test_a_provider_may_forward_other_addresses_and_ports_to_the_edge_and_a_gate(project, site):
    (gate,) = re.findall(
        r"TCP (\d+) \(TLS", json.dumps(project.inferstack("plan", project.stack_file).stdout)
    )
    hosts = project.config["targets"]["pool"]["hosts"]
    for machine, host, port in zip(site.machines, hosts, (8080, int(gate)), strict=True):
        outside = machine.public.replace(f".{machine.number}", f".{machine.number + 100}")
        machine.run("ip", "address", "add", f"{outside}/24", "dev", f"enpu{machine.number}")
        forward = f"ip daddr {outside} tcp dport 40123 dnat to {machine.public}:{port}"
        closed = f"iif != lo tcp dport {port} ct status ! dnat drop"
        chains = f"chain a {{ type nat hook prerouting priority -100; {forward}; }}\n"
        chains += f"chain b {{ type filter hook input priority 0; {closed}; }}\n"
        machine.run("nft", "-f", "-", input=f"table ip provider {{\n{chains}}}\n")
        host |= {"advertisedAddress": outside, "advertisedPorts": {port: 40123}}
    project.config["edge"] = {"balance": "roundrobin"}
    project.up()
    call = Caller(project, "chat")
    assert call.outputs["endpointUrl"] == f"https://{hosts[0]['advertisedAddress']}:40123"
    served_by = {call().json()["fake"]["env"]["INFERSTACK_GROUP"] for _ in range(6)}
    assert len(served_by) == 2
