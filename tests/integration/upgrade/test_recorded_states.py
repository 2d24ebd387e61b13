"""A recorded state of each example stack, with its settings and their lock, previews with no disruption.

That pins every type token and child name in them, and every input of a key, a certificate or an engine's
workload, so a failure here is an upgrade that would replace or restart something of a user's.
"""

import json
import os
import shutil

import pytest

from tests.integration.upgrade.examples import EXAMPLES, STATES, offline_project, recorded, recorded_scripts
from tests.testbed.releases import A_COMMENT_IN_THE_RANK_SCRIPT, SABOTAGES, later_release
from tests.testbed.runai.tenant import CLIENT_SECRET

_MUST_NOT_CHANGE = (
    *(":GeneratedSecret", ":Certificate", ":Service", ":ServiceAccount", ":kubernetes"),
    *(":LeaderWorkerSet", ":InferenceService", ":ServingRuntime"),
)


def restored(folder, stack):
    record = recorded(stack)
    project = offline_project(folder, stack, record["config"])
    shutil.copy(STATES / f"inferstack.{stack}.lock", project.directory)
    (project.directory / "scripts.json").write_text(json.dumps(recorded_scripts()))
    if stack == "runai":
        project.env["RUNAI_CLIENT_SECRET"] = CLIENT_SECRET
    state = json.loads(project.exported_state())
    state["deployment"]["resources"] = record["resources"]
    project.pulumi("stack", "import", stdin=json.dumps(state))
    return project


def disruptions(project):
    """A download runs again and fetches nothing, and the edge reloads with no loss."""
    steps = json.loads(project.preview("--json", policy=False).stdout)["steps"]
    found = [(step["op"], *step["urn"].split("::")[2:]) for step in steps]
    return [
        (op, name)
        for op, kind, name in found
        if op == "delete"
        or (op == "replace" and not kind.endswith((":Job", ":ConfigMap")))
        or (op == "update" and kind.endswith(_MUST_NOT_CHANGE))
    ]


@pytest.mark.parametrize("stack", EXAMPLES)
def test_it_previews_with_no_disruption(stack, tmp_path):
    assert disruptions(restored(tmp_path, stack)) == []


def changes_with(edits, folder):
    project = restored(folder / "project", "prod")
    later = later_release(folder / "later", edits)
    project.env["PYTHONPATH"] += os.pathsep + later.env["PYTHONPATH"]
    return disruptions(project)


@pytest.mark.parametrize(
    ("sabotage", "step"),
    [
        ("a regenerated key", ("update", "edge-key-default")),
        ("a renamed child", ("delete", "edge-key-default")),
        ("a changed pod template", ("update", "llama")),
    ],
)
def test_a_sabotage_is_noticed(sabotage, step, tmp_path):
    assert step in changes_with(SABOTAGES[sabotage], tmp_path)


def test_a_comment_in_the_rank_script_is_not(tmp_path):
    assert changes_with(A_COMMENT_IN_THE_RANK_SCRIPT, tmp_path) == []
