"""What a change means to those who call the endpoint, or answer for it. Two plans are enough to tell."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

from inferstack.policy.capacity import Capacity
from inferstack.review.effects import Effect
from inferstack.review.text import code

_Plans = Mapping[str, Capacity]
_OF_THE_ENGINE: dict[str, Callable[[Capacity], str]] = {
    "Served name": lambda of: of.served_name,
    "Task": lambda of: of.task,
    "Engine": lambda of: of.engine,
    "Image": lambda of: of.image or "",
    "Protection": lambda of: "protect is on" if of.protect else "protect is off",
    "Cache": lambda of: f"the claim {of.claim}" if of.claim else "the stack's own claim",
    "Price of a GPU-hour": lambda of: f"{of.gpu_hourly_cost:g}" if of.gpu_hourly_cost else "",
}
_RECORDED_BY_EVERY_RELEASE = ("Served name", "Engine", "Price of a GPU-hour")
_MOST_NAMES = 6
_UNSET = {"Limits on requests": "the defaults", "Image": "none"}


def client_changes(before: _Plans, after: _Plans) -> list[Effect]:
    concerned: dict[tuple[str, str], list[str]] = defaultdict(list)
    for identity, now in after.items():
        was = before.get(identity)
        # A new deployment behind an edge that others share changes nothing about the way in.
        known = {fact for other in before.values() for fact in (other.access or {}).items()}
        for change in _changes(was, now) if was else _as_it_is(now, known):
            concerned[change].append(now.name)
    return [
        Effect(subject, f"{sentence}{_for(names, len(after))}.")
        for (subject, sentence), names in concerned.items()
    ]


def _for(names: Sequence[str], everyone: int) -> str:
    shown = ", ".join(map(code, names[:_MOST_NAMES])) + f" and {len(names) - _MOST_NAMES} more" * (
        len(names) > _MOST_NAMES
    )
    return f", for {shown}" * (len(names) < everyone)


def _as_it_is(now: Capacity, known: set[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    yield from (
        (subject, code(fact)) for subject, fact in (now.access or {}).items() if (subject, fact) not in known
    )
    if now.flags:
        yield "Engine flags", " ".join(map(code, now.flags))


def _changes(was: Capacity, now: Capacity) -> Iterator[tuple[str, str]]:
    recorded = was.access is not None
    old, new = was.access or {}, now.access or {}
    pairs = (
        {subject: (old.get(subject, ""), new.get(subject, "")) for subject in {**new, **old}}
        if recorded
        else {}
    )
    pairs |= {
        subject: (show(was), show(now))
        for subject, show in _OF_THE_ENGINE.items()
        if recorded or subject in _RECORDED_BY_EVERY_RELEASE
    }
    if not recorded:
        yield from (
            (subject, f"{fact} (the last update did not record this)")
            for subject, fact in _as_it_is(now, set())
        )
    for subject, (one, other) in pairs.items():
        if one != other:
            unset = _UNSET.get(subject)
            if unset or (one and other):
                yield subject, f"{code(one) or unset} becomes {code(other) or unset}"
            else:
                yield subject, f"new, {code(other)}" if other else f"removed, was {code(one)}"
    for verb, these, others in (("adds", now.flags, was.flags), ("drops", was.flags, now.flags)):
        if recorded and (flags := [flag for flag in these if flag not in others]):
            yield "Engine flags", f"{verb} {' '.join(map(code, flags))}"


def cut_off(before: _Plans, after: _Plans) -> Iterator[Effect]:
    for identity, was in before.items():
        if not (now := after.get(identity)) or not was.serves:
            continue
        if lost := [way for way in was.way_in if way not in now.way_in]:
            ways = " or ".join(map(code, lost))
            yield Effect("Outage", f"for clients that call {code(was.served_name)} with {ways}.")
        if was.access is not None and was.gate_rotation != now.gate_rotation:
            why = "while its hosts and the edge take the new gate credential"
            yield Effect("Outage", f"requests for {code(was.served_name)} fail for some seconds, {why}.")


def no_longer_served(before: _Plans, after: _Plans) -> list[Effect]:
    gone = {was.served_name for was in before.values() if was.serves}
    gone -= {now.served_name for now in after.values() if now.serves}
    return [Effect("Outage", f"the model {code(name)} is no longer served.") for name in sorted(gone)]


def limit_changes(before: Mapping[str, str], after: Mapping[str, str]) -> list[Effect]:
    """From two of `Quotas.stated_for`."""
    shifts: dict[tuple[str, str, bool], list[str]] = defaultdict(list)
    for path in {**after, **before}:
        if before.get(path) != after.get(path):
            shifts[
                before.get(path, "not set"), after.get(path, "not set"), path.startswith("levels.")
            ].append(path)
    return [
        Effect("Quota", f"{', '.join(map(code, paths))} from {code(was)} to {code(now)}.")
        for (was, now, _), paths in shifts.items()
    ]


def refused_changes(before: _Plans, after: _Plans) -> Iterator[Effect]:
    for identity, now in after.items():
        was = before.get(identity)
        kept = (
            was and was.where_cached == now.where_cached and {was.model_kind, now.model_kind} <= {"hub", "s3"}
        )
        if was and kept and was.access is not None and now.storage_class not in ("", was.storage_class):
            old = code(was.storage_class) or "the cluster's default"
            change = f"the `storageClass` of {code(now.target)} goes from {old} to {code(now.storage_class)}"
            yield Effect("Refused", f"{change}. `up` refuses that while the claim exists with another class.")
