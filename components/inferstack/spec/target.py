"""What every target says: its pool of GPUs."""

from typing import Annotated

from pydantic import AfterValidator, Discriminator, Field, Tag

from inferstack.spec.base import Spec
from inferstack.spec.scalars import Amount, Count, Positive, Text


def _capability(value: float) -> float:
    if not 3 <= value < 20:
        raise ValueError("is not a compute capability.\nWrite it with a point, as 9.0 for sm_90.")
    return value


def _card_memory(value: float) -> float:
    if value > 2048:
        raise ValueError(f"is more GiB than any GPU has.\nIf that is MiB, write {value / 1024:.2f}.")
    return value


class CustomGpu(Spec):
    """A GPU that is not in the catalogue."""

    memory_gib: Annotated[Amount, AfterValidator(_card_memory)]
    """Memory as CUDA reports it, which is less than the nominal size."""
    compute_capability: Annotated[Amount, AfterValidator(_capability)]
    """For example 9.0."""
    resource_name: str = "nvidia.com/gpu"
    """The Kubernetes resource that stands for one such GPU."""
    tflops: Annotated[Amount, Field(ge=0.1, le=1e5)] | None = None
    """Its dense 16-bit arithmetic, for `traffic`. Without it: that of the nearest card in the catalogue."""
    memory_gb_per_second: Annotated[Amount, Field(ge=10, le=1e6)] | None = None
    """Its memory's bandwidth, in the same way."""


GpuChoice = Annotated[
    Annotated[Text, Tag("name")] | Annotated[CustomGpu, Tag("CustomGpu")],
    Discriminator(lambda value: "CustomGpu" if isinstance(value, dict | CustomGpu) else "name"),
]


class TargetBase(Spec):
    """A place to run models."""

    kind: str
    """lws, kserve, runai or hosts."""
    gpu: GpuChoice
    """A catalogue name, `{memoryGiB, computeCapability}`, or `none`."""
    gpus_per_node: Annotated[Count, Field(le=128)] | None = None
    """GPUs in each node. Without it: 1, or 0 with `gpu: none`."""
    nodes: Positive | None = None
    """Nodes in the pool. Without it the pool counts as large enough, with no room to surge."""
    gpu_hourly_cost: Amount | None = None
    """The price of one GPU for an hour. Without it no cost is shown."""

    @property
    def pool_nodes(self) -> int | None:
        return self.nodes
