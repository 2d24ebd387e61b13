"""The edge, vllm-router and LiteLLM in turn, under the same load. The last line is JSON."""

import contextlib
import json
import os
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.edge import peers
from benchmarks.edge.load import CHUNKS, MODEL, instant_replicas, streaming_replicas, write_bodies, wrk
from benchmarks.edge.streams import hold_streams, resident_mib
from inferstack.edge.values import Address, Backend
from tests.integration.edge.replica import Replica, deployment
from tests.integration.edge.running import RunningHaproxy, key_of

ROUNDS = 5
CLIENTS = 32
STREAMS = 2000
TARGETS = {
    "throughputVsBare": "at least 0.6",
    "addedLatencyVsRouter": "at most 0.25",
    "streamedVsRouter": "at least 1.5",
}

# The defaults, and a key with every limit. Five runs at full speed stay within the largest rate.
KEY = "bench"
SETTINGS = {"keys": {KEY: {"requestsPerMinute": 1_000_000, "maxConcurrentRequests": 4000, "models": [MODEL]}}}


def cpu_seconds(process):
    return (
        sum(sum(each.cpu_times()[:2]) for each in [process, *process.children(recursive=True)])
        if process
        else 0
    )


def measure(url, key, process, bodies, seconds=3):
    alone = wrk(url, key, bodies, clients=1, seconds=seconds // 2)
    before = cpu_seconds(process)
    crowd = wrk(url, key, bodies, clients=CLIENTS, seconds=seconds)
    spent = cpu_seconds(process) - before
    return {
        "medianMs": alone["medianMs"],
        "requestsPerSecond": crowd["requests"] / crowd["seconds"],
        "cpuMicrosecondsPerRequest": 1e6 * spent / crowd["requests"],
    }


def compare(folder, bodies):
    with contextlib.ExitStack() as stack:
        ports = stack.enter_context(instant_replicas(folder))
        pool = Backend(MODEL, MODEL, "vllm", tuple(Address("127.0.0.1", port) for port in ports))
        other = Backend("other", "other", "vllm", pool.addresses)
        edge = RunningHaproxy(folder / "edge", [pool, other], SETTINGS)
        stack.callback(edge.stop)
        router_url, router = stack.enter_context(peers.router(folder, ports))
        bare_url, bare = stack.enter_context(peers.bare_haproxy(folder, ports))
        proxies = {
            "direct": (f"http://127.0.0.1:{ports[0]}", "none", None),
            "bare": (bare_url, "none", bare),
            "edge": (edge.url, key_of(KEY), edge.process),
            "router": (router_url, "none", router),
        }
        for url, key, _ in proxies.values():
            wrk(url, key, bodies, clients=CLIENTS, seconds=1)
        # In turns, so that a change in the machine's load falls on all alike.
        rounds = [{name: measure(*proxy, bodies) for name, proxy in proxies.items()} for _ in range(ROUNDS)]
        figures = {
            name: {kind: statistics.median(each[name][kind] for each in rounds) for kind in rounds[0][name]}
            for name in proxies
        }
        # Last, because it goes on working long after its load has stopped.
        url, litellm = stack.enter_context(peers.litellm(folder, ports, MODEL))
        wrk(url, peers.LITELLM_KEY, bodies, clients=1, seconds=5)
        figures["litellm"] = measure(url, peers.LITELLM_KEY, litellm, bodies, seconds=8)
        processes = {"bare": bare, "edge": edge.process, "router": router, "litellm": litellm}
        for name, process in processes.items():
            figures[name]["memoryMiB"] = resident_mib(process)
    return figures


def streamed(folder, bodies):
    """Chunks a second through the edge with metering on, and through the router."""
    streaming = folder / "streaming.jsonl"
    streaming.write_text(bodies.read_text().replace('"model"', '"stream": true, "model"'))
    with contextlib.ExitStack() as stack:
        ports = stack.enter_context(streaming_replicas(folder))
        pool = Backend(MODEL, MODEL, "vllm", tuple(Address("127.0.0.1", port) for port in ports))
        edge = RunningHaproxy(folder / "metering", [pool], {**SETTINGS, "metering": True})
        stack.callback(edge.stop)
        proxies = {
            "edge": (edge.url, edge.process),
            "router": stack.enter_context(peers.router(folder, ports)),
        }
        rates = {name: [] for name in proxies}
        for _ in range(ROUNDS):
            for name, (url, process) in proxies.items():
                before, run = (
                    cpu_seconds(process),
                    wrk(url, key_of(KEY), streaming, clients=CLIENTS, seconds=3),
                )
                chunks = run["requests"] * CHUNKS
                rates[name].append((chunks / run["seconds"], 1e6 * (cpu_seconds(process) - before) / chunks))
        if (
            edge.metric("inferstack_output_tokens_total", key=KEY)
            < sum(rate for rate, _ in rates["edge"]) * 2
        ):
            raise SystemExit("The edge did not count the tokens, so its figure would mean nothing.")
    kinds = ("chunksPerSecond", "cpuMicrosecondsPerChunk")
    return {
        name: {
            kind: round(statistics.median(each), 1)
            for kind, each in zip(kinds, zip(*turns, strict=True), strict=True)
        }
        for name, turns in rates.items()
    }


def streams(folder, bodies):
    with contextlib.ExitStack() as stack:
        replicas = [Replica("a"), Replica("b")]
        edge = RunningHaproxy(folder / "streams", [deployment(MODEL, *replicas)], SETTINGS)
        stack.callback(edge.stop)
        idle = resident_mib(edge.process)
        parsed = list(map(json.loads, bodies.read_text().splitlines()))
        return {**hold_streams(edge, key_of(KEY), parsed, replicas, STREAMS), "idleMemoryMiB": idle}


def main():
    if not shutil.which("wrk"):
        sys.exit("This benchmark needs wrk. Install your system's package of that name.")
    peers.router_program(), peers.litellm_program()
    load_before = os.getloadavg()[0]
    with tempfile.TemporaryDirectory() as name:
        bodies = write_bodies(Path(name, "bodies.jsonl"))
        figures, held = compare(Path(name), bodies), streams(Path(name), bodies)
        chunks = streamed(Path(name), bodies)

    print(f"{'':10}{'median ms':>12}{'requests/s':>12}{'CPU us/req':>12}{'MiB':>8}")
    for proxy, row in figures.items():
        line = (
            f"{row['medianMs']:12.3f}{row['requestsPerSecond']:12.0f}{row['cpuMicrosecondsPerRequest']:12.1f}"
        )
        print(f"{proxy:10}{line}{row.get('memoryMiB', 0):8.0f}")
    print(f"{held['held']} streams held in {held['memoryMiB']} MiB; {held['finished']} then finished")

    for proxy, row in chunks.items():
        print(f"{proxy}: {row['chunksPerSecond']:.0f} chunks/s, {row['cpuMicrosecondsPerChunk']} CPU us each")
    ratios = {
        "throughputVsBare": round(
            figures["edge"]["requestsPerSecond"] / figures["bare"]["requestsPerSecond"], 2
        ),
        "streamedVsRouter": round(chunks["edge"]["chunksPerSecond"] / chunks["router"]["chunksPerSecond"], 2),
    }
    added = {proxy: row["medianMs"] - figures["direct"]["medianMs"] for proxy, row in figures.items()}
    for peer in "router", "litellm":
        speed = figures["edge"]["requestsPerSecond"] / figures[peer]["requestsPerSecond"]
        ratios[f"throughputVs{peer.title()}"] = round(speed, 2)
        ratios[f"addedLatencyVs{peer.title()}"] = round(added["edge"] / added[peer], 4)
    for ratio, target in TARGETS.items():
        print(f"{ratio}: {ratios[ratio]} (target: {target})")
    rounded = {
        proxy: {kind: round(value, 3) for kind, value in row.items()} for proxy, row in figures.items()
    }
    machine = {"cores": os.cpu_count(), "loadBefore": round(load_before, 2)}
    print(json.dumps({**ratios, "streams": held, "streamed": chunks, "proxies": rounded, "machine": machine}))


if __name__ == "__main__":
    main()
