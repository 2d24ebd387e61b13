"""`inferstack doctor`: whether the targets are ready for a stack. It changes nothing."""

import argparse
import sys
from collections.abc import Iterator

from inferstack.cli.arguments import add_stack_argument
from inferstack.cli.workspace import open_workspace
from inferstack.connecting import connect_operations
from inferstack.errors import Failure
from inferstack.operations import Check, Workspace


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_stack_argument(parser)


def run(arguments: argparse.Namespace) -> int:
    workspace, failed = open_workspace(arguments.file), 0
    for target in workspace.plan.spec.targets:
        if workspace.plan.on_target(target) or target == workspace.plan.edge_target:
            print(f"{target}:")
            for check in _checks(workspace, target):
                print(f"  {'ok  ' if check.ok else 'FAIL'}  {check.subject}: {check.found}")
                if not check.ok:
                    failed += 1
                    print(f"        {check.fix}")
    if failed:
        print(f"{failed} check(s) failed.", file=sys.stderr)
    return 2 if failed else 0


def _checks(workspace: Workspace, target: str) -> Iterator[Check]:
    try:
        yield from connect_operations(target, workspace).doctor()
    except Failure as error:
        yield Check("access", False, str(error), "Mend that, then run doctor again for the remaining checks.")
