"""`python -m tools.vllm_tables` rewrites the tables in components/inferstack/plan/vllm/tables."""

import itertools
import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from inferstack import versions
from inferstack.plan.vllm.tables import VllmRelease
from inferstack.spec.scalars import version_key
from inferstack.toolchain.cache import build_once, short_digest
from tools.vllm_tables import Fact, flags, recipes, registries
from tools.vllm_tables.sources import Source, published

_TABLES = Path(__file__).parents[2] / "components" / "inferstack" / "plan" / "vllm" / "tables"
_OLDEST = (0, 10)
_READERS = (
    flags.flag_facts,
    registries.architecture_facts,
    registries.parser_facts,
    registries.backend_facts,
    registries.variable_facts,
    registries.model_type_facts,
)


def facts_of(version: str) -> set[Fact]:
    """With every path that leads to one. They are kept until a reader changes."""

    def read(folder: Path) -> None:
        source = Source("vllm", version)
        (folder / "facts.json").write_text(json.dumps([fact for each in _READERS for fact in each(source)]))

    readers = short_digest(*(Path(str(module.__file__)).read_text() for module in (flags, registries)))
    facts = json.loads((build_once(f"vllm-facts-{version}-{readers}", read) / "facts.json").read_text())
    return {tuple(fact[:length]) for fact in facts for length in range(2, len(fact) + 1)}


def spans(by_release: Mapping[str, set[Fact]], fact: Fact) -> str:
    """The first and last version of each run of releases that has it."""
    runs = itertools.groupby(by_release, key=lambda version: fact in by_release[version])
    return " ".join(f"{run[0]}-{run[-1]}" for run in (list(run) for has, run in runs if has))


def write(name: str, rows: Iterable[tuple[str, object]]) -> None:
    """A row to a line, so that a new release reads well as a diff."""
    lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in rows)
    (_TABLES / f"{name}.json").write_text(f"{{\n{lines}\n}}\n")


def main() -> None:
    releases = [version for version in published("vllm") if version_key(version) >= _OLDEST]
    by_release = {version: facts_of(version) for version in releases}
    sections: dict[str, dict[str, dict[str, str]]] = {}
    for fact in sorted(set().union(*by_release.values())):
        section, name, *more = fact
        sections.setdefault(section, {}).setdefault(name, {})[" ".join(more)] = spans(by_release, fact)
    for section, rows in sections.items():
        # "" is a name's own span, and an entry that lasts as long does not repeat it.
        write(
            section,
            ((k, {e: "" if e and s == it[""] else s for e, s in it.items()}) for k, it in rows.items()),
        )
    transformers = list(published("transformers"))[-1]
    known_types = registries.transformers_model_types(Source("transformers", transformers))
    write("sources", {"vllm": releases, "transformers": transformers, "itsModelTypes": known_types}.items())
    # These read the tables above.
    default = Source("vllm", versions.VLLM)
    write("recipes", recipes.flags_by_model(default).items())
    write("onlyInRecipes", [(versions.VLLM, recipes.names_beyond(default, VllmRelease(versions.VLLM)))])


if __name__ == "__main__":
    main()
