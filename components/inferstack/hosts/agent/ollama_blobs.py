"""The blobs of an Ollama store: which its manifests name, and whether each has the digest in its name."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path
from typing import Any

from inferstack.hosts.agent.service import read_json
from inferstack.toolchain.cache import write_file

_VERIFIED = ".verified.json"


def layers(store: Path) -> list[dict[str, Any]]:
    found = []
    for path in store.glob("manifests/*/*/*/*"):
        try:
            manifest = json.loads(path.read_bytes())
            found += [manifest["config"], *manifest["layers"]]
        except (ValueError, KeyError, TypeError):
            return []  # the store counts as not made
    return found


def are_present(store: Path) -> bool:
    names = _named_by(store)
    return bool(names) and all((store / "blobs" / name).exists() for name in names)


def are_verified(shared: Path, store: Path) -> bool:
    verified = read_json(shared / _VERIFIED) or {}
    return all(verified.get(name) == _stamp(shared / "blobs" / name) for name in _named_by(store))


def drop_damaged(shared: Path) -> bool:
    """Whether any was damaged. A blob is read only if its size or time has changed since the last look."""
    earlier, verified, damaged = read_json(shared / _VERIFIED) or {}, {}, False
    for blob in filter(Path.exists, (shared / "blobs" / name for name in _in_use(shared))):
        if earlier.get(blob.name) == _stamp(blob) or blob.name == f"sha256-{_sha256(blob)}":
            verified[blob.name] = _stamp(blob)
        else:
            blob.unlink()
            damaged = True
    if verified != earlier:
        write_file(shared / _VERIFIED, json.dumps(verified), 0o644)
    return damaged


def prune(shared: Path) -> None:
    """An import leaves a copy of its input, and a failed one leaves more."""
    in_use = _in_use(shared)
    for blob in (shared / "blobs").iterdir():
        if blob.name not in in_use and blob.is_file():
            blob.unlink()


def _named_by(store: Path) -> set[str]:
    return {layer["digest"].replace(":", "-") for layer in layers(store)}


def _in_use(shared: Path) -> set[str]:
    return _named_by(shared).union(*map(_named_by, shared.glob("served/*")))


def _stamp(blob: Path) -> list[int]:
    found = blob.stat()
    return [found.st_size, found.st_mtime_ns]


def _sha256(blob: Path) -> str:
    digest = hashlib.sha256()
    with blob.open("rb") as opened:
        for chunk in iter(lambda: opened.read(2**22), b""):
            digest.update(chunk)
    return digest.hexdigest()
