"""`inferstack lock`: writes a stack's lock file."""

import argparse
import sys
from pathlib import Path

from inferstack.checks.locking import lock_stack
from inferstack.cli.arguments import add_stack_argument
from inferstack.errors import Problem, Refusal
from inferstack.plan.lock import Lock, lock_path, read_lock, write_lock
from inferstack.spec.load import load_stack, stack_name_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_stack_argument(parser)
    parser.add_argument(
        "--update",
        action="store_true",
        help="take the newest commits and today's defaults and layouts; the next `up` restarts what changes",
    )


def run(arguments: argparse.Namespace) -> int:
    file: Path = arguments.file
    stack, name = load_stack(file), stack_name_of(file)
    old = read_lock(file.parent, name)
    lock, unpinned = lock_stack(stack, file.parent, name, None if arguments.update else old)
    if old and (lost := [key for key, was in old.models.items() if was.commit and _has_no_commit(lock, key)]):
        message = f"the Hub gave no commit for {', '.join(lost)}, so the lock file is left as it was."
        raise Refusal(Problem("--update", message, "Run it where the Hub can be reached."))
    path = lock_path(file.parent, name)
    if lock != old:
        write_lock(lock, path)
    for key, model in lock.models.items():
        print(f"{key}: {model.commit or 'no commit'}")
    for key, it in lock.deployments.items():
        layout = f"TP {it.tensor_parallel_size} x PP {it.pipeline_parallel_size}"
        print(f"{key}: {layout}, {it.launcher}, {it.image or it.engine_version}")
    print(f"{path} is up to date." if lock == old else f"Wrote {path}. Commit it.")
    for warning in unpinned:
        print(f"warning: {warning}", file=sys.stderr)
    return 0


def _has_no_commit(lock: Lock, key: str) -> bool:
    return key in lock.models and not lock.models[key].commit
