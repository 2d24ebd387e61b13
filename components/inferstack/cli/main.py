"""Picks the subcommand. Each is a module with `add_arguments(parser)` and `run(arguments) -> int`."""

import argparse
import atexit
import gc
import importlib
import io
import sys
from collections.abc import Sequence

from inferstack.errors import Failure, Refusal

COMMANDS = {
    "plan": "work out layouts, memory, speed and cost, and refuse what cannot run",
    "render": "print the Kubernetes objects, secrets masked",
    "lock": "pin each model's commit, and each deployment's layout and defaults",
    "review": "describe a preview in serving terms, as Markdown",
    "init": "write a new project",
    "schema": "print the JSON Schema of a stack file",
    "doctor": "check that the targets are ready for a stack",
    "status": "show each replica's state and load",
    "bench": "load a deployed model with its traffic, and print measured beside predicted",
    "logs": "print one rank's log, or the edge's access log",
    "restart": "restart replicas one at a time, drained",
    "setup": "install what a stack needs and print the environment for pulumi",
    "pulumi": "set a stack up, and run pulumi on it as `make` does",
    "summary": "print a deployed stack's endpoint, topology and a curl line",
}


def main(argv: Sequence[str] | None = None) -> int:
    gc.set_threshold(200_000)  # importing makes many objects and no garbage
    atexit.register(gc.freeze)  # nor is a last collection worth its time
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="inferstack", description="Serve large language models with Pulumi."
    )
    parser.add_argument("--version", action="store_true", help="print the version")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if words[:1] == [name]:  # only the chosen one is imported, so that `plan` starts fast
            module = importlib.import_module(f"inferstack.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    if words == ["--version"]:
        print(f"inferstack {importlib.import_module('importlib.metadata').version('inferstack')}")
        return 0
    arguments = parser.parse_args(words)
    try:
        return int(arguments.run(arguments))
    except (Refusal, Failure) as error:
        print(error, file=sys.stderr)
        return 2 if isinstance(error, Refusal) else 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        return 141
