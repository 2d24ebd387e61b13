"""Tests that run at once are never given the same port."""

import socket
import subprocess
import sys

import pytest

from tests.testbed import ports
from tests.testbed.needs import ROOT
from tests.unit.hosts.building import placed, planned


def reserve_elsewhere(port):
    script = f"from tests.testbed.ports import _reserve; _reserve([{port}], [0])"
    return subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)


def test_a_port_that_nothing_listens_on_yet_goes_to_no_second_test():
    port = ports.free_ports(2) + 1
    assert "no ports are left" in reserve_elsewhere(port).stderr
    with pytest.raises(AssertionError, match="no ports are left"):
        ports._reserve([port], [0])


def test_a_port_that_another_program_has_is_left_to_it():
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert "no ports are left" in reserve_elsewhere(server.getsockname()[1]).stderr


def test_every_port_of_a_stacks_ranks_is_reserved():
    target, _ = ports.own_ports(planned({"chat": {}}).name, ["chat"])
    plan = planned({"chat": {"replicas": 2}}, hosts=["10.0.0.1"], **target)
    used = {
        port
        for (rank,) in placed(plan)["chat"]
        for port in (*vars(rank.ports).values(), rank.ports.handshake)
    }
    assert len(used) == 12 and used <= ports._ours
