"""Prints, as a step's outputs, the stacks that the merge at HEAD affects and how each is to be reviewed."""

import json
import os
import re
import subprocess
import sys

_STACK_FILE = re.compile(r"Pulumi\.(\w[\w.-]*)\.yaml", re.ASCII)
_STACK_NAME = re.compile(r"\w[\w.-]*(/[\w.-]+){0,2}", re.ASCII)
_ONE_STACKS_OWN = re.compile(r"Pulumi\.(.+)\.yaml|inferstack\.(.+)\.lock")
_NO_STACKS = re.compile(r"(docs|tests|benchmarks)/.*|.*\.md|LICENSE|\.gitignore")


def git(*arguments: str) -> str:
    return subprocess.run(["git", *arguments], check=True, capture_output=True, text=True).stdout


def stacks_at(commit: str) -> set[str]:
    names = git("ls-tree", "-z", "--name-only", commit).split("\0")
    return {found[1] for found in map(_STACK_FILE.fullmatch, names) if found}


def deployed_stacks() -> dict[str, str]:
    """In their order: each one's name as Pulumi takes it, by the name of its file and its environments."""
    try:
        listed = json.loads(os.environ.get("DEPLOYED_STACKS") or "[]")
    except ValueError:
        listed = None
    if not isinstance(listed, list) or not all(
        isinstance(n, str) and _STACK_NAME.fullmatch(n) for n in listed
    ):
        sys.exit('::error::The variable DEPLOYED_STACKS must be a JSON list, as ["staging", "acme/prod"].')
    names = {name.rpartition("/")[2]: name for name in listed}
    if len(names) < len(listed):
        sys.exit("::error::The variable DEPLOYED_STACKS has two stacks that would share one stack file.")
    for name in sorted(names.keys() - stacks_at("HEAD")):
        sys.exit(
            f"::error::DEPLOYED_STACKS has {names[name]}, and there is no Pulumi.{name}.yaml. "
            f"Correct the name. To remove the stack, run `make down STACK={names[name]}` "
            "and take it out of the variable first."
        )
    return names


def main() -> None:
    # A merge queue may have put several commits on its base.
    base, deployed = git("rev-parse", os.environ.get("BASE") or "HEAD^1").strip(), deployed_stacks()
    present, affected = stacks_at("HEAD"), set()
    for path in filter(None, git("diff", "-z", "--name-only", "--no-renames", base, "HEAD").split("\0")):
        if own := _ONE_STACKS_OWN.fullmatch(path):
            affected.add(own[1] or own[2])
        elif not _NO_STACKS.fullmatch(path):
            affected |= present
    affected &= present | stacks_at(base)
    trusted = os.environ.get("TRUSTED") == "true"
    previewed = affected & present & set(deployed) if trusted else set()
    print(f"trusted={json.dumps(trusted)}")
    print(f"base={base}")
    print(f"names={json.dumps(deployed)}")
    print(f"previewed={json.dumps(sorted(previewed))}")
    print(f"planned={json.dumps(sorted(affected - previewed))}")


if __name__ == "__main__":
    main()
