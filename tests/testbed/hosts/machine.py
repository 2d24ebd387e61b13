"""One test host."""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import psutil

from inferstack.toolchain.cache import cache_dir
from inferstack.toolchain.ollama import ensure_ollama
from tests.testbed.hosts.gpus import H100, install_driver
from tests.testbed.waiting import eventually

USER, UID = "tester", 61234

_SSHD_CONFIG = """\
HostKey /run/host/host_key
AuthorizedKeysFile /run/host/authorized_keys
PasswordAuthentication no
StrictModes no
PidFile none
SetEnv LD_LIBRARY_PATH=/usr/local/bin
"""


def new_key(path, kind="ed25519"):
    """The public half."""
    subprocess.run(["ssh-keygen", "-q", "-t", kind, "-N", "", "-C", "", "-f", path], check=True)
    return Path(f"{path}.pub").read_text().strip()


def new_network_namespace():
    """A process that holds it, and ends with us."""
    holder = subprocess.Popen(["unshare", "--net", "sh", "-c", "echo; exec cat"], stdin=-1, stdout=-1)
    holder.stdout.readline()
    return holder


class Machine:
    boot_script = "boot.sh"

    def __init__(self, folder, number, public, private, authorized_key):
        self.folder, self.number, self.public, self.private = folder, number, public, private
        self.home = folder / "home"
        for name in ("home", "bin", "crontabs"):
            (folder / name).mkdir(parents=True)
        os.chown(self.home, UID, UID)
        shutil.chown(folder / "crontabs", group="crontab")
        (folder / "crontabs").chmod(0o1730)
        self.host_key = new_key(folder / "host_key")
        (folder / "authorized_keys").write_text(authorized_key)
        (folder / "sshd_config").write_text(_SSHD_CONFIG)
        passwd = Path("/etc/passwd").read_text()
        (folder / "passwd").write_text(f"{passwd}{USER}:*:{UID}:{UID}::/home/{USER}:/bin/bash\n")
        shutil.copy(Path(sys.executable).with_name("uv"), folder / "bin")
        (folder / "bin" / "ollama").symlink_to(ensure_ollama().resolve())
        self.network, self._init = new_network_namespace(), None

    def settings(self, **more):
        """As an entry of a target's `hosts`."""
        return {"address": self.public, "privateAddress": self.private, "hostKey": self.host_key, **more}

    def add_gpus(self, count, driver="580.65.06", cuda_status=0, **first):
        """Only as far as the driver tells. `first` changes what `nvidia-smi` says of the first."""
        card = {**H100, "driver_version": driver}
        install_driver(self.folder / "bin", [card | first, *[card] * (count - 1)], cuda_status)

    def boot(self, within=()):
        enter = ["nsenter", f"--net=/proc/{self.network.pid}/ns/net"]
        isolate = ["unshare", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
        script = ["sh", Path(__file__).with_name(self.boot_script), self.folder, cache_dir() / "tools"]
        with (self.folder / "sshd.log").open("a") as log:
            command = ["setpriv", "--pdeathsig=KILL", *enter, *within, *isolate, *script]
            self._init = subprocess.Popen(command, env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}, stderr=log)
        eventually(
            lambda: not socket.create_connection((self.public, 22), 1).close(), what=f"sshd in {self.folder}"
        )

    def power_off(self):
        if self._init:
            running = self.processes()
            self._init.kill()
            self._init.wait()
            psutil.wait_procs(running, timeout=30)
            self._init = None

    def processes(self):
        return psutil.Process(self._init.pid).children(recursive=True)

    def services(self):
        """The user's processes, less any login."""
        found = []
        for process in self.processes():
            try:
                if {"INFERSTACK_SERVICE", "INFERSTACK_SUPERVISOR"} & process.environ().keys():
                    found.append(process)
            except psutil.Error:
                continue
        return found

    def named(self, word):
        return [process for process in self.services() if word in process.cmdline()]

    def run(self, *command, **options):
        """As root, inside."""
        inside = ["nsenter", "--target", str(self.processes()[0].pid), "--mount", "--net", "--pid"]
        return subprocess.run(
            [*inside, *command], **{"capture_output": True, "text": True, "check": True, **options}
        )
