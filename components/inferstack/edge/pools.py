"""Groups deployments by served name, and gives everything a name that is safe in HAProxy's syntax."""

import hashlib
import itertools
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from inferstack.edge.addresses import host_problems
from inferstack.edge.values import Address, Backend
from inferstack.errors import Problem, refuse_if_any

LONGEST_SERVED_NAME = 200
# Above the ids that HAProxy gives to DNS slots, and below a million, where its hash ring would overflow.
_FIXED_IDS = range(500_000, 1_000_000)


@dataclass(frozen=True)
class Member:
    """One address of a deployment, and the servers that HAProxy makes of it."""

    backend: Backend
    address: Address
    name: str
    """The server's name or, with slots, the prefix of their names."""
    servers: tuple[tuple[str, int], ...]
    """Each one's name and id."""


@dataclass(frozen=True)
class ModelPool:
    """One `backend` section."""

    name: str
    served_name: str
    backends: tuple[Backend, ...]

    @property
    def has_ollama(self) -> bool:
        return any(backend.engine == "ollama" for backend in self.backends)

    def part(self, engine: str | None) -> "ModelPool | None":
        """The deployments of one engine, for the routes that only it has."""
        part = tuple(backend for backend in self.backends if engine in (None, backend.engine))
        if part == self.backends:
            return self
        return ModelPool(f"{engine}:{slug(self.served_name)}", self.served_name, part) if part else None

    def members(self) -> Iterator[Member]:
        slot_ids = itertools.count(1)
        taken: set[int] = set()
        for backend in self.backends:
            for index, address in enumerate(backend.addresses):
                name = f"{backend.name}.{index}"
                if address.slots is None:
                    yield Member(backend, address, name, ((name, _stable_id(name, taken)),))
                    continue
                prefix = f"{name}." if len(backend.addresses) > 1 else f"{backend.name}."
                servers = tuple((f"{prefix}{slot + 1}", next(slot_ids)) for slot in range(address.slots))
                if servers:
                    yield Member(backend, address, prefix, servers)


def pools_of(backends: Sequence[Backend]) -> list[ModelPool]:
    """In the order of their served names, so that the order of a stack file changes nothing."""
    names = Counter(backend.name for backend in backends)
    refuse_if_any(problem for backend in backends for problem in _problems(backend, names))
    ordered = sorted(backends, key=lambda backend: (backend.served_name, backend.name))
    return [
        pool_named(served_name, group)
        for served_name, group in itertools.groupby(ordered, lambda backend: backend.served_name)
    ]


def pool_named(name: str, backends: Iterable[Backend]) -> ModelPool:
    return ModelPool(f"model:{slug(name)}", name, tuple(backends))


def served_name_problems(deployment: str, served_name: str, key: str = "servedName") -> Iterator[Problem]:
    if not served_name.isprintable() or not 0 < len(served_name) <= LONGEST_SERVED_NAME:
        yield Problem(
            f"deployments.{deployment}.{key}",
            f"{served_name[:60]!r} is not 1 to {LONGEST_SERVED_NAME} printable characters.",
            f"Remove it, and the model is served as {deployment}." if key == "servedName" else "",
        )


def _problems(backend: Backend, names: Counter[str]) -> Iterator[Problem]:
    """Values that stand in haproxy.cfg as they are. A program of the user's may have made them."""
    path = f"deployments.{backend.name}"
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,127}", backend.name):
        yield Problem("deployments", f"{backend.name!r} is not a name.", "Use letters, digits and dashes.")
    if names[backend.name] > 1:
        yield Problem(path, "is behind the edge twice.", "Give each deployment a name of its own.")
    if not re.fullmatch(r"/[A-Za-z0-9/_.:-]*", backend.health_path):
        yield Problem(path, f"{backend.health_path!r} is not a plain path to check.", "Write it as /ready.")
    yield from served_name_problems(backend.name, backend.served_name)
    for host in [address.host for address in backend.addresses] + [backend.tls_name or "localhost"]:
        yield from host_problems(path, host)


def slug(served_name: str) -> str:
    plain = re.sub(r"[^A-Za-z0-9_.-]", "_", served_name)[:80]
    return (
        plain if plain == served_name else f"{plain}:{hashlib.sha256(served_name.encode()).hexdigest()[:8]}"
    )


def _stable_id(name: str, taken: set[int]) -> int:
    """A server's id places it on the hash ring, so it must not move when a neighbour is added."""
    position = zlib.crc32(name.encode())
    while (found := _FIXED_IDS[position % len(_FIXED_IDS)]) in taken:
        position += 1
    taken.add(found)
    return found
