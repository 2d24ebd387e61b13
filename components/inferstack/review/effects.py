"""What an update does to serving: restarts, downloads, deletions and outages."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from inferstack.policy.capacity import Capacity
from inferstack.policy.inventory import CACHE_CLAIM, Inventory
from inferstack.review.preview import Step
from inferstack.review.rollouts import ROLLOUTS, DeploymentUpdate, Rollout
from inferstack.review.text import code, size
from inferstack.wording import counted

EDGE = "inferstack:index:HaproxyEdge"
_STORAGE_TYPES = (":PersistentVolumeClaim", ":RunaiDataSource", CACHE_CLAIM)


@dataclass(frozen=True)
class Effect:
    kind: str
    """Such as `Outage` or `Restarts`."""
    sentence: str
    """Markdown."""


def effects(
    before: Mapping[str, Capacity], after: Mapping[str, Capacity], steps: Sequence[Step]
) -> list[Effect]:
    owned = _steps_by_deployment(steps)
    rollouts = {
        identity: ROLLOUTS[now.kind](DeploymentUpdate(before.get(identity), now, owned[identity], steps))
        for identity, now in after.items()
        if now.kind in ROLLOUTS
    }
    found = list(_outages(before, after, rollouts))
    for identity in {**before, **after}:
        found += _of_deployment(before.get(identity), after.get(identity), rollouts.get(identity, Rollout()))
    found += _downloads(before, after, rollouts)
    found += _unsummarized({key: own for key, own in owned.items() if key not in before and key not in after})
    found += _of_other_resources(steps, {step.resource.urn for own in owned.values() for step in own}, before)
    return sorted(found, key=lambda effect: effect.kind != "Outage")


def _steps_by_deployment(steps: Sequence[Step]) -> dict[str, list[Step]]:
    """The steps on what runs engines."""
    inventory, owned = Inventory(), defaultdict(list)
    for step in steps:
        inventory.add(step.resource)
        servers = [
            w for w in inventory.workloads.get(step.resource.urn, ()) if not (w.template or w.finishes)
        ]
        for deployment in {workload.deployment for workload in servers if workload.deployment}:
            owned[deployment].append(step)
    return owned


def _moves(was: Capacity, now: Capacity) -> bool:
    return (was.kind, was.pool) != (now.kind, now.pool)


def _outages(
    before: Mapping[str, Capacity], after: Mapping[str, Capacity], rollouts: Mapping[str, Rollout]
) -> Iterator[Effect]:
    """By served name: clients ask for that, and deployments that share one cover for each other."""
    for name in dict.fromkeys(was.served_name for was in before.values() if was.serves):
        successors = {key: now for key, now in after.items() if now.served_name == name and now.serves}
        unbroken = (
            (was := before.get(key))
            and was.serves
            and was.served_name == name
            and not _moves(was, now)
            and rollouts.get(key, Rollout()).keeps_serving
            for key, now in successors.items()
        )
        # The edge turns to a newcomer once it serves, and what it replaces is deleted after that.
        leaving = [was for key, was in before.items() if was.served_name == name and key not in after]
        newcomers = [now for key, now in successors.items() if key not in before]
        handed_over = any(_starts_beside(now, was) for now in newcomers for was in leaving if was.serves)
        if not successors:
            yield Effect("Outage", f"the model {code(name)} is no longer served.")
        elif not any(unbroken) and not handed_over:
            yield Effect("Outage", f"the model {code(name)} is down until a replica has loaded again.")


def _starts_beside(now: Capacity, was: Capacity) -> bool:
    """On hosts a newcomer that finds no free GPU takes those of what it replaces. Run:ai has no edge."""
    competes = now.kind == "hosts" and now.target == was.target and now.gpus_per_replica
    return "runai" not in (now.kind, was.kind) and not competes


def _of_deployment(was: Capacity | None, now: Capacity | None, rollout: Rollout) -> Iterator[Effect]:
    if was and now and _moves(was, now):
        yield from _of_deployment(None, now, Rollout())
        now = None
    if now is None:
        assert was
        freed = f" and {counted(was.replicas * was.gpus_per_replica, 'GPU')}" * bool(was.gpus_per_replica)
        where = f"{code(was.name)} on {code(was.target)}"
        yield Effect("Deletes", f"{where}, with its {counted(was.replicas, 'replica')}{freed}.")
        return
    name, running = code(now.name), was.replicas if was else 0
    kept = min(running, now.replicas)
    if rollout.restarts and was:
        how = rollout.how.format(order="one at a time, " * (rollout.restarts > 1))
        which = f"{rollout.restarts} of {counted(max(kept, rollout.restarts), 'replica')}"
        yield Effect("Restarts", f"{which} of {name}, {how}.")
    undisturbed = " The others keep running." if kept and not rollout.restarts else ""
    if now.sleeps and not (was and was.sleeps):
        yield Effect(
            "Sleeps", f"{name} stops when it is idle. The next request waits until it has started again."
        )
    if now.replicas > running:
        yield Effect("Starts", f"{counted(now.replicas - running, 'new replica')} of {name}.{undisturbed}")
    elif now.replicas < running:
        yield Effect(
            "Stops", f"{running - now.replicas} of {counted(running, 'replica')} of {name}.{undisturbed}"
        )


def _downloads(
    before: Mapping[str, Capacity], after: Mapping[str, Capacity], rollouts: Mapping[str, Rollout]
) -> Iterator[Effect]:
    cached = {(was.where_cached, was.weights) for was in before.values()}
    # An earlier release did not record the claim, so it is taken to be the same.
    unrecorded = ((was, after[key]) for key, was in before.items() if was.access is None and key in after)
    cached |= {((was.target, was.pool, now.claim), was.weights) for was, now in unrecorded}
    for identity, now in after.items():
        places = rollouts.get(identity, Rollout()).downloads_on
        if places is None:
            places = () if (now.where_cached, now.weights) in cached else (now.target,)
            cached.add((now.where_cached, now.weights))
        if places and now.model_kind in ("hub", "s3", "ollama"):
            amount = f" ({size(now.checkpoint_bytes)})" if now.checkpoint_bytes else ""
            where = ", ".join(map(code, places[:8])) + f" and {len(places) - 8} more" * (len(places) > 8)
            sentence = f"{code(now.model)}{amount} to {where}, unless an earlier run left it in the cache."
            yield Effect("Downloads", sentence)


def _unsummarized(owned: Mapping[str, Sequence[Step]]) -> Iterator[Effect]:
    """Components in a program of the user's export no `capacity` to compare."""
    for name, steps in owned.items():
        if all(step.op == "delete" for step in steps):
            yield Effect("Deletes", f"the deployment {code(name)}.")
            yield Effect(
                "Outage", f"for clients of {code(name)}, unless another deployment serves its model."
            )
        elif any(step.changes and step.old for step in steps):
            why = (
                "Outside an InferenceStack, the review cannot tell whether it restarts, or is down meanwhile."
            )
            yield Effect("Changes", f"the deployment {code(name)}. {why}")


def _of_other_resources(
    steps: Sequence[Step], told: set[str], before: Mapping[str, Capacity]
) -> Iterator[Effect]:
    edge = [
        step for step in steps if EDGE in step.resource.urn and not step.resource.type.endswith("Watcher")
    ]
    if before and any(step.changes and step.old for step in edge):
        yield Effect("Reloads", "the edge, which lets running requests finish.")
    inventory = Inventory()
    for step in steps:
        resource = step.resource
        if step.op in ("delete", "replace") and resource.type.endswith(_STORAGE_TYPES) and not step.retained:
            yield Effect("Deletes", f"the volume {code(resource.name)}, with all that is on it.")
        if step.changes and step.old and resource.urn not in told and "inferstack:index:" not in resource.urn:
            inventory.add(resource)
            for workload in inventory.workloads.get(resource.urn, ()):
                if not (workload.template or workload.deployment):
                    yield from _of_hand_written(step, f"the {workload.kind} {code(workload.name)}")


def _of_hand_written(step: Step, title: str) -> Iterator[Effect]:
    def pods(inputs: Mapping[str, object]) -> object:
        spec = inputs.get("spec")
        return {k: v for k, v in spec.items() if k != "replicas"} if isinstance(spec, Mapping) else spec

    if step.op == "delete":
        if not step.retained:
            yield Effect("Deletes", f"{title}.")
    elif step.op == "replace" or (step.old and pods(step.old.inputs) != pods(step.resource.inputs)):
        yield Effect("Restarts", f"{title}, as its own strategy says.")
