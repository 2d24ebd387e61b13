"""How long `inferstack plan` takes, beside the last release and a Python that only loads its libraries.

    python -m benchmarks.planner_speed

The exit status is 1 where a target is missed. Run it on an idle machine.
"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

from inferstack.plan.models.catalogue import catalogue
from tests.testbed.releases import RELEASED, released

RUNS = 9
TARGET_AGAINST_THE_RELEASE = 1.2
TARGET_FOR_A_SEARCH = 2
_ITS_CATALOGUE = "from inferstack.plan.models.catalogue import ENTRIES\nfor it in ENTRIES: print(it.id)"
_TRAFFIC = {
    "requestsPerSecond": 10,
    "inputTokens": 2000,
    "outputTokens": 500,
    "firstTokenMs": 2000,
    "perTokenMs": 80,
}
_FLOOR = "import yaml, pydantic\nclass A(pydantic.BaseModel): a: int"


def stack_text(deployments: int, known: list[str]) -> str:
    """Each known model in turn, with settings of its own so that no search is repeated."""
    models = {
        f"model-{n}": {
            "model": known[n % len(known)],
            "maxModelLen": 2048 + n,
            "minConcurrency": 1 + n % 64,
        }
        for n in range(deployments)
    }
    target = {"kind": "lws", "gpu": "H100-80GB", "gpusPerNode": 8, "nodes": 500}
    return yaml.safe_dump(
        {"config": {"inferstack:targets": {"prod": target}, "inferstack:deployments": models}}
    )


def deepseek(**more: object) -> str:
    """On 64 GPUs with RDMA, so that every kind of layout is tried."""
    target = {"kind": "lws", "gpu": "H200", "gpusPerNode": 8, "nodes": 8, "rdma": {"resourceName": "rdma/ib"}}
    chat = {"model": "deepseek-ai/DeepSeek-R1", "maxModelLen": 32768, **more}
    config = {"inferstack:targets": {"prod": target}, "inferstack:deployments": {"chat": chat}}
    return yaml.safe_dump({"config": config})


def alias_bomb() -> str:
    levels = [f"  l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 9)}]" for n in range(1, 30)]
    return "\n".join(["config:", "  l0: &l0 [x]", *levels])


def main() -> int:
    release = str(released().python)
    listed = subprocess.check_output([release, "-c", _ITS_CATALOGUE], text=True, cwd="/").split()
    # Kimi K2 needs a key that the release lacks.
    in_both = [model for model in listed if "Kimi" not in model]
    todays = [model for model in catalogue() if "Kimi" not in model]
    compared = ("1 deployment", "200 deployments")
    files = {
        compared[0]: (stack_text(1, in_both), 0),
        compared[1]: (stack_text(200, in_both), 0),
        "200 of today's": (stack_text(200, todays), 0),
        "DeepSeek": (deepseek(), 0),
        "DeepSeek, with goals": (deepseek(traffic=_TRAFFIC), 0),
        "alias bomb": (alias_bomb(), 2),
        "deep nesting": ("config: " + "[" * 500_000, 2),
        "oversized": ("#" * 50_000_000, 2),
    }
    with tempfile.TemporaryDirectory() as folder:
        # With bytecode, as an installed package has it.
        env = os.environ | {"PYTHONPYCACHEPREFIX": f"{folder}/bytecode", "PYTHONDONTWRITEBYTECODE": ""}
        commands = {"libraries alone": ([sys.executable, "-c", _FLOOR], 0)}
        for number, (name, (text, status)) in enumerate(files.items()):
            (path := Path(folder, f"Pulumi.s{number}.yaml")).write_text(text)
            commands[name] = ([sys.executable, "-m", "inferstack", "plan", str(path)], status)
            if name in compared:
                commands[f"{name}, {RELEASED}"] = ([release, *commands[name][0][1:]], status)
        runs = [{name: _time(*command, env) for name, command in commands.items()} for _ in range(1 + RUNS)]
    wall, cpu = (
        {name: statistics.median(run[name][clock] for run in runs[1:]) for name in commands}
        for clock in (0, 1)
    )
    print(f"{'':26}{'wall':>8}{'CPU':>8}{'CPU ratio':>11}")
    for name in commands:
        print(f"{name:26}{wall[name]:6.2f} s{cpu[name]:6.2f} s{cpu[name] / cpu['libraries alone']:11.1f}")
    ratios = {name: cpu[name] / cpu[f"{name}, {RELEASED}"] for name in compared}
    for name, ratio in ratios.items():
        print(f"{name}: {ratio:.2f} times {RELEASED}'s CPU time. The target is {TARGET_AGAINST_THE_RELEASE}.")
    search = cpu["DeepSeek, with goals"] / cpu["DeepSeek"]
    print(f"A search for goals: {search:.2f} times a plain plan's time. The target is {TARGET_FOR_A_SEARCH}.")
    return int(max(ratios.values()) > TARGET_AGAINST_THE_RELEASE or search > TARGET_FOR_A_SEARCH)


def _time(arguments: list[str], status: int, env: dict[str, str]) -> tuple[float, float]:
    """Seconds on the clock, and on the CPU."""
    start, used = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = subprocess.run(arguments, env=env, cwd="/", capture_output=True, text=True)
    if done.returncode != status:
        sys.exit(f"{arguments} exited with {done.returncode}:\n{done.stderr}")
    return time.perf_counter() - start, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used


if __name__ == "__main__":
    sys.exit(main())
