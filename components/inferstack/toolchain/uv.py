"""Python environments, through uv."""

from __future__ import annotations

import importlib.util
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from inferstack.toolchain import download
from inferstack.toolchain.cache import build_once
from inferstack.toolchain.programs import find_program, known_program, run

UV_VERSION = "0.13.15"
_KNOWN = (tuple(map(int, UV_VERSION.split("."))), (0, 14))
"""Each uv knows only the Pythons that came before it, and a new minor version may break its interface."""


def create_environment(prefix: Path, python: str, *, index_url: str | None = None) -> None:
    """`python` is a version, which uv finds or downloads, or a path."""
    _run([ensure_uv(index_url), "venv", "--allow-existing", "--python", python, prefix], index_url)


def install(prefix: Path, arguments: Sequence[str | Path], *, index_url: str | None = None) -> None:
    # Bytecode is compiled now, so that every start is quick and the environment may be read-only.
    options: list[str | Path] = ["--compile-bytecode", "--python", prefix / "bin" / "python"]
    _run([ensure_uv(index_url), "pip", "install", *options, *arguments], index_url)


def ensure_uv(index_url: str | None = None) -> Path:
    found = known_program("uv", *_KNOWN)
    return found or build_once(f"uv-{UV_VERSION}", lambda f: _install_uv(f, index_url)) / "bin" / "uv"


def any_installer() -> list[str] | None:
    """A command of this machine's that can fetch our uv from the package index."""
    if other := find_program("uv"):
        return [str(other), "pip", "install", "--python", sys.executable]
    return [sys.executable, "-m", "pip", "install"] if importlib.util.find_spec("pip") else None


def environment(index_url: str | None = None) -> dict[str, str]:
    index = {"UV_DEFAULT_INDEX": index_url} if index_url else {}
    return {"UV_SYSTEM_CERTS": os.environ.get("UV_SYSTEM_CERTS", "1"), **index}


def _run(command: Sequence[str | Path], index_url: str | None) -> None:
    run(command, env=environment(index_url), cwd=Path("/"))  # away from any project's own uv settings


def _install_uv(folder: Path, index_url: str | None) -> None:
    platform = "apple-darwin" if download.system() == "darwin" else "unknown-linux-gnu"
    name = f"uv-{download.architecture('x86_64', 'aarch64')}-{platform}.tar.gz"
    (folder / "bin").mkdir()
    try:
        base = download.github_release("astral-sh/uv", UV_VERSION)
        download.unpack_release(base, name, f"{name}.sha256", folder / "bin", strip=1)
    except download.Unavailable:
        installer = any_installer()
        if not installer:
            raise
        index = ["--index-url", index_url] if index_url else []
        command = [*installer, *index, "--upgrade", "--target", str(folder), f"uv=={UV_VERSION}"]
        run(command, env={"UV_NATIVE_TLS": "1"}, cwd=Path("/"))
