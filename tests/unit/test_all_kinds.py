"""Changing `kind` is all it takes: each kind submits the same engine command for the same GPUs."""

import re

import pytest

from inferstack.checks.planning import plan_stack
from inferstack.cli.render import stack_objects
from inferstack.hosts.description import StackHosts, describe_all
from inferstack.hosts.placement import place
from inferstack.kinds import KINDS
from inferstack.runai.request import inference_spec
from inferstack.spec.base import parse
from inferstack.spec.stack import Stack
from tests.testbed.needs import ROOT

GPU = "nvidia.com/gpu"
HOSTS = {"hosts": [f"10.0.0.{number}" for number in range(1, 5)]}


def rendered(plan, kind):
    objects = stack_objects(plan, ROOT)
    return [each["spec"] for each in objects if each["kind"] == kind]


def node(container):
    return container["args"], int(container["resources"]["limits"][GPU])


def on_lws(plan):
    (spec,) = rendered(plan, "LeaderWorkerSet")
    group = spec["leaderWorkerTemplate"]
    leader, worker = (
        node(group[f"{role}Template"]["spec"]["containers"][0]) for role in ("leader", "worker")
    )
    return ([leader] + [worker] * (group["size"] - 1)) * spec["replicas"]


def on_kserve(plan):
    nodes = []
    for runtime in rendered(plan, "ServingRuntime"):
        nodes.append(node(runtime["containers"][0]))
        if workers := runtime.get("workerSpec"):
            worker = node(workers["containers"][0])
            nodes += [worker] * (
                workers["tensorParallelSize"] * workers["pipelineParallelSize"] // worker[1] - 1
            )
    return nodes


def on_runai(plan):
    def pod(spec):
        values = {entry["name"]: entry.get("value") for entry in spec["environmentVariables"]}
        words = [re.sub(r"\$\((\w+)\)", lambda name: values[name[1]], word) for word in spec["args"].split()]
        return words[words.index("vllm") :], spec["compute"]["gpuDevicesRequest"]

    spec = inference_spec(plan.deployments["chat"])
    return [pod(spec[role]) for role in ["leader"] + ["worker"] * spec["workers"]] * spec["replicas"]


def on_hosts(plan):
    target, chat = plan.spec.targets["pool"], plan.deployments["chat"]
    units = describe_all(
        StackHosts("project", "test", "pool", target, None), chat, place(target, [chat], "test")["chat"]
    )
    return [(unit["argv"], len(rank["gpus"])) for unit in units.values() for rank in unit["ranks"]]


SUBMITTED = {"lws": on_lws, "kserve": on_kserve, "runai": on_runai, "hosts": on_hosts}


@pytest.mark.parametrize(
    ("deployment", "gpus", "layout"),
    [
        ({"model": "meta-llama/Llama-3.1-405B-Instruct", "replicas": 2}, [8] * 4, (8, 2)),
        (
            {"model": "meta-llama/Llama-3.1-70B-Instruct", "kvCacheDtype": "fp8", "tensorParallelSize": 4},
            [4],
            (4, 1),
        ),
        (
            {"model": "Qwen/Qwen3-8B", "extraArgs": ["--hf-overrides", '{"a": "b c"}'], "replicas": 3},
            [1] * 3,
            (1, 1),
        ),
    ],
)
def test_one_deployment_on_every_kind(deployment, gpus, layout):
    assert SUBMITTED.keys() == KINDS.keys()
    topologies, flags = set(), set()
    for kind, submitted in SUBMITTED.items():
        pool = {
            "kind": kind,
            "gpu": "H100-80GB",
            "gpusPerNode": 8,
            **(HOSTS if kind == "hosts" else {"nodes": 4}),
        }
        plan = plan_stack(
            parse(Stack, {"targets": {"pool": pool}, "deployments": {"chat": deployment}}), ROOT, "test"
        )
        nodes = submitted(plan)
        assert [count for _, count in nodes] == gpus, kind
        assert all(argv[:2] == ["vllm", "serve"] for argv, _ in nodes), kind
        topologies.add(plan.deployments["chat"].topology)
        flags |= {tuple(argv[3:]) for argv, _ in nodes}  # only the path of the weights is a kind's own
    assert len(topologies) == len(flags) == 1
    assert "--tensor-parallel-size {} --pipeline-parallel-size {}".format(*layout) in " ".join(*flags)
