"""Claims, providers and limits that are not ours."""

import json

import pulumi
import pulumi_kubernetes
import pytest

from inferstack.kubernetes.cluster import Cluster
from inferstack.kubernetes.security_profile import SecurityProfile
from inferstack.stack import InferenceStack
from tests.testbed.mocked import registered
from tests.unit.kubernetes.stacks import NOWHERE, SMALL, engine_pods, one, planned, refusal, rendered


@pytest.mark.parametrize(
    ("cache", "group"),
    [
        ({}, 1000),
        ({"existingClaim": "theirs"}, None),
        ({"existingClaim": "theirs", "changeGroup": True}, 1000),
    ],
)
def test_the_files_on_a_users_claim_keep_their_group(cache, group):
    objects = rendered({"cache": cache})
    pods = [*engine_pods(objects), one(objects, "Job")["spec"]["template"]]
    assert {pod["spec"]["securityContext"].get("fsGroup") for pod in pods} == {group}


def under(**settings):
    return pulumi.ResourceOptions(providers=[pulumi_kubernetes.Provider("theirs", **settings)])


def test_a_whole_stack_follows_the_provider_that_it_is_given():
    plan, settings = planned(llama=SMALL), {"context": "eu", "kubeconfig": "eu.yaml"}
    made = registered(lambda: InferenceStack("all", plan=plan, directory=NOWHERE, opts=under(**settings)))
    reaching = [it for it in made if it.typ.endswith((":kubernetes", ":Claim", ":Watcher", "Guard", "Seal"))]
    reaching = [it for it in reaching if it.name != "edge-certificate"]  # it calls no cluster
    assert len(reaching) > 10
    assert not [
        it.name for it in reaching if not all(f'"{v}"' in json.dumps(it.inputs) for v in settings.values())
    ]


def test_a_provider_that_picks_its_cluster_by_name_is_refused():
    with pytest.raises(pulumi.RunError, match="sets cluster to eu"):
        registered(lambda: SecurityProfile("pods", cluster=Cluster("llm"), opts=under(cluster="eu")))


@pytest.mark.parametrize(("models", "keys", "said"), [(20, 1000, "MiB"), (600, 1000, "over 1 MiB")])
def test_an_edge_that_no_config_map_can_hold_is_refused_by_the_plan(models, keys, said):
    deployments = {f"model-{n}": {**SMALL, "target": "prod"} for n in range(models)}
    edge = {"keys": {f"key-{n}": {} for n in range(keys)}}
    assert f"{said}, and a ConfigMap holds 1 MiB" in refusal(edge=edge, deployments=deployments)
