"""Container images made here, because the cluster reaches no registry. containerd keeps them between runs."""

import hashlib
import io
import json
import platform
import shutil
import subprocess
import sys
import tarfile
import tempfile
from functools import cached_property
from pathlib import Path

import boto3

from inferstack import versions
from inferstack.toolchain import uv
from inferstack.toolchain.cache import build_once, cache_dir, locked, short_digest
from inferstack.toolchain.vllm import ensure_cpu_vllm
from tests.testbed.cluster.layout import PAUSE_IMAGE

_TESTBED = Path(__file__).parents[1]
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_DEBIAN = ("bookworm", "python3,haproxy,libnuma1,ca-certificates", "huggingface-hub==2.8.0")
_CPU_SETTINGS = [
    "VLLM_CPU_KVCACHE_SPACE=1",
    "VLLM_CPU_OMP_THREADS_BIND=nobind",
    "OMP_NUM_THREADS=1",
    "VLLM_NO_USAGE_STATS=1",
    "RAY_USAGE_STATS_ENABLED=0",
]


class Images:
    """Each property is an image's name, and builds the image if the node lacks it."""

    def __init__(self, containerd_socket):
        self._ctr = ["ctr", "--address", containerd_socket, "--namespace", "k8s.io", "images"]

    @cached_property
    def haproxy(self):
        """Debian's HAProxy, as the official image's user."""
        return self._load(_name("haproxy", "2.6.12"), {"User": "99"}, base=_debian)

    @cached_property
    def fake_vllm(self):
        """Python and huggingface_hub, with `fake_vllm.py` as `vllm`."""
        files = {"/usr/local/bin/vllm": _TESTBED / "fake_vllm.py"}
        return self._load(_name("fake-vllm", "0.0.1", *files.values()), {}, files, base=_debian)

    @cached_property
    def fake_vllm_with_boto3(self):
        """As vLLM's own image has it."""
        site = Path(boto3.__file__).parents[1]
        modules = ("boto3", "botocore", "s3transfer", "jmespath", "dateutil", "urllib3")
        files = {f"/usr/local/lib/python3.11/dist-packages/{name}": site / name for name in modules}
        engine = _TESTBED / "fake_vllm.py"
        name = _name("fake-vllm-boto3", boto3.__version__, engine)
        return self._load(name, {}, {**files, "/usr/local/bin/vllm": engine}, base=_debian)

    def tag(self, name, other):
        subprocess.run([*self._ctr, "tag", "--force", name, other], check=True, stdout=subprocess.DEVNULL)

    @cached_property
    def vllm(self):
        """Real vLLM for CPUs, with Ray and the plugin that lets it run there."""
        prefix, plugin = ensure_cpu_vllm(), _TESTBED / "ray_on_cpu"
        interpreter = (prefix / "bin" / "python").resolve().parents[1]
        files = {str(prefix): prefix, str(interpreter): interpreter, "/opt/ray_on_cpu": plugin}
        config = {"Env": [f"PATH={prefix}/bin:{_PATH}", "PYTHONPATH=/opt/ray_on_cpu", *_CPU_SETTINGS]}
        name = _name("vllm", versions.VLLM_CPU, *sorted(plugin.glob("*.py")), settings=config)
        return self._load(name, config, files, base=_debian)

    def load_pause(self):
        config = {"Entrypoint": ["/busybox", "sleep", "2147483647"], "User": "65535"}
        self._load(PAUSE_IMAGE, config, {"/busybox": Path(shutil.which("busybox"))})

    def _load(self, name, config, files=None, base=None):
        with locked(cache_dir() / "testbed-images" / f"{short_digest(name)}.lock"):
            # `check` leaves out an image whose import was interrupted.
            present = subprocess.run([*self._ctr, "check", f"name=={name}"], capture_output=True, text=True)
            if not present.stdout.rstrip().endswith("true"):
                with tempfile.TemporaryDirectory(dir=cache_dir()) as scratch:
                    layers = [base()] if base else []
                    layers += [_pack(files, Path(scratch) / "files.tar")] if files else []
                    self._import(name, {"Env": [f"PATH={_PATH}"], **config}, layers)
        return name

    def _import(self, name, config, layers):
        digests = []
        for layer in layers:
            with layer.open("rb") as content:
                digests.append(f"sha256:{hashlib.file_digest(content, 'sha256').hexdigest()}")
        documents = {
            "config.json": {
                "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
                "os": "linux",
                "config": config,
                "rootfs": {"type": "layers", "diff_ids": digests},
            },
            "manifest.json": [
                {"Config": "config.json", "RepoTags": [name], "Layers": [layer.name for layer in layers]}
            ],
        }
        command = [*self._ctr, "import", "-"]
        with (
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as ctr,
            tarfile.open(fileobj=ctr.stdin, mode="w|", bufsize=2**20, copybufsize=2**20) as archive,
        ):
            for layer in layers:
                archive.add(layer, layer.name)
            for file_name, document in documents.items():
                content, member = json.dumps(document).encode(), tarfile.TarInfo(file_name)
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
        if ctr.returncode:
            raise RuntimeError(f"containerd did not import {name}")


def _name(repository, version, *sources, settings=None):
    """The tag changes with what goes in."""
    digest = short_digest(*_DEBIAN, json.dumps(settings), *(source.read_text() for source in sources))
    return f"testbed.local/{repository}:{version}-{digest}"


def _pack(files, layer):
    """Any user may read and run everything, whatever the modes here."""

    def opened(member):
        member.mode, member.uid, member.gid = 0o755, 0, 0
        return member

    with tarfile.open(layer, "w", copybufsize=2**20) as archive:
        for destination, source in files.items():
            for parent in reversed(Path(destination).parents[:-1]):
                folder = opened(tarfile.TarInfo(str(parent.relative_to("/"))))
                folder.type = tarfile.DIRTYPE
                folder.mode = 0o1777 if parent.name == "tmp" else folder.mode
                archive.addfile(folder)
            archive.add(source.resolve(), destination, filter=opened)
    return layer


def _debian():
    release, packages, requirement = _DEBIAN

    def build(folder):
        root = folder / "root"
        bootstrap = ["debootstrap", "--variant=minbase", f"--include={packages}", release, root]
        # In a mount namespace, so that an interrupted run leaves no /proc or /sys mounted under the cache.
        subprocess.run(["unshare", "--mount", *bootstrap], check=True, stdout=subprocess.DEVNULL)
        site = root / "usr/local/lib/python3.11/dist-packages"
        uv.install(Path(sys.prefix), ["--python-version=3.11", "--target", site, requirement])
        unwanted = ["--exclude=./var/cache/apt/*", "--exclude=./var/lib/apt/lists/*", "--exclude=./dev/*"]
        subprocess.run(["tar", "-C", root, *unwanted, "-cf", folder / "debian.tar", "."], check=True)
        shutil.rmtree(root)

    return build_once(f"testbed-debian-{short_digest(*_DEBIAN)}", build) / "debian.tar"
