"""Streams chat chunks as vLLM's engine does: in steps, with one write to every running stream in each.

Its arguments are the chunks of a reply, and ports. It parses little, to leave the CPU to the proxy.
"""

import json
import re
import selectors
import socket
import sys


def framed(event):
    data = f"data: {event if isinstance(event, str) else json.dumps(event, separators=(',', ':'))}\n\n"
    return f"{len(data):x}\r\n{data}\r\n".encode()


CHUNKS = int(sys.argv[1])
_EVENT = {"id": "chatcmpl-" + "0" * 32, "object": "chat.completion.chunk", "created": 1, "model": "chat"}
_CHOICE = {"index": 0, "delta": {"content": " token"}, "logprobs": None, "finish_reason": None}
HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
PLAIN = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: 2\r\n\r\n{}"
CHUNK = framed({**_EVENT, "choices": [_CHOICE]})
USAGE = framed({**_EVENT, "choices": [], "usage": {"prompt_tokens": 400, "completion_tokens": CHUNKS}})
END = framed("[DONE]") + b"0\r\n\r\n"

selector, unread, running = selectors.DefaultSelector(), {}, {}


def read(client):
    received = client.recv(2**16)
    if not received:
        raise ConnectionError
    head, ended, body = (unread[client] + received).partition(b"\r\n\r\n")
    length = re.search(rb"content-length: (\d+)", head, re.IGNORECASE)
    if not ended or len(body) < int(length[1] if length else 0):
        unread[client] += received
        return
    unread[client], streams = b"", b"/chat/completions" in head
    client.sendall(HEAD if streams else PLAIN)
    if streams:
        running[client] = [USAGE * (b"include_usage" in body) + END, *[CHUNK] * CHUNKS]


def write(client):
    client.sendall(running[client].pop())
    if not running[client]:
        del running[client]


def attempt(action, client):
    try:
        action(client)
    except ConnectionError:
        selector.unregister(client)
        running.pop(client, None)
        del unread[client]
        client.close()


for port in sys.argv[2:]:
    selector.register(socket.create_server(("127.0.0.1", int(port))), selectors.EVENT_READ, "listens")
while True:
    for key, _ in selector.select(0 if running else None):
        if key.data:
            accepted = key.fileobj.accept()[0]
            accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            unread[accepted] = b""
            selector.register(accepted, selectors.EVENT_READ)
        else:
            attempt(read, key.fileobj)
    for each in list(running):
        attempt(write, each)
