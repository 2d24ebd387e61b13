"""`inferstack bench` with the real load generator, through the edge's TLS, against real vLLM for CPUs."""

import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from inferstack.toolchain.aiperf import ensure_aiperf
from inferstack.verify.completion import direct_session
from tests.testbed.clone import Clone

pytestmark = pytest.mark.thorough

LENGTHS = {"inputTokens": 50, "outputTokens": 6}


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    ensure_aiperf()
    clone = Clone(tmp_path_factory.mktemp("bench"), "dev-vllm")
    clone.target["hosts"] = ["localhost"]
    clone.config["inferstack:edge"]["tls"] = {"enabled": True}
    clone.deployments["smol"] |= {"pipelineParallelSize": 1, "extraArgs": ["--enforce-eager"]}
    clone.env["TMPDIR"] = str(tmp_path_factory.mktemp("t"))
    try:
        clone.up(timeout=1800)
        yield clone
    finally:
        clone.reboot()


def bench(clone, traffic, *arguments, **options):
    clone.deployments["smol"]["traffic"] = LENGTHS | traffic
    clone.save()
    return clone.inferstack("bench", *arguments, **options)


def counted_by_the_engine(clone):
    """By the histograms of finished requests, less the rank script's own, which are of 2 tokens."""
    port = next(filter(None, (it.environ().get("INFERSTACK_API_PORT") for it in clone.processes())))
    text = direct_session().get(f"http://127.0.0.1:{port}/metrics", timeout=30).text

    def value(name):
        return round(float(re.search(rf"^vllm:{name}.* (\S+)$", text, re.MULTILINE)[1]))

    probes = value(r'request_generation_tokens_bucket{.*le="2.0"')
    totals = (
        value(f"request_{it}") for it in ("prompt_tokens_count", "prompt_tokens_sum", "generation_tokens_sum")
    )
    return [total - probes * each for total, each in zip(totals, (1, 4, 2), strict=True)]


def places_of(key, folder, done):
    """The command lines and files that held the key at some time, and whether the generator was seen."""
    found, seen = set(), False
    while not done.wait(1):
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                line = " ".join(process.cmdline())
                seen |= "aiperf" in line
                found |= {line} if key in line else set()
        with suppress(OSError):
            found |= {
                it for it in Path(folder).rglob("*") if it.is_file() and key.encode() in it.read_bytes()
            }
    return found, seen


def test_its_token_counts_are_the_engines_and_the_key_is_nowhere(clone):
    outputs, before, done = clone.outputs(), counted_by_the_engine(clone), threading.Event()
    with ThreadPoolExecutor(1) as thread:
        watched = thread.submit(places_of, outputs["apiKey"], clone.env["TMPDIR"], done)
        try:
            result = bench(clone, {"concurrency": 2, "requests": 8}, "--json")
        finally:
            done.set()
    measured = json.loads(result.stdout)["measured"]
    counts = [measured[key] for key in ("requests", "inputTokens", "outputTokens")]
    assert counts == [now - then for now, then in zip(counted_by_the_engine(clone), before, strict=True)]
    assert counts == [8, 8 * 50, 8 * 6]
    assert result.stderr.startswith(
        f"About to load {outputs['endpointUrl']}, model smol, with 2 requests at once"
    )
    assert "of 8 requests have ended" in result.stderr
    assert watched.result() == (set(), True) and outputs["apiKey"] not in result.text


def test_an_open_load_prints_a_table(clone):
    result = bench(clone, {"requestsPerSecond": 1}, "--requests", "4")
    assert re.search(r"^First token, ms +[\d,.]+ +-", result.stdout, re.MULTILINE)
    assert "4 requests had 200 tokens in and 24 out" in result.stdout


def test_a_wrong_key_fails_with_the_edges_answer(clone, monkeypatch):
    monkeypatch.setitem(clone.env, "INFERSTACK_BENCH_KEY", "not-the-key")
    result = bench(clone, {"concurrency": 1, "requests": 2}, check=False)
    assert result.returncode == 1 and "401" in result.stderr and "Traceback" not in result.stderr
