"""The planner against public configs, start-up logs and failure reports."""

import json
import re
import statistics

import pytest

from benchmarks import planner_accuracy as accuracy
from inferstack.checks.planning import plan_file
from inferstack.errors import Refusal
from inferstack.plan.models.catalogue import find_model
from inferstack.plan.models.config_json import facts_from_config
from inferstack.plan.vllm.overhead import FITTED
from tests.testbed.needs import public_configs, shared_data
from tests.unit.plan.support import figures_of, plan, pool
from tests.unit.plan.test_refusals import KIND_REPORTS, REPORTS


@pytest.fixture(scope="module")
def startups():
    return accuracy.read_startups(shared_data("startups.json").parent)


@pytest.fixture(scope="module")
def recent():
    return accuracy.read_recent(shared_data("startups-recent.json").parent)


def test_accuracy_with_each_family_left_out(startups):
    results = accuracy.left_out_errors(accuracy.complete_v1(startups))
    assert len(results) >= 26 and accuracy.misses(results) == []


def test_the_constants_are_the_fitted_ones(startups):
    assert vars(accuracy.fit(accuracy.complete_v1(startups))) == pytest.approx(vars(FITTED), abs=0.02)


def test_nothing_that_served_is_refused(startups):
    assert [str(r) for s in startups if accuracy.served(s) and (r := accuracy.refusal_of(s))] == []


def test_recent_rows(recent):
    fitted = accuracy.fit_recent(recent)
    assert vars(fitted) == pytest.approx(vars(FITTED), abs=0.05)
    assert [str(r) for s in recent if accuracy.served(s) and (r := accuracy.refusal_of(s))] == []
    exact = [found for s, found in accuracy.left_out_by_source(recent) if s.row["config_match"] == "exact"]
    weights = [abs(found["weights"]) for found in exact if "weights" in found]
    assert len(weights) >= 10 and statistics.fmean(weights) < accuracy.RECENT_WEIGHTS_TARGET


def test_every_config_is_sized_under_a_neutral_name_and_the_catalogue_agrees():
    compared = 0
    for name, file in public_configs().items():
        planned = plan("org/neutral", pool("B300", 8), modelConfig=str(file), maxModelLen=2048)
        assert planned.memory and not [text for text in planned.warnings if text.startswith("model:")], name
        # The public copy of this config has its list of unquantized modules cut short.
        if (entry := find_model(name.replace("--", "/"))) and "405B-Instruct-FP8" not in name:
            real = figures_of(facts_from_config(json.loads(file.read_text())))
            # That of the AWQ config lacks its dtype.
            assert figures_of(entry.facts) | {"dtype": 0} == real | {"dtype": 0}, name
            compared += 1
    assert compared >= 60


def test_each_case_is_met_as_its_record_says_and_its_twin_plans():
    cases = json.loads(shared_data("cases", "cases.json").read_text())
    for case in cases:
        action, file = case["right_behaviour"]["action"], shared_data("cases", f"{case['case']}.yaml")
        try:
            planned = plan_file(file).deployments["chat"]
            said = {"warn": planned.warnings, "avoid": planned.notes}.get(action)
        except Refusal as refusal:
            said = refusal if action == "refuse" else None
        assert said and re.search(case["expect"], str(said), re.IGNORECASE | re.DOTALL), case["case"]
        twin = plan_file(file.with_suffix(".mended.yaml")).deployments["chat"]
        assert not [text for text in twin.warnings if text.startswith(("extraArgs", "memory"))], case["case"]
    assert len(cases) >= 13


def test_every_report_that_calls_for_a_refusal_is_covered():
    reports = json.loads(shared_data("failures.json").read_text())
    assert {it["kind"] for it in reports if it["right_behaviour"]["action"] == "refuse"} == {
        *REPORTS,
        *KIND_REPORTS,
    }
