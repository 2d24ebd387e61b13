"""Two states with the same stack in one namespace, a swap and a rename. The tests are steps, in order."""

import re

import pytest

from tests.integration.cluster.lws_stack import LwsStack, lws_stack
from tests.testbed.cluster.hub import Hub
from tests.testbed.load import steady_requests


@pytest.fixture(scope="module")
def first(tmp_path_factory, cluster):
    folder = tmp_path_factory.mktemp("first")
    with Hub(cluster) as hub, lws_stack(folder, cluster, hub, cluster.images.fake_vllm) as stack:
        stack.chat["pipelineParallelSize"] = 1
        stack.up()
        yield stack


@pytest.fixture(scope="module")
def second(tmp_path_factory, first):
    place = (first.cluster, first.namespace, first.hub, first.chat["image"])
    stack = LwsStack(tmp_path_factory.mktemp("second"), *place)
    stack.chat["pipelineParallelSize"] = 1
    return stack


def versions(stack):
    found = stack.get("configmaps,secrets,services,serviceaccounts,persistentvolumeclaims")
    return {each["metadata"]["uid"]: each["metadata"]["resourceVersion"] for each in found}, stack.uids()


def test_a_second_state_is_refused_and_its_destroy_removes_nothing(first, second):
    before = versions(first)
    said = second.failed_up()
    assert str(first.directory) in said and "set another namespace" in said
    second.destroy()
    assert versions(first) == before


def test_a_renamed_target_is_refused_until_it_says_so_and_then_nothing_changes(first):
    before = versions(first)
    first.config["targets"] = {"h100": first.target}
    assert "Set renamedFrom: pool" in first.failed_up()
    first.target["renamedFrom"] = "pool"
    first.up()
    assert versions(first) == before


def test_a_swap_loses_no_request_whether_the_new_deployment_fails_or_starts(first):
    new = {**first.chat, "servedName": "chat", "env": {"FAKE_START_SECONDS": "3"}}
    with steady_requests(lambda: first.post({}), 0.05) as outcomes:
        first.config["deployments"] = {"next": {**new, "extraArgs": ["--fake-crash"]}}
        first.failed_up()
        first.config["deployments"] = {"chat": first.chat}
        first.up()
        first.config["deployments"] = {"next": new}
        first.up()
    assert set(outcomes) == {200} and not first.uids()


def test_taking_over_is_deliberate_and_the_old_state_then_deletes_nothing(first, second):
    second.config["deployments"] = first.config["deployments"]
    second.env["INFERSTACK_TAKE_OVER"] = re.search(r"INFERSTACK_TAKE_OVER=(\w+)", second.failed_up())[1]
    engines = second.uids("inferstack.io/deployment=next")
    second.up()
    assert second.ask() and second.uids("inferstack.io/deployment=next") == engines
    assert str(second.directory) in first.failed_up()
    assert "was taken over" in first.destroy(check=False).text
    assert second.ask()
    second.destroy()
    (left,) = second.get("configmaps", "--selector=inferstack.io/ledger")
    assert str(first.directory) in left["data"]["name"]
