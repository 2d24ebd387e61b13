"""Has AIPerf put a load on an endpoint, and reads what it measured."""

import json
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from inferstack.errors import Failure
from inferstack.spec.traffic import Traffic
from inferstack.toolchain.aiperf import ensure_aiperf
from inferstack.toolchain.cache import say

# Each is one token in the usual vocabularies, so a prompt has its length with no tokenizer at hand.
_WORDS = (
    "the", "of", "and", "to", "in", "is", "that", "for", "it", "as", "was", "with", "be", "by", "on", "not",
    "he", "this", "are", "or", "his", "from", "at", "which", "but", "have", "an", "had", "they", "you",
)  # fmt: skip
_TIMEOUT_SECONDS = 3600
_PROGRESS_SECONDS, _LINES_SHOWN = 10, 15
_REPORT, _RECORDS = "results/profile_export_aiperf.json", "results/profile_export.jsonl"


class Endpoint(NamedTuple):
    url: str
    model: str
    key: str | None
    authority: str | None
    """The certificate to trust, where it is not a public one."""


class Measured(NamedTuple):
    requests: int
    """Those that were answered."""
    input_tokens: int
    output_tokens: int
    """Totals, as the engine counted them."""
    output_tokens_per_second: float
    first_token_ms: float
    per_token_ms: float | None
    errors: tuple[str, ...]


def run_load(endpoint: Endpoint, traffic: Traffic, requests: int, prompts: int) -> Measured:
    """`prompts` different ones are sent in turn. The key is in no file and on no command line."""
    program = ensure_aiperf()
    with tempfile.TemporaryDirectory(prefix="inferstack-bench-") as name:
        folder = Path(name)
        _write_prompts(folder / "prompts.jsonl", traffic, prompts)
        _write_tokenizer(folder / "tokenizer")
        (folder / "run.yaml").write_text(json.dumps(_settings(endpoint, traffic, requests, folder)))
        env = {"BENCH_URL": endpoint.url, "BENCH_MODEL": endpoint.model, "BENCH_KEY": endpoint.key or ""}
        env |= {"AIPERF_DATASET_MMAP_CACHE_ENABLED": "false"}
        # Offline, it takes the tokenizer's folder for a Hub id. It asks the Hub for nothing either way.
        env |= {"HF_HUB_OFFLINE": "", "TRANSFORMERS_OFFLINE": ""}
        if endpoint.authority:
            (folder / "ca.crt").write_text(endpoint.authority)
            env["SSL_CERT_FILE"] = str(folder / "ca.crt")
        env["AIPERF_DATASET_MMAP_BASE_PATH"] = name
        _run([str(program), "profile", "--config", "run.yaml"], folder, env, requests)
        found = json.loads(_read(folder / _REPORT) or "{}")
        errors = [_without(endpoint.key, text) for text in _errors(_read(folder / _RECORDS))]
        log = _without(endpoint.key, _read(folder / "log"))
    if "time_to_first_token" not in found:
        said = errors or log.strip().splitlines()[-_LINES_SHOWN:]
        raise Failure("\n  ".join(["No request was answered.", *said]))
    return Measured(
        round(found["request_count"]["avg"]),
        round(found["total_isl"]["avg"]),
        round(found["total_osl"]["avg"]),
        found["output_token_throughput"]["avg"],
        found["time_to_first_token"]["avg"],
        found.get("inter_token_latency", {}).get("avg"),
        tuple(errors),
    )


def _run(command: list[str], folder: Path, env: dict[str, str], requests: int) -> None:
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda number, _: sys.exit(128 + number))  # so that the load ends too
    with (folder / "log").open("w") as log:
        process = psutil.Popen(command, cwd=folder, env=os.environ | env, stdout=log, stderr=log)
    started, read, ended = time.monotonic(), 0, 0
    try:
        while not psutil.wait_procs([process], timeout=_PROGRESS_SECONDS)[0]:
            with suppress(FileNotFoundError), (folder / _RECORDS).open("rb") as records:
                records.seek(read)
                ended, read = ended + records.read().count(b"\n"), records.tell()
            say(f"  {ended:,} of {requests:,} requests have ended after {time.monotonic() - started:.0f} s")
    finally:
        with suppress(psutil.NoSuchProcess):  # no worker of it may go on sending
            for each in (*process.children(recursive=True), process):
                with suppress(psutil.NoSuchProcess):
                    each.kill()


def _read(path: Path) -> str:
    return path.read_text(errors="replace") if path.exists() else ""


def _settings(endpoint: Endpoint, traffic: Traffic, requests: int, folder: Path) -> dict[str, Any]:
    load = (
        {"type": "concurrency", "concurrency": min(traffic.concurrency, requests)}
        if traffic.concurrency
        else {"type": "poisson", "rate": traffic.requests_per_second}
    )
    server = {"url": "${BENCH_URL}", "type": "completions", "streaming": True, "timeout": _TIMEOUT_SECONDS}
    server |= {"useServerTokenCount": True, "extra": {"ignore_eos": True}}
    benchmark = {
        "model": "${BENCH_MODEL}",
        "endpoint": server | ({"apiKey": "${BENCH_KEY}"} if endpoint.key else {}),
        "dataset": {"type": "file", "format": "single_turn", "path": str(folder / "prompts.jsonl")},
        "tokenizer": {"name": str(folder / "tokenizer")},
        "phases": load | {"requests": requests},
        "artifacts": {"dir": str(folder / "results"), "summary": ["json"], "records": ["jsonl"]},
        "runtime": {"ui": "none"},
        # It would look for these on ports of its own choosing.
        "serverMetrics": {"enabled": False},
        "gpuTelemetry": {"enabled": False},
    }
    return {"schemaVersion": "2.0", "benchmark": benchmark}


def _write_prompts(path: Path, traffic: Traffic, count: int) -> None:
    """New ones each run, so that none is in a prefix cache."""
    with path.open("w") as lines:
        for _ in range(count):
            text = " ".join(random.choices(_WORDS, k=traffic.input_tokens))
            print(json.dumps({"text": text, "output_length": traffic.output_tokens}), file=lines)


def _write_tokenizer(folder: Path) -> None:
    """AIPerf insists on one, though the engine does the counting. The model's own may be out of reach."""
    model = {"type": "WordLevel", "vocab": {word: n for n, word in enumerate(_WORDS)}, "unk_token": _WORDS[0]}
    folder.mkdir()
    (folder / "tokenizer.json").write_text(json.dumps({"version": "1.0", "added_tokens": [], "model": model}))
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "PreTrainedTokenizerFast"}))


def _errors(records: str) -> list[str]:
    """The most frequent."""
    failed = (json.loads(line).get("error") for line in records.splitlines() if line.endswith("}"))
    counts = Counter(
        f"{it.get('code') or it.get('type')}: {it.get('message', '')[:300]}" for it in failed if it
    )
    return [f"{count:,} x {text}" for text, count in counts.most_common(5)]


def _without(key: str | None, text: str) -> str:
    return text.replace(key, "***") if key else text
