"""Hosts that have less, or older programs, than the machine that runs the tests. Nobody is root on them."""

import os
import shutil
import subprocess
import zipfile

import pytest

from inferstack.errors import Failure
from inferstack.hosts.agent.install import HUB_CLIENT, SUPERVISOR
from inferstack.hosts.channel import Channel, shell_line, standard_input
from inferstack.toolchain.conda import conda_environment
from inferstack.toolchain.uv import UV_VERSION
from tests.integration.ssh.calling import Caller
from tests.integration.ssh.test_logins import NOTHING
from tests.testbed.hosts.bare import BareMachine, debian, mirrors
from tests.testbed.hosts.index import HOST_PYTHON, host_python_version, publish, real_wheels
from tests.testbed.hosts.machine import UID, USER
from tests.testbed.hosts.site import open_site
from tests.testbed.needs import ROOT, require

pytestmark = pytest.mark.thorough


@pytest.fixture(autouse=True)
def root():
    require(os.geteuid() == 0 and shutil.which("debootstrap"), "these hosts need root, and debootstrap")


def test_a_bare_host_builds_haproxy_and_serves_a_real_model(tmp_path):
    debian("bullseye")  # a site has no route out
    served, wheels = mirrors(), real_wheels(SUPERVISOR, HUB_CLIENT, python="3.9")
    with open_site(tmp_path, 1, BareMachine) as site:
        (machine,) = site.machines
        publish(site.folder / "index", wheels.glob("*.whl"))
        (site.folder / "index/mirrors").symlink_to(served)
        config = {
            "targets": {"bare": site.target([machine])},
            "deployments": {"smol": site.deployment(engine="ollama")},
        }
        project = site.project("bare", config)

        machine.run("mount", "-t", "tmpfs", "tmpfs", machine.folder / "root/usr/lib/python3.9/distutils")
        said = project.failed_up()
        assert "`sudo apt-get install python3-distutils`" in said
        assert [
            what for what in ("for uv", "for HAProxy's source", "for micromamba") if what not in said
        ] == []
        assert not list(machine.home.iterdir())

        machine.use_mirrors(f"{site.index.url}/mirrors")
        project.up()
        call = Caller(project, "smol")
        assert "Paris" in call(prompt="The capital of France is").json()["choices"][0]["text"]
        master = machine.named("haproxy.cfg")[0]
        assert (master.uids().real, master.cmdline()[0]) == (
            UID,
            f"/home/{USER}/.cache/inferstack/tools/haproxy/haproxy",
        )

        # With no `ps` there, a change must still be a reload and not a restart.
        project.config["edge"] = {"balance": "roundrobin"}
        project.up()
        assert master.is_running() and call().status_code == 200
        project.destroy()
        assert not machine.services()


def test_a_host_with_an_old_uv_and_no_pip_gets_ours_and_serves(tmp_path):
    (old,), ours = real_wheels("uv==0.9.30").glob("*.whl"), real_wheels(f"uv=={UV_VERSION}")
    with open_site(tmp_path, 1) as site, zipfile.ZipFile(old) as wheel:
        (machine,) = site.machines
        (machine.folder / "bin/uv").write_bytes(wheel.read("uv-0.9.30.data/scripts/uv"))
        machine.run("mount", "-t", "tmpfs", "tmpfs", "/usr/lib/python3/dist-packages")
        publish(site.folder / "index", ours.glob("*.whl"))
        machine.add_gpus(1)
        target = site.target([machine], gpu="H100-80GB", python={"version": host_python_version()})
        config = {
            "targets": {"old": target | {"cacheDirectory": "~/big"}},
            "deployments": {"chat": site.deployment()},
        }
        project = site.project("old", config)
        project.up()
        assert Caller(project, "chat")().status_code == 200
        (settings,) = machine.home.glob("big/tools/vllm-*/env/pyvenv.cfg")
        assert f"uv = {UV_VERSION}" in settings.read_text()
        assert list(machine.home.glob("big/models/*/*/model.safetensors"))
        assert {path.name for path in machine.home.glob(".cache/**/*")} <= {"inferstack", ".crontab.lock"}


def test_a_container_with_no_package_lists_unpacks_debians_haproxy(tmp_path):
    script = f"""
    mount --bind -o ro "$0" "$1" && cd "$1"
    mount --rbind /dev dev && mount --bind -o ro {ROOT}/components mnt
    for empty in tmp var/lib/apt/lists var/cache/apt; do mount -t tmpfs tmpfs $empty; done
    exec chroot --userspec={UID}:{UID} . env HOME=/tmp python3 -Bc "$2"
    """
    code = (
        "import sys, types; sys.modules['inferstack'] = top = types.ModuleType('inferstack');"
        "top.__path__ = ['/mnt/inferstack'];"
        "from inferstack.toolchain.haproxy import ensure_haproxy, run; print(run([ensure_haproxy(), '-v']))"
    )
    command = ["unshare", "--mount", "sh", "-ec", script, debian("trixie"), tmp_path, code]
    assert "deb13" in subprocess.check_output(command, text=True)


def test_a_python3_that_is_too_old_hands_over_to_a_newer_one_or_says_so(tmp_path):
    (tmp_path / "python3").symlink_to(conda_environment("testbed-python-3.6", ["python=3.6"]) / "bin/python3")

    def ask():
        line, stdin = shell_line("status", NOTHING), standard_input({"home": str(tmp_path)})
        env = {"PATH": str(tmp_path)}
        done = subprocess.run(["/bin/sh", "-c", line], input=stdin, env=env, capture_output=True, text=True)
        if done.returncode:
            raise Failure(Channel(None)._cause(done.returncode, done.stderr))
        return done.stdout

    with pytest.raises(Failure, match=r"^localhost: its python3 is older than 3\.9\. Install a newer one"):
        ask()
    (tmp_path / "python3.11").symlink_to(HOST_PYTHON)
    assert '"services": {}' in ask()
