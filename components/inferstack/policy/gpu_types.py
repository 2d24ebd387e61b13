"""One name for each type of GPU, however a quota, a label or a node spells it."""

from typing import Annotated

from pydantic import AfterValidator

from inferstack.spec.base import did_you_mean
from inferstack.spec.gpus import GPUS, find_gpu
from inferstack.spec.scalars import Text

OTHER = "other"
"""Every type that is not in the catalogue."""


def gpu_type(spelling: str) -> str:
    gpu = find_gpu(spelling)
    return gpu.name if gpu else OTHER


def _known(spelling: str) -> str:
    if not find_gpu(spelling) and spelling.lower() != OTHER:
        sizes = [gpu.name for gpu in GPUS if gpu.name.lower().startswith(f"{spelling.lower()}-")]
        hint = f"Say {' or '.join(sizes)}." if sizes else did_you_mean(spelling[:100], (g.name for g in GPUS))
        raise ValueError(
            f"is not one GPU of the catalogue.\n{hint} `{OTHER}` stands for all that are outside it."
        )
    return gpu_type(spelling)


def one_spelling_each(by_type: object) -> object:
    first: dict[str, str] = {}
    for spelling in map(str, by_type if isinstance(by_type, dict) else ()):
        if (gpu := find_gpu(spelling)) and (other := first.setdefault(gpu.name, spelling)) != spelling:
            raise ValueError(f"{other} and {spelling} are both {gpu.name}.\nKeep one of them.")
    return by_type


GpuType = Annotated[Text, AfterValidator(_known)]
