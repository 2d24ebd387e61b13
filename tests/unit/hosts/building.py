"""Valid stacks on hosts, from which a test states only its difference."""

from pathlib import Path

from inferstack.checks.planning import plan_stack
from inferstack.hosts.description import StackHosts, describe_all
from inferstack.hosts.network import stack_edge_machine
from inferstack.hosts.placement import place
from inferstack.spec.base import parse
from inferstack.spec.stack import Stack

LLAMA = {"model": "meta-llama/Llama-3.1-8B-Instruct", "maxModelLen": 4096}


def planned(deployments=None, *, stack="test", edge=None, **target):
    pool = {
        "kind": "hosts",
        "gpu": "H100-80GB",
        "gpusPerNode": 4,
        "hosts": ["10.0.0.1", "10.0.0.2"],
        **target,
    }
    models = {name: {**LLAMA, **more} for name, more in (deployments or {"chat": {}}).items()}
    config = {"targets": {"pool": pool}, "deployments": models, "edge": edge or {}}
    return plan_stack(parse(Stack, config), Path("/nonexistent"), stack)


def placed(plan):
    return place(plan.spec.targets["pool"], plan.on_target("pool"), plan.name)


def described(plan, name="chat"):
    pool = StackHosts("project", plan.name, "pool", plan.spec.targets["pool"], stack_edge_machine(plan))
    return describe_all(pool, plan.deployments[name], placed(plan)[name])


def program(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path
