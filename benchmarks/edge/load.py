"""The load, and replicas that answer at once so that only the proxy is measured."""

import contextlib
import json
import random
import subprocess
import sys
from pathlib import Path

from benchmarks.edge.peers import started
from inferstack.toolchain.haproxy import ensure_haproxy
from tests.testbed.ports import free_ports

MODEL = "chat"
CHUNKS = 100
ROUTE = "/v1/chat/completions"

_CONVERSATIONS = 256
_WORDS = "the of a model serves each request from cache when its prompt was seen before and so saves time"
_COMPLETION = {
    "id": "chatcmpl-1",
    "object": "chat.completion",
    "created": 1,
    "model": MODEL,
    "choices": [{"index": 0, "message": {"role": "assistant", "content": "Yes."}, "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 400, "completion_tokens": 2, "total_tokens": 402},
}


def prose(chance, words):
    return " ".join(chance.choices(_WORDS.split(), k=words)) + "."


def write_bodies(path):
    """Chat requests of 2 kB that share a system prompt, with `model` last, as the openai client sends it."""
    chance = random.Random(0)
    system = {"role": "system", "content": prose(chance, 100)}
    with path.open("w") as lines:
        for _ in range(_CONVERSATIONS):
            turns = [{"role": role, "content": prose(chance, 90)} for role in ("user", "assistant", "user")]
            print(json.dumps({"messages": [system, *turns], "model": MODEL}), file=lines)
    return path


@contextlib.contextmanager
def instant_replicas(folder):
    ports = [first := free_ports(2), first + 1]
    lines = [
        *("global", "nbthread 1", "maxconn 1000", "frontend replicas", "mode http", "timeout client 10m"),
        *(f"bind 127.0.0.1:{port}" for port in ports),
        "option http-buffer-request",
        f"http-request return status 200 content-type application/json string '{json.dumps(_COMPLETION)}'",
    ]
    (folder / "replicas.cfg").write_text("\n".join(lines) + "\n")
    with started(
        [ensure_haproxy(), "-db", "-f", "replicas.cfg"], folder, "replicas", f"http://127.0.0.1:{first}"
    ):
        yield ports


@contextlib.contextmanager
def streaming_replicas(folder):
    ports = [first := free_ports(2), first + 1]
    command = [sys.executable, Path(__file__).with_name("streaming_replica.py"), CHUNKS, *ports]
    with started(command, folder, "streaming", f"http://127.0.0.1:{ports[-1]}/health"):
        yield ports


def wrk(url, key, bodies, *, clients, seconds):
    script = Path(__file__).with_name("requests.lua")
    command = ["wrk", "-t1", f"-c{clients}", f"-d{seconds}s", "--timeout=30s", "-s", script, url + ROUTE]
    output = subprocess.run([*command, "--", key, bodies], capture_output=True, text=True, check=True).stdout
    result = json.loads(output.splitlines()[-1])
    if result["errors"] or not result["requests"]:
        raise SystemExit(f"{url} failed requests, so its figures would mean nothing:\n{output}")
    return result
