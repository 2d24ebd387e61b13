"""Moves the secrets of release 0.1.0 from its copy of a stack file into the stack file itself."""

import json
from collections.abc import Container, Iterator, Mapping
from pathlib import Path

from inferstack.errors import Problem, Refusal
from inferstack.toolchain.cache import say
from inferstack.toolchain.programs import run
from inferstack.toolchain.stack_file import LOCAL_FOLDER, encryption, secrets_in, top_level


def copy_of(stack_file: Path) -> Path:
    return stack_file.parent / LOCAL_FOLDER / stack_file.name


def left_in_copy(directory: Path, stack: str, config: Container[str]) -> Iterator[Problem]:
    """For a program that plain `pulumi` runs before any command of ours has."""
    copy = copy_of(directory / f"Pulumi.{stack}.yaml")
    if missing := [key for key in secrets_in(copy) if key not in config]:
        fix = f"Run `make preview STACK={stack}` once. It moves them into the stack file."
        yield Problem(str(copy), f"holds {', '.join(missing)}, which Pulumi does not read from there.", fix)


def move_secrets(stack_file: Path, stack: str, env: Mapping[str, str], *, local: bool) -> None:
    """The copy goes only once the stack file has all of it. A secret that the stack file sets wins."""
    copy = copy_of(stack_file)
    if not copy.exists() or not top_level(stack_file):
        return
    keys = sorted(secrets_in(copy).keys() - secrets_in(stack_file).keys())
    # A local stack with no secrets needs no salt in a file that git tracks.
    if (keys or not local) and not encryption(stack_file):
        _append(stack_file, encryption(copy))
    stored, place = secrets_in(copy), ["--stack", stack, "--non-interactive", "--path"]
    for key in keys:
        # The entries of a map move one by one, so that one can still be set without losing the others.
        for path in (
            [key] if "secure" in stored[key] else [f"{key}[{json.dumps(name)}]" for name in stored[key]]
        ):
            read = ["pulumi", "config", "get", path, *place, "--json", "--config-file", str(copy)]
            value = json.loads(run(read, env=env, cwd=stack_file.parent))["value"]
            # Pulumi takes one line end off what it reads.
            write = ["pulumi", "config", "set", "--secret", path, *place]
            run(write, env=env, cwd=stack_file.parent, given=f"{value}\n")
    if keys:
        say(f"moved {', '.join(keys)} from {LOCAL_FOLDER}/ into {stack_file.name}, still encrypted.")
    copy.unlink()


def _append(stack_file: Path, settings: Mapping[str, str]) -> None:
    """As text, so that its comments stay."""
    before = stack_file.read_bytes()
    lines = "".join(f"{key}: {json.dumps(value)}\n" for key, value in settings.items())
    stack_file.write_bytes(before.rstrip(b"\n") + b"\n" + lines.encode())
    if encryption(stack_file) != settings:
        stack_file.write_bytes(before)
        fix = f"Add the {' and '.join(settings)} of {copy_of(stack_file)} to it."
        raise Refusal(Problem(stack_file.name, "cannot be added to as it is written.", fix))
