"""A package index for hosts that cannot reach PyPI. Its `vllm` is the stand-in engine."""

import functools
import re
import sys
import threading
import zipfile
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from inferstack import versions
from inferstack.hosts.agent.install import HUB_CLIENT, SUPERVISOR
from inferstack.toolchain.cache import build_once, short_digest
from inferstack.toolchain.programs import run, version_of
from tests.testbed.hosts.gpus import python_files
from tests.testbed.needs import ROOT

HOST_PYTHON = "/usr/bin/python3"


def host_python_version():
    return ".".join(map(str, version_of(HOST_PYTHON, "--version")))


def real_wheels(*packages, python=None):
    wanted = ["--only-binary=:all:", f"--python-version={python or host_python_version()}"]
    wanted += packages or (SUPERVISOR, HUB_CLIENT)
    pip = [sys.executable, "-m", "pip", "download", "--quiet", *wanted]
    return build_once(f"testbed-wheels-{short_digest(*wanted)}", lambda folder: run([*pip, "--dest", folder]))


def serve_index(folder, address):
    folder.mkdir()
    publish(folder, [*real_wheels().glob("*.whl"), _stand_in_wheel(folder)])
    server = _Server((address, 0), functools.partial(_Handler, directory=folder))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


def publish(folder, wheels):
    for wheel in wheels:
        link = folder / re.sub(r"[_.]", "-", wheel.name.partition("-")[0]).lower() / wheel.name
        link.parent.mkdir(exist_ok=True)
        if not link.exists():
            link.symlink_to(wheel)


def _stand_in_wheel(folder):
    path, about = folder / f"vllm-{versions.VLLM}-py3-none-any.whl", f"vllm-{versions.VLLM}.dist-info"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.write(ROOT / "tests/testbed/fake_vllm.py", "fake_vllm.py")
        for name, text in python_files().items():
            wheel.writestr(name, text)
        wheel.writestr(f"{about}/METADATA", f"Metadata-Version: 2.1\nName: vllm\nVersion: {versions.VLLM}\n")
        wheel.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(
            f"{about}/entry_points.txt",
            "[console_scripts]\nvllm = vllm.entrypoints.cli.download_kernels:main\n",
        )
        wheel.writestr(
            f"{about}/RECORD", "".join(f"{name},,\n" for name in [*wheel.namelist(), f"{about}/RECORD"])
        )
    return path


class _Server(ThreadingHTTPServer):
    def server_bind(self):
        self.socket.bind(self.server_address)  # HTTPServer's own would look up the address's name
        self.url = "http://{}:{}".format(*self.socket.getsockname())


class _Handler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass
