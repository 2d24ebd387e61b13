"""HAProxy, without root."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from pathlib import Path

from inferstack import versions
from inferstack.errors import Failure
from inferstack.toolchain import download
from inferstack.toolchain.cache import build_once, built, say, write_file
from inferstack.toolchain.programs import find_program, run, version_of

OLDEST_HAPROXY = (2, 6)

_SOURCE_FEATURES = ("USE_OPENSSL=1", "USE_PCRE2=1", "USE_PCRE2_JIT=1", "USE_PROMEX=1", "USE_LUA=1")


def ensure_haproxy() -> Path:
    installed = find_program("haproxy")
    if installed and _suits(installed):
        return installed
    earlier = built("haproxy")
    name = "haproxy-with-lua" if earlier and not _suits(earlier / "haproxy") else "haproxy"
    return build_once(name, install_haproxy) / "haproxy"


def _suits(program: Path) -> bool:
    return version_of(program, "-v") >= OLDEST_HAPROXY and "+LUA" in run([program, "-vv"])


def install_haproxy(folder: Path) -> None:
    """HAProxy's makers release only source, so the system's own package comes first."""
    reasons = []
    for install in (_unpack_debian_package, _install_with_homebrew, _build_from_source):
        try:
            install(folder)
        except Failure as error:
            reasons.append(str(error))
            continue
        if _suits(folder / "haproxy"):
            return
        reasons.append("The system's package is older than 2.6, or has no Lua.")
        (folder / "haproxy").unlink()
    raise Failure("\n  ".join(["HAProxy 2.6 or newer, with Lua, is needed; install it. Tried:", *reasons]))


def _unpack_debian_package(folder: Path) -> None:
    """With package lists of our own: the system's may be empty, and updating them takes root."""
    apt, root = folder / "apt", folder / "root"
    for part in ("lists/partial", "archives/partial"):
        (apt / part).mkdir(parents=True)
    options = [f"-oDir::State::Lists={apt}/lists", f"-oDir::Cache={apt}", "-oDebug::NoLocking=1", "-qq"]
    run(["apt-get", *options, "update"])
    wanted = run(["apt-get", *options, "--simulate", "--no-install-recommends", "install", "haproxy"])
    libraries = re.findall(r"^Inst (lib\S+) \(", wanted, re.MULTILINE)
    run(["apt-get", *options, "download", "haproxy", *libraries], cwd=apt)
    for package in apt.glob("*.deb"):
        run(["dpkg-deb", "--extract", package, root])
    shutil.rmtree(apt)
    path = shlex.quote(":".join(sorted({str(library.parent) for library in root.rglob("*.so*")})))
    program = shlex.quote(str(root / "usr/sbin/haproxy"))
    write_file(folder / "haproxy", f'#!/bin/sh\nLD_LIBRARY_PATH={path} exec {program} "$@"\n', 0o755)


def _install_with_homebrew(folder: Path) -> None:
    run(["brew", "install", "haproxy"])
    (folder / "haproxy").symlink_to(Path(run(["brew", "--prefix", "haproxy"]).strip(), "bin", "haproxy"))


def _build_from_source(folder: Path) -> None:
    name, source = f"haproxy-{versions.HAPROXY}.tar.gz", folder / "source"
    source.mkdir()
    base = f"https://www.haproxy.org/download/{versions.HAPROXY.rpartition('.')[0]}/src"
    download.unpack_release(base, name, f"{name}.sha256", source, strip=1)
    say("building HAProxy, which needs a C compiler and the headers of OpenSSL, PCRE2 and Lua")
    target = "osx" if download.system() == "darwin" else "linux-glibc"
    run(["make", f"-j{os.cpu_count()}", f"TARGET={target}", *_SOURCE_FEATURES], cwd=source)
    (source / "haproxy").replace(folder / "haproxy")
    shutil.rmtree(source)
