"""Stacks that run on this machine, beside any that the user has up."""

import contextlib
import os
import signal
from pathlib import Path

import psutil
import requests

from tests.testbed.needs import ROOT
from tests.testbed.waiting import eventually

SMOL_CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "max_position_embeddings": 8192,
    "vocab_size": 49152,
    "tie_word_embeddings": True,
    "torch_dtype": "bfloat16",
}


def fake_environment(folder):
    """For a target's `python.environment`: its `vllm` is the stand-in."""
    program = Path(folder, "bin", "vllm")
    program.parent.mkdir(parents=True, exist_ok=True)
    program.write_text((ROOT / "tests/testbed/fake_vllm.py").read_text())
    program.chmod(0o755)
    return str(folder)


def processes_under(folder):
    """Every process that a service in `folder` started, and the supervisors."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            env = process.environ()
            owner = env.get("INFERSTACK_SERVICE") or env.get("INFERSTACK_SUPERVISOR") or "/"
            if Path(owner).is_relative_to(folder):
                found.append(process)
    return found


def kill_all_under(folder):
    """As a reboot does."""

    def gone():
        found = processes_under(folder)
        for process in found:
            with contextlib.suppress(ProcessLookupError):
                os.kill(process.pid, signal.SIGKILL)
        return not found

    eventually(gone)


def listening(processes):
    sockets = (each for process in processes for each in process.net_connections("tcp"))
    return {(each.laddr.ip, each.laddr.port) for each in sockets if each.status == psutil.CONN_LISTEN}


def complete(outputs, model, *, verify=True, timeout=120, headers=None, **body):
    """A completion through the edge, as the reply."""
    with requests.Session() as session:
        session.trust_env = False
        return session.post(
            f"{outputs['endpointUrl']}/v1/completions",
            json={
                "model": model,
                "prompt": "The capital of France is",
                "max_tokens": 4,
                "temperature": 0,
                **body,
            },
            headers={"Authorization": f"Bearer {outputs['apiKey']}", **(headers or {})},
            verify=verify,
            timeout=timeout,
        )
