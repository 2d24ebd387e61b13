"""Published releases, fetched once from the package index."""

import ast
import hashlib
import os
import re
import tarfile
import zipfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import urljoin

import requests

from inferstack.errors import Failure
from inferstack.toolchain.cache import build_once

_INDEX = os.environ.get("PIP_INDEX_URL", "https://pypi.org/simple").rstrip("/")
_WANTED = re.compile(r".*\.py|recipes/models/.*\.yaml")


class Source:
    """The Python files and recipes of one release, by their paths."""

    def __init__(self, project: str, version: str) -> None:
        self.files = dict(_read(_archive(project, version)))

    def texts(self, pattern: str) -> Iterator[tuple[str, str]]:
        return ((path, text) for path, text in sorted(self.files.items()) if re.fullmatch(pattern, path))

    def trees(self, pattern: str) -> list[ast.Module]:
        return [ast.parse(text) for _, text in self.texts(pattern)]


@cache
def published(project: str) -> dict[str, dict[str, Any]]:
    """Each final release's source distribution, or its wheel where it has none."""
    page = f"{_INDEX}/{project}/"
    answer = requests.get(page, headers={"Accept": "application/vnd.pypi.simple.v1+json"}, timeout=60)
    answer.raise_for_status()
    releases = {}
    for file in sorted(answer.json()["files"], key=lambda it: it["filename"].endswith(".tar.gz")):
        if found := re.fullmatch(rf"{project}-([\d.]+)(\.tar\.gz|-cp.*x86_64\.whl)", file["filename"]):
            releases[found[1]] = file | {"url": urljoin(page, file["url"])}
    return dict(sorted(releases.items(), key=lambda item: [*map(int, item[0].split("."))]))


def assigned(tree: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    """The plain assignments directly in a module or a class."""
    for node in getattr(tree, "body", ()):
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            yield ast.unparse(target), node.value


def strings(*nodes: ast.AST | None) -> list[str]:
    """The text constants among `nodes`."""
    return [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]


def _archive(project: str, version: str) -> Path:
    def download(folder: Path) -> None:
        file, digest = published(project)[version], hashlib.sha256()
        with requests.get(file["url"], stream=True, timeout=300) as answer:
            answer.raise_for_status()
            with (folder / "archive").open("wb") as saved:
                for chunk in answer.iter_content(2**20):
                    digest.update(chunk)
                    saved.write(chunk)
        if digest.hexdigest() != file["hashes"]["sha256"]:
            raise Failure(f"{file['filename']} does not have the checksum that the index gives.")

    return build_once(f"source-{project}-{version}", download) / "archive"


def _read(archive: Path) -> Iterator[tuple[str, str]]:
    if not tarfile.is_tarfile(archive):
        with zipfile.ZipFile(archive) as wheel:
            yield from (
                (name, wheel.read(name).decode()) for name in filter(_WANTED.fullmatch, wheel.namelist())
            )
        return
    with tarfile.open(archive, "r|gz") as packed:
        for member in packed:
            path = member.name.partition("/")[2]
            if member.isfile() and _WANTED.fullmatch(path) and (file := packed.extractfile(member)):
                yield path, file.read().decode()
