"""Conversations on two real vLLM replicas: affinity, round-robin and vllm-router's cache-aware policy.

Run as `python -m benchmarks.edge.affinity`. The last line is JSON.
"""

import contextlib
import json
import os
import random
import re
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from huggingface_hub import snapshot_download

from benchmarks.edge import peers
from benchmarks.edge.load import MODEL, ROUTE, prose
from inferstack.edge.values import Address, Backend
from inferstack.toolchain.vllm import ensure_cpu_vllm
from inferstack.verify.completion import direct_session
from tests.integration.edge.running import RunningHaproxy, key_of
from tests.testbed.ports import free_ports
from tests.testbed.project import SMOL

CONVERSATIONS = 8
TURNS = 4
CLIENTS = 2
SYSTEM_WORDS, DOCUMENT_WORDS, QUESTION_WORDS, REPLY_TOKENS = 60, 400, 12, 4


@contextlib.contextmanager
def vllm_replicas(folder):
    weights = snapshot_download(SMOL, allow_patterns=["*.json", "model.safetensors"], ignore_patterns=["*/*"])
    program, first = ensure_cpu_vllm() / "bin" / "vllm", free_ports(2)
    env = {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
    env |= {"VLLM_CPU_KVCACHE_SPACE": "2", "VLLM_CPU_OMP_THREADS_BIND": "nobind", "OMP_NUM_THREADS": "1"}
    with contextlib.ExitStack() as stack, ThreadPoolExecutor() as threads:

        def start(port):
            command = [program, "serve", weights, "--host", "127.0.0.1", "--port", port, "--enforce-eager"]
            command += [
                "--served-model-name",
                MODEL,
                "--max-model-len",
                1024,
                "--max-num-batched-tokens",
                512,
            ]
            # Blocks of the CPU's default 128 tokens would hide most of a turn from the cache.
            command += ["--block-size", 32, "--dtype", "float32"]
            # The router asks a replica for each prompt's tokens. Without them it is not cache-aware.
            command.append("--enable-scale-out")
            url = f"http://127.0.0.1:{port}"
            stack.enter_context(
                peers.started(command, folder, f"vllm-{port}", f"{url}/health", env=env, seconds=900)
            )
            ask(url, [{"role": "user", "content": "Warm up. " * 30}])
            return port

        yield list(threads.map(start, (first, first + 1)))


def ask(url, messages):
    """Seconds to the first token, and the reply."""
    body = {
        "messages": messages,
        "model": MODEL,
        "stream": True,
        "temperature": 0,
        "max_tokens": REPLY_TOKENS,
    }
    headers = {"Authorization": f"Bearer {key_of('default')}"}
    started, first, text = time.perf_counter(), None, ""
    with direct_session().post(url + ROUTE, json=body, headers=headers, stream=True, timeout=600) as reply:
        reply.raise_for_status()
        for line in reply.iter_lines(chunk_size=None):
            if line.startswith(b"data: {"):
                first = first or time.perf_counter() - started  # vLLM sends nothing before its first token
                text += json.loads(line[6:])["choices"][0]["delta"].get("content") or ""
    return first, text


def cache_counts(ports):
    texts = [direct_session().get(f"http://127.0.0.1:{port}/metrics", timeout=60).text for port in ports]
    return [
        sum(float(re.search(rf"^vllm:prefix_cache_{kind}_total\S* (\S+)", text, re.M)[1]) for text in texts)
        for kind in ("hits", "queries")
    ]


def converse(url, ports, run):
    """Every run has the same text after its first words, which keep it from an earlier run's cache."""
    chance = random.Random(0)
    system = {"role": "system", "content": f"Run {run}. {prose(chance, SYSTEM_WORDS)}"}
    histories = [[system] for _ in range(CONVERSATIONS)]
    waits = []

    def take_turn(history, text):
        history.append({"role": "user", "content": text})
        seconds, reply = ask(url, history)
        waits.append((len(history) > 2, seconds))
        history.append({"role": "assistant", "content": reply})

    before = cache_counts(ports)
    with ThreadPoolExecutor(CLIENTS) as clients:
        for turn in range(TURNS):
            # People come back in no fixed order, which round-robin could otherwise fall into step with.
            order = chance.sample(histories, len(histories))
            texts = [prose(chance, QUESTION_WORDS if turn else DOCUMENT_WORDS) for _ in order]
            list(clients.map(take_turn, order, texts))
    hits, queries = (now - then for now, then in zip(cache_counts(ports), before, strict=True))
    return {
        "prefixCacheHitRate": round(hits / queries, 3),
        "meanTtftSeconds": round(statistics.mean(seconds for _, seconds in waits), 3),
        "meanFollowUpTtftSeconds": round(statistics.mean(seconds for later, seconds in waits if later), 3),
    }


@contextlib.contextmanager
def edge(folder, ports, balance):
    pool = Backend(MODEL, MODEL, "vllm", tuple(Address("127.0.0.1", port) for port in ports), "/health")
    running = RunningHaproxy(folder / balance, [pool], {"balance": balance})
    try:
        yield running.url, running.process
    finally:
        running.stop()


def main():
    load_before = os.getloadavg()[0]
    with tempfile.TemporaryDirectory() as name, vllm_replicas(Path(name)) as ports:
        proxies = {
            "affinity": edge(Path(name), ports, "affinity"),
            "roundRobin": edge(Path(name), ports, "roundrobin"),
            "router": peers.router(Path(name), ports),
        }
        figures = {}
        for run, (policy, proxy) in enumerate(proxies.items()):
            with proxy as (url, _):
                figures[policy] = converse(url, ports, run)
            print(f"{policy:12}{figures[policy]}", flush=True)
        if not any('/render HTTP/1.1" 200' in log.read_text() for log in Path(name).glob("vllm-*.log")):
            raise SystemExit("The router got no tokens from a replica, so its policy was not cache-aware.")
    ratios = {
        f"{label}Vs{peer[0].upper()}{peer[1:]}": round(figures["affinity"][kind] / figures[peer][kind], 2)
        for label, kind in (("ttft", "meanTtftSeconds"), ("followUpTtft", "meanFollowUpTtftSeconds"))
        for peer in ("roundRobin", "router")
    }
    print("Targets: at most 0.5 of round-robin's time to first token, and at most 1 of the router's.")
    machine = {"cores": os.cpu_count(), "loadBefore": round(load_before, 2)}
    print(json.dumps({**ratios, "policies": figures, "machine": machine}))


if __name__ == "__main__":
    main()
