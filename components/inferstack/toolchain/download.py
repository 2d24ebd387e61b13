"""Downloads a maker's release and checks it against the maker's published checksum."""

from __future__ import annotations

import hashlib
import http.client
import os
import platform
import re
import shlex
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path

from inferstack.errors import Failure
from inferstack.toolchain.cache import say
from inferstack.toolchain.programs import run

_TIMEOUT_SECONDS = 20
_PAUSES_SECONDS = (0.5, 2, 8)
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
_ALGORITHM_BY_LENGTH = {40: "sha1", 64: "sha256", 128: "sha512"}


class Unavailable(Failure):
    """This source cannot be had here, so the next one may be tried. A site that falters is never that."""


class _Faltered(Failure):
    """The site answers, but not well just now."""


class _Silent(Failure):
    """No answer came."""


def system() -> str:
    return platform.system().lower()


def architecture(x86: str = "amd64", arm: str = "arm64") -> str:
    return arm if platform.machine().lower() in ("arm64", "aarch64") else x86


def github() -> str:
    return os.environ.get("INFERSTACK_GITHUB_MIRROR", "https://github.com").rstrip("/")


def github_release(repository: str, tag: str) -> str:
    return f"{github()}/{repository}/releases/download/{tag}"


def why_silent(url: str) -> str | None:
    """None if its server answers at all, in two tries."""
    for _ in range(2):
        try:
            urllib.request.urlopen(
                urllib.request.Request(url, method="HEAD"), timeout=_TIMEOUT_SECONDS / 2
            ).close()
        except urllib.error.HTTPError:
            return None
        except (OSError, http.client.HTTPException) as error:
            cause = str(getattr(error, "reason", error))
        else:
            return None
    return cause


def download(base: str, name: str, checksums: str, destination: Path) -> None:
    """Save `base/name`, whose checksum is listed in `base/checksums`."""
    expected = _published_checksum(f"{base}/{checksums}", name)

    def save(chunks: Iterator[bytes]) -> str:
        digest, reported = hashlib.new(_ALGORITHM_BY_LENGTH[len(expected)]), time.monotonic()
        with destination.open("wb") as saved:
            for chunk in chunks:
                digest.update(chunk)
                saved.write(chunk)
                if time.monotonic() - reported > 10:
                    reported = time.monotonic()
                    say(f"  {name}: {saved.tell() // 2**20} MiB")
        return digest.hexdigest()

    if _with_retries(f"{base}/{name}", save, answered=True) != expected:
        destination.unlink()
        raise Failure(f"{base}/{name} does not match its published checksum, so it was not used. Try again.")


def unpack_release(
    base: str,
    name: str,
    checksums: str,
    folder: Path,
    *,
    strip: int = 0,
    unpacker: Callable[[], Path] | None = None,
) -> None:
    """`unpacker` gives the program that undoes a compression which tar may not know."""
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        archive = Path(scratch) / name
        download(base, name, checksums, archive)
        options = ["--no-same-owner", f"--strip-components={strip}"]
        options += [f"--use-compress-program={shlex.quote(str(unpacker()))}"] if unpacker else []
        run(["tar", "-xf", archive, "-C", folder, *options])


def fetch_text(url: str) -> str:
    return _with_retries(url, lambda chunks: b"".join(chunks).decode(errors="replace"))


def _with_retries(url: str, read: Callable[[Iterator[bytes]], str], *, answered: bool = False) -> str:
    """What is installed stays for good, so only a site that refuses, or never answers, is `Unavailable`."""
    pauses = list(_PAUSES_SECONDS)
    while True:
        try:
            return read(_chunks(url))
        except _Faltered as error:
            answered, cause = True, str(error)
        except _Silent as error:
            cause = str(error)
            if not answered and len(pauses) == 1:
                raise Unavailable(f"{url} cannot be fetched ({cause}).") from None
        if not pauses:
            raise Failure(f"{url} cannot be fetched just now ({cause}). Try again.")
        time.sleep(pauses.pop(0))


def _chunks(url: str) -> Iterator[bytes]:
    try:
        reply = urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS)
    except urllib.error.HTTPError as error:
        if error.code in _PASSING_STATUSES:
            raise _Faltered(f"HTTP {error.code}") from None
        raise Unavailable(f"{url} cannot be fetched ({error.reason}).") from None
    except (OSError, http.client.HTTPException) as error:
        raise _Silent(str(getattr(error, "reason", error))) from None
    with reply:
        try:
            yield from iter(lambda: reply.read(2**20), b"")
        except (OSError, http.client.HTTPException) as error:
            raise _Faltered(str(error)) from None
        if reply.length:
            raise _Faltered("the connection broke")


def _published_checksum(url: str, name: str) -> str:
    listing = fetch_text(url)
    for digest, listed in re.findall(r"^([0-9a-f]+)[ \t*]*(\S*)\s*$", listing, re.MULTILINE):
        if len(digest) in _ALGORITHM_BY_LENGTH and Path(listed).name in (name, ""):
            return str(digest)
    raise Unavailable(f"{url} lists no checksum for {name}.")
