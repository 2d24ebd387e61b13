"""Objects of other people's kinds under the real pack, in one preview with a namespace for each case."""

import re

import pytest
import yaml

from tests.integration.policy.conftest import events, set_quotas
from tests.testbed.needs import shared_data
from tests.unit.policy import test_any_kind as own
from tests.unit.policy.objects import deployment


def verdicts(project, cases):
    """For each case: its GPUs, or "uncountable"."""
    (project.directory / "x").mkdir()
    (project.directory / "x/Chart.yaml").write_text("{apiVersion: v2, name: x, version: 1.0.0}")
    objects = []
    for case, documents in cases.items():
        for number, document in enumerate(documents):
            group = document.get("apiVersion", "").removeprefix("v1") or "core/v1"
            inputs = document.get("inputs", document)
            inputs = (
                {**inputs, "metadata": {**inputs["metadata"], "namespace": case}}
                if "metadata" in inputs
                else {**inputs, "namespace": case}
            )
            token = document.get("pulumiType") or f"kubernetes:{group}:{document['kind']}"
            objects.append({"pulumiType": token, "name": f"{case}-{number}", "inputs": inputs})
    project.declare(*objects)
    set_quotas(
        project, {"default": {"gpus": 100_000, "listedPoolsOnly": True, "levels": {"all": "advisory"}}}
    )
    found = dict.fromkeys(cases, 0)
    for violation in (
        event["policyEvent"] for event in events(project.preview("--json")) if "policyEvent" in event
    ):
        case = violation["resourceUrn"].rpartition("::")[2].rpartition("-")[0]
        if "cannot be counted:" in violation["message"]:
            assert "`objects: {" in violation["message"]
            found[case] = "uncountable"
        elif needs := re.search(rf"namespace {case} needs (?:.* = )?(\d+) GPU", violation["message"]):
            found[case] = found[case] if found[case] == "uncountable" else int(needs[1])
    return found


def test_made_up_kinds_are_refused_and_ordinary_objects_pass(hand_written):
    cases = {
        "template": own.UNCOUNTABLE["a pod template"],
        "limit": own.UNCOUNTABLE["a bare limit"],
        "ray": own.HARMLESS["one GPU under Ray"],
        "queue": own.HARMLESS["a Kueue queue"],
        "quota": own.HARMLESS["a ResourceQuota"],
        "plain": [deployment("a", own.NONE)],
    }
    expected = {
        "template": "uncountable",
        "limit": "uncountable",
        "ray": 1,
        "queue": 0,
        "quota": 0,
        "plain": 0,
    }
    assert verdicts(hand_written, cases) == expected


@pytest.mark.thorough
def test_each_public_case_is_counted_rightly_or_refused(hand_written):
    texts = {file.stem: file.read_text() for file in sorted(shared_data("quota-cases").glob("*.yaml"))}
    found = verdicts(hand_written, {case: list(yaml.safe_load_all(text)) for case, text in texts.items()})
    print(found)
    for case, text in texts.items():
        must_be_counted = "It should" in text
        assert str(found[case]) == text.split()[1] or (
            found[case] == "uncountable" and not must_be_counted
        ), case
