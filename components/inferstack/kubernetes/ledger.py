"""Says which state owns which names in a namespace. A provider would take any object over without a word.

Each state has one ConfigMap there, with an entry for each target or component. Marking the objects
themselves would change pod templates, and so restart what runs.
"""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from inferstack.errors import Failure
from inferstack.kubernetes.api_error import ApiError
from inferstack.kubernetes.manifests.names import PART_OF, STACK, Manifest
from inferstack.ownership import TAKE_OVER, UNMARKED, Owner, how_to_take_over, ids_to_take_over

if TYPE_CHECKING:
    from inferstack.kubernetes.api import ClusterApi

ObjectId = str
"""As `apiVersion kind name`."""

OF_A_COMPONENT = "component."
"""Starts the key of an entry that is not a target's."""
_KIND = ("v1", "ConfigMap")
_LABEL = {"inferstack.io/ledger": "true"}
_ENTRY = "held."
_TAKEN_BY = "takenOverBy"
_COEXIST = "To run beside it, set another namespace."


def object_id(api_version: str, kind: str, name: str) -> ObjectId:
    return f"{api_version} {kind} {name}"


@dataclass(frozen=True)
class Ledger:
    api: "ClusterApi"
    owner: Owner

    @property
    def entries(self) -> dict[str, dict[str, list[ObjectId]]]:
        return _entries(self.api.get(*_KIND, self._name))

    @property
    def targets(self) -> set[str]:
        """Those that are here now."""
        held = self.entries.items()
        return {key for key, entry in held if entry["wanted"] and not key.startswith(OF_A_COMPONENT)}

    @property
    def is_oldest(self) -> bool:
        """Whether no other state came to the namespace before this one."""
        ledgers = sorted(self.api.list(*_KIND, _LABEL), key=lambda it: it["metadata"]["creationTimestamp"])
        return not ledgers or ledgers[0]["metadata"]["name"] == self._name

    def obstacles(self, wanted: Sequence[ObjectId], stack: str, earlier: Collection[ObjectId]) -> list[str]:
        """Why `wanted` cannot be ours. `earlier` names what the state is known to have made."""
        taken_over, found, marked = ids_to_take_over(), {}, set()
        for ledger, _, held in self._holders(wanted):
            rival = _owner_of(ledger)
            marked |= held
            if rival["id"] not in (self.owner["id"], *taken_over):
                found[rival["id"]] = self._belongs(min(held), rival["name"], how_to_take_over(rival))
        for each in (each for each in wanted if each not in marked):
            live = self._live(each)
            label = live["metadata"].get("labels", {}).get(STACK) if live else stack
            if label != stack:
                found[each] = self._belongs(each, f"stack {label}" if label else "something else")
            elif live and each not in earlier and UNMARKED["id"] not in taken_over:
                found[UNMARKED["id"]] = self._belongs(each, UNMARKED["name"], how_to_take_over(UNMARKED))
        return list(found.values())

    def hold(self, entry: str, wanted: Sequence[ObjectId], earlier: Collection[ObjectId] = ()) -> None:
        """Pulumi deletes last, or after a failure not at all, so a name that is given up stays while used."""
        before = [name for names in self.entries.get(entry, {}).values() for name in names]
        leaving = [each for each in sorted({*before, *earlier} - {*wanted}) if self._live(each)]
        for ledger, key, _ in self._holders(wanted):
            if _owner_of(ledger)["id"] in {*ids_to_take_over()} - {self.owner["id"]}:
                data = {f"{_ENTRY}{key}": None, _TAKEN_BY: self.owner["name"]}
                self.api.patch(*_KIND, ledger["metadata"]["name"], {"data": data})
        text = json.dumps({"wanted": list(wanted), "leaving": leaving})
        self._write({**self.owner, f"{_ENTRY}{entry}": text})
        # Two first runs at once may both have found the names free.
        for ledger, _, held in self._holders(wanted):
            if _owner_of(ledger)["id"] != self.owner["id"]:
                self.release(entry)
                raise Failure(self._belongs(min(held), _owner_of(ledger)["name"]))

    def release(self, entry: str) -> None:
        if self.api.get(*_KIND, self._name):
            left = self.api.patch(*_KIND, self._name, {"data": {f"{_ENTRY}{entry}": None}})
            if not _entries(left):
                self.api.delete(*_KIND, self._name)

    def require_none_is_anothers(self, names: Sequence[ObjectId]) -> None:
        for ledger, _, _ in self._holders(names):
            if _owner_of(ledger)["id"] != self.owner["id"]:
                raise _taken_over(self.api, _owner_of(ledger)["name"])

    def require_not_taken_over(self) -> None:
        taker = (self.api.get(*_KIND, self._name) or {}).get("data", {}).get(_TAKEN_BY)
        if taker:
            raise _taken_over(self.api, taker)

    @property
    def _name(self) -> str:
        return f"inferstack-owner-{self.owner['id']}"

    def _holders(self, wanted: Sequence[ObjectId]) -> Iterator[tuple[Manifest, str, set[ObjectId]]]:
        """Each ledger and entry that holds some of `wanted`, with those."""
        for ledger in self.api.list(*_KIND, _LABEL):
            for key, entry in _entries(ledger).items():
                leaving = {*entry["leaving"]} & {*wanted}
                if held := {*entry["wanted"]} & {*wanted} | {*filter(self._live, leaving)}:
                    yield ledger, key, held

    def _live(self, name: ObjectId) -> Manifest | None:
        return self.api.get(*name.split())

    def _write(self, data: dict[str, str]) -> None:
        metadata = {"name": self._name, "labels": {**PART_OF, **_LABEL}}
        try:
            self.api.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
        except ApiError as error:
            if error.status != 409:
                raise
            self.api.patch(*_KIND, self._name, {"data": {**data, _TAKEN_BY: None}})

    def _belongs(self, name: ObjectId, whose: str, more: str = "") -> str:
        what = name.partition(" ")[2]
        return f"{what} in namespace {self.api.namespace} belongs to {whose}.\n  {_COEXIST} {more}".rstrip()


def require_no_owner(api: "ClusterApi", but: Collection[str]) -> None:
    """For a state that has no owner of its own, and so cannot tell whose its objects are by now."""
    for owner in map(_owner_of, api.list(*_KIND, _LABEL)):
        if owner["id"] not in (*but, *ids_to_take_over()):
            raise Failure(
                f"This state has marked nothing, and names in namespace {api.namespace} are held by "
                f"{owner['name']}. Nothing was deleted.\n"
                "  If that stack runs on the same objects, forget this state with `pulumi stack rm --force`. "
                f"Otherwise try again with {TAKE_OVER}={owner['id']}."
            )


def _taken_over(api: "ClusterApi", taker: str) -> Failure:
    return Failure(
        f"What this state made in namespace {api.namespace} was taken over by {taker}. Nothing was deleted.\n"
        "  Forget this state with `pulumi stack rm --force`."
    )


def _entries(ledger: Manifest | None) -> dict[str, dict[str, list[ObjectId]]]:
    data = (ledger or {}).get("data", {})
    return {key.removeprefix(_ENTRY): json.loads(data[key]) for key in data if key.startswith(_ENTRY)}


def _owner_of(ledger: Manifest) -> Owner:
    return {key: ledger["data"][key] for key in ("id", "name")}
