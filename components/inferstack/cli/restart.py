"""`inferstack restart`: restarts replicas one at a time, each drained, and stops at the first that fails."""

import argparse

from inferstack.cli.arguments import add_deployment_arguments
from inferstack.cli.workspace import chosen_deployment, open_workspace, require_within
from inferstack.connecting import connect_operations


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_deployment_arguments(parser)
    parser.add_argument("--replica", type=int, help="only this one")


def run(arguments: argparse.Namespace) -> int:
    workspace = open_workspace(arguments.file)
    plan = chosen_deployment(workspace, arguments.deployment)
    if arguments.replica is not None:
        require_within("--replica", arguments.replica, plan.max_replicas)
    connected = connect_operations(plan.target_name, workspace)
    chosen = [arguments.replica]
    if arguments.replica is None:
        # Those that are down first, so that the last one that serves is never the one to stop.
        found = sorted(connected.status(plan), key=lambda each: each.state.lower().startswith("ready"))
        chosen = [each.replica for each in found]
    for replica in chosen:
        print(f"{plan.name} replica {replica}: draining and restarting ...", flush=True)
        connected.restart(plan, replica)
        print(f"{plan.name} replica {replica}: serving", flush=True)
    return 0
