"""The file that says which state owns a stack's folder on this host."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Collection, Iterator
from pathlib import Path

from inferstack.errors import Failure
from inferstack.hosts.agent.service import MARK_FILE, read_json
from inferstack.ownership import UNMARKED, Owner, how_to_take_over
from inferstack.toolchain.cache import locked, write_file

HOW_TO_COEXIST = (
    "To run beside it, give this project another name in Pulumi.yaml or this stack another name, "
    "and another basePort and edge.port."
)


class Mark:
    """`owner` is None in a request from a state that has none, which owns only what is unmarked."""

    def __init__(self, stack_folder: Path, owner: Owner | None) -> None:
        self.folder, self.owner = stack_folder, owner or UNMARKED
        self.file = stack_folder / MARK_FILE

    @property
    def holder(self) -> Owner:
        found: Owner | None = read_json(self.file)
        return found or UNMARKED

    @property
    def is_ours(self) -> bool:
        return self.holder["id"] == self.owner["id"]

    def rival(self, taken_over: Collection[str] = (UNMARKED["id"],)) -> Owner | None:
        """Whoever else has started something here. A first `up` that failed before that holds nothing."""
        started = any(self.folder.glob("*/*/active/service.json"))
        return self.holder if started and self.holder["id"] not in (self.owner["id"], *taken_over) else None

    def require_no_rival(self, taken_over: Collection[str] = (UNMARKED["id"],)) -> None:
        rival = self.rival(taken_over)
        if rival:
            fix = f"{HOW_TO_COEXIST} {how_to_take_over(rival)}"
            raise Failure(f"{self.folder} belongs to {rival['name']}.\n  {fix}")

    @contextlib.contextmanager
    def held(self, taken_over: Collection[str] = (UNMARKED["id"],)) -> Iterator[None]:
        """Marks the folder, and lets nobody else mark it meanwhile."""
        with self._locked():
            self.require_no_rival(taken_over)
            self.folder.mkdir(mode=0o700, exist_ok=True)
            # The edge names the former owner in its checks until it has been reloaded.
            former = self.holder.get("former") if self.is_ours else self.holder["id"]
            write_file(self.file, json.dumps({**self.owner, "former": former}))
            yield

    def release_if_empty(self) -> None:
        with self._locked(), contextlib.suppress(OSError):
            if all(path == self.file for path in self.folder.iterdir()):
                self.file.unlink(missing_ok=True)
                self.folder.rmdir()

    def _locked(self) -> contextlib.AbstractContextManager[None]:
        return locked(self.folder.parent / ".owners.lock")
