"""Run by vLLM's own Python: PLATFORM COUNT. Prints what it finds, after computing on COUNT GPUs."""

from __future__ import annotations

import importlib
import importlib.util
import json
import sys
import sysconfig
from pathlib import Path
from typing import Any


def look(platform: str, count: int, found: dict[str, Any]) -> None:
    torch = importlib.import_module("torch")
    found.update(torch=str(torch.__version__), cuda=torch.version.cuda, hip=torch.version.hip)
    found["headers"] = Path(sysconfig.get_paths()["include"], "Python.h").exists()
    if not found[platform]:
        return
    torch.cuda.init()
    for index in range(count):
        (torch.ones(8, device=f"cuda:{index}") + 1).sum().item()
    # This loads vLLM's own compiled code, which must match that torch.
    detected = importlib.import_module("vllm.platforms").current_platform
    if not (detected.is_cuda() if platform == "cuda" else detected.is_rocm()):
        raise RuntimeError(
            f"torch can, but this build of vLLM takes the host for a {type(detected).__name__}"
        )
    if platform == "cuda" and importlib.util.find_spec("vllm.utils.flashinfer"):
        found["flashinfer"] = importlib.import_module("vllm.utils.flashinfer").has_flashinfer()


def main() -> None:
    found: dict[str, Any] = {}
    try:
        look(sys.argv[1], int(sys.argv[2]), found)
    except Exception as error:
        found["error"] = f"{type(error).__name__}: {error}"
    print(f"\n{json.dumps(found)}")


if __name__ == "__main__":
    main()
