"""`inferstack logs`: one rank's log, or the edge's access log."""

import argparse

from inferstack.cli.arguments import add_deployment_arguments
from inferstack.cli.workspace import chosen_deployment, open_workspace, require_within
from inferstack.connecting import connect_operations
from inferstack.verify.explain import advice


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_deployment_arguments(parser)
    parser.add_argument(
        "--edge", action="store_true", help="the access log; `edge` as DEPLOYMENT does the same"
    )
    parser.add_argument("--replica", type=int, default=0)
    parser.add_argument("--rank", type=int, default=0, help="the node within the replica; 0 is the leader")
    parser.add_argument("--lines", type=int, default=200)


def run(arguments: argparse.Namespace) -> int:
    workspace = open_workspace(arguments.file)
    if arguments.edge or (arguments.deployment == "edge" and "edge" not in workspace.plan.deployments):
        edge = connect_operations(workspace.plan.edge_target, workspace)
        print(edge.access_log(max(1, arguments.lines)).rstrip("\n"))
        return 0
    plan = chosen_deployment(workspace, arguments.deployment)
    require_within("--replica", arguments.replica, plan.max_replicas)
    require_within("--rank", arguments.rank, plan.topology.nodes)
    connected = connect_operations(plan.target_name, workspace)
    log = connected.logs(plan, arguments.replica, arguments.rank, max(1, arguments.lines))
    print("\n".join([log.rstrip("\n"), *(f"inferstack: {meaning}" for meaning in advice(log))]))
    return 0
