"""HAProxy, without root."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import shutil
from pathlib import Path

from inferstack import versions
from inferstack.errors import Failure
from inferstack.toolchain import download
from inferstack.toolchain.cache import build_once, built, say, write_file
from inferstack.toolchain.conda import install_packages
from inferstack.toolchain.programs import all_programs, find_program, glibc_version, run, version_of

OLDEST_HAPROXY = (2, 6)
LIBRARIES = ("openssl=3", "pcre2=10", "lua=5.4")
BUILD_TOOLS = ("gcc=14", f"sysroot_linux-{download.architecture('64', 'aarch64')}=2.28", "make")

_FEATURES = ("OPENSSL", "LUA", "PROMEX")
_GLIBC_OF_DEBIAN_12 = (2, 36)


def ensure_haproxy() -> Path:
    installed = next(filter(_suits, all_programs("haproxy")), None)
    if installed:
        return installed
    earlier = built("haproxy")
    name = "haproxy-with-lua" if earlier and not _suits(earlier / "haproxy") else "haproxy"
    return build_once(name, install_haproxy) / "haproxy"


def is_packaged() -> bool:
    """Whether apt has one that is new enough. A container has no package lists, so its age tells."""
    if not find_program("apt-get"):
        return False
    with contextlib.suppress(Failure):
        shown = run(["apt-cache", "show", "--no-all-versions", "haproxy"])
        if found := re.search(r"^Version: (\d+)\.(\d+)", shown, re.MULTILINE):
            return tuple(map(int, found.groups())) >= OLDEST_HAPROXY
    return glibc_version() >= _GLIBC_OF_DEBIAN_12


def source_site() -> str:
    return os.environ.get("INFERSTACK_HAPROXY_MIRROR", "https://www.haproxy.org/download").rstrip("/")


def install_haproxy(folder: Path) -> None:
    """Its makers release only source, so the system's own package comes first."""
    reasons = []
    for install in (_unpack_debian_package, _build_from_source)[0 if is_packaged() else 1 :]:
        try:
            install(folder)
        except Failure as error:
            reasons.append(str(error))
            continue
        if _suits(folder / "haproxy"):
            return
        reasons.append(f"What was installed is older than 2.6, or lacks one of {', '.join(_FEATURES)}.")
        (folder / "haproxy").unlink()
    raise Failure("\n  ".join(["HAProxy 2.6 or newer, with Lua, is needed; install it. Tried:", *reasons]))


def _suits(program: Path) -> bool:
    if version_of(program, "-v") < OLDEST_HAPROXY:
        return False
    return {f"+{feature}" for feature in _FEATURES} <= set(run([program, "-vv"]).split())


def _unpack_debian_package(folder: Path) -> None:
    """With package lists of our own: the system's may be empty, and updating them takes root."""
    apt, root = folder / "apt", folder / "root"
    for part in ("lists/partial", "archives/partial"):
        (apt / part).mkdir(parents=True)
    options = [f"-oDir::State::Lists={apt}/lists", f"-oDir::Cache={apt}", "-oDebug::NoLocking=1", "-qq"]
    with contextlib.suppress(Failure):  # a vendor's source with an expired key is no matter here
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


def _build_from_source(folder: Path) -> None:
    """Against conda-forge's libraries, so that it needs no headers, and on Linux no compiler."""
    name, mac = f"haproxy-{versions.HAPROXY}.tar.gz", download.system() == "darwin"
    source, libraries, tools = folder / "source", folder / "libraries", folder / "tools"
    source.mkdir()
    base = f"{source_site()}/{versions.HAPROXY.rpartition('.')[0]}/src"
    download.unpack_release(base, name, f"{name}.sha256", source, strip=1)
    say("this system has no HAProxy package that will do: building the maker's source")
    install_packages(libraries, LIBRARIES)
    if not mac:
        install_packages(tools, BUILD_TOOLS)
        # They would put the compiler's own folder, unquoted, into every command and into the program.
        for specs in tools.glob("lib/gcc/*/*/*specs"):
            specs.unlink()
    # Relative paths, because make would split one that has a space.
    settings = {
        "TARGET": "osx" if mac else "linux-glibc",
        "CC": "cc" if mac else "gcc",
        **{f"USE_{feature}": "1" for feature in (*_FEATURES, "PCRE2", "PCRE2_JIT")},
        **dict.fromkeys(("SSL_INC", "LUA_INC"), "../libraries/include"),
        **dict.fromkeys(("SSL_LIB", "LUA_LIB"), "../libraries/lib"),
        "PCRE2DIR": "../libraries",
        "USE_LIBCRYPT": "",
        "USE_CRYPT_H": "",
        "LUA_LIB_NAME": "lua",
        "PCRE2_LDFLAGS": "-lpcre2-8",
        "ADDLIB": f"-Wl,-rpath,{shlex.quote(str(libraries / 'lib')).replace('$', '$$')}",
    }
    path = os.pathsep.join([str(tools / "bin"), *os.get_exec_path()])
    command = [
        "make",
        f"-j{os.cpu_count()}",
        "haproxy",
        *(f"{key}={value}" for key, value in settings.items()),
    ]
    run(command, cwd=source, env={"PATH": path, "MAKEFLAGS": ""})
    (source / "haproxy").replace(folder / "haproxy")
    for scaffolding in (source, tools):
        shutil.rmtree(scaffolding, ignore_errors=True)
