"""`inferstack status`: each replica's state and load, and its KV cache beside the plan's."""

import argparse
import json
import re
from typing import Any

from inferstack.cli.arguments import add_stack_argument
from inferstack.cli.workspace import open_workspace
from inferstack.connecting import connect_operations
from inferstack.errors import Failure
from inferstack.operations import ReplicaStatus
from inferstack.plan.values import DeploymentPlan

_COLUMNS = {
    "deployment": "DEPLOYMENT",
    "replica": "REPLICA",
    "restarts": "RESTARTS",
    "running": "RUNNING",
    "waiting": "WAITING",
    "kvUsePercent": "KV USE %",
    "kvTokensPredicted": "KV PREDICTED",
    "kvTokensLogged": "KV LOGGED",
    "state": "STATE",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_stack_argument(parser)
    parser.add_argument("--json", action="store_true", help="a list of replicas, for programs")


def run(arguments: argparse.Namespace) -> int:
    workspace = open_workspace(arguments.file)
    replicas: list[tuple[DeploymentPlan, ReplicaStatus]] = []
    for target in dict.fromkeys(plan.target_name for plan in workspace.plan.deployments.values()):
        connected = connect_operations(target, workspace)
        replicas += [
            (plan, each) for plan in workspace.plan.on_target(target) for each in connected.status(plan)
        ]
    rows = [row(*pair) for pair in replicas]
    print(json.dumps(rows, indent=2) if arguments.json else _table(rows))
    if errors := dict.fromkeys(each.error for _, each in replicas if each.error):
        raise Failure("\n".join(errors))
    wanted = (plan for plan in workspace.plan.deployments.values() if plan.topology.replicas)
    serving = {plan.name for plan, each in replicas if each.state.lower().startswith(("ready", "asleep"))}
    if down := [plan.name for plan in wanted if plan.name not in serving]:
        raise Failure(f"No replica of {', '.join(down)} is ready.")
    return 0


def row(plan: DeploymentPlan, replica: ReplicaStatus) -> dict[str, Any]:
    logged = re.findall(r"KV cache size: ([\d,]+) tokens", replica.log)
    # The gauge was renamed in vLLM 0.9.2, and some versions have both.
    used = _metric(replica.metrics, "kv_cache_usage_perc", 100)
    return {
        "deployment": plan.name,
        "replica": replica.replica,
        "state": replica.state,
        "restarts": replica.restarts,
        "running": _metric(replica.metrics, "num_requests_running"),
        "waiting": _metric(replica.metrics, "num_requests_waiting"),
        "kvUsePercent": _metric(replica.metrics, "gpu_cache_usage_perc", 100) if used is None else used,
        "kvTokensPredicted": plan.memory.kv_cache_tokens if plan.memory else None,
        "kvTokensLogged": int(logged[-1].replace(",", "")) if logged else None,
    }


def _metric(text: str, name: str, scale: int = 1) -> int | None:
    values = re.findall(rf"^vllm:{name}\b.* (\S+)$", text, re.MULTILINE)
    return round(sum(map(float, values)) * scale) if values else None


def _table(rows: list[dict[str, Any]]) -> str:
    def shown(value: object) -> str:
        return "-" if value is None else f"{value:,}" if isinstance(value, int) else str(value)

    lines = [list(_COLUMNS.values()), *([shown(each[key]) for key in _COLUMNS] for each in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
