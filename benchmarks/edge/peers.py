"""The proxies that the edge is compared with. Those from PyPI each get an environment of their own."""

import contextlib
import json
import os
import sys

import psutil

from inferstack.toolchain import uv
from inferstack.toolchain.cache import build_once
from inferstack.toolchain.haproxy import ensure_haproxy
from inferstack.verify.completion import direct_session
from tests.testbed.ports import free_ports
from tests.testbed.waiting import eventually

ROUTER_VERSION = "0.1.17"
LITELLM_VERSION = "1.108.0"
LITELLM_KEY = "sk-only-for-this-benchmark"

_OFFLINE = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_TELEMETRY": "False",
    "HF_HUB_OFFLINE": "1",
}


def _program(name, requirement):
    def build(folder):
        uv.create_environment(folder / "env", sys.executable)
        uv.install(folder / "env", [requirement])

    return build_once(f"bench-{name}-{requirement.rpartition('==')[2]}", build) / "env" / "bin" / name


def router_program():
    return _program("vllm-router", f"vllm-router=={ROUTER_VERSION}")


def litellm_program():
    return _program("litellm", f"litellm[proxy]=={LITELLM_VERSION}")


@contextlib.contextmanager
def started(command, folder, name, ready_url, *, env=None, seconds=120):
    """A process with none of our environment's keys or proxies, which has answered `ready_url`."""
    plain = {"PATH": os.environ["PATH"], "HOME": str(folder), **_OFFLINE, **(env or {})}
    log = folder / f"{name}.log"
    with log.open("w") as output:
        process = psutil.Popen(list(map(str, command)), cwd=folder, env=plain, stdout=output, stderr=output)
    try:
        eventually(
            lambda: process.poll() is not None or direct_session().get(ready_url, timeout=5).ok, seconds
        )
        if process.poll() is not None:
            raise SystemExit(f"{name} stopped:\n{log.read_text()[-2000:]}")
        yield process
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            for member in [*process.children(recursive=True), process]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.kill()
        process.wait()


@contextlib.contextmanager
def bare_haproxy(folder, ports):
    """With no key, routing, affinity or log: the most that tuning the edge's rules could reach."""
    port = free_ports()
    url = f"http://127.0.0.1:{port}"
    lines = [
        *("global", "nbthread 1", "maxconn 1000", "listen bare", "mode http", f"bind 127.0.0.1:{port}"),
        *(f"timeout {side} 10m" for side in ("client", "connect", "server")),
        *(f"server {worker} 127.0.0.1:{worker}" for worker in ports),
    ]
    (folder / "bare.cfg").write_text("\n".join(lines) + "\n")
    with started([ensure_haproxy(), "-db", "-f", "bare.cfg"], folder, "bare", url) as process:
        yield url, process


@contextlib.contextmanager
def router(folder, ports):
    """As it comes, with its cache-aware policy. It checks no key and logs no request, and we do both."""
    port = free_ports(2)
    url = f"http://127.0.0.1:{port}"
    command = [
        *(router_program(), "--host", "127.0.0.1", "--port", port, "--policy", "cache_aware"),
        *("--prometheus-host", "127.0.0.1", "--prometheus-port", port + 1, "--log-level", "warning"),
        *("--worker-urls", *(f"http://127.0.0.1:{worker}" for worker in ports)),
    ]
    with started(command, folder, "router", f"{url}/health") as process:
        yield url, process


@contextlib.contextmanager
def litellm(folder, ports, model):
    port = free_ports()
    url = f"http://127.0.0.1:{port}"
    replicas = [{"model": f"hosted_vllm/{model}", "api_base": f"http://127.0.0.1:{p}/v1"} for p in ports]
    config = {
        "model_list": [{"model_name": model, "litellm_params": replica} for replica in replicas],
        "general_settings": {"master_key": LITELLM_KEY},
    }
    (folder / "litellm.yaml").write_text(json.dumps(config))
    command = [litellm_program(), "--host", "127.0.0.1", "--port", port, "--config", "litellm.yaml"]
    with started(
        command, folder, "litellm", f"{url}/health/liveliness", env={"LITELLM_LOG": "ERROR"}
    ) as process:
        yield url, process
