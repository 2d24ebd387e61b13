"""One deployment's hosts, or the edge's, as seen from where Pulumi runs."""

import contextlib
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

from inferstack.errors import Failure
from inferstack.hosts.channel import Channel, on_each, ssh_connection
from inferstack.hosts.description import Description, as_text
from inferstack.ownership import Owner
from inferstack.spec.hosts import Host, HostsTarget
from inferstack.verify.explain import explain

Group = Sequence[Sequence[str]]
"""Services that start and stop together, leader first, each as a host's label and a service's name."""

_POLL_SECONDS = 1
_LOST_HOST_SECONDS = 60


def fleet_unit(
    target: HostsTarget, host: Host, description: Description, wanted: Iterable[str] = ()
) -> dict[str, Any]:
    """`wanted` names the stack's services that stay on this host."""
    return {
        "connection": ssh_connection(target, host),
        "description": as_text(description),
        "wanted": sorted(wanted),
    }


class Fleet:
    """`units` has a `fleet_unit` by host label."""

    def __init__(
        self, units: Mapping[str, Mapping[str, Any]], private_key: str | None, owner: Owner | None = None
    ) -> None:
        self.units, self._asker = units, {"owner": owner} if owner else {}
        self.channels = {label: Channel(unit.get("connection"), private_key) for label, unit in units.items()}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for channel in self.channels.values():
            channel.__exit__()

    def ask(self, label: str, verb: str, **request: Any) -> Any:
        return self.channels[label].ask(verb, self.units[label]["description"], **self._asker, **request)

    def states(self, group: Group, *extras: str) -> list[dict[str, Any]]:
        def state(member: Sequence[str]) -> dict[str, Any]:
            label, service = member
            answer = self.ask(label, "status", services=[service], **{"with": extras})
            return dict(answer["services"][service])

        return on_each(state, group)

    def start(self, group: Group) -> None:
        on_each(lambda m: self.ask(m[0], "start", services=[m[1]], wanted=self.units[m[0]]["wanted"]), group)

    def restart(self, group: Group) -> None:
        """Every rank stops before any starts, so that no new one joins an old one."""
        on_each(lambda member: self.ask(member[0], "stop", services=[member[1]]), group)
        self.start(group)

    def await_serving(self, groups: Iterable[tuple[str, Group]], seconds: float) -> None:
        """Until each named group has generated a token. The first to fail ends the wait."""
        waiting, last_heard = dict(groups), time.monotonic()
        deadline = time.monotonic() + seconds
        while waiting:
            try:
                found = dict(
                    zip(waiting, on_each(lambda g: self.states(g, "token"), waiting.values()), strict=True)
                )
            except Failure:
                if time.monotonic() - last_heard > _LOST_HOST_SECONDS:
                    raise
                found = {}
            for name, states in found.items():
                last_heard = time.monotonic()
                if states[0].get("fault"):
                    raise Failure(f"{name}: {states[0]['fault']}")
                if serves(states):
                    del waiting[name]
                elif any(state["starts"] > 1 for state in states) and not states[0]["ready"]:
                    raise Failure(f"{name} failed to start.\n{self._logs(waiting[name])}")
                elif not all(state["running"] for state in states):
                    raise Failure(f"{name} is not running.\n{self._logs(waiting[name])}")
                elif time.monotonic() > deadline:
                    silence = states[0].get("silence") or "Raise startupTimeoutSeconds if it is only slow."
                    raise Failure(
                        f"{name} gave no token in {seconds:.0f} s. {silence}\n{self._logs(waiting[name])}"
                    )
            time.sleep(_POLL_SECONDS if waiting else 0)

    def _logs(self, group: Group) -> str:
        shown = []
        for label, service in group:
            with contextlib.suppress(Failure):
                shown.append(
                    f"{service} on {label}:\n{explain(self.states([(label, service)], 'log')[0]['log'])}"
                )
        return "\n".join(shown)


def serves(states: Sequence[Mapping[str, Any]]) -> bool:
    """Whether a group whose states were asked for with a token runs what is staged, and generated."""
    return all(s["current"] and s["ready"] and not s.get("silence") and not s.get("fault") for s in states)
