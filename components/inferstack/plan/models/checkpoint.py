"""The size of a checkpoint, from its files."""

import json
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from inferstack.errors import Refusal
from inferstack.spec.documents import MAX_JSON_BYTES, read_json

_INDEX = "model.safetensors.index.json"
_DTYPE_BYTES = {"BF16": 2, "F16": 2, "F32": 4}
_MALFORMED = (
    AttributeError,
    LookupError,
    OSError,
    RecursionError,
    Refusal,
    TypeError,
    ValueError,
    struct.error,
)
_LARGEST = 2**60


def safetensors_bytes(files: Mapping[str, int]) -> int:
    """The size of the weights among a repository's files. Some hold the same weights twice."""
    sizes = {name: size for name, size in files.items() if name.endswith(".safetensors")}
    top = {name: size for name, size in sizes.items() if "/" not in name}
    standard = [size for name, size in top.items() if not name.startswith("consolidated")]
    return sum(standard or top.values() or sizes.values())


def stored_bytes(counts: Mapping[str, int]) -> int:
    """From the number of parameters of each dtype."""
    return sum(count * _DTYPE_BYTES[dtype] for dtype, count in counts.items())


def folder_bytes(folder: Path) -> int:
    """By its headers, so a copy that is not yet whole counts in full. With no shard there, by its index."""
    files = [file for file in folder.glob("*.safetensors") if file.is_file()]
    size = safetensors_bytes({it.name: max(it.stat().st_size, _declared_bytes(it)) for it in files})
    return min(size or _indexed_bytes(folder / _INDEX), _LARGEST)


def shapes_in(file: Path) -> dict[str, list[int]]:
    """Empty where its header cannot be read."""
    try:
        return {name: [int(size) for size in it["shape"]] for name, it in _header(file)[1].items()}
    except _MALFORMED:
        return {}


def _header(file: Path) -> tuple[int, dict[str, Any]]:
    """Its length, and its tensors."""
    with file.open("rb") as opened:
        (length,) = struct.unpack("<Q", opened.read(8))
        header = json.loads(opened.read(min(length, MAX_JSON_BYTES)))
    return length, {name: it for name, it in header.items() if name != "__metadata__"}


def _declared_bytes(file: Path) -> int:
    try:
        length, tensors = _header(file)
        return 8 + length + max(int(it["data_offsets"][1]) for it in tensors.values())
    except _MALFORMED:
        return 0


def _indexed_bytes(index: Path) -> int:
    try:
        return max(int(read_json(index)["metadata"]["total_size"]), 0)
    except _MALFORMED:
        return 0
