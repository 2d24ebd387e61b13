"""The Pulumi CLI, its Python language host, and providers."""

from __future__ import annotations

import contextlib
import functools
import importlib.metadata
import os
import shutil
import sys
from collections.abc import Collection
from pathlib import Path

from inferstack.errors import Failure
from inferstack.toolchain import download
from inferstack.toolchain.cache import build_once, built, cache_dir, say, write_file
from inferstack.toolchain.golang import go_build
from inferstack.toolchain.programs import find_program, version_of

PULUMI_VERSION = "3.277.0"
OLDEST_PULUMI = (3, 229)
BUILDABLE_KUBERNETES_VERSION = "4.25.0"

_PROVIDERS = ("kubernetes", "command")
_HERE = Path(__file__).parent
_QUIET = {"PULUMI_SKIP_UPDATE_CHECK": "true", "PULUMI_SUPPRESS_NEO_LINK": "true"}


def pulumi_environment(providers: Collection[str] = ()) -> dict[str, str]:
    """The variables under which `pulumi` runs a Python program with these providers.

    Those that were installed earlier are there too, so that `destroy` needs no stack file.
    """
    folders = [str(ensure_pulumi().parent), str(Path(sys.executable).parent)]
    # On PATH, and not in Pulumi's plugin folder, where the user's other projects would get them too.
    found = (_provider_folder(name, install=name in providers) for name in _PROVIDERS)
    folders += [str(folder) for folder in found if folder]
    rest = [
        folder for folder in os.environ.get("PATH", os.defpath).split(os.pathsep) if folder not in folders
    ]
    return {"PATH": os.pathsep.join([*folders, *rest]), **_QUIET}


def ensure_pulumi() -> Path:
    return _installed() or build_once(f"pulumi-{PULUMI_VERSION}", _install_pulumi) / "pulumi"


@functools.cache
def _installed() -> Path | None:
    for installed in (find_program("pulumi"), pulumi_home() / "bin" / "pulumi"):
        if installed and _runs_python(installed) and version_of(installed, "version") >= OLDEST_PULUMI:
            return installed
    return None


def _provider_folder(name: str, *, install: bool) -> Path | None:
    """Ours, with the provider that the installed SDK asks for. None where the user has their own."""
    version, binary = importlib.metadata.version(f"pulumi-{name}"), f"pulumi-resource-{name}"
    plugin = pulumi_home() / "plugins" / f"resource-{name}-v{version}" / binary
    if plugin.is_symlink() and plugin.readlink().parent.name == f"{binary}-{version}":
        # An earlier release linked ours there.
        with contextlib.suppress(OSError):
            plugin.unlink()
            plugin.parent.rmdir()
    on_path = shutil.which(binary)
    if plugin.exists() or (on_path and cache_dir() not in Path(on_path).parents):
        return None
    if not install:
        return built(f"{binary}-{version}")
    return build_once(f"{binary}-{version}", lambda folder: _install_provider(name, version, folder))


def pulumi_home() -> Path:
    return Path(os.environ.get("PULUMI_HOME") or Path.home() / ".pulumi")


def _runs_python(pulumi: Path) -> bool:
    host = "pulumi-language-python"
    return (pulumi.resolve().parent / host).exists() or shutil.which(host) is not None


def _install_pulumi(folder: Path) -> None:
    name = f"pulumi-v{PULUMI_VERSION}-{download.system()}-{download.architecture('x64')}.tar.gz"
    base = download.github_release("pulumi/pulumi", f"v{PULUMI_VERSION}")
    try:
        download.unpack_release(base, name, f"pulumi-{PULUMI_VERSION}-checksums.txt", folder, strip=1)
    except download.Unavailable:
        say("Pulumi's release cannot be reached: building the CLI (minutes), with our fallback Python host.")
        stamp = f"-X github.com/pulumi/pulumi/sdk/v3/go/common/version.Version=v{PULUMI_VERSION}"
        package = "github.com/pulumi/pulumi/pkg/v3/cmd/pulumi"
        go_build(_HERE / "go" / "pulumi", package, folder / "pulumi", ldflags=stamp)
        _install_shim(folder / "pulumi-language-python")
        _install_shim(folder / "pulumi-resource-pulumi-python")


def _install_provider(name: str, version: str, folder: Path) -> None:
    binary = f"pulumi-resource-{name}"
    archive = f"{binary}-v{version}-{download.system()}-{download.architecture()}.tar.gz"
    base = download.github_release(f"pulumi/pulumi-{name}", f"v{version}")
    try:
        download.unpack_release(base, archive, f"pulumi-{name}_{version}_checksums.txt", folder)
    except download.Unavailable as error:
        if name == "command":
            say("The command provider's release cannot be reached: using our fallback for remote.Command.")
            _install_shim(folder / binary)
        elif (name, version) == ("kubernetes", BUILDABLE_KUBERNETES_VERSION):
            say("The Kubernetes provider's release cannot be reached: building it (minutes).")
            go_build(_HERE / "go" / "kubernetes", ".", folder / binary)
        else:
            raise Failure(f"{error}\n  Run `pulumi plugin install resource {name} {version}`.") from None


def _install_shim(path: Path) -> None:
    write_file(path, (_HERE / "fallback" / "shim.sh").read_text(), 0o755)
