"""A valid two-node stack, so that a test states only its difference."""

import pytest

from inferstack.checks.planning import plan_stack
from inferstack.errors import Refusal
from inferstack.kubernetes.kserve.objects import service_objects
from inferstack.kubernetes.manifests.footprint import Footprint
from inferstack.spec.base import parse
from inferstack.spec.stack import Stack
from tests.testbed.needs import ROOT

LLAMA = "meta-llama/Llama-3.1-405B-Instruct"
ONE_NODE = {"model": "Qwen/Qwen3-8B"}


def planned(target=None, name="llama", **deployment):
    pool = {"kind": "kserve", "gpu": "H100-80GB", "gpusPerNode": 8, **(target or {})}
    stack = {"targets": {"pool": pool}, "deployments": {name: {"model": LLAMA, **deployment}}}
    return plan_stack(parse(Stack, stack), ROOT, "test")


def rendered(target=None, **deployment):
    """Lists of objects, by kind, without the edge's."""
    by_kind = {}
    for each in Footprint(planned(target, **deployment), "pool", "test").objects(
        service_objects, ROOT, False
    ):
        by_kind.setdefault(each["kind"], []).append(each)
    return by_kind


def pair(target=None, **deployment):
    """The runtime and the service of the only replica."""
    objects = rendered(target, **deployment)
    (runtime,), (service,) = objects["ServingRuntime"], objects["InferenceService"]
    return runtime, service


def containers(runtime):
    """The head's, then any worker's."""
    return [part["containers"][0] for part in (runtime["spec"], runtime["spec"].get("workerSpec")) if part]


def variables(container):
    return {entry["name"]: entry.get("value", entry.get("valueFrom")) for entry in container["env"]}


def refusal(target=None, **deployment):
    with pytest.raises(Refusal) as raised:
        planned(target, **deployment)
    return str(raised.value)
