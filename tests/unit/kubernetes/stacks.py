"""A valid stack, from which a test states only its difference."""

from pathlib import Path

import pytest

from inferstack.checks.planning import plan_stack
from inferstack.cli.render import stack_objects
from inferstack.errors import Refusal
from inferstack.spec.base import parse
from inferstack.spec.stack import Stack

NOWHERE = Path("/nonexistent")
POOL = {"kind": "lws", "gpu": "H100-80GB", "gpusPerNode": 8}
LLAMA = {"model": "meta-llama/Llama-3.1-405B-Instruct"}
SMALL = {"model": "Qwen/Qwen3-8B"}


def planned(target=None, llama=None, edge=None, *, targets=None, deployments=None):
    config = {
        "targets": {"prod": {**POOL, **(target or {})}, **(targets or {})},
        "deployments": {"llama": {**LLAMA, "target": "prod", **(llama or {})}, **(deployments or {})},
        "edge": {"target": "prod", **(edge or {})},
    }
    return plan_stack(parse(Stack, config), NOWHERE, "live")


def rendered(*arguments, **more):
    return stack_objects(planned(*arguments, **more), NOWHERE)


def refusal(*arguments, **more):
    with pytest.raises(Refusal) as raised:
        planned(*arguments, **more)
    return str(raised.value)


def one(objects, kind, name=None):
    (found,) = [o for o in objects if o["kind"] == kind and name in (None, o["metadata"]["name"])]
    return found


def engine_pods(objects):
    group = one(objects, "LeaderWorkerSet")["spec"]["leaderWorkerTemplate"]
    return [group["leaderTemplate"], group["workerTemplate"]]


def all_pods(objects):
    return [
        *engine_pods(objects),
        *(one(objects, kind)["spec"]["template"] for kind in ("Job", "Deployment")),
    ]


def container(pod):
    return pod["spec"]["containers"][0]


def variables(pod):
    return {entry["name"]: entry.get("value", entry.get("valueFrom")) for entry in container(pod)["env"]}
