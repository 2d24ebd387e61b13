"""Requests for a deployment that has scaled to zero."""

import contextlib
import socket
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed

import pytest
import requests

from inferstack.edge.values import Address, Backend
from tests.integration.edge.replica import deployment
from tests.integration.edge.test_balancing import answer_a_records
from tests.testbed.waiting import eventually


def asleep(bench, seconds, **settings):
    sleeper, other = bench.replicas("ab")
    sleeper.ready = False
    edge = bench.edge(
        [deployment("a", sleeper, wake_seconds=seconds), deployment("b", other, served="other")], settings
    )
    edge.await_replicas(0)
    edge.await_replicas(1, "other")
    return edge, sleeper


def test_they_are_held_up_to_a_bound_and_one_that_left_is_never_run(bench):
    edge, sleeper = asleep(bench, 120, maxQueuedRequests=100)

    def held():
        return edge.metric("haproxy_backend_current_sessions", proxy="model:chat")

    with contextlib.suppress(requests.Timeout):
        edge.chat(text="left", timeout=0.5)
    eventually(lambda: held() == 0)
    with ThreadPoolExecutor(100) as pool:
        replies = [pool.submit(edge.chat, text="x" * 10**6 * (n == 0)) for n in range(100)]
        eventually(lambda: held() == 100)
        extra = edge.chat()
        assert (extra.status_code, extra.headers["Retry-After"]) == (503, "30")
        assert edge.chat("other").ok and held() == 100
        sleeper.ready = True
        assert [it.result().status_code for it in replies] == [200] * 100
    assert len(sleeper.seen) == 100


@pytest.mark.parametrize(
    ("settings", "text", "room"),
    [({"maxConnections": 20}, "", 10), ({}, "x" * 15 * 10**6, 13)],
    ids=["many", "large"],
)
def test_they_leave_room_for_other_models(bench, settings, text, room):
    edge, sleeper = asleep(bench, 120, **settings)
    with ThreadPoolExecutor(room + 1) as pool:
        replies = [pool.submit(edge.chat, text=text) for _ in range(room + 1)]
        assert next(as_completed(replies)).result().json()["error"]["code"] == "queue_full"
        assert edge.chat("other", text=text).ok
        sleeper.ready = True
        assert sum(it.result().ok for it in replies) == room


def test_a_pod_that_has_an_address_and_is_still_loading_gets_none(bench):
    pod, addresses = bench.replica("a"), []
    pod.ready, pod.check_seconds = False, 2
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        threading.Thread(target=answer_a_records, args=(server, addresses), daemon=True).start()
        named = Address("chat.team.svc.cluster.local", pod.port, slots=4)
        pods = Backend("chat", "chat", "vllm", (named,), wake_seconds=120)
        edge = bench.edge([pods], name_server=server.getsockname()[1])
        early = bench.in_background(edge.chat)
        eventually(lambda: edge.metric("haproxy_backend_current_sessions", proxy="model:chat") == 1)
        addresses.append("127.0.0.1")
        eventually(lambda: pod.checks)
        during_the_first_check = bench.in_background(edge.chat)
        eventually(lambda: pod.checks > 1)
        assert pod.seen == []
        pod.ready, pod.check_seconds = True, 0
        assert early.result().ok and during_the_first_check.result().ok


def test_they_are_held_for_a_time(bench):
    edge, _ = asleep(bench, 1)
    late = edge.chat()
    assert (late.status_code, late.json()["error"]["code"]) == (503, "model_waking") and late.headers[
        "Retry-After"
    ]


def test_a_load_balancer_gets_its_200_from_the_root_with_no_key(bench):
    edge, _ = asleep(bench, 1)
    assert edge.request("GET", "/", key=None).status_code == 200
