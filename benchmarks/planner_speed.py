"""How long `inferstack plan` takes, beside a Python that only loads the libraries it needs.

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

RUNS = 5
TARGET_SECONDS = {"1 deployment": 0.5, "200 deployments": 2.0}
_FLOOR = "import yaml, pydantic\nclass A(pydantic.BaseModel): a: int"


def stack_text(deployments: int) -> str:
    """Every catalogue model in turn, each with settings of its own so that no search is repeated."""
    models = {
        f"model-{n}": {
            "model": ENTRIES[n % len(ENTRIES)].id,
            "maxModelLen": 2048 + n,
            "minConcurrency": 1 + n % 64,
        }
        for n in range(deployments)
    }
    target = {"kind": "lws", "gpu": "H100-80GB", "gpusPerNode": 8, "nodes": 500}
    return yaml.safe_dump(
        {"config": {"inferstack:targets": {"prod": target}, "inferstack:deployments": models}}
    )


def alias_bomb() -> str:
    levels = [f"  l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 9)}]" for n in range(1, 30)]
    return "\n".join(["config:", "  l0: &l0 [x]", *levels])


def main() -> int:
    files = {
        "1 deployment": (stack_text(1), 0),
        "200 deployments": (stack_text(200), 0),
        "alias bomb": (alias_bomb(), 2),
        "deep nesting": ("config: " + "[" * 500_000, 2),
        "oversized": ("#" * 50_000_000, 2),
    }
    with tempfile.TemporaryDirectory() as folder:
        # With bytecode, as an installed package has it.
        env = os.environ | {"PYTHONPYCACHEPREFIX": f"{folder}/bytecode", "PYTHONDONTWRITEBYTECODE": ""}
        commands = {"libraries alone": (["-c", _FLOOR], 0)}
        for number, (name, (text, status)) in enumerate(files.items()):
            (path := Path(folder, f"Pulumi.s{number}.yaml")).write_text(text)
            commands[name] = (["-m", "inferstack", "plan", str(path)], status)
        runs = [{name: _time(*command, env) for name, command in commands.items()} for _ in range(1 + RUNS)]
    wall, cpu = (
        {name: statistics.median(run[name][clock] for run in runs[1:]) for name in commands}
        for clock in (0, 1)
    )
    print(f"{'':18}{'wall':>8}{'CPU':>8}{'CPU ratio':>11}")
    for name in commands:
        target = f"   target {TARGET_SECONDS[name]} s" if name in TARGET_SECONDS else ""
        ratio = cpu[name] / cpu["libraries alone"]
        print(f"{name:18}{wall[name]:6.2f} s{cpu[name]:6.2f} s{ratio:11.1f}{target}")
    return int(any(wall[name] > seconds for name, seconds in TARGET_SECONDS.items()))


def _time(arguments: list[str], status: int, env: dict[str, str]) -> tuple[float, float]:
    """Seconds on the clock, and on the CPU."""
    start, used = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = subprocess.run([sys.executable, *arguments], env=env, capture_output=True, text=True)
    if done.returncode != status:
        sys.exit(f"{arguments} exited with {done.returncode}:\n{done.stderr}")
    return time.perf_counter() - start, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used


if __name__ == "__main__":
    sys.exit(main())
