"""A test host with another Debian's smallest system, and mirrors of all that it must fetch.

Debian 11 is in the place of Ubuntu 22.04 and RHEL 9: like them, it has no HAProxy package that will do.
"""

import hashlib
import json
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

from inferstack import versions
from inferstack.toolchain import conda, download, haproxy
from inferstack.toolchain.cache import build_once, short_digest
from inferstack.toolchain.programs import run
from inferstack.toolchain.uv import UV_VERSION
from tests.testbed.hosts.machine import UID, USER, Machine


def debian(release):
    """With sshd and Python, and no pip, compiler, cron or running systemd."""

    def build(folder):
        packages = "--include=python3,openssh-server,ca-certificates"
        packages += ",python3-distutils" * (release == "bullseye")
        # In a mount namespace, so that an interrupted run leaves no /proc or /sys mounted under the cache.
        run(["unshare", "--mount", "debootstrap", "--variant=minbase", packages, release, folder / "root"])

    return build_once(f"testbed-root-{release}", build) / "root"


class BareMachine(Machine):
    boot_script = "boot_bare.sh"

    def __init__(self, folder, *arguments):
        super().__init__(folder, *arguments)
        system = debian("bullseye")
        (folder / "system").symlink_to(system)
        (folder / "root").mkdir()
        (folder / "bin" / "uv").unlink()
        passwd = (system / "etc/passwd").read_text()
        (folder / "passwd").write_text(f"{passwd}{USER}:*:{UID}:{UID}::/home/{USER}:/bin/bash\n")

    def use_mirrors(self, url):
        config = self.folder / "sshd_config"
        variables = f"INFERSTACK_GITHUB_MIRROR={url}/github INFERSTACK_HAPROXY_MIRROR={url}/haproxy"
        config.write_text(config.read_text().replace("SetEnv", f"SetEnv {variables}"))
        (self.home / ".condarc").write_text(f"channel_alias: {url}/conda\nmirrored_channels: {{}}\n")
        self.power_off()
        self.boot()


def mirrors():
    """A folder to serve. Each part is laid out as its makers' site is, and has the real program."""

    def build(folder):
        _mirror_conda_forge(folder)
        _mirror_haproxy(folder)
        releases = folder / "github/{}/releases/download"
        name = f"micromamba-linux-{download.architecture('64', 'aarch64')}"
        place = Path(str(releases).format("mamba-org/micromamba-releases"), conda.MICROMAMBA_RELEASE)
        _publish(conda._installer(), place / name)
        name = f"uv-{download.architecture('x86_64', 'aarch64')}-unknown-linux-gnu"
        with tarfile.open(folder / "uv.tar.gz", "w:gz", compresslevel=1) as archive:
            archive.add(Path(sys.executable).with_name("uv").resolve(), f"{name}/uv")
        _publish(
            folder / "uv.tar.gz", Path(str(releases).format("astral-sh/uv"), UV_VERSION, f"{name}.tar.gz")
        )

    wanted = (
        *haproxy.LIBRARIES,
        *haproxy.BUILD_TOOLS,
        versions.HAPROXY,
        UV_VERSION,
        conda.MICROMAMBA_RELEASE,
    )
    return build_once(f"testbed-mirrors-{short_digest(*wanted)}", build)


def _publish(source, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, path)
    Path(f"{path}.sha256").write_text(f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.name}\n")


def _mirror_conda_forge(folder):
    create = [
        conda._installer(),
        "create",
        "--yes",
        "--download-only",
        "--override-channels",
        "-c",
        "conda-forge",
    ]
    packages, listed = folder / "packages", {"noarch": {}}
    wanted = [*haproxy.LIBRARIES, *haproxy.BUILD_TOOLS]
    run([*create, "--prefix", folder / "unused", *wanted], env={"CONDA_PKGS_DIRS": str(packages)})
    for path in packages.rglob("info/repodata_record.json"):
        record = json.loads(path.read_text())
        subdir = folder / "conda/conda-forge" / record["subdir"]
        subdir.mkdir(parents=True, exist_ok=True)
        shutil.move(path.parents[2] / record["fn"], subdir)
        listed.setdefault(record["subdir"], {})[record["fn"]] = {**record, "url": None, "channel": None}
    for subdir, records in listed.items():
        records = {
            name: {k: v for k, v in record.items() if v is not None} for name, record in records.items()
        }
        index = {"info": {"subdir": subdir}, "packages": {}, "packages.conda": records}
        (folder / "conda/conda-forge" / subdir / "repodata.json").write_text(json.dumps(index))
    shutil.rmtree(packages)


def _mirror_haproxy(folder):
    """The maker's source as Debian 13 keeps it, under the name of the pinned release."""
    apt = folder / "apt"
    for part in ("lists/partial", "archives/partial"):
        (apt / part).mkdir(parents=True)
    _, mirror, *_ = (debian("bullseye") / "etc/apt/sources.list").read_text().split()
    keyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
    (apt / "sources.list").write_text(f"deb-src [signed-by={keyring}] {mirror} trixie main\n")
    options = {"State::Lists": apt / "lists", "Cache": apt, "Etc::SourceList": apt / "sources.list"}
    command = [
        "apt-get",
        "-qq",
        "-oDir::Etc::SourceParts=/dev/null",
        *(f"-oDir::{k}={v}" for k, v in options.items()),
    ]
    for arguments in (["update"], ["source", "--download-only", "haproxy"]):
        subprocess.run([*command, *arguments], cwd=apt, check=True)
    (source,) = apt.glob("*.orig.tar.gz")
    series = versions.HAPROXY.rpartition(".")[0]
    _publish(source, folder / f"haproxy/{series}/src/haproxy-{versions.HAPROXY}.tar.gz")
    shutil.rmtree(apt)
