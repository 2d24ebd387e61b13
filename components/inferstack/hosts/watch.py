"""The watches of a `hosts` target: the checks before any change, and the rollout after it."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

from inferstack.errors import Failure
from inferstack.hosts.channel import Channel, on_each
from inferstack.hosts.checks import check_hosts
from inferstack.hosts.fleet import Fleet, serves
from inferstack.ownership import UNMARKED, ids_to_take_over

BACK_IN_ROTATION_SECONDS = 4
"""A replica must be back in the edge's rotation before the next one leaves it."""
_PROXY_START_SECONDS = 60


class PreflightWatch:
    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.settings = settings

    def probe(self) -> None:
        """The checks guard changes, so without one there is nothing to do."""

    def wait(self) -> dict[str, str]:
        hosts = {
            label: {**host, "claim": self._claim(label)} for label, host in self.settings["hosts"].items()
        }
        checks, addresses = check_hosts(hosts, self.settings.get("privateKey"))
        failed = [
            f"{check.subject}: {check.found}\n  {check.fix}".rstrip() for check in checks if not check.ok
        ]
        if failed:
            raise Failure(
                "\n".join(
                    ["Nothing was changed on any of this target's hosts, because:", *dict.fromkeys(failed)]
                )
            )
        on_each(self._take_over, (host for host in hosts.values() if host["claim"]["takeOver"]))
        return addresses

    def _claim(self, label: str) -> dict[str, Any]:
        """What is unmarked is ours on a host that this state used before it had an owner."""
        earlier = self.settings.get("earlier", {})
        used = label in earlier.get("hosts", ()) and "owner" not in earlier
        return {"owner": self.settings["owner"], "takeOver": ids_to_take_over() + [UNMARKED["id"]] * used}

    def _take_over(self, host: Mapping[str, Any]) -> None:
        with Channel(host.get("connection"), self.settings.get("privateKey")) as channel:
            channel.ask("take-over", host["descriptions"][0], **host["claim"])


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
        with self._fleet() as fleet:
            outdated = self._start_what_does_not_serve(fleet)
            for position, name in enumerate(outdated):
                time.sleep(BACK_IN_ROTATION_SECONDS if position or len(outdated) < len(self.replicas) else 0)
                fleet.restart(self.replicas[name])
                fleet.await_serving([(name, self.replicas[name])], self.settings["startupSeconds"])

    def _start_what_does_not_serve(self, fleet: Fleet) -> list[str]:
        """Returns the replicas that it left alone, because they serve with older settings."""
        # A host that was wiped, or left half-way by a failed update, is put right first.
        on_each(lambda label: fleet.ask(label, "apply", **self._request(label)), self._unapplied(fleet))
        on_each(fleet.start, self.proxies.values())
        fleet.await_serving(self.proxies.items(), _PROXY_START_SECONDS)
        found = on_each(lambda group: fleet.states(group, "token"), self.replicas.values())
        states = dict(zip(self.replicas, found, strict=True))
        outdated = [name for name in states if _outdated(states[name])]
        others = [(name, group) for name, group in self.replicas.items() if name not in outdated]
        on_each(fleet.restart, (group for name, group in others if _stuck(states[name])))
        waiting = [(name, group) for name, group in others if not serves(states[name])]
        fleet.await_serving(waiting, self.settings["startupSeconds"])
        return outdated

    def _fleet(self) -> Fleet:
        return Fleet(self.settings["units"], self.settings.get("privateKey"), self.settings.get("owner"))

    def _request(self, label: str) -> dict[str, Any]:
        return {
            "files": self.settings["files"][label],
            **{key: self.settings.get(key) for key in ("hubToken", "s3")},
        }

    def _unapplied(self, fleet: Fleet) -> list[str]:
        answers = on_each(
            lambda label: fleet.ask(label, "status", files=self.settings["files"][label]), fleet.units
        )
        return [label for label, answer in zip(fleet.units, answers, strict=True) if not answer["applied"]]


class StartWatch(RolloutWatch):
    """The first half of a rollout, which the edge waits for: it starts what is new, and stops nothing."""

    def probe(self) -> None:
        """Without a change the edge has nothing to wait for, and the rollout mends what is down."""

    def wait(self) -> None:
        with self._fleet() as fleet:
            self._start_what_does_not_serve(fleet)


def _current(states: Sequence[Mapping[str, Any]]) -> bool:
    return all(state["current"] for state in states)


def _outdated(states: Sequence[Mapping[str, Any]]) -> bool:
    """In the edge's rotation, but not as it should be."""
    return bool(states[0]["ready"] and (not _current(states) or states[0].get("broken")))


def _stuck(states: Sequence[Mapping[str, Any]]) -> bool:
    """Neither serving nor on its first try, which an interrupted `up` may have left loading."""
    return not _current(states) or (not states[0]["ready"] and any(state["starts"] > 1 for state in states))
