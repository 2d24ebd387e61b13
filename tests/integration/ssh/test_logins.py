"""Our checks and our fallback provider log in exactly where pulumi-command 1.2.1 does, by its source."""

import signal
import socket
import subprocess

import pytest
from cryptography.hazmat.primitives import serialization

from inferstack.errors import Failure
from inferstack.hosts.channel import with_private_key
from inferstack.hosts.checks import check_hosts
from inferstack.hosts.description import as_text
from inferstack.toolchain.fallback import command_provider
from tests.testbed.hosts.machine import USER, new_key
from tests.testbed.hosts.site import site_fixture
from tests.testbed.waiting import eventually

site = site_fixture(2)
NOTHING = as_text(
    {
        **dict.fromkeys(("stack", "unit", "target", "host", "role"), "a"),
        "ranks": [],
        "proxies": [],
        "indexUrl": None,
    }
)


def by_the_checks(connection, key):
    checks, _ = check_hosts({"a": {"connection": connection, "descriptions": [NOTHING], "peers": []}}, key)
    for failed in (check for check in checks if not check.ok):
        raise Failure(failed.found)
    assert checks


def by_the_provider(connection, key):
    inputs = {"connection": {**with_private_key(connection, key), "dialErrorLimit": 0}}
    assert command_provider._run(inputs, "id -un")["stdout"] == USER


pytestmark = pytest.mark.parametrize("log_in", [by_the_checks, by_the_provider])


@pytest.fixture(autouse=True)
def no_agent(monkeypatch):
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)


def connection_to(machine, **more):
    return {"host": machine.public, "port": 22, "user": USER, "hostKey": machine.host_key, **more}


def test_a_dead_agent_is_refused_even_with_a_private_key(site, log_in, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX) as ended:
        ended.bind("agent")
    monkeypatch.setenv("SSH_AUTH_SOCK", "agent")
    with pytest.raises(Failure, match="no SSH agent answers"):
        log_in(connection_to(site.machines[0]), site.private_key)
    monkeypatch.setenv("SSH_AUTH_SOCK", "")
    log_in(connection_to(site.machines[0]), site.private_key)


def test_an_rsa_pin_works_only_where_the_server_still_offers_sha_1(site, log_in):
    machine, config = site.machines[1], site.machines[1].folder / "sshd_config"
    usual, key = config.read_text(), machine.folder / log_in.__name__
    pinned = connection_to(machine, hostKey=new_key(key, "rsa"))

    def serve(settings):
        config.write_text(settings + usual)
        machine.power_off()
        machine.boot()

    serve(f"HostKey /run/host/{key.name}\n")
    with pytest.raises(Failure, match="Put its ed25519 or ECDSA key in hostKey"):
        log_in(pinned, site.private_key)
    serve(f"HostKey /run/host/{key.name}\nHostKeyAlgorithms +ssh-rsa\n")
    log_in(pinned, site.private_key)
    config.write_text(usual)


def test_with_a_private_key_the_agent_is_not_asked_even_for_a_bastion(site, log_in, tmp_path, monkeypatch):
    host, bastion = site.machines
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SSH_AUTH_SOCK", "./agent")
    usual = (bastion.folder / "authorized_keys").read_text()
    (bastion.folder / "authorized_keys").write_text(new_key(tmp_path / "other"))
    through = connection_to(host, proxy=connection_to(bastion))
    with subprocess.Popen(["ssh-agent", "-D", "-a", "./agent"], stdout=subprocess.DEVNULL) as agent:
        try:
            eventually((tmp_path / "agent").exists)
            subprocess.run(["ssh-add", "-q", "other", site.folder / "id"], check=True)
            with pytest.raises(Failure, match=f"{bastion.public} refused inferstack:sshPrivateKey"):
                log_in(through, site.private_key)
            log_in(through, None)
        finally:
            agent.send_signal(signal.SIGTERM)
            (bastion.folder / "authorized_keys").write_text(usual)


def test_a_private_key_may_be_in_pkcs_8(site, log_in):
    key = serialization.load_ssh_private_key(site.private_key.encode(), None)
    formats = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    log_in(connection_to(site.machines[0]), key.private_bytes(*formats).decode())
