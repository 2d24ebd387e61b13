"""The names that clients may ask for. A served name, an alias and an adapter are each one row."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from inferstack.edge.pools import ModelPool, pool_named, pools_of, served_name_problems, slug
from inferstack.edge.routes import ROUTES
from inferstack.edge.values import Backend
from inferstack.errors import Problem, refuse_if_any
from inferstack.spec.edge import ApiKey
from inferstack.tasks import Task


@dataclass(frozen=True)
class ServedModel:
    name: str
    engine_name: str
    """The name that the engine knows."""
    pool: ModelPool

    @cached_property
    def id(self) -> str:
        """Its name as it can stand in HAProxy's syntax."""
        return slug(self.name)

    @property
    def task(self) -> Task:
        return self.pool.backends[0].task

    @cached_property
    def routes(self) -> dict[str, ModelPool]:
        """Each route that it takes, and where that goes."""
        taken = (path for path, route in ROUTES.items() if any(map(route.reaches, self.pool.backends)))
        parts = {engine: self.pool.part(engine) for engine in (None, "vllm", "ollama")}
        return {path: part for path in taken if (part := parts[ROUTES[path].engine])}

    def allowed(self, key: ApiKey) -> bool:
        return key.may_use(self.name) or key.may_use(self.engine_name)


def served_models(backends: Sequence[Backend]) -> list[ServedModel]:
    """In the order of their names."""
    pools, models = pools_of(backends), []
    refuse_if_any(name_problems(backends))
    for pool in pools:
        aliases = {alias for backend in pool.backends for alias in backend.aliases}
        models += [ServedModel(name, pool.served_name, pool) for name in {pool.served_name, *aliases}]
        for name in {adapter for backend in pool.backends for adapter in backend.adapters}:
            having = tuple(backend for backend in pool.backends if name in backend.adapters)
            models.append(
                ServedModel(name, name, pool if having == pool.backends else pool_named(name, having))
            )
    return sorted(models, key=lambda model: model.name)


def every_pool(models: Sequence[ServedModel]) -> list[ModelPool]:
    """Each `backend` section that a request can reach."""
    return list({pool.name: pool for model in models for pool in model.routes.values()}.values())


def json_text(name: str) -> str:
    """As it stands between JSON's quotes, with no space for a map file to trim."""
    return json.dumps(name)[1:-1].replace(" ", r"\u0020")


def name_problems(deployments: Sequence[Backend]) -> Iterator[Problem]:
    """A name means one thing, though several deployments of one served name may each give it."""
    meanings = {each.served_name: ("servedName", each) for each in reversed(deployments)}
    for each in deployments:
        first = meanings[each.served_name][1]
        if first.task != each.task:
            message = f"is {each.task}, but {first.name} serves {each.served_name!r} for {first.task}."
            yield Problem(f"deployments.{each.name}.task", message, "Give it a servedName of its own.")
        for key, name in [*(("aliases", n) for n in each.aliases), *(("adapters", n) for n in each.adapters)]:
            yield from served_name_problems(each.name, name, key)
            meant, other = meanings.setdefault(name, (key, each))
            if (meant, other.served_name) != (key, each.served_name):
                message = f"{name[:60]!r} is also in deployments.{other.name}.{meant}."
                yield Problem(f"deployments.{each.name}.{key}", message, "Choose another name.")
