"""`render` prints the objects that the program registers, and no others."""

import json

import pytest

from inferstack.cli.render import stack_objects
from inferstack.kubernetes.manifests.names import MASK, REVISION
from inferstack.stack import InferenceStack
from tests.testbed.mocked import registered
from tests.unit.kubernetes.stacks import NOWHERE, POOL, SMALL, planned

RAY = {"launcher": "ray", "engineVersion": "0.17.1"}
STACKS = {
    "a gated model": {},
    "an open model": {"llama": SMALL},
    "their own claim and Secret": {
        "target": {"hfTokenSecret": {"name": "a", "key": "b"}, "cache": {"existingClaim": "c"}}
    },
    "no download": {"llama": {"model": "pvc://claim/Qwen3-8B"}},
    "most options": {
        "target": {"openshift": True, "security": {"runAsUser": 7}, "monitoring": {}},
        "llama": {**RAY, "autoscaling": {"maxReplicas": 2}},
        "edge": {"kubernetes": {"expose": "Ingress", "host": "llm.example.com"}},
    },
    "kserve": {
        "target": {"kind": "kserve", "openshift": True, "route": True},
        "llama": {**RAY, "replicas": 2},
    },
    "a second target, and an unused one": {
        "targets": {"second": POOL, "unused": POOL},
        "deployments": {"small": {**SMALL, "target": "second"}},
    },
}
_HELD_BY = {"ClusterGuard": "namespaceObject", "Claim": "manifest"}


def manifests(resources):
    for each in resources:
        if each.typ.startswith("kubernetes:"):
            yield each.inputs
        elif held := each.inputs.get(_HELD_BY.get(each.typ.rpartition(":")[2])):
            yield held


def comparable(manifest):
    """Without secrets, their digest in the edge's pods, and what only tells the provider how to wait."""

    def kept(pairs):
        return {key: value for key, value in pairs if not key.startswith("pulumi.com/") and value != {}}

    found = json.loads(json.dumps(manifest), object_pairs_hook=kept)
    if found["kind"] == "Secret":
        found["stringData"] = dict.fromkeys(found["stringData"].get("value", found["stringData"]), MASK)
    if found["kind"] == "Deployment":
        del found["spec"]["template"]["metadata"]["annotations"][REVISION]
    return (found["kind"], found["metadata"]["name"]), found


@pytest.mark.parametrize("token", ["hf_token", ""])
@pytest.mark.parametrize("stack", STACKS)
def test_both_have_the_same_objects(stack, token, monkeypatch):
    plan = planned(**STACKS[stack])
    # `up` goes ahead with a gated model only where there is a token.
    monkeypatch.setenv("HF_TOKEN", token or "hf_token" * plan.deployments["llama"].model.gated)
    made = registered(lambda: InferenceStack("inferstack", plan=plan, directory=NOWHERE))
    printed = stack_objects(plan, NOWHERE, ["hfToken"] * bool(token))
    by_name = dict(map(comparable, printed))
    assert dict(map(comparable, manifests(made))) == by_name and len(by_name) == len(printed)
