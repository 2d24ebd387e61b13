"""Fetch one revision of a Hub model into a cache that many machines may share.

    download.py MODEL_ID REVISION CACHE_ROOT [--holder NAME] [--also GLOB] [--beside ROLE=ID@REVISION]

Needs Python 3.9, and huggingface_hub unless the revision is there already. HF_TOKEN and HF_ENDPOINT
have their usual meanings. Each holder keeps this revision and one more: the folder that INFERSTACK_SERVED
names, or else its latest. A folder that this script filled and that nobody keeps is removed. The last line
of a failure says why; the exit status is then PERMANENT, or TRANSIENT where trying again may help.
"""

from __future__ import annotations

import argparse
import contextlib
import errno
import fcntl
import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch
from pathlib import Path
from typing import Any
from urllib.parse import quote

TRANSIENT, PERMANENT = 1, 3
SERVED = "INFERSTACK_SERVED"
_RECORD = ".inferstack-download.json"
_INDEX = "model.safetensors.index.json"
_BOOKS = ".inferstack"
_PARALLEL_FILES = 4
_UNUSED = re.compile(
    r"(^|/)\.|\.(safetensors|bin|pth?|ckpt|gguf|onnx\w*|h5|msgpack|ot|tflite|nemo|npz|zip|tar|gz"
    r"|md|pdf|png|jpe?g|gif|svg|webp|mp[34]|wav)$",
    re.IGNORECASE,
)
_USED_SUBFOLDER = re.compile(r"(\d+_\w+|additional_chat_templates)/")


class DownloadError(Exception):
    def __init__(self, message: str, status: int = PERMANENT) -> None:
        super().__init__(message)
        self.status = status


def relative_folder(model: str, revision: str) -> str:
    return "/".join(quote(part, safe="") for part in (model.replace("/", "--"), revision))


def files_to_load(names: Iterable[str], also: Iterable[str] = (), indexed: Iterable[str] = ()) -> list[str]:
    """One format of the weights, with the configuration, tokenizer and code beside it.

    `indexed` are the shards that the repository's index names, which may be in folders.
    """
    names = list(names)
    top = [name for name in names if "/" not in name]
    mistral = [name for name in top if fnmatch(name, "consolidated*.safetensors")]
    standard = [name for name in top if name.endswith(".safetensors") and name not in mistral]
    standard += sorted({*indexed} & {*names} - {*standard})
    pickled = [name for name in top if name.endswith((".bin", ".pt")) and "training_args" not in name]
    if mistral and "tokenizer_config.json" not in top:
        standard = []
    weights = standard or mistral or [name for name in pickled if "pytorch_model" in name] or pickled
    if not weights:
        raise DownloadError("it holds no safetensors or PyTorch weights. Name a repository that does.")
    chosen = {*weights, *(name for name in top if not _UNUSED.search(name))}
    chosen.update(name for name in names if _USED_SUBFOLDER.match(name))
    chosen.update(name for pattern in also for name in names if fnmatch(name, pattern))
    for pattern in also:
        if not any(fnmatch(name, pattern) for name in names):
            raise DownloadError(f"none of its files matches {pattern}. Check extraFiles and --load-format.")
    return sorted(chosen)


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_text()))
    except (FileNotFoundError, ValueError):
        return {}


def _write(path: Path, content: dict[str, Any]) -> None:
    draft = path.with_name(path.name + ".new")
    draft.write_text(json.dumps(content))
    draft.replace(path)


@contextlib.contextmanager
def _locked(root: Path, name: str) -> Iterator[None]:
    path = root / _BOOKS / (quote(name, safe="") + ".lock")
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
        except OSError as error:
            if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
                raise
            print("This file system has no locks, so two downloads at once may both fetch a file.")
        yield


def _hold(root: Path, holder: str, folder: str, complete: bool) -> None:
    """Note that `holder` wants `folder` and its previous one, and remove what nobody wants."""
    with _locked(root, "holders"):
        path = root / _BOOKS / "holders.json"
        holders = _read(path)
        # A holder is NAME@PLACE. An entry with no place is its own if that wants what it does.
        placeless = holder.rpartition("@")[0]
        if holders.get(placeless, {}).get("wanted") in (folder, os.environ.get(SERVED, "")):
            holders.setdefault(holder, holders.pop(placeless))
        others = [other for other in holders.get(holder, {}).get("complete", []) if other != folder]
        # After an update that failed, the latest download is not the one that serves.
        held = sorted(others, key=lambda other: other != os.environ.get(SERVED))[:1]
        holders[holder] = {"wanted": folder, "complete": [folder, *held] if complete else held}
        _write(path, holders)
        kept = {name for entry in holders.values() for name in (entry["wanted"], *entry["complete"])}
        for record in root.glob("*/*/" + _RECORD):
            name = record.parent.relative_to(root).as_posix()
            if name not in kept:
                print(f"Removing {name}, which is no longer current or previous.")
                shutil.rmtree(record.parent, ignore_errors=True)


def _release_roles(root: Path, holder: str, roles: list[str]) -> None:
    """A draft that a holder has dropped may still serve, so it stays until the holder's model changes."""
    path = root / _BOOKS / "holders.json"
    ours = {f"{role}:{holder}" for role in roles}

    def dropped(holders: dict[str, Any]) -> list[str]:
        return [name for name in holders if name.partition(":")[2] == holder and name not in ours]

    if dropped(_read(path)):
        with contextlib.suppress(OSError), _locked(root, "holders"):
            holders = _read(path)
            for name in dropped(holders):
                if (
                    holders[name].setdefault("droppedAt", holders[holder]["wanted"])
                    != holders[holder]["wanted"]
                ):
                    del holders[name]
            _write(path, holders)


def how_to_make_room(root: Path, holder: str) -> str:
    """A deployment that was removed never says so here, and so keeps its folders."""
    holders = _read(root / _BOOKS / "holders.json")
    ours = {holders[holder]["wanted"], *holders[holder]["complete"]}
    others = [
        f"{folder} ({name})"
        for name, entry in sorted(holders.items())
        for folder in sorted({entry["wanted"], *entry["complete"]} - ours)
        if (root / folder).is_dir()
    ]
    return (
        f"Enlarge it, or delete what removed deployments left, of: {', '.join(others)}."
        if others
        else "Enlarge it."
    )


def _missing(folder: Path, sizes: dict[str, int | None]) -> list[str]:
    def whole(name: str) -> bool:
        return (folder / name).is_file() and sizes[name] in (None, (folder / name).stat().st_size)

    return [name for name in sizes if not whole(name)]


def is_complete(folder: Path, also: list[str]) -> bool:
    record = _read(folder / _RECORD)
    return bool(
        record.get("complete") and {*also} <= {*record["also"]} and not _missing(folder, record["sizes"])
    )


def link_same_commit(folder: Path, commit: str, names: list[str]) -> None:
    """Pinning a branch to the commit that it was fetched at needs no second copy."""
    for path in folder.parent.glob("*/" + _RECORD):
        record = _read(path)
        if record.get("complete") and record["commit"] == commit:
            for name in record["sizes"].keys() & names:
                with contextlib.suppress(OSError):  # what cannot be linked is fetched
                    (folder / name).parent.mkdir(parents=True, exist_ok=True)
                    os.link(path.parent / name, folder / name)


def _indexed(model: str, commit: str, names: Iterable[str]) -> list[str]:
    """The index is read only where it can matter."""
    import huggingface_hub as hub

    names = list(names)
    if _INDEX not in names or not any("/" in name and name.endswith(".safetensors") for name in names):
        return []
    with tempfile.TemporaryDirectory() as folder:
        index = _read(Path(hub.hf_hub_download(model, _INDEX, revision=commit, local_dir=folder)))
    return list(index.get("weight_map", {}).values())


def _fetch(model: str, revision: str, root: Path, holder: str, also: list[str]) -> None:
    import huggingface_hub as hub

    name = relative_folder(model, revision)
    folder = root / name
    # A branch may have moved since an interrupted run, and two commits must not be mixed.
    earlier = _read(folder / _RECORD)
    revision = earlier.get("commit", revision)
    info = hub.HfApi().model_info(model, revision=revision, files_metadata=True, timeout=60)
    commit = info.sha or revision
    # A mirror may list no sizes. Those of an earlier download then show which files are damaged.
    known = earlier.get("sizes", {})
    listed = {file.rfilename: file.size or known.get(file.rfilename) for file in info.siblings or []}
    sizes = {file: listed[file] for file in files_to_load(listed, also, _indexed(model, commit, listed))}
    # Anyone may list a gated model. Nothing is removed until a file is known to be within reach.
    hub.get_hf_file_metadata(hub.hf_hub_url(model, next(iter(sizes)), revision=commit), timeout=60)
    _hold(root, holder, name, complete=False)

    folder.mkdir(parents=True, exist_ok=True)
    record = {"commit": commit, "sizes": sizes, "also": also}
    _write(folder / _RECORD, record)
    link_same_commit(folder, commit, list(sizes))
    missing = _missing(folder, sizes)
    needed = sum(sizes[file] or 0 for file in missing)
    # Some versions of the client leave a part file behind and never pick it up again.
    for part in folder.glob(".cache/**/*.incomplete"):
        part.unlink()
    free = shutil.disk_usage(folder).free
    if 0 < free < needed:
        short_of = f"it needs {needed / 1e9:.1f} GB more, and {root} has {free / 1e9:.1f} GB free."
        raise DownloadError(f"{short_of} {how_to_make_room(root, holder)}")

    def fetch_file(file: str) -> None:
        (folder / file).unlink(missing_ok=True)
        hub.hf_hub_download(model, file, revision=commit, local_dir=folder)
        print(f"Fetched {file}")

    print(f"Fetching {len(missing)} of {len(sizes)} files of {model} at {commit}.")
    with ThreadPoolExecutor(_PARALLEL_FILES) as pool:
        list(pool.map(fetch_file, missing))
    short = _missing(folder, sizes)
    if short:
        raise DownloadError(f"{short[0]} did not arrive whole.", TRANSIENT)
    found = {file: (folder / file).stat().st_size for file in sizes}
    _write(folder / _RECORD, {**record, "sizes": found, "complete": True})


def download(model: str, revision: str, root: Path, holder: str, also: list[str]) -> Path:
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", model) or not revision.strip("."):
        raise DownloadError("that is not a Hub id with a revision.")
    name = relative_folder(model, revision)
    if is_complete(root / name, also):
        print(f"{model} at {revision} is in the cache already.")
        with contextlib.suppress(OSError):  # a read-only cache serves just as well
            _hold(root, holder, name, complete=True)
        return root / name
    with _locked(root, name):
        if not is_complete(root / name, also):
            _fetch(model, revision, root, holder, also)
        _hold(root, holder, name, complete=True)
    return root / name


def _explained(error: BaseException, root: Path) -> DownloadError:
    cause: BaseException | None = error
    while cause is not None:
        status = getattr(getattr(cause, "response", None), "status_code", None)
        if isinstance(cause, DownloadError):
            return cause
        if status in (401, 403):
            token = "the token" if os.environ.get("HF_TOKEN") else "a request with no token"
            return DownloadError(
                f"the Hub refused {token} (HTTP {status}). Check the model's name, accept its licence on its "
                "page, and set inferstack:hfToken or HF_TOKEN to a token of that account."
            )
        if status == 404:
            return DownloadError("the Hub has no such model or revision (HTTP 404). Check both.")
        code = getattr(cause, "errno", None)
        if code in (errno.ENOSPC, errno.EDQUOT):
            return DownloadError(f"{root} is full. Enlarge it.")
        if code in (errno.EACCES, errno.EROFS) and getattr(cause, "filename", None):
            return DownloadError(f"UID {os.getuid()} cannot write to {root}. Make it writable by its group.")
        if isinstance(cause, ModuleNotFoundError):
            return DownloadError(f"this Python has no {cause.name}.")
        cause = cause.__cause__ or cause.__context__
    said = " ".join(str(error).split())[:300].replace(os.environ.get("HF_TOKEN") or "\0", "***")
    return DownloadError(
        f"{type(error).__name__}: {said}. Is the Hub, or HF_ENDPOINT, within reach?", TRANSIENT
    )


def main() -> int:
    parser = argparse.ArgumentParser(description="Fetch one revision of a Hub model into a shared cache.")
    parser.add_argument("model")
    parser.add_argument("revision")
    parser.add_argument("root", type=Path)
    parser.add_argument("--holder", help="who keeps the revision; without it, the model")
    parser.add_argument("--also", action="append", default=[], help="further files to fetch")
    parser.add_argument("--beside", action="append", default=[], help="another model that the holder needs")
    given = parser.parse_args()
    os.umask(0o002)  # the next download may run under another UID of the same group
    os.environ.update(HF_HUB_OFFLINE="0", HF_HUB_DISABLE_PROGRESS_BARS="1", HF_HUB_DISABLE_TELEMETRY="1")
    os.environ["HF_TOKEN"] = os.environ.get("HF_TOKEN", "").strip()
    holder, others = given.holder or given.model, dict(each.split("=", 1) for each in given.beside)
    model, revision = given.model, given.revision
    try:
        folder = download(model, revision, given.root, holder, given.also)
        for role, named in others.items():
            model, _, revision = named.partition("@")
            download(model, revision, given.root, f"{role}:{holder}", [])
        _release_roles(given.root, holder, list(others))
    except Exception as error:
        explained = _explained(error, given.root)
        print(f"inferstack: failed to download {model} at {revision}: {explained}", file=sys.stderr)
        return explained.status
    print(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
