"""AIPerf, NVIDIA's load generator, in an environment of its own."""

from __future__ import annotations

from pathlib import Path

from inferstack import versions
from inferstack.toolchain import uv
from inferstack.toolchain.cache import build_once


def ensure_aiperf() -> Path:
    def build(folder: Path) -> None:
        uv.create_environment(folder / "env", ">=3.11,<3.14")
        uv.install(folder / "env", [f"aiperf=={versions.AIPERF}"])

    return build_once(f"aiperf-{versions.AIPERF}", build) / "env" / "bin" / "aiperf"
