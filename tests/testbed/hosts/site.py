"""Hosts on a public and a private network. While a site is open, this thread is on the public one."""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from inferstack.toolchain.ollama import ensure_ollama
from inferstack.toolchain.programs import find_program
from inferstack.toolchain.pulumi import pulumi_environment
from tests.testbed.cluster.hub import REVISION, Hub, model_folder
from tests.testbed.cluster.layout import NODE_ADDRESS
from tests.testbed.hosts.index import HOST_PYTHON, real_wheels, serve_index
from tests.testbed.hosts.machine import USER, Machine, new_key, new_network_namespace
from tests.testbed.namespaces import enter_namespace
from tests.testbed.needs import require
from tests.testbed.project import SMOL, Project

_PROGRAMS = ("sshd", "ssh-keygen", "ip", "nft", "cron", "haproxy", "unshare", "nsenter", HOST_PYTHON)
_PUBLIC = NODE_ADDRESS.rpartition(".")[0]


def _ip(*arguments, inside=None):
    enter = ["nsenter", f"--net=/proc/{inside.pid}/ns/net"] if inside else []
    subprocess.run([*enter, "ip", *map(str, arguments)], check=True)


@contextlib.contextmanager
def open_site(folder, count, kind=Machine):
    missing = [name for name in _PROGRAMS if not find_program(name)]
    require(
        os.geteuid() == 0 and not missing,
        f"test hosts need root on Linux, and {', '.join(missing or _PROGRAMS)}",
    )
    # Everything that needs the network comes first.
    pulumi_environment(["command"]), ensure_ollama(), real_wheels(), model_folder()
    holder = new_network_namespace()
    with contextlib.ExitStack() as stack:
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        stack.callback(holder.communicate)
        stack.callback(enter_namespace, stack.enter_context(open("/proc/thread-self/ns/net")))
        enter_namespace(stack.enter_context(open(f"/proc/{holder.pid}/ns/net")))
        yield Site(Path(folder), count, stack, kind)


class Site:
    def __init__(self, folder, count, stack, kind):
        self.folder = folder
        _ip("link", "set", "lo", "up")
        for number, bridge in enumerate(("public", "private")):
            _ip("link", "add", bridge, "address", f"02:00:00:00:00:0{number + 1}", "up", "type", "bridge")
        _ip("address", "add", f"{NODE_ADDRESS}/24", "dev", "public")
        authorized = new_key(folder / "id")
        self.private_key = (folder / "id").read_text()
        self.hub = stack.enter_context(Hub(self, real_weights=True))
        self.index = stack.enter_context(serve_index(folder / "index", NODE_ADDRESS))
        stack.callback(self.index.shutdown)
        self.machines = []
        for number in range(11, 11 + count):
            machine = kind(
                folder / f"host{number}", number, f"{_PUBLIC}.{number}", f"10.77.0.{number}", authorized
            )
            stack.callback(machine.network.communicate)
            stack.callback(machine.power_off)
            self._plug(machine)
            machine.boot()
            self.machines.append(machine)

    def network(self):
        return contextlib.nullcontext()

    def target(self, machines, **more):
        python = {"indexUrl": self.index.url, **more.pop("python", {})}
        hosts = [machine.settings() for machine in machines]
        common = {"kind": "hosts", "gpu": "none", "user": USER, "hubEndpoint": self.hub.url}
        return {**common, "hosts": hosts, "python": python, **more}

    def deployment(self, **more):
        config = str(model_folder() / "config.json")
        return {"model": SMOL, "revision": REVISION, "modelConfig": config, "maxModelLen": 2048, **more}

    def project(self, name, config, **options):
        env = {"INFERSTACK_SSH_PRIVATE_KEY": self.private_key, **options.pop("env", {})}
        return Project(self.folder / name, config, stack=name, providers=["command"], env=env, **options)

    @contextlib.contextmanager
    def cut_off(self, machine, rule="iif != lo drop"):
        """Its packets vanish, as in a partition, or `rule` is its firewall."""
        rules = f"table inet cut {{ chain in {{ type filter hook input priority 0; {rule}; }}; }}"
        machine.run("nft", "-f", "-", input=rules)
        try:
            yield
        finally:
            machine.run("nft", "delete", "table", "inet", "cut")

    def _plug(self, machine):
        inside = machine.network
        _ip("link", "set", "lo", "up", inside=inside)
        # Each host's interfaces have names of their own, as on mixed hardware.
        for bridge, address in (("public", machine.public), ("private", machine.private)):
            outer, inner = f"{bridge}{machine.number}", f"en{bridge[:2]}{machine.number}"
            pair = ["type", "veth", "peer", inner, "netns", inside.pid]
            _ip("link", "add", outer, "master", bridge, "up", *pair)
            _ip("address", "add", f"{address}/24", "dev", inner, inside=inside)
            _ip("link", "set", inner, "up", inside=inside)
        _ip("route", "add", "default", "via", NODE_ADDRESS, inside=inside)


def site_fixture(count, kind=Machine):
    @pytest.fixture(scope="module")
    def site(tmp_path_factory):
        with open_site(tmp_path_factory.mktemp("site"), count, kind) as opened:
            yield opened

    return site
