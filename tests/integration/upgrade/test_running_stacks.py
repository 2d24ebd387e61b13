"""The last release deploys a stack. Today's code takes it over under load, and then a later release does."""

import json
import re
from dataclasses import dataclass

import pytest

from tests.integration.upgrade import running
from tests.testbed.clone import Clone
from tests.testbed.load import steady_requests
from tests.testbed.releases import RELEASED, SABOTAGES, TODAY, later_release

thorough = pytest.mark.thorough
TARGETS = [
    running.dev,
    running.runai,
    *(pytest.param(each, marks=thorough) for each in (running.ssh_hosts, running.lws, running.kserve)),
]
_GENERATED = ("value", "certificate", "private_key")


@dataclass(frozen=True)
class Upgrade:
    restarted: int
    """Replicas."""
    lost: int
    """Requests."""
    said_restarted: int
    said_outage: bool


def resources(stack):
    state = json.loads(stack.project.pulumi("stack", "export", "--show-secrets").stdout)
    return state["deployment"].get("resources") or []


def what_clients_hold(stack):
    """Every generated key and certificate, and the outputs that say where and how to call."""
    found = resources(stack)
    generated = [
        each["outputs"] for each in found if each["type"].endswith((":GeneratedSecret", ":Certificate"))
    ]
    outputs = next(each["outputs"] for each in found if each["type"] == "pulumi:pulumi:Stack")
    assert generated or "apiKey" not in outputs
    values = sorted(json.dumps(each.get(key)) for each in generated for key in _GENERATED)
    return values, {key: value for key, value in outputs.items() if key not in ("capacity", "topology")}


def deploy(stack):
    stack.project.up()
    assert f"release-{RELEASED}" in json.dumps(resources(stack)), "it was not the release that ran"


def upgrade(stack, release):
    """Previews and applies `release` under load. Whatever else happens, clients keep what they hold."""
    project, held, engines = stack.project, what_clients_hold(stack), stack.engines()
    project.install(release)
    with steady_requests(stack.ask, 0.2) as outcomes:
        project.pulumi("refresh", "--yes", "--skip-preview")
        preview = project.pulumi("preview", "--json", "--policy-pack", "policies").stdout
        (project.directory / "preview.json").write_text(preview)
        review = stack.inferstack("review", "preview.json").stdout
        project.up()
    assert [step["urn"] for step in json.loads(preview)["steps"] if step["op"] == "delete"] == []
    assert what_clients_hold(stack) == held
    assert stack.ask().status_code == 200
    assert engines and len(stack.engines()) == len(engines)
    return Upgrade(
        restarted=-(-len(engines - stack.engines()) // stack.engines_per_replica),
        lost=outcomes.total() - outcomes[200],
        said_restarted=sum(map(int, re.findall(r"Restarts\W+(\d+) of", review))),
        said_outage="causes an outage" in review,
    )


def destroy(stack):
    stack.project.destroy()
    assert resources(stack) == []


NOTHING = Upgrade(restarted=0, lost=0, said_restarted=0, said_outage=False)


@pytest.mark.parametrize("target", TARGETS)
def test_with_a_lock_nothing_restarts_and_no_request_is_lost(target, release, later, tmp_path, request):
    with target(tmp_path, release, request) as stack:
        assert stack.lock() == 1
        deploy(stack)
        assert upgrade(stack, TODAY) == NOTHING
        assert stack.lock() == 2
        assert upgrade(stack, later) == NOTHING
        destroy(stack)


@thorough
@pytest.mark.parametrize("target", TARGETS)
def test_without_a_lock_the_preview_shows_every_restart_and_outage(target, release, later, tmp_path, request):
    with target(tmp_path, release, request) as stack:
        deploy(stack)
        upgrades = [upgrade(stack, TODAY), upgrade(stack, later)]
        assert upgrades[1].restarted, "new defaults must restart it, or this tests nothing"
        for found in upgrades:
            assert (found.said_restarted, found.said_outage) == (found.restarted, found.lost > 0)
        destroy(stack)


def test_the_runai_program_of_the_release_keeps_its_workload(release, tmp_path, request):
    with running.runai_program(tmp_path, release, request) as stack:
        deploy(stack)
        # The changelog's step for a program on Run:ai.
        stack.project.config["deployment"] |= {"toolParser": "none", "image": "vllm/vllm-openai:v0.35.0"}
        assert upgrade(stack, TODAY) == NOTHING
        destroy(stack)


@thorough
def test_the_kubernetes_program_of_the_release_rolls_once_and_replaces_nothing(release, tmp_path, request):
    with running.kubernetes_program(tmp_path, release, request) as stack:
        deploy(stack)
        found = upgrade(stack, TODAY)
        assert (found.restarted, found.lost) == (1, 0)
        assert "may restart a model" in stack.inferstack("review", "preview.json").stdout
        steps = json.loads((stack.project.directory / "preview.json").read_text())["steps"]
        replaced = {step["urn"].split("::")[2].split(":")[-1] for step in steps if step["op"] == "replace"}
        assert replaced <= {"Job", "ConfigMap"}  # a download that fetches nothing, and the edge's rules
        destroy(stack)


@thorough
def test_a_second_clone_cannot_take_what_the_release_deployed(release, tmp_path, request):
    (tmp_path / "second").mkdir()
    with running.dev(tmp_path, release, request) as stack:
        deploy(stack)
        engines, second = stack.engines(), Clone(tmp_path / "second", "dev")
        second.env["INFERSTACK_HOME"] = str(stack.project.services)
        assert "INFERSTACK_TAKE_OVER=unmarked" in second.failed_up()
        second.destroy()
        assert stack.engines() == engines and stack.ask().status_code == 200


@thorough
@pytest.mark.parametrize("sabotage", SABOTAGES)
def test_a_sabotage_fails_the_upgrade(sabotage, release, tmp_path, request):
    sabotaged = later_release(tmp_path / "later", SABOTAGES[sabotage])
    with running.lws(tmp_path, release, request) as stack:
        stack.lock()
        deploy(stack)
        with pytest.raises(AssertionError, match=r"^assert "):  # and not a command that failed
            assert upgrade(stack, sabotaged) == NOTHING
        destroy(stack)
