"""Programs and libraries from conda-forge, which need no root."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from inferstack.errors import Failure
from inferstack.toolchain import download
from inferstack.toolchain.cache import build_once, cache_dir
from inferstack.toolchain.programs import known_program, run

MICROMAMBA_RELEASE = "2.9.0-0"
_KNOWN_INSTALLERS = (("micromamba", (1, 5), (3,)), ("mamba", (1, 5), (3,)), ("conda", (23, 10), (100,)))


def conda_environment(name: str, packages: Sequence[str]) -> Path:
    """A prefix with `packages`. Put the versions in `name`: it is built once."""
    return build_once(name, lambda folder: install_packages(folder / "env", packages)) / "env"


def install_packages(prefix: Path, packages: Sequence[str]) -> None:
    create = ["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]
    env = {"MAMBA_ROOT_PREFIX": str(cache_dir() / "conda")}
    run([_installer(), *create, "--prefix", prefix, *packages], env=env)


def installed_installer() -> Path | None:
    return next(filter(None, (known_program(*each) for each in _KNOWN_INSTALLERS)), None)


def _installer() -> Path:
    if found := installed_installer():
        return found
    try:
        return build_once(f"micromamba-{MICROMAMBA_RELEASE}", _download_micromamba) / "micromamba"
    except download.Unavailable as error:
        raise Failure(f"{error}\n  Install micromamba, or set INFERSTACK_GITHUB_MIRROR.") from None


def _download_micromamba(folder: Path) -> None:
    mac = download.system() == "darwin"
    name = (
        f"micromamba-{'osx' if mac else 'linux'}-{download.architecture('64', 'arm64' if mac else 'aarch64')}"
    )
    base = download.github_release("mamba-org/micromamba-releases", MICROMAMBA_RELEASE)
    download.download(base, name, f"{name}.sha256", folder / "micromamba")
    (folder / "micromamba").chmod(0o755)
