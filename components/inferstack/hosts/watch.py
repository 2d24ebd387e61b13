"""The watches of a `hosts` target: the checks before any change, and the rollout after it."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

from inferstack.errors import Failure
from inferstack.hosts.channel import on_each
from inferstack.hosts.checks import check_hosts
from inferstack.hosts.fleet import Fleet, serves

BACK_IN_ROTATION_SECONDS = 4
"""A replica must be back in the edge's rotation before the next one leaves it."""
_PROXY_START_SECONDS = 60


class PreflightWatch:
    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.settings = settings

    def probe(self) -> None:
        """The checks guard changes, so without one there is nothing to do."""

    def wait(self) -> dict[str, str]:
        checks, addresses = check_hosts(self.settings["hosts"], self.settings.get("privateKey"))
        failed = [
            f"{check.subject}: {check.found}\n  {check.fix}".rstrip() for check in checks if not check.ok
        ]
        if failed:
            raise Failure(
                "\n".join(
                    ["Nothing was changed on any of this target's hosts, because:", *dict.fromkeys(failed)]
                )
            )
        return addresses


class RolloutWatch:
    """Starts what `apply` staged: at once where nothing serves, else one drained replica at a time."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.settings = settings
        self.replicas = {
            f"{settings['name']} replica {number} on {group[0][0]}": group
            for number, group in enumerate(settings["replicas"])
        }
        self.proxies = {f"{service} on {label}": [(label, service)] for label, service in settings["proxies"]}

    def probe(self) -> None:
        with self._fleet() as fleet:
            groups = [*self.replicas.values(), *self.proxies.values()]
            if self._unapplied(fleet) or not all(on_each(lambda g: serves(fleet.states(g, "token")), groups)):
                raise Failure(f"{self.settings['name']} does not serve what was asked for.")

    def wait(self) -> None:
        seconds = self.settings["startupSeconds"]
        with self._fleet() as fleet:
            # A host that was wiped, or left half-way by a failed update, is put right first.
            on_each(lambda label: fleet.ask(label, "apply", **self._request(label)), self._unapplied(fleet))
            on_each(fleet.start, self.proxies.values())
            fleet.await_serving(self.proxies.items(), _PROXY_START_SECONDS)
            found = on_each(lambda group: fleet.states(group, "token"), self.replicas.values())
            states = dict(zip(self.replicas, found, strict=True))
            outdated = [name for name in states if _outdated(states[name])]
            on_each(
                fleet.restart, (self.replicas[n] for n in states if n not in outdated and _stuck(states[n]))
            )
            others = [(name, group) for name, group in self.replicas.items() if name not in outdated]
            fleet.await_serving(others, seconds)
            for position, name in enumerate(outdated):
                time.sleep(BACK_IN_ROTATION_SECONDS if others or position else 0)
                fleet.restart(self.replicas[name])
                fleet.await_serving([(name, self.replicas[name])], seconds)

    def _fleet(self) -> Fleet:
        return Fleet(self.settings["units"], self.settings.get("privateKey"))

    def _request(self, label: str) -> dict[str, Any]:
        return {"files": self.settings["files"][label], "hubToken": self.settings.get("hubToken")}

    def _unapplied(self, fleet: Fleet) -> list[str]:
        answers = on_each(
            lambda label: fleet.ask(label, "status", files=self.settings["files"][label]), fleet.units
        )
        return [label for label, answer in zip(fleet.units, answers, strict=True) if not answer["applied"]]


def _current(states: Sequence[Mapping[str, Any]]) -> bool:
    return all(state["current"] for state in states)


def _outdated(states: Sequence[Mapping[str, Any]]) -> bool:
    """In the edge's rotation, but not as it should be."""
    return bool(states[0]["ready"] and (not _current(states) or states[0].get("broken")))


def _stuck(states: Sequence[Mapping[str, Any]]) -> bool:
    """Neither serving nor on its first try, which an interrupted `up` may have left loading."""
    return not _current(states) or (not states[0]["ready"] and any(state["starts"] > 1 for state in states))
