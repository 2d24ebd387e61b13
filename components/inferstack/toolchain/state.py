"""Where a stack's state and passphrase live: the user's own backend, else a folder that git ignores."""

from __future__ import annotations

import contextlib
import json
import os
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import yaml

from inferstack.errors import Failure, Problem, Refusal
from inferstack.toolchain.cache import locked, write_file
from inferstack.toolchain.programs import run
from inferstack.toolchain.pulumi import pulumi_home
from inferstack.toolchain.state_files import mend

LOCAL_FOLDER = ".inferstack"
THROW_AWAY_STACKS = ("dev", "dev-vllm")

_PASSPHRASE_VARIABLES = ("PULUMI_CONFIG_PASSPHRASE", "PULUMI_CONFIG_PASSPHRASE_FILE")
_ENCRYPTION_KEYS = ("encryptionsalt", "secretsprovider", "encryptedkey")


@dataclass(frozen=True)
class StackState:
    directory: Path
    stack: str
    """As Pulumi names it, perhaps with an organization."""

    @property
    def stack_file(self) -> Path:
        return self.directory / f"Pulumi.{self.stack.rpartition('/')[2]}.yaml"

    @property
    def config_file(self) -> Path:
        """The stack file if it has its own encryption or secrets. Else a copy, for Pulumi's salt."""
        own = any(key in _top_level(self.stack_file) for key in _ENCRYPTION_KEYS)
        return self.stack_file if own or _secrets(self.stack_file) else self._local / self.stack_file.name

    @property
    def is_local(self) -> bool:
        chosen = os.environ.get("PULUMI_BACKEND_URL")
        if chosen:
            return chosen == self._local_backend
        if "backend" in _top_level(self.directory / "Pulumi.yaml"):
            return False
        # Logging in later must not orphan what already runs from the local state.
        return self._has_local_stacks(self.stack) or not (
            os.environ.get("PULUMI_ACCESS_TOKEN") or _logged_in()
        )

    @property
    def is_plain_yaml(self) -> bool:
        return _document(self.stack_file) is not None

    def sets(self, key: str) -> bool:
        """Whether the stack's configuration has this key, in the stack file or in the copy."""
        return any(key in _config(file) for file in (self.stack_file, self.config_file))

    def environment(self) -> dict[str, str]:
        env = {"PULUMI_STACK": self.stack, "INFERSTACK_CONFIG_FILE": str(self.config_file)}
        with locked(self._local / ".lock"):
            self._local.chmod(0o700)
            if self.config_file != self.stack_file:
                self._refresh_copy()
            else:
                self._drop_copy()
            if self.is_local:
                (self._local / "state").mkdir(exist_ok=True)
                env["PULUMI_BACKEND_URL"] = self._local_backend
                if not any(name in os.environ for name in _PASSPHRASE_VARIABLES):
                    env["PULUMI_CONFIG_PASSPHRASE_FILE"] = str(self._passphrase())
                for state in self.local_files:
                    mend(state)
        return env

    @property
    def local_files(self) -> list[Path]:
        """Its state, where the backend is local and has one."""
        return (
            list((self._local / "state/.pulumi/stacks").glob(f"*/{self.stack}.json")) if self.is_local else []
        )

    def ensure_exists(self, env: Mapping[str, str]) -> None:
        """A stack that a shared backend lacks is more often the wrong backend than a new stack."""
        if self.is_local and self._has_local_stacks(self.stack):
            return
        create = self.is_local or self.stack in THROW_AWAY_STACKS
        # `stack select` has no --config-file, so it runs in the folder that has the file.
        folder = self.config_file.parent
        if folder != self.directory:
            project = _top_level(self.directory / "Pulumi.yaml")
            kept = [(yaml.ScalarNode("tag:yaml.org,2002:str", k), project[k]) for k in project if k != "main"]
            write_file(
                folder / "Pulumi.yaml", yaml.serialize(yaml.MappingNode("tag:yaml.org,2002:map", kept))
            )
        try:
            run(
                ["pulumi", "stack", "select", *["--create"] * create, "--non-interactive", self.stack],
                env=env,
                cwd=folder,
            )
        except Failure as error:
            setup = f'eval "$(.venv/bin/inferstack setup --for state {self.stack})"'
            fix = f"\n  Check the backend. For a new stack, run `{setup} && pulumi stack init {self.stack}`."
            raise Failure(
                f"The stack {self.stack} could not be opened. {error}{fix * (not create)}"
            ) from None

    @property
    def _local(self) -> Path:
        return self.directory / LOCAL_FOLDER

    @property
    def _local_backend(self) -> str:
        return (self._local / "state").as_uri()

    def _has_local_stacks(self, name: str = "*") -> bool:
        found = (self._local / "state" / ".pulumi" / "stacks").glob(f"*/{name}.json*")
        return any(path.suffix not in (".bak", ".attrs") for path in found)  # `stack rm` leaves those

    def _passphrase(self) -> Path:
        path = self._local / "passphrase"
        if not path.exists():
            salted = self.config_file if "encryptionsalt" in _top_level(self.config_file) else None
            encrypted = self._local / "state" if self._has_local_stacks() else salted
            if encrypted:
                raise Refusal(
                    Problem(
                        str(path),
                        f"is missing, and {encrypted} is encrypted. A new passphrase could not open it.",
                        "Restore that file, or set PULUMI_CONFIG_PASSPHRASE to the passphrase that was used.",
                    )
                )
            write_file(path, secrets.token_urlsafe(32))
        return path

    def _drop_copy(self) -> None:
        """Or a secret that was since removed from the stack file could come back from it."""
        copy = self._local / self.stack_file.name
        stranded = sorted(_secrets(copy) - _secrets(self.stack_file))
        if stranded:
            message = f"holds {', '.join(stranded)}, but {self.stack_file.name} is used now."
            raise Refusal(
                Problem(str(copy), message, "Set those in the stack file too, or delete this copy.")
            )
        copy.unlink(missing_ok=True)

    def _refresh_copy(self) -> None:
        """The stack file, plus the salt and the secrets that Pulumi wrote into the last copy."""
        fresh, last = _document(self.stack_file), _document(self.config_file)
        if fresh is None:
            return  # `down` and `outputs` need only the last copy
        if last is not None:
            fresh.value += [(key, value) for key, value in last.value if key.value in _ENCRYPTION_KEYS]
            config, old_config = _entries(fresh).get("config"), _entries(last).get("config")
            if isinstance(config, yaml.MappingNode) and isinstance(old_config, yaml.MappingNode):
                given = _entries(config)
                config.value += [
                    (k, v) for k, v in old_config.value if "secure" in _entries(v) and k.value not in given
                ]
        write_file(self.config_file, yaml.serialize(fresh, allow_unicode=True))


def _logged_in() -> bool:
    folder = Path(os.environ.get("PULUMI_CREDENTIALS_PATH") or pulumi_home())
    with contextlib.suppress(OSError, ValueError):
        current = json.loads((folder / "credentials.json").read_text()).get("current")
        return bool(current) and not current.endswith(f"/{LOCAL_FOLDER}/state")
    return False


def _document(path: Path) -> yaml.MappingNode | None:
    """As nodes, so that every value stays as it was written."""
    with contextlib.suppress(OSError, yaml.YAMLError):
        node = yaml.compose(path.read_bytes(), yaml.SafeLoader)
        return node if isinstance(node, yaml.MappingNode) else None
    return None


def _entries(node: yaml.Node | None) -> dict[str, yaml.Node]:
    return {str(key.value): value for key, value in node.value} if isinstance(node, yaml.MappingNode) else {}


def _top_level(path: Path) -> dict[str, yaml.Node]:
    return _entries(_document(path))


def _config(path: Path) -> dict[str, yaml.Node]:
    return _entries(_top_level(path).get("config"))


def _secrets(path: Path) -> set[str]:
    return {key for key, value in _config(path).items() if "secure" in _entries(value)}
