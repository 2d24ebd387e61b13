"""The Ollama server."""

from __future__ import annotations

from pathlib import Path

from inferstack import versions
from inferstack.errors import Failure
from inferstack.toolchain import download
from inferstack.toolchain.cache import build_once, say
from inferstack.toolchain.conda import conda_environment, install_packages
from inferstack.toolchain.programs import find_program, version_of


def ensure_ollama(
    version: str = versions.OLLAMA,
    *,
    gpu: bool = False,
    amd: bool = False,
    any_installed: bool = False,
    imports: bool = True,
) -> Path:
    """`any_installed` allows another version that is known to do. `imports` asks for the converter."""
    installed = find_program("ollama")
    # `--version` also asks a server; port 0 keeps it from asking somebody else's.
    found = version_of(installed, "--version", env={"OLLAMA_HOST": "127.0.0.1:0"}) if installed else ()
    will_do = found >= versions.OLDEST_OLLAMA and not (imports and found >= versions.OLLAMA_WITHOUT_CONVERTER)
    if installed and (".".join(map(str, found)) == version or (any_installed and will_do)):
        return installed
    name = f"ollama-{version}-{'rocm' if amd else 'gpu' if gpu else 'cpu'}"
    return build_once(name, lambda folder: _install(version, gpu, amd, folder)) / "ollama"


def _install(version: str, gpu: bool, amd: bool, folder: Path) -> None:
    mac, linux = download.system() == "darwin", f"ollama-linux-{download.architecture()}"
    base = download.github_release("ollama/ollama", f"v{version}")
    # ROCm's libraries are a second archive.
    names = ["ollama-darwin.tgz"] if mac else [f"{linux}.tar.zst", *[f"{linux}-rocm.tar.zst"] * amd]
    try:
        for name in names:
            download.unpack_release(base, name, "sha256sum.txt", folder, unpacker=None if mac else _zstd)
        program = folder / "ollama" if mac else folder / "bin" / "ollama"
    except download.Unavailable as error:
        if amd:
            raise Failure(f"{error}\n  Only that release has Ollama for AMD GPUs.") from None
        say(f"{error} Using conda-forge's build of Ollama.")
        install_packages(folder / "env", [f"ollama={version}={'cuda' if gpu else 'cpu'}*"])
        program = folder / "env" / "bin" / "ollama"
    if program != folder / "ollama":
        (folder / "ollama").symlink_to(program)


def _zstd() -> Path:
    return find_program("zstd") or conda_environment("zstd-1.5", ["zstd=1.5"]) / "bin" / "zstd"
