"""How to start one node of a replica, on any target."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from inferstack.plan.values import DeploymentPlan
from inferstack.tasks import PROBES

API_PORT = 8000
HEALTH_PORT = 8001
"""Every rank answers `/live` here. The leader answers `/ready` once it has generated, until it drains."""
GROUP_PORT = 8002
"""The leader's port that workers join through. Losing that connection ends both sides."""
RENDEZVOUS_PORT = 29501
"""torch's master port, or Ray's."""
READY_PATH = "/ready"
LIVE_PATH = "/live"
SERVING_PATH = "/serving"
"""On every rank: the group has generated. A worker's `/ready` says only that it has joined."""
STOP_MARGIN_SECONDS = 30
"""What a stop may take beyond `drainSeconds`."""

# The variables by which a target tells a process its place.
RANK = "INFERSTACK_RANK"
"""0 on the leader. `auto` on a worker that has no number: the leader hands one out."""
ADDRESS = "INFERSTACK_ADDRESS"
"""Its own IP address."""
LEADER = "INFERSTACK_LEADER"
"""The leader's name or address."""
CARD = "INFERSTACK_CARD"
"""The least card that a rank starts on."""
RAY_TOKEN = "RAY_AUTH_TOKEN"
"""A secret that the target supplies where `Launch.needs_ray_token`."""


@dataclass(frozen=True)
class Launch:
    """Every node runs the same thing: the rank script, with `argv` as its arguments."""

    argv: tuple[str, ...]
    env: Mapping[str, str]
    needs_ray_token: bool = False


@cache
def rank_script() -> str:
    return (Path(__file__).parent / "scripts" / "rank.py").read_text()


def engine_env(plan: DeploymentPlan) -> dict[str, str]:
    return {**plan.defaults.variables, **plan.spec.env, **_rank_settings(plan)}


def _rank_settings(plan: DeploymentPlan) -> dict[str, str]:
    """What the rank script reads that is the same on every node."""
    settings = {
        "ENGINE": plan.spec.engine,
        "LAUNCHER": plan.topology.launcher,
        "NODES": plan.topology.nodes,
        "SERVED_NAME": plan.served_name,
        "STARTUP_SECONDS": plan.startup_timeout_seconds,
        "DRAIN_SECONDS": plan.spec.drain_seconds,
        "HANG_SECONDS": plan.spec.hang_timeout_seconds,
        "API_PORT": API_PORT,
        "HEALTH_PORT": HEALTH_PORT,
        "GROUP_PORT": GROUP_PORT,
        "RENDEZVOUS_PORT": RENDEZVOUS_PORT,
    }
    if plan.gpu and plan.defaults.checks_card:
        settings["CARD"] = (
            f"{int(plan.gpu.memory_gib)} {plan.gpu.compute_capability * plan.gpu.nvidia:g} {plan.gpu.name}"
        )
    if plan.defaults.longest_start_seconds:
        settings["LONGEST_START_SECONDS"] = plan.defaults.longest_start_seconds
    if plan.task != "generate" or plan.adapters:  # the script knows the probe for a token by itself
        names = [plan.served_name, *(adapter.name for adapter in plan.adapters)]
        settings["PROBES"] = json.dumps(
            [PROBES[plan.task].to_json(name) for name in names], separators=(",", ":")
        )
    return {f"INFERSTACK_{name}": str(value) for name, value in settings.items()}
