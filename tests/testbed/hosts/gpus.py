"""Made-up GPUs: `nvidia-smi`, the driver's library, and what vLLM and torch say of them."""

import json
import subprocess
from pathlib import Path

from inferstack.toolchain.cache import build_once, short_digest

H100 = {
    "name": "NVIDIA H100 80GB HBM3",
    "memory.total": "81559 MiB",
    "memory.used": "1 MiB",
    "driver_version": "580.65.06",
    "compute_cap": "9.0",
    "mig.mode.current": "Disabled",
    "fabric.state": "Completed",
}

_NVIDIA_SMI = """\
#!/usr/bin/python3 -IS
import json, sys
fields = sys.argv[1].partition("=")[2].split(",")
for index, card in enumerate(json.loads({cards!r})):
    for unknown in set(fields) - {{"index", *card}}:
        print(f'Field "{{unknown}}" is not a valid field to query.')
        sys.exit(2)
    print(", ".join({{"index": str(index), **card}}[field] for field in fields))
"""
_DRIVER = "int cuInit(int flags) { return %d; } int cuDriverGetVersion(int *v) { *v = %d; return 0; }"


def install_driver(folder, cards, cuda_status=0, cuda=None):
    """`folder` must be on PATH and LD_LIBRARY_PATH. With no `cuda_status` the library is missing."""
    program, library = Path(folder, "nvidia-smi"), Path(folder, "libcuda.so.1")
    program.write_text(_NVIDIA_SMI.format(cards=json.dumps(cards)))
    program.chmod(0o755)
    library.unlink(missing_ok=True)
    if cuda_status is not None:
        source = _DRIVER % (cuda_status, cuda or (13000 if cards[0]["driver_version"] >= "580" else 12020))

        def build(built):
            command = ["gcc", "-shared", "-x", "c", "-", "-o", built / library.name]
            subprocess.run(command, input=source, text=True, check=True)

        library.symlink_to(build_once(f"testbed-libcuda-{short_digest(source)}", build) / library.name)


def python_files(*, cuda="13.0", hip=None, fails=""):
    """Of a stand-in vLLM. `download-kernels` makes FlashInfer's package, as the real one installs it."""
    return {
        "torch.py": f"""\
import os, types
__version__, version = "2.14.0", types.SimpleNamespace(cuda={cuda!r}, hip={hip!r})
cuda = types.SimpleNamespace(init=lambda: None)

def ones(size, device):
    visible = os.environ.get("CUDA_VISIBLE_DEVICES") or os.environ["HIP_VISIBLE_DEVICES"]
    if {fails!r}:
        raise RuntimeError({fails!r} + " on GPU " + visible.split(",")[int(device[5:])])
    return Tensor()

class Tensor:
    __add__ = sum = item = lambda self, *_: self
""",
        "vllm/__init__.py": "",
        "vllm/platforms.py": "class current_platform: is_cuda = is_rocm = lambda: True",
        "vllm/utils/flashinfer.py": "import importlib.util as u\n"
        "def has_flashinfer(): return bool(u.find_spec('flashinfer_cubin'))",
        "vllm/entrypoints/cli/download_kernels.py": """\
import pathlib, shutil, sys
def main():
    if sys.argv[1] != "download-kernels":
        return __import__("fake_vllm").main()
    assert shutil.which("uv"), "the environment has no pip, and there is no uv"
    (pathlib.Path(__file__).parents[3] / "flashinfer_cubin.py").touch()
""",
    }
