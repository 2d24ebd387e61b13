"""What each kind of target does to a deployment's running replicas, given the steps on its workloads."""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from inferstack.hosts.agent.rank_inputs import rank_inputs
from inferstack.policy.capacity import Capacity
from inferstack.policy.readers import hosts
from inferstack.policy.resource import UNKNOWN, Resource, dig, entries, items, number, text
from inferstack.review.preview import Step


@dataclass(frozen=True)
class Rollout:
    restarts: int = 0
    """Running replicas that are stopped and started again."""
    how: str = ""
    """`{order}` is said only of several."""
    keeps_serving: bool = True
    downloads_on: tuple[str, ...] | None = None
    """The hosts that lack the weights. None where the target has one cache."""


@dataclass(frozen=True)
class DeploymentUpdate:
    """One deployment, with the steps of its workloads, their siblings, and everything else."""

    before: Capacity | None
    after: Capacity
    own: Sequence[Step]
    everything: Sequence[Step]

    @property
    def kept(self) -> int:
        return min(self.before.replicas, self.after.replicas) if self.before else 0


_IN_TURN = "{order}drained"
_SURGING = "{order}once a spare replica serves"
_TOGETHER = "all at once"


def _differs(step: Step, *path: str) -> bool:
    return bool(step.old and step.new and dig(step.old.inputs, *path) != dig(step.new.inputs, *path))


def _made_anew(update: DeploymentUpdate) -> bool:
    """No workload outlives the update."""
    return bool(update.own) and not any(step.op in ("same", "update") for step in update.own)


def _leader_worker_set(update: DeploymentUpdate) -> Rollout:
    if _made_anew(update):
        return Rollout(update.kept, _TOGETHER, keeps_serving=False)
    for step in update.own:
        if any(_differs(step, "spec", key) for key in ("leaderWorkerTemplate", "networkConfig")):
            settings = dig(step.resource.inputs, "spec", "rolloutStrategy", "rollingUpdateConfiguration")
            down = number(settings, "maxUnavailable", default=1)
            if down == 0:
                return Rollout(update.kept, _SURGING)
            return Rollout(update.kept, _IN_TURN, isinstance(down, int) and down < update.after.replicas)
    return Rollout()


def _kserve(update: DeploymentUpdate) -> Rollout:
    """Each replica is an InferenceService, updated in turn, after any new ones serve."""
    rolled = [step for step in update.own if step.op == "replace" or _differs(step, "spec", "predictor")]
    if not rolled:
        return Rollout()
    strategies = {
        text(step.resource.inputs, "spec", "predictor", "deploymentStrategy", "type") for step in rolled
    }
    if "Recreate" not in strategies and all(step.op == "update" for step in rolled):
        return Rollout(len(rolled), _SURGING)
    return Rollout(len(rolled), _IN_TURN, keeps_serving=update.after.replicas > 1)


def _runai(update: DeploymentUpdate) -> Rollout:
    """Its API changes nothing in place but the number of replicas."""
    return Rollout(update.kept, _TOGETHER, keeps_serving=False) if _made_anew(update) else Rollout()


def _hosts(update: DeploymentUpdate) -> Rollout:
    """New replicas start first. Then those whose own settings changed restart, in turn."""
    old, new = (_replicas([step.old for step in update.own]), _replicas([step.new for step in update.own]))
    parents = {step.parent for step in update.own}
    new_ray_secrets = any(
        step.changes
        and step.parent in parents
        and step.resource.name.startswith(f"{update.after.identity}-ray-")
        for step in update.everything
    )
    replaced = {text(hosts.description(step.resource), "host") for step in update.own if step.op == "replace"}
    stopped = {ranks for ranks in old if any(host in replaced for host, _ in ranks)}
    running = {rank for ranks in old for rank in ranks}
    # A replica that takes over a running rank restarts it, whoever its peers were.
    touched = [ranks for ranks in new if ranks & running]
    restarted = [
        ranks for ranks in touched if new_ray_secrets or ranks in stopped or old.get(ranks) != new[ranks]
    ]
    untouched = update.after.replicas - len(restarted) - (len(new) - len(touched))
    in_turn = [ranks for ranks in restarted if ranks in old and ranks not in stopped]
    return Rollout(
        len(restarted),
        _IN_TURN if in_turn else _TOGETHER,
        keeps_serving=untouched > 0 or (bool(in_turn) and update.after.replicas > 1),
        downloads_on=_hosts_without_weights(update),
    )


def _replicas(resources: Sequence[Resource | None]) -> dict[frozenset[tuple[str, str]], set[str]]:
    """Each replica, known by its ranks' hosts and services, with the settings that its ranks run with."""
    members, settings = defaultdict(set), defaultdict(set)
    for described in (hosts.description(resource) for resource in resources if resource):
        for rank in (each for each in items(described, "ranks") if each is not UNKNOWN):
            members[rank["replica"]].add((described["host"], rank["service"]))
            settings[rank["replica"]].add(json.dumps(rank_inputs(described, rank), sort_keys=True))
    return {frozenset(ranks): settings[replica] for replica, ranks in members.items()}


def _weights(described: Any) -> tuple[str, ...]:
    return tuple(text(entries(described, "model"), key) for key in ("location", "cache", "folder"))


def _hosts_without_weights(update: DeploymentUpdate) -> tuple[str, ...]:
    earlier = (step.old for step in update.everything if step.old and step.old.type in hosts.TYPES)
    held = {(text(found, "host"), _weights(found)) for found in map(hosts.description, earlier)}
    wanted = (hosts.description(step.new) for step in update.own if step.new)
    return tuple(
        text(found, "host") for found in wanted if (text(found, "host"), _weights(found)) not in held
    )


ROLLOUTS: Mapping[str, Callable[[DeploymentUpdate], Rollout]] = {
    "lws": _leader_worker_set,
    "kserve": _kserve,
    "runai": _runai,
    "hosts": _hosts,
}
