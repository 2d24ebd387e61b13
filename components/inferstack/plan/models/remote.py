"""What the Hub and an S3 store both tell of a model."""

from dataclasses import dataclass
from typing import Any, Protocol


@dataclass(frozen=True)
class Listing:
    commit: str | None
    gated: bool
    parameters: int | None
    """None where tensors are packed, so that their count says little."""
    checkpoint_bytes: int | None
    files: tuple[str, ...]

    @property
    def has_config(self) -> bool:
        """A mirror may list no files at all."""
        return "config.json" in self.files or not self.files


class Remote(Protocol):
    """`describe` is asked first."""

    def describe(self, model: str, revision: str | None, path: str) -> Listing: ...

    def document(self, model: str, revision: str | None, name: str, path: str) -> Any: ...

    def header_bytes(self, model: str, revision: str | None) -> int | None: ...

    def shapes(self, model: str, revision: str | None, name: str) -> dict[str, list[int]]: ...
