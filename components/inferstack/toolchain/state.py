"""Where a stack's state and passphrase live: the user's own backend, else a folder that git ignores."""

import contextlib
import json
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from inferstack.errors import Failure, Problem, Refusal
from inferstack.toolchain.cache import locked, write_file
from inferstack.toolchain.old_copy import copy_of, move_secrets
from inferstack.toolchain.programs import run
from inferstack.toolchain.pulumi import pulumi_home
from inferstack.toolchain.stack_file import LOCAL_FOLDER, encryption, secrets_in, top_level
from inferstack.toolchain.state_files import mend

THROW_AWAY_STACKS = ("dev", "dev-vllm")
PASSPHRASE_VARIABLES = ("PULUMI_CONFIG_PASSPHRASE", "PULUMI_CONFIG_PASSPHRASE_FILE")


@dataclass(frozen=True)
class StackState:
    directory: Path
    stack: str
    """As Pulumi names it, perhaps with an organization."""

    @property
    def name(self) -> str:
        return self.stack.rpartition("/")[2]

    @property
    def stack_file(self) -> Path:
        return self.directory / f"Pulumi.{self.name}.yaml"

    @property
    def is_local(self) -> bool:
        chosen = os.environ.get("PULUMI_BACKEND_URL")
        if chosen:
            return chosen == self._local_backend
        if "backend" in (top_level(self.directory / "Pulumi.yaml") or {}):
            return False
        # Logging in later must not orphan what already runs from the local state.
        return self._has_local_stacks(self.name) or not (
            os.environ.get("PULUMI_ACCESS_TOKEN") or _logged_in()
        )

    def environment(self, tools: Mapping[str, str]) -> dict[str, str]:
        """`tools`, which make `pulumi` run, and the variables that choose this stack and its backend."""
        env = {**tools, "PULUMI_STACK": self.stack, "INFERSTACK_CONFIG_FILE": str(self.stack_file)}
        with locked(self.local_folder / ".lock"):
            self.local_folder.chmod(0o700)
            if self.is_local:
                (self.local_folder / "state").mkdir(exist_ok=True)
                env["PULUMI_BACKEND_URL"] = self._local_backend
                env["PULUMI_FALLBACK_TO_STATE_SECRETS_MANAGER"] = "true"
                if not any(name in os.environ for name in PASSPHRASE_VARIABLES):
                    env["PULUMI_CONFIG_PASSPHRASE_FILE"] = str(self._passphrase())
                for state in self.local_files:
                    mend(state)
            move_secrets(self.stack_file, self.stack, env, local=self.is_local)
        return env

    @contextlib.contextmanager
    def flags(self) -> Iterator[list[str]]:
        """Pulumi's flags for this stack, good for one run.

        Pulumi writes a salt into a stack file that has none. That of local state is of no use in another
        clone, so it goes into a file that lasts for the run. A file that is gone or broken can still be
        destroyed in the same way.
        """
        readable = top_level(self.stack_file) is not None
        if readable and not self._stays_unsalted:
            yield ["--stack", self.stack]
            return
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, self.stack_file.name)
            file.write_bytes(self.stack_file.read_bytes() if readable else b"{}")
            yield ["--stack", self.stack, "--config-file", str(file)]

    @property
    def local_files(self) -> list[Path]:
        """Its state, where the backend is local and has one."""
        stacks = self.local_folder / "state/.pulumi/stacks"
        return list(stacks.glob(f"*/{self.name}.json")) if self.is_local else []

    def ensure_exists(self, env: Mapping[str, str]) -> None:
        """A stack that a shared backend lacks is more often the wrong backend than a new stack."""
        if self.is_local and self._has_local_stacks(self.name):
            return
        create = self.is_local or self.stack in THROW_AWAY_STACKS
        command = ["pulumi", "stack", "select", *["--create"] * create, "--non-interactive", self.stack]
        with tempfile.TemporaryDirectory() as folder:
            # `stack select` has no --config-file, so it writes its salt where the project file is.
            project = shutil.copy(self.directory / "Pulumi.yaml", folder)
            try:
                run(command, env=env, cwd=Path(project).parent if self._stays_unsalted else self.directory)
            except Failure as error:
                fix = f"\n  Check the backend. For a new stack, run `pulumi stack init {self.stack}`."
                raise Failure(
                    f"The stack {self.stack} could not be opened. {error}{fix * (not create)}"
                ) from None

    @property
    def _stays_unsalted(self) -> bool:
        return self.is_local and not encryption(self.stack_file) and not secrets_in(self.stack_file)

    @property
    def local_folder(self) -> Path:
        return self.directory / LOCAL_FOLDER

    @property
    def _local_backend(self) -> str:
        return (self.local_folder / "state").as_uri()

    def _has_local_stacks(self, name: str = "*") -> bool:
        found = (self.local_folder / "state" / ".pulumi" / "stacks").glob(f"*/{name}.json*")
        return any(path.suffix not in (".bak", ".attrs") for path in found)  # `stack rm` leaves those

    def _passphrase(self) -> Path:
        path = self.local_folder / "passphrase"
        if not path.exists():
            files = (self.stack_file, copy_of(self.stack_file))
            salted = next((file for file in files if "encryptionsalt" in encryption(file)), None)
            encrypted = self.local_folder / "state" if self._has_local_stacks() else salted
            if encrypted:
                raise Refusal(
                    Problem(
                        str(path),
                        f"is missing, and {encrypted} is encrypted. A new passphrase could not open it.",
                        "Restore that file, or set PULUMI_CONFIG_PASSPHRASE to the passphrase that was used. "
                        "A stack file with no secrets can instead lose its encryptionsalt line.",
                    )
                )
            write_file(path, secrets.token_urlsafe(32))
        return path


def _logged_in() -> bool:
    folder = Path(os.environ.get("PULUMI_CREDENTIALS_PATH") or pulumi_home())
    with contextlib.suppress(OSError, ValueError):
        current = json.loads((folder / "credentials.json").read_text()).get("current")
        return bool(current) and not current.endswith(f"/{LOCAL_FOLDER}/state")
    return False
