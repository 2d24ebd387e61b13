import pytest

from inferstack.checks.summary import summarize
from inferstack.edge.sleep import may_ask
from inferstack.plan.report import plan_text
from tests.unit.kubernetes.stacks import SMALL, one, planned, refusal, rendered

WATCHED = {"monitoring": True, "gpuHourlyCost": 2}


def scaled(replicas=None, **autoscaling):
    return (
        SMALL
        | {"autoscaling": {"maxReplicas": 4, **autoscaling}}
        | ({} if replicas is None else {"replicas": replicas})
    )


@pytest.mark.parametrize(
    ("deployment", "least", "idle"),
    [
        (scaled(), 1, None),
        (scaled(minReplicas=2), 2, None),
        (scaled(minReplicas=0), 0, None),
        (scaled(2, minReplicas=0), 2, 0),
    ],
)
def test_the_least_that_keda_may_keep(deployment, least, idle):
    spec = one(rendered(WATCHED, deployment), "ScaledObject")["spec"]
    assert (spec["minReplicaCount"], spec.get("idleReplicaCount")) == (least, idle)
    assert {it["metadata"]["ignoreNullValues"] for it in spec["triggers"]} == {"false"}


@pytest.mark.parametrize(
    ("target", "deployment", "words"),
    [
        ({}, scaled(minReplicas=0), "no Prometheus may read the edge"),
        (WATCHED, scaled(3, minReplicas=2), "Keep one of the two"),
        (WATCHED, scaled(wakeTimeoutSeconds=9), "needs minReplicas: 0"),
        ({"kind": "kserve"}, scaled(minReplicas=0), "autoscaling"),
    ],
)
def test_refusals(target, deployment, words):
    assert words in refusal(target, deployment)


def test_the_plan_prices_both_ends_and_quotas_count_the_maximum():
    plan = planned(WATCHED, scaled(minReplicas=0))
    text = plan_text(plan)
    assert "0 while it sleeps" in text and "8.00 an hour" in text and "min, as an estimate" in text
    assert {"sleeps": True, "maxReplicas": 4}.items() <= summarize(plan, [])["llama"].items()


def test_a_hold_that_ends_before_the_wake_is_warned_of():
    assert "ends a request after 5 s" in plan_text(
        planned(WATCHED, scaled(minReplicas=0, wakeTimeoutSeconds=5))
    )
    assert "ends a request" not in plan_text(planned(WATCHED, scaled(minReplicas=0)))


def test_asleep_is_no_alert():
    (group,) = one(rendered(WATCHED, scaled(minReplicas=0)), "PrometheusRule")["spec"]["groups"]
    rules = {it["alert"].removeprefix("Inferstack"): it["expr"] for it in group["rules"]}
    assert "ReplicasMissing" not in rules and "ModelNotWaking" in rules
    assert 'proxy!~"(model|vllm):(llama)"' in rules["ModelDown"]


def test_only_a_new_revision_is_asked_and_never_by_a_preview():
    settings = {
        "sleepers": {"new alias": ["a"], "edited": ["c"]},
        "earlier": {"sleepers": {"x": ["a"], "edited": ["b"]}},
    }
    assert [may_ask(it, settings, probing=False) for it in ("new alias", "edited", "awake")] == [
        False,
        True,
        True,
    ]
    assert not may_ask("edited", settings, probing=True)
