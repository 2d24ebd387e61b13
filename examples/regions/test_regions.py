"""Tests the program with Pulumi's mocks. It needs no CLI, cluster or network: run `pytest` in this folder."""

import pulumi
import pytest
from regions import serve_in

from inferstack import Deployment, LwsTarget, Refusal, plan_deployment

TARGET = LwsTarget(gpu="H100-80GB", gpus_per_node=8, storage_class="shared")


class Recorder(pulumi.runtime.Mocks):
    def __init__(self):
        self.resources = []

    def new_resource(self, args):
        self.resources.append(args)
        return f"{args.name}-id", args.inputs

    def call(self, args):
        return {}

    def of_type(self, ending):
        return [each for each in self.resources if each.typ.endswith(ending)]


@pytest.fixture
def mocks():
    recorder = Recorder()
    pulumi.runtime.set_mocks(recorder, project="regions", stack="test")
    return recorder


@pulumi.runtime.test
def deploy(deployment):
    """Returns once every resource has been registered."""
    plan = plan_deployment("chat", deployment, TARGET)
    for region in ("eu", "us"):
        serve_in(region, {"context": region, "namespace": "serving"}, plan)


def test_each_region_runs_the_model_on_its_own_cluster(mocks):
    deploy(Deployment(model="Qwen/Qwen3-32B", replicas=2))
    groups = mocks.of_type(":LeaderWorkerSet")
    assert [group.inputs["spec"]["replicas"] for group in groups] == [2, 2]
    assert {group.provider.rpartition("::")[2] for group in groups} == {"eu-id", "us-id"}


def test_the_caches_are_on_shared_storage(mocks):
    deploy(Deployment(model="Qwen/Qwen3-32B"))
    claims = [claim.inputs["manifest"]["spec"] for claim in mocks.of_type(":Claim")]
    assert [claim["storageClassName"] for claim in claims] == ["shared", "shared"]


def test_a_layout_that_cannot_work_is_refused(mocks):
    with pytest.raises(Refusal, match="attention heads"):
        deploy(Deployment(model="Qwen/Qwen3-32B", tensor_parallel_size=7))
    assert not mocks.of_type(":LeaderWorkerSet")
