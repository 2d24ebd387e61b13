"""Matches the lists of modules in a quantization config: whole names, parents, fragments, globs and `re:`."""

import fnmatch
import re
from collections.abc import Hashable, Iterable
from functools import cache
from typing import NamedTuple

from inferstack.plan.models.facts import Unsizable

_MOST_PATTERNS = 1000
_ROOTS = ("model", "language_model.model", "model.language_model", "backbone")
_IN_A_LAYER = re.compile(r"(.*?)\blayers\.(\d{1,9})(.*)")
_IN_A_TOWER = re.compile("vision|visual|audio|tower|encoder")


class Place(NamedTuple):
    """A layer. A draft layer has two numbers: it follows the model's, or is counted again under `mtp`."""

    number: int
    draft_number: int | None = None


class Selection:
    def __init__(self, names: Iterable[str]) -> None:
        # Most names are of one layer. Filed under it, they are never tried on the others.
        self._by_layer: dict[tuple[bool, int], set[str]] = {}
        self._fragments: set[str] = set()
        patterns = set()
        for name in names:
            if name.startswith("re:"):
                patterns.add(name[3:])
            elif found := _IN_A_LAYER.fullmatch(name):
                if not _IN_A_TOWER.search(found[1]):
                    self._by_layer.setdefault(("mtp" in found[1], int(found[2])), set()).add(found[3])
            elif "*" in name:
                patterns.add(_glob(name))
            else:
                self._fragments.add(name.strip("."))
        if len(patterns) > _MOST_PATTERNS:
            raise Unsizable(f"its quantization lists over {_MOST_PATTERNS:,} patterns of modules")
        self._patterns = [re.compile(pattern) for pattern in sorted(patterns)]
        self._by_number = any(re.search(r"layers.*\d", pattern) for pattern in patterns)

    def likeness(self, place: Place) -> Hashable:
        """Layers for which this is equal have the same modules selected."""
        return place if self._by_number else (self._endings(place), place.draft_number)

    def has_head(self) -> bool:
        return self._has_any(["lm_head", "language_model.lm_head"])

    def has(self, place: Place, modules: tuple[str, ...]) -> bool:
        if _ends_any(self._endings(place), modules):
            return True
        layers = [f"{root}.layers.{place.number}" for root in _ROOTS]
        layers += [] if place.draft_number is None else [f"mtp.layers.{place.draft_number}"]
        return self._has_any([f"{layer}.{module}" for layer in layers for module in modules])

    def _endings(self, place: Place) -> frozenset[str]:
        return frozenset().union(
            self._by_layer.get((False, place.number), ()),
            () if place.draft_number is None else self._by_layer.get((True, place.draft_number), ()),
        )

    def _has_any(self, names: list[str]) -> bool:
        dotted = "".join(f".{name}.\n" for name in names)
        return any(f".{fragment}." in dotted for fragment in self._fragments) or any(
            pattern.match(name) for pattern in self._patterns for name in names
        )


def _glob(name: str) -> str:
    """It selects what is inside a module too."""
    return f"{fnmatch.translate(name)}|{fnmatch.translate(name + '.*')}"


@cache
def _ends_any(endings: frozenset[str], modules: tuple[str, ...]) -> bool:
    """`endings` are what follows a layer's number in the names that are listed."""
    plain = tuple(f"{ending.rstrip('.')}." for ending in endings)
    globs = [re.compile(_glob(ending)) for ending in endings if "*" in ending]
    return any(f".{it}.".startswith(plain) or any(glob.match(f".{it}") for glob in globs) for it in modules)
