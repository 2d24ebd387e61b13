"""What one caller, with a key or without, can make the edge or an engine spend."""

import contextlib
import http.client
import json
import resource
import socket
import time

import psutil
import pytest

from tests.integration.edge.replica import deployment
from tests.integration.edge.running import key_of
from tests.testbed.waiting import eventually

POD_LIMIT_MIB = 2048
HEAD = b"POST /v1/completions HTTP/1.1\r\nHost: x\r\n"
OPENINGS = {
    "a first request": HEAD,
    "after a 401": b"GET /v1/models HTTP/1.1\r\nHost: x\r\n\r\n" + HEAD,
    "after a preflight": b"OPTIONS / HTTP/1.1\r\nHost: x\r\nOrigin: https://a.example\r\n\r\n" + HEAD,
    "after blank lines": b"\r\n\r\n" + HEAD,
    "as HTTP/2": b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
}


@pytest.fixture(scope="module")
def edge(shared_bench):
    return shared_bench.edge([deployment("chat", shared_bench.replica("a"))])


def test_keyless_clients_with_endless_headers_on_every_connection_stay_within_the_pods_limit(bench):
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    edge = bench.edge([deployment("chat", bench.replica("a"))], {"corsOrigins": "*"})
    (worker,) = edge.process.children()
    openings, filler = list(OPENINGS.values()), b"X-Padding: " + b"x" * 2**16
    with contextlib.ExitStack() as stack:
        clients = [
            stack.enter_context(socket.create_connection(("127.0.0.1", edge.port))) for _ in range(4096)
        ]
        for number, client in enumerate(clients):
            client.sendall(openings[number % len(openings)] + b"X-First: " + b"x" * 40_000)
            client.setblocking(False)
        for _ in range(256):  # 16 MiB each, from those that the edge goes on reading
            for client in list(clients):
                try:
                    client.send(filler)
                except BlockingIOError:
                    pass
                except OSError:
                    clients.remove(client)
            assert peak_mib(worker) < POD_LIMIT_MIB
            time.sleep(0.01 if clients else 0)
        eventually(lambda: edge.chat().status_code == 200)
    print(f"peak: {peak_mib(worker)} MiB")
    assert not clients and peak_mib(worker) < POD_LIMIT_MIB


def test_chats_with_ten_megabytes_of_images_pass_and_many_at_once_stay_within_the_pods_limit(bench):
    replica = bench.replica("a")
    edge = bench.edge([deployment("chat", replica)])
    (worker,) = edge.process.children()
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 13_400_000}}
    body = json.dumps({"messages": [{"role": "user", "content": [image]}], "model": "chat"}).encode()
    head = HEAD + f"x-api-key: {key_of('default')}\r\nContent-Length: {len(body)}\r\n\r\n".encode()

    def upload():
        """All but its last byte, so that every one is in memory at once."""
        client = stack.enter_context(socket.create_connection(("127.0.0.1", edge.port)))
        with contextlib.suppress(OSError):
            client.sendall(head + body[:-1])
        return client

    with contextlib.ExitStack() as stack:
        clients = [upload() for _ in range(200)]
        assert b" 503 " in clients[-1].recv(100) and edge.chat().ok
        clients[0].sendall(b"}")
        assert b" 200 " in clients[0].recv(100) and replica.seen[-1].body == body
    print(f"peak: {peak_mib(worker)} MiB")
    assert peak_mib(worker) < POD_LIMIT_MIB
    eventually(lambda: edge.post("/v1/chat/completions", body).ok, 20, what="room after the clients left")


def peak_mib(process: psutil.Process):
    with open(f"/proc/{process.pid}/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) // 1024


@pytest.mark.parametrize("chunked", [False, True])
def test_a_client_that_sends_its_whole_body_before_it_reads_gets_the_413(edge, chunked):
    connection, body = http.client.HTTPConnection("127.0.0.1", edge.port, timeout=60), bytes(30 * 2**20)
    connection.request(
        "POST",
        "/v1/completions",
        iter([body]) if chunked else body,
        {"Authorization": f"Bearer {key_of('default')}"},
    )
    reply = connection.getresponse()
    assert (reply.status, json.load(reply)["error"]["code"]) == (413, "request_too_large")


@pytest.mark.parametrize(
    ("members", "allowed"),
    [
        ('"n": 128, "prompt": "a"', True),
        ('"n": 1, "prompt": ' + json.dumps(["a]"] * 128), True),
        ('"prompt": ' + json.dumps(list(range(5000))), True),
        ('"n": null, "metadata": {"n": 1000, "uuid": "theirs"}', True),
        ('"n": 129', False),
        ('"n": 1, "n": 1e3', False),
        ('"n": "1000"', False),
        ('"n": 1000, "N": 1', False),
        ('"best_of": 9223372036854775807, "prompt": ["a", "b"]', False),
        ('"n": 12, "prompt": ' + json.dumps([[1, 2]] * 12), False),
    ],
    ids=lambda value: str(value)[:40],
)
def test_one_request_starts_a_bounded_number_of_sequences(edge, members, allowed):
    reply = edge.post("/v1/completions", f'{{"model": "chat", {members}}}')
    assert (reply.status_code, "too_many_sequences" in reply.text) == (
        (200, False) if allowed else (400, True)
    )


@pytest.mark.parametrize("key", ["uuid", "\\u0075uid"])
def test_a_caller_cannot_name_media_that_another_sent(edge, key):
    part = f'{{"type": "image_url", "image_url": null, "{key}": "theirs"}}'
    reply = edge.post("/v1/chat/completions", f'{{"model": "chat", "messages": [{{"content": [{part}]}}]}}')
    assert (reply.status_code, reply.json()["error"]["code"]) == (400, "media_uuid_not_allowed")
    assert edge.chat(text='Say {"uuid": "this"}').status_code == 200


def test_a_refusal_is_counted_under_its_reason(bench):
    edge = bench.edge([deployment("chat", bench.replica("a"))])
    assert edge.chat(key=None).status_code == 401
    labels = {"proxy": "edge:invalid_api_key", "code": "4xx"}
    assert edge.metric("haproxy_backend_http_responses_total", **labels) == 1
