"""One deployment of a plan, as a stack's state keeps it for the quotas and the review."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel

from inferstack.policy.gpu_types import gpu_type
from inferstack.policy.usage import GpuClaim
from inferstack.policy.workload import PoolKind
from inferstack.tasks import Task
from inferstack.wording import HOURS_PER_MONTH


class Capacity(BaseModel):
    """An entry of the `capacity` output. It is read leniently, as another release may have written it."""

    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, frozen=True, defer_build=True)

    name: str
    identity: str
    served_name: str = ""
    task: Task = "generate"
    takes_traffic: bool = True
    target: str = ""
    kind: str = ""
    pool: tuple[PoolKind, str] | None = None
    """Its section and name in the quotas file."""
    model: str = ""
    model_kind: str = ""
    revision: str | None = None
    checkpoint_bytes: int | None = None
    engine: str = ""
    gpu: str | None = None
    gpu_hourly_cost: float | None = None
    tensor_parallel_size: int = 1
    pipeline_parallel_size: int = 1
    launcher: str = ""
    nodes: int = 1
    gpus_per_node: int = 0
    total_gpus: int = 0
    gpus_per_replica: int = 0
    replicas: int = 0
    max_replicas: int = 0
    surge_replicas: int = 0
    sleeps: bool = False
    max_model_len: int | None = None
    kv_cache_tokens: int | None = None
    way_in: tuple[str, ...] = ()
    """What its clients rely on. When one of these goes, they are cut off though the model serves."""
    access: dict[str, str] | None = None
    """Who can call it and how, by subject. None where an earlier release wrote the entry."""
    keys_in_the_clear: bool = False
    """Its clients send their keys from outside over plain HTTP."""
    gate_rotation: str = ""
    image: str | None = None
    flags: tuple[str, ...] = ()
    """The user's own, without any value that could be a credential."""
    protect: bool = False
    claim: str = ""
    storage_class: str = ""

    @property
    def weights(self) -> tuple[str, str | None]:
        return self.model, self.revision

    @property
    def where_cached(self) -> tuple[object, ...]:
        return self.target, self.pool, self.claim

    @property
    def serves(self) -> bool:
        return self.replicas > 0 and self.takes_traffic

    @property
    def min_replicas(self) -> int:
        return 0 if self.sleeps else self.replicas

    def monthly_cost(self, replicas: int) -> float | None:
        price = self.gpu_hourly_cost
        return None if price is None else replicas * self.gpus_per_replica * price * HOURS_PER_MONTH


def write_capacity(capacities: Iterable[Capacity]) -> dict[str, Any]:
    """Plain JSON, by deployment."""
    return {
        each.name: each.model_dump(
            mode="json", by_alias=True, exclude={"name"}, exclude_unset=True, exclude_none=True
        )
        for each in capacities
    }


def read_capacity(summary: Mapping[str, Any]) -> dict[str, Capacity]:
    """By identity, which a rename keeps."""
    found = {}
    for name, entry in summary.items():
        try:
            capacity = Capacity.model_validate({"identity": name, **entry, "name": name})
        except (TypeError, ValidationError):
            continue
        found[capacity.identity] = capacity
    return found


def announced_claims(summary: Mapping[str, Any]) -> Iterator[GpuClaim]:
    """What a plan's summary says that it will need."""
    for each in read_capacity(summary).values():
        yield GpuClaim(
            title=f"deployments.{each.name}",
            deployment=each.identity,
            replicas=each.max_replicas,
            surge=each.surge_replicas,
            gpus_per_replica=each.gpus_per_replica,
            gpu_types=(gpu_type(each.gpu),) if each.gpu else (),
            pool=each.pool,
        )
