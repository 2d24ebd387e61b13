"""The planner against public configs, start-up logs and failure reports."""

import json

import pytest

from benchmarks import planner_accuracy as accuracy
from inferstack.plan.models.catalogue import find_model
from inferstack.plan.models.config_json import facts_from_config
from inferstack.plan.vllm.overhead import FITTED
from tests.testbed.needs import shared_data
from tests.unit.plan.test_refusals import KIND_REPORTS, REPORTS


@pytest.fixture(scope="module")
def startups():
    return accuracy.read_startups(shared_data("startups.json").parent)


def test_accuracy_with_each_family_left_out(startups):
    results = accuracy.left_out_errors(accuracy.complete_v1(startups))
    assert len(results) >= 26 and accuracy.misses(results) == []


def test_the_constants_are_the_fitted_ones(startups):
    assert vars(accuracy.fit(accuracy.complete_v1(startups))) == pytest.approx(vars(FITTED), abs=0.02)


def test_nothing_that_served_is_refused(startups):
    assert [str(r) for s in startups if accuracy.served(s) and (r := accuracy.refusal_of(s))] == []


def test_the_catalogue_agrees_with_the_real_configs():
    compared = 0
    for file in shared_data("models").glob("*.json"):
        facts = facts_from_config(json.loads(file.read_text()))
        assert not facts.doubt, file
        if entry := find_model(file.stem.replace("--", "/")):
            # The public copy of the AWQ config lacks its dtype.
            assert entry.facts.model_dump(exclude={"dtype"}) == facts.model_dump(exclude={"dtype"}), file
            compared += 1
    assert compared >= 25


def test_every_report_that_calls_for_a_refusal_is_covered():
    reports = json.loads(shared_data("failures.json").read_text())
    assert {it["kind"] for it in reports if it["right_behaviour"]["action"] == "refuse"} == {
        *REPORTS,
        *KIND_REPORTS,
    }
