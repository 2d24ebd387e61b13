"""The arguments that several commands take."""

import argparse
import os
import re
import sys
from pathlib import Path

from inferstack.spec.load import unseen_config

STACK_NAME = re.compile(r"\w[\w.-]{0,99}(/[\w.-]{1,100}){0,2}", re.ASCII)
"""As Pulumi takes it, perhaps after an organization and a project."""


def stack_file(file_or_name: str) -> Path:
    """A name with an organization also selects that stack for the `pulumi` commands that follow."""
    path = Path(file_or_name)
    if STACK_NAME.fullmatch(file_or_name) and path.suffix not in (".yaml", ".yml") and not path.is_file():
        if path.name != file_or_name:
            os.environ["PULUMI_STACK"] = file_or_name
        path = Path(f"Pulumi.{path.name}.yaml")
    if unseen := unseen_config(path):
        print(f"inferstack: warning: {unseen}", file=sys.stderr)
    return path


def qualified_name(name: str) -> str:
    """With the organization that the argument, or PULUMI_STACK, gives it."""
    chosen = os.environ.get("PULUMI_STACK", "")
    return chosen if chosen.rpartition("/")[2] == name else name


def add_stack_argument(parser: argparse.ArgumentParser, *, optional: bool = False) -> None:
    what = "a stack file, or the name of a stack in this folder"
    parser.add_argument("file", nargs="?" if optional else None, type=stack_file, metavar="FILE", help=what)


def add_deployment_arguments(parser: argparse.ArgumentParser) -> None:
    add_stack_argument(parser)
    parser.add_argument("deployment", metavar="DEPLOYMENT", nargs="?", help="optional when there is one")
