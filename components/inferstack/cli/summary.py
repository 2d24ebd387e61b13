"""`inferstack summary`: reads `pulumi stack output --json` and says how to call what was deployed."""

import argparse
import json
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from inferstack.errors import Failure
from inferstack.policy.capacity import read_capacity
from inferstack.tasks import Task, example_request
from inferstack.toolchain.cache import write_file
from inferstack.toolchain.stack_file import LOCAL_FOLDER


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("stack", help="the stack whose outputs are on standard input")


def run(arguments: argparse.Namespace) -> int:
    try:
        lines = list(summary_lines(json.load(sys.stdin), arguments.stack))
    except (ValueError, KeyError, TypeError):
        raise Failure("Standard input is not the JSON outputs of a deployed stack.") from None
    print("\n".join(lines))
    return 0


def summary_lines(outputs: dict[str, Any], stack: str) -> Iterator[str]:
    deployments, endpoints = read_capacity(outputs["capacity"]).values(), outputs["endpoints"]
    yield f"\nEndpoint: {outputs.get('endpointUrl', 'none, as the stack has no deployments')}\nTopology:"
    for each in deployments:
        hardware = f"{each.gpus_per_node} x {each.gpu}" if each.gpu else "CPUs"
        place = f"{each.layout} with {hardware}"
        model = each.model if each.task == "generate" else f"{each.model} ({each.task})"
        yield f"  {each.name}: {model} on {each.engine}, replicas: {each.replicas}, each {place}"
    yield f"\nStop it with `make down{f' STACK={stack}' * (stack != 'dev')}`."
    running = sorted(
        (each for each in deployments if each.replicas), key=lambda each: each.task != "generate"
    )
    for endpoint, task in ((endpoints[each.name], each.task) for each in running[:1]):
        yield f"Try it:\n{endpoint.get('howToCall') or _curl(endpoint, task, outputs, stack)}"


def _curl(endpoint: dict[str, Any], task: Task, outputs: dict[str, Any], stack: str) -> str:
    """It fetches the key when it is run, so that the key is in no log."""
    path, body = example_request(task, endpoint["model"])
    words = [shlex.join(["curl", endpoint["url"] + path])]
    if endpoint["authentication"] == "api-key":
        fetch = shlex.join(["make", "-s", "-C", str(Path.cwd()), "api-key", f"STACK={stack}"])
        words.append(f'-H "Authorization: Bearer $({fetch})"')
    if outputs.get("caCertificate"):
        authority = Path.cwd() / LOCAL_FOLDER / f"{stack.rpartition('/')[2]}-ca.crt"
        write_file(authority, outputs["caCertificate"], 0o644)
        words.append(shlex.join(["--cacert", str(authority)]))
    return " ".join([*words, shlex.join(["-H", "Content-Type: application/json", "-d", json.dumps(body)])])
