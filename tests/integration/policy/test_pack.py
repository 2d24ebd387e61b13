"""The pack under the real CLI, on hand-written resources."""

from inferstack.policy.judge import DESCRIPTIONS
from tests.integration.policy.conftest import events, set_quotas
from tests.unit.policy.objects import (
    TOKEN,
    claim,
    container,
    deployment,
    engine,
    inference_service,
    ingress,
    k8s,
    lws,
    mounting,
    pod,
    runtime,
    scaled_object,
    service,
)

EIGHT = pod(container(8))
KEY = {"name": "VLLM_API_KEY", "valueFrom": {"secretKeyRef": {"name": "key", "key": "key"}}}
BUDGET = {"default": {"monthlyBudget": 50_000}, "gpuHourlyCosts": {"H100-80GB": 2}}


def test_a_stack_that_meets_every_rule_at_exactly_its_quota(hand_written):
    set_quotas(hand_written, BUDGET)
    serving = pod(engine(8, "-tp", 8, "-pp", 2, env=[KEY]), labels={"app": "llm"}, **mounting("weights"))
    objects = [
        claim("weights", "ReadWriteMany"),
        lws("llm", serving, size=2),
        service("api", selector={"app": "llm"}),
        ingress("way-in", "api", "/v1/"),
        runtime("runtime", engine(8, "-tp", 8)),
        inference_service("kserve", {"runtime": "runtime"}),
        deployment("deployment", pod(container(2)), strategy={}),
        k8s("apps/v1", "StatefulSet", "set", {"replicas": 2, "template": pod(container(1))}),
        k8s("batch/v1", "Job", "job", {"template": pod(container(1))}),
        k8s("v1", "Pod", "pod", pod(container(1))["spec"]),
    ]
    hand_written.declare(*objects)
    assert "Policies:" in hand_written.up().text
    assert len(hand_written.created()) == len(objects)

    hand_written.declare(*objects, deployment("one-more", pod(container(1))))
    text = hand_written.failed_up()
    assert "16 + 8 + 4 + 2 + 1 + 1 + 1 = 33 GPUs at its peak, over its limit of 32" in text
    assert "one-more" not in hand_written.created()


def test_each_rule_fails_a_preview_and_its_level_is_the_stacks_own(hand_written):
    hand_written.declare(
        lws("too-big", EIGHT, replicas=5),
        deployment("unknown-count", pod(container(1)), replicas={"late": 1}),
        deployment("idle-gpus", pod(engine(2, "-tp", 1), labels={"app": "open"})),
        deployment("floating", pod(container(image="busybox:latest"))),
        deployment("privileged", pod(container(securityContext={"privileged": True}))),
        deployment("leaky", pod(container(env=[{"name": "HF_TOKEN", "value": TOKEN}]))),
        service("open", "LoadBalancer", {"app": "open"}),
        ingress("blind", "elsewhere"),
        claim("one-node", "ReadWriteOnce"),
        lws("two-nodes", pod(container(), **mounting("one-node")), size=2),
    )
    broken = {
        *((name, rule) for name in ("too-big", "idle-gpus") for rule in ("gpu-quota", "monthly-budget")),
        ("unknown-count", "gpu-quota"),
        ("idle-gpus", "parallelism-matches-gpus"),
        ("floating", "pinned-image"),
        ("privileged", "unprivileged-pod"),
        ("leaky", "no-plain-token"),
        ("open", "authenticated-endpoint"),
        ("blind", "authenticated-endpoint-backend"),
        ("two-nodes", "shared-volume"),
    }
    assert {rule for _, rule in broken} >= set(DESCRIPTIONS) - {"encrypted-endpoint"}
    lenient = {"levels": {"all": "advisory", "pinned-image": "disabled"}}

    (hand_written.directory / "Pulumi.another.yaml").touch()
    set_quotas(hand_written, {**BUDGET, "stacks": {"another": lenient}})
    status, found = hand_written.violations()
    assert status != 0
    assert found == {(*pair, "mandatory") for pair in broken}

    set_quotas(hand_written, {**BUDGET, "stacks": {"test": lenient}})
    assert hand_written.violations() == (0, {(*pair, "advisory") for pair in broken if pair[0] != "floating"})


def test_two_that_cross_the_line_only_together_stop_at_the_second(hand_written):
    hand_written.declare(lws("first", EIGHT, replicas=3), lws("second", EIGHT, size=2), service("after"))
    assert "24 + 16 = 40 GPUs" in hand_written.failed_up()
    assert hand_written.created() == {"first"}


def test_a_value_that_a_preview_lacks_is_judged_by_the_update(hand_written):
    hand_written.declare(deployment("late", pod(container(image={"late": "busybox:latest"}))))
    result = hand_written.pulumi("up", "--yes", "--policy-pack", "policies", check=False)
    assert result.returncode != 0
    assert "busybox:latest can be another image" in result.text.partition("Updating (test)")[2]
    assert hand_written.created() == set()


def test_a_limit_that_names_no_workload_and_a_scaler_of_a_stranger_fail_the_preview(hand_written):
    set_quotas(hand_written, {"stacks": {"test": {"deployments": {"here": 8, "gone": 8}}}})
    hand_written.declare(lws("here", EIGHT), scaled_object("theirs"))
    result = hand_written.preview("--json", check=False)
    said = {
        e["policyEvent"]["policyName"]: e["policyEvent"]["message"]
        for e in events(result)
        if "policyEvent" in e
    }
    assert result.returncode and said.keys() == {"quotas-file", "gpu-quota-scaler"}
    assert "deployments.gone: names nothing" in said["quotas-file"]


def test_a_misspelt_key_stops_everything(hand_written):
    set_quotas(hand_written, {"default": {"gpu": 8}})
    hand_written.declare(service("harmless"))
    assert "default.gpu: is not a known key" in hand_written.failed_up()
    assert hand_written.created() == set()
