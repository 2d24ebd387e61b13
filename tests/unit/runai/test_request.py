import shlex
from dataclasses import replace

import pytest

from inferstack.checks.planning import plan_file
from inferstack.engines.launch import rank_script
from inferstack.engines.vllm import engine_flags
from inferstack.errors import Refusal
from inferstack.runai import request
from inferstack.runai.workloads import gpus_requested
from inferstack.spec.base import parse
from inferstack.spec.runai import RunaiTarget
from tests.testbed.needs import ROOT
from tests.testbed.runai.processes import container
from tests.unit.runai.conftest import planned

LWS = {"LWS_LEADER_ADDRESS": "llama-0.llama.ns", "LWS_WORKER_INDEX": "1"}


def spec_of(target=None, **deployment):
    return request.inference_spec(planned(target, **deployment).deployments["llama"])


def test_the_example_is_a_leader_and_one_worker_of_eight_gpus():
    plan = plan_file(ROOT / "Pulumi.runai.yaml").deployments["llama"]
    spec = request.with_assets(request.inference_spec(plan), {"/models": "claim"}, {})
    assert (spec["workers"], spec["replicas"], gpus_requested(spec)) == (1, 1, 16)
    assert spec["servingPort"]["authorizationType"] == "authenticatedUsers"
    assert plan.target.data_source.size == "2T"
    for pod in (spec["leader"], spec["worker"]):
        assert (pod["compute"]["gpuDevicesRequest"], pod["compute"]["largeShmRequest"]) == (8, True)
        assert (pod["security"]["runAsUid"], pod["security"]["runAsGid"]) == (1000, 1000)
        assert [(m["claimName"], m["path"], m["readOnly"]) for m in pod["storage"]["pvc"]] == [
            ("claim", "/models", True)
        ]
        assert pod["probes"]["readiness"]["handler"]["httpGet"]["path"] == "/ready"


def test_awkward_text_reaches_the_engine_whole_under_any_splitting():
    awkward = ["--chat-template", "{{ a }} 'b' \"c\" \\d $(HOME) $$ $ é\n;", "--hf-overrides", '{"a": 1}']
    plan = planned(extraArgs=awkward, env={"NOTE": "$(HOME) costs $$5"}).deployments["llama"]
    worker = request.inference_spec(plan)["worker"]
    assert worker["args"].split() == shlex.split(worker["args"])
    argv, env = container(worker, LWS, {}, "10.0.0.7")
    assert argv == [
        "python3",
        "-u",
        "-c",
        rank_script(),
        "vllm",
        "serve",
        request.model_path(plan),
        *engine_flags(plan),
        *plan.spec.extra_args,
    ]
    assert argv[-4:] == awkward
    assert env["NOTE"] == "$(HOME) costs $$5"
    place = [env[f"INFERSTACK_{name}"] for name in ("RANK", "LEADER", "ADDRESS")]
    assert place == ["1", "llama-0.llama.ns", "10.0.0.7"]


def test_one_node_has_no_worker():
    spec = spec_of(model="Qwen/Qwen3-8B", replicas=3)
    assert ("worker" in spec, spec["workers"], gpus_requested(spec)) == (False, 0, 3)


def test_the_download_holds_no_gpu_and_gets_only_its_own_settings():
    plan = planned(env={"HF_ENDPOINT": "https://mirror.example.com", "NCCL_DEBUG": "INFO"}).deployments[
        "llama"
    ]
    spec = request.with_assets(request.download_spec(plan, "prod"), {"/models": "claim"}, {"HF_TOKEN": "s"})
    _, env = container(spec, {}, {"s": {"HF_TOKEN": "hf_x"}})
    assert (env["HF_TOKEN"], env["HF_ENDPOINT"], "NCCL_DEBUG" in env) == (
        "hf_x",
        "https://mirror.example.com",
        False,
    )
    assert (spec["compute"]["gpuDevicesRequest"], spec["storage"]["pvc"][0]["readOnly"]) == (0, False)


def test_a_null_uid_is_left_to_the_cluster():
    security = spec_of({"runAsUid": None, "runAsGid": None})["leader"]["security"]
    assert security == {"runAsNonRoot": True, "seccompProfileType": "RuntimeDefault"}


@pytest.mark.parametrize(
    "written", ["acme.run.ai", "https://ACME.run.ai/", " https://acme.run.ai/workloads?x=1"]
)
def test_a_tenant_address_as_people_paste_it(written):
    assert parse(RunaiTarget, {"kind": "runai", "gpu": "none", "url": written}).url == "https://acme.run.ai"


@pytest.mark.parametrize(
    ("target", "complaint"),
    [
        ({"url": "http://acme.run.ai"}, "would carry the client secret in clear"),
        ({"project": "a,b"}, "without commas"),
        ({"authorizedUsers": "ann@example.com"}, "authorizedUsers: would be ignored"),
        ({"authorizationType": "authorizedGroups"}, "authorizedGroups: is required"),
        ({"dataSource": {"existing": True}}, "dataSource.name: is required"),
        ({"dataSource": {"size": "500Gi"}}, "500Gi is less than the 756Gi"),
        ({"dataSource": {"path": "models"}}, "not an absolute path"),
    ],
)
def test_refusals(target, complaint):
    with pytest.raises(Refusal, match=complaint):
        planned(target)


def test_public_is_only_on_request_and_warned_of():
    assert spec_of()["servingPort"]["authorizationType"] == "authenticatedUsers"
    warnings = planned({"authorizationType": "public"}).deployments["llama"].warnings
    assert any("anyone who can reach" in warning for warning in warnings)


def test_ray_is_refused_on_the_stock_image_which_lacks_it():
    with pytest.raises(Refusal, match="ray needs Ray in the image"):
        planned(launcher="ray")
    assert planned(launcher="ray", image="example.com/vllm-with-ray:v0.35.0")


def test_pods_with_rdma_devices_may_lock_memory_unless_an_older_lock_says_otherwise():
    def capabilities(plan):
        spec = request.inference_spec(plan)
        return [spec[role]["security"].get("capabilities") for role in ("leader", "worker")]

    devices = {"extendedResources": {"rdma/ib": 1}}
    plan = planned(devices).deployments["llama"]
    assert capabilities(plan) == [["IPC_LOCK"]] * 2
    assert any("only for UID 0" in warning for warning in plan.warnings)
    held = type(plan.defaults).model_validate(plan.defaults.model_dump(exclude={"lock_memory"}))
    for other in (
        replace(plan, defaults=held),
        *(planned(it).deployments["llama"] for it in ({}, devices | {"lockMemory": False})),
    ):
        assert capabilities(other) == [None, None]
