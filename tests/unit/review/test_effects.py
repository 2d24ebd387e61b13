from dataclasses import replace

import pytest

from inferstack.spec.base import parse
from inferstack.spec.edge import Edge
from tests.unit.policy.objects import container, deployment, pod
from tests.unit.review.previews import CHAT, effects, planned, review, step, stream

KINDS = ("lws", "kserve", "runai", "hosts")
DOWN = "Outage: the model chat is down until a replica has loaded again."
GONE = "Outage: the model chat is no longer served."


def change(kind, before, after, **target):
    return effects(*(planned(kind, {"chat": {**CHAT, **side}}, **target) for side in (before, after)))


@pytest.mark.parametrize("kind", KINDS)
def test_scaling_restarts_nothing(kind):
    assert change(kind, {"replicas": 2}, {"replicas": 3}) == [
        "Starts: 1 new replica of chat. The others keep running."
    ]
    assert change(kind, {"replicas": 3}, {"replicas": 1}) == [
        "Stops: 2 of 3 replicas of chat. The others keep running."
    ]
    assert change(kind, {}, {"replicas": 0}) == [GONE, "Stops: 1 of 1 replica of chat."]


@pytest.mark.parametrize("kind", KINDS)
def test_a_lone_replica_with_no_room_to_surge_is_an_outage(kind):
    outage, restart = change(kind, {}, {"maxModelLen": 4096})
    assert outage == DOWN and restart.startswith("Restarts: 1 of 1 replica of chat")


@pytest.mark.parametrize("kind", ["lws", "kserve", "hosts"])
def test_two_replicas_restart_in_turn(kind):
    assert change(kind, {"replicas": 2}, {"replicas": 2, "maxModelLen": 4096}) == [
        "Restarts: 2 of 2 replicas of chat, one at a time, drained."
    ]


def test_runai_replaces_all_its_replicas_together():
    assert change("runai", {"replicas": 2}, {"replicas": 2, "maxModelLen": 4096}) == [
        DOWN,
        "Restarts: 2 of 2 replicas of chat, all at once.",
    ]


@pytest.mark.parametrize("kind", ["lws", "kserve"])
def test_room_to_surge_spares_a_lone_replica(kind):
    assert change(kind, {}, {"maxModelLen": 4096}, nodes=2) == [
        "Restarts: 1 of 1 replica of chat, once a spare replica serves."
    ]


@pytest.mark.parametrize("kind", KINDS)
def test_only_new_weights_are_downloaded(kind):
    def downloads(after):
        return [effect for effect in change(kind, {}, after) if effect.startswith("Downloads")]

    assert not downloads({"extraArgs": ["--seed=1"]})
    assert len(downloads({"revision": "2" * 40})) == 1
    assert downloads({"model": "Qwen/Qwen3-32B"})[0].startswith("Downloads: Qwen/Qwen3-32B (61.0 GiB) to ")


def test_a_host_that_gets_its_first_replica_downloads():
    assert change("hosts", {}, {"replicas": 2})[1].startswith(
        "Downloads: Qwen/Qwen3-8B (15.3 GiB) to 192.0.2.2,"
    )


@pytest.mark.parametrize("kind", KINDS)
def test_a_rename_that_keeps_its_names_does_nothing(kind):
    renamed = {"talk": {**CHAT, "renamedFrom": "chat", "servedName": "chat"}}
    assert effects(planned(kind, {"chat": CHAT}), planned(kind, renamed)) == []


def test_a_pool_covers_for_a_member_and_so_does_a_newcomer_that_starts_beside_it():
    spare = {"spare": {**CHAT, "servedName": "chat"}}
    deleted = "Deletes: chat on pool, with its 1 replica and 1 GPU."
    assert effects(planned("lws", {"chat": CHAT, **spare}), planned("lws", spare)) == [deleted]
    assert effects(planned("lws", {"chat": CHAT}), planned("lws", spare))[0] == deleted
    assert effects(planned("hosts", {"chat": CHAT}), planned("hosts", spare))[:2] == [DOWN, deleted]


def test_a_new_served_name_ends_the_old_one():
    assert change("lws", {"replicas": 2}, {"replicas": 2, "servedName": "talk"})[0] == GONE


def test_another_namespace_is_a_new_start():
    found = effects(*(planned("lws", {"chat": {**CHAT, "replicas": 2}}, namespace=name) for name in "ab"))
    assert found[:2] == ["Outage: for clients that call chat with an address in namespace a.", DOWN]
    assert {effect.partition(":")[0] for effect in found} >= {"Starts", "Deletes", "Downloads"}


def test_hand_written_workloads_are_told_too():
    def edit(name, **after):
        old = deployment(name, pod(container(1)))
        new = deployment(name, **{"template": pod(container(1)), **after}) if after else None
        return step("kubernetes:apps/v1:Deployment", name, old, new)

    assert effects(None, None, edit("a"), edit("b", template=pod(container(2))), edit("c", replicas=2)) == [
        "Deletes: the Deployment a.",
        "Restarts: the Deployment b, as its own strategy says.",
    ]


@pytest.mark.parametrize("kind", KINDS)
def test_a_component_in_a_program_of_ones_own_is_never_said_to_be_spared(kind):
    def reviewed(after):
        events = stream(planned(kind, {"chat": CHAT}), after).splitlines()
        return review("\n".join(event for event in events if "InferenceStack" not in event))

    edited = reviewed(planned(kind, {"chat": {**CHAT, "maxModelLen": 4096}}))
    assert "`test`: may restart a model" in edited and "the deployment `chat`" in edited
    assert "no outage" not in edited.lower() and "no restart" not in edited.lower()
    assert "causes an outage" in reviewed(None)
    assert "may restart" not in reviewed(planned(kind, {"chat": CHAT}))


def test_a_revoked_key_and_a_new_port_are_outages_for_their_clients():
    def behind(**edge):
        plan = planned("lws", {"chat": CHAT})
        return replace(plan, spec=plan.spec.model_copy(update={"edge": parse(Edge, edge)}))

    assert effects(behind(), behind(keys={"search": {}})) == []
    assert effects(behind(keys={"search": {}}), behind(port=8443)) == [
        "Outage: for clients that call chat with port 8080 on pool or the key search."
    ]
    named = [behind(kubernetes={"expose": "Ingress", "host": host}) for host in ("a.example", "b.example")]
    assert effects(*named) == ["Outage: for clients that call chat with the name a.example."]
    balanced = behind(kubernetes={"expose": "LoadBalancer"})
    assert effects(balanced, behind()) == [
        "Outage: for clients that call chat with the LoadBalancer or HTTPS or the generated CA."
    ]
