"""Fetch one revision of a Hub model, or of an s3://bucket/path, into a cache that many machines may share.

    download.py MODEL_ID REVISION CACHE_ROOT [--holder NAME] [--also GLOB] [--beside ROLE=ID@REVISION]

Needs Python 3.9, and huggingface_hub or boto3 unless the revision is there already. HF_* and AWS_*
have their usual meanings. Each holder keeps this revision and one more: the folder that INFERSTACK_SERVED
names, or else its latest. A folder that this script filled and that nobody keeps is removed. The last line
of a failure says why; the exit status is then PERMANENT, or TRANSIENT where trying again may help.
"""

from __future__ import annotations

import argparse
import contextlib
import errno
import fcntl
import hashlib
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
S3 = "s3://"
_MOST_OBJECTS = 20_000
_RELOCK = "To take the new ones, run `inferstack lock --update`."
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
    if model.startswith(S3):
        readable = re.sub(r"[^\w.-]+", "--", model, flags=re.ASCII)[:120]
        model = f"{readable}-{hashlib.sha256(model.encode()).hexdigest()[:8]}"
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


class HubSource:
    def __init__(self, model: str, revision: str) -> None:
        import huggingface_hub

        self.hub, self.model = huggingface_hub, model
        info = self.hub.HfApi().model_info(model, revision=revision, files_metadata=True, timeout=60)
        self.commit = info.sha or revision
        self.sizes = {file.rfilename: file.size for file in info.siblings or []}

    def try_out(self, name: str) -> None:
        self.hub.get_hf_file_metadata(self.hub.hf_hub_url(self.model, name, revision=self.commit), timeout=60)

    def fetch(self, name: str, folder: Path) -> None:
        self.hub.hf_hub_download(self.model, name, revision=self.commit, local_dir=folder)


class StoreSource:
    """A folder of an S3 store. Its commit is a digest of the names, sizes and ETags of what a model loads."""

    def __init__(self, location: str, client: Any = None) -> None:
        import boto3

        self.client = client or boto3.client("s3")
        self.bucket, _, path = location[len(S3) :].partition("/")
        self.prefix = f"{path}/" if path else ""
        self.objects = self._list()
        self.sizes: dict[str, int | None] = {name: size for name, (size, _) in self.objects.items()}
        loaded = [
            name
            for name in self.objects
            if name.endswith((".safetensors", ".bin", ".pt")) or not _UNUSED.search(name)
        ]
        listing = sorted(
            [name, *self.objects[name]]
            for name in loaded
            if "/" not in name or name.endswith(".safetensors") or _USED_SUBFOLDER.match(name)
        )
        self.commit = hashlib.sha256(json.dumps(listing).encode()).hexdigest()[:40]

    def _list(self) -> dict[str, tuple[int, str]]:
        found: dict[str, tuple[int, str]] = {}
        for page in self.client.get_paginator("list_objects_v2").paginate(
            Bucket=self.bucket, Prefix=self.prefix
        ):
            for each in page.get("Contents", ()):
                name = each["Key"][len(self.prefix) :]
                if not {"", ".", ".."} & set(
                    name.split("/")
                ):  # a key is any text, and must stay in its folder
                    found[name] = each["Size"], each["ETag"]
            if len(found) > _MOST_OBJECTS:
                raise DownloadError(f"it holds over {_MOST_OBJECTS} objects. Name the model's own folder.")
        if not found:
            raise DownloadError("it holds no objects. Check the path.")
        return found

    def try_out(self, name: str) -> None:
        self.client.head_object(Bucket=self.bucket, Key=self.prefix + name, IfMatch=self.objects[name][1])

    def fetch(self, name: str, folder: Path) -> None:
        part = folder / ".cache" / f"{quote(name, safe='')}.incomplete"
        for each in (part, folder / name):
            each.parent.mkdir(parents=True, exist_ok=True)
        with part.open("wb") as file:
            self.client.download_fileobj(self.bucket, self.prefix + name, file)
        self.try_out(name)  # it may have been overwritten meanwhile
        part.replace(folder / name)


def store_fault(error: BaseException) -> str | None:
    """What boto3 raised, if asking again cannot help."""
    response = getattr(error, "response", None)
    status = (
        response.get("ResponseMetadata", {}).get("HTTPStatusCode") if isinstance(response, dict) else None
    )
    how = "Set inferstack:s3Credentials, or give it an identity that may list and read there."
    if type(error).__name__ in ("NoCredentialsError", "PartialCredentialsError"):
        return f"there are no credentials for the store. {how}"
    faults = {
        400: "the store refused the request (HTTP 400). Check the credentials, and AWS_DEFAULT_REGION.",
        403: f"the store refused the credentials (HTTP 403). {how}",
        404: "the store has no such bucket or object (HTTP 404). Check the path, and AWS_ENDPOINT_URL.",
        412: f"an object changed during the download. {_RELOCK}",
    }
    return faults.get(status or 0)


def _open(model: str, revision: str, folder: Path) -> HubSource | StoreSource:
    # A branch may have moved since an interrupted run, and two commits must not be mixed.
    begun = _read(folder / _RECORD).get("commit")
    if not model.startswith(S3):
        return HubSource(model, begun or revision)
    source = StoreSource(model)
    if revision not in ("main", source.commit):
        raise DownloadError(f"its objects are no longer those that were planned. {_RELOCK}")
    if begun not in (None, source.commit):
        shutil.rmtree(folder)
    return source


def _indexed(source: HubSource | StoreSource) -> list[str]:
    """The index is read only where it can matter."""
    if _INDEX not in source.sizes or not any(
        "/" in it and it.endswith(".safetensors") for it in source.sizes
    ):
        return []
    with tempfile.TemporaryDirectory() as folder:
        source.fetch(_INDEX, Path(folder))
        return list(_read(Path(folder, _INDEX)).get("weight_map", {}).values())


def _fetch(model: str, revision: str, root: Path, holder: str, also: list[str]) -> None:
    name = relative_folder(model, revision)
    folder = root / name
    source, earlier = _open(model, revision, folder), _read(folder / _RECORD)
    commit = source.commit
    # A mirror may list no sizes. Those of an earlier download then show which files are damaged.
    known = earlier.get("sizes", {})
    listed = {file: size or known.get(file) for file, size in source.sizes.items()}
    sizes = {file: listed[file] for file in files_to_load(listed, also, _indexed(source))}
    # Anyone may list a gated model. Nothing is removed until a file is known to be within reach.
    source.try_out(next(iter(sizes)))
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
        source.fetch(file, folder)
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
    if not re.fullmatch(rf"\w[\w.-]*(/\w[\w.-]*)?|{S3}.+", model) or not revision.strip("."):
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


def _how_to_open(root: Path) -> str:
    folder = next(each for each in (root.absolute(), *root.absolute().parents) if os.path.exists(each))
    found, group = folder.stat(), os.getgid()
    return (
        f"UID {os.getuid()} cannot write to {root}: {folder} belongs to {found.st_uid}:{found.st_gid}, "
        f"with mode {found.st_mode & 0o7777:o}. As root, from any pod or machine that mounts it, run once: "
        f"chgrp {group} {folder} && chmod g+rwxs {folder}"
    )


def _explained(error: BaseException, root: Path) -> DownloadError:
    cause: BaseException | None = error
    while cause is not None:
        status = getattr(getattr(cause, "response", None), "status_code", None)
        if isinstance(cause, DownloadError):
            return cause
        if fault := store_fault(cause):
            return DownloadError(fault)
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
            return DownloadError(_how_to_open(root))
        if isinstance(cause, ModuleNotFoundError):
            return DownloadError(f"this Python has no {cause.name}. Use an image that has it.")
        cause = cause.__cause__ or cause.__context__
    said = " ".join(str(error).split())[:300].replace(os.environ.get("HF_TOKEN") or "\0", "***")
    return DownloadError(f"{type(error).__name__}: {said}. Is the Hub or the store within reach?", TRANSIENT)


def main() -> int:
    parser = argparse.ArgumentParser(description="Fetch one revision of a Hub model into a shared cache.")
    parser.add_argument("model")
    parser.add_argument("revision")
    parser.add_argument("root", type=Path)
    parser.add_argument("--holder", help="who keeps the revision; without it, the model")
    parser.add_argument("--also", action="append", default=[], help="further files to fetch")
    parser.add_argument("--beside", action="append", default=[], help="another model that the holder needs")
    parser.add_argument("--make", action="append", default=[], help="a folder in the cache to create")
    given = parser.parse_args()
    os.umask(0o002)  # the next download may run under another UID of the same group
    os.environ.update(HF_HUB_OFFLINE="0", HF_HUB_DISABLE_PROGRESS_BARS="1", HF_HUB_DISABLE_TELEMETRY="1")
    os.environ["HF_TOKEN"] = os.environ.get("HF_TOKEN", "").strip()
    holder, others = given.holder or given.model, dict(each.split("=", 1) for each in given.beside)
    model, revision = given.model, given.revision
    try:
        folder = download(model, revision, given.root, holder, given.also)
        for role, named in others.items():
            model, _, revision = named.rpartition("@")
            download(model, revision, given.root, f"{role}:{holder}", [])
        _release_roles(given.root, holder, list(others))
        for name in given.make:
            (given.root / name).mkdir(parents=True, exist_ok=True)
    except Exception as error:
        explained = _explained(error, given.root)
        print(f"inferstack: failed to download {model} at {revision}: {explained}", file=sys.stderr)
        return explained.status
    print(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
