"""The GPU catalogue. Adding a card is one line of `GPUS`, and one of `SPEEDS`."""

import re
from dataclasses import dataclass, field, replace

from inferstack.errors import Problem, Refusal
from inferstack.spec.base import did_you_mean
from inferstack.spec.gpu_speeds import SPEEDS, VARIANTS, Speeds
from inferstack.spec.target import CustomGpu

GPU_PRODUCT = "nvidia.com/gpu.product"
_AMD = "amd.com/gpu"


@dataclass(frozen=True)
class Gpu:
    name: str
    memory_gib: float
    """The total that CUDA or ROCm reports."""
    compute_capability: float
    resource_name: str = "nvidia.com/gpu"
    products: tuple[str, ...] = ()
    """Values of the node label `GPU_PRODUCT`."""
    nominal_gb: tuple[int, ...] = ()
    """Sizes that it is sold as, which people add to its name."""
    shares_host_memory: bool = False
    """Whether the host's programs take their memory from the same total."""
    own_speeds: Speeds | None = field(default=None, compare=False)
    """Where they are not those of the catalogue's card of this name."""

    @property
    def speeds(self) -> Speeds:
        return self.own_speeds or SPEEDS[self.name]

    @property
    def nvidia(self) -> bool:
        return self.resource_name.startswith("nvidia.")

    @property
    def amd(self) -> bool:
        return self.resource_name.startswith("amd.com/")


def _nvidia(name: str, nominal_gb: int, memory_gib: float, capability: float, *products: str) -> Gpu:
    return Gpu(name, memory_gib, capability, products=products, nominal_gb=(nominal_gb,))


GPUS = (
    _nvidia("T4", 16, 14.56, 7.5, "Tesla-T4"),
    _nvidia("V100-16GB", 16, 15.77, 7.0, "Tesla-V100-SXM2-16GB", "Tesla-V100-PCIE-16GB"),
    _nvidia("V100-32GB", 32, 31.73, 7.0, "Tesla-V100-SXM2-32GB", "Tesla-V100-PCIE-32GB"),
    _nvidia("A10", 24, 21.98, 8.6, "NVIDIA-A10"),
    _nvidia("A10G", 24, 21.99, 8.6, "NVIDIA-A10G"),
    _nvidia("A30", 24, 23.50, 8.0, "NVIDIA-A30"),
    _nvidia("A40", 48, 44.34, 8.6, "NVIDIA-A40"),
    _nvidia("A100-40GB", 40, 39.38, 8.0, "NVIDIA-A100-SXM4-40GB", "NVIDIA-A100-PCIE-40GB"),
    _nvidia("A100-80GB", 80, 79.14, 8.0, "NVIDIA-A100-SXM4-80GB", "NVIDIA-A100-80GB-PCIe"),
    _nvidia("A800-40GB", 40, 39.38, 8.0, "NVIDIA-A800-SXM4-40GB", "NVIDIA-A800-40GB-PCIe"),
    _nvidia("A800-80GB", 80, 79.14, 8.0, "NVIDIA-A800-SXM4-80GB", "NVIDIA-A800-80GB-PCIe"),
    _nvidia("L4", 24, 22.03, 8.9, "NVIDIA-L4"),
    _nvidia("L40", 48, 44.32, 8.9, "NVIDIA-L40"),
    _nvidia("L40S", 48, 44.31, 8.9, "NVIDIA-L40S"),
    _nvidia("H100-80GB", 80, 79.19, 9.0, "NVIDIA-H100-80GB-HBM3", "NVIDIA-H100-PCIe"),
    _nvidia("H100-NVL", 94, 93.02, 9.0, "NVIDIA-H100-NVL"),
    _nvidia("H800", 80, 79.11, 9.0, "NVIDIA-H800"),
    _nvidia("H20", 96, 95.00, 9.0, "NVIDIA-H20"),
    _nvidia("H20-3e", 141, 139.72, 9.0, "NVIDIA-H20-3e"),
    _nvidia("H200", 141, 139.72, 9.0, "NVIDIA-H200", "NVIDIA-H200-NVL"),
    Gpu("GH200", 94.50, 9.0, products=("NVIDIA-GH200-480GB", "NVIDIA-GH200-120GB"), nominal_gb=(96,)),
    Gpu("GH200-144GB", 142.50, 9.0, products=("NVIDIA-GH200-144G-HBM3e",)),
    Gpu("B200", 178.35, 10.0, products=("NVIDIA-B200",), nominal_gb=(180, 192)),
    _nvidia("GB200", 186, 184.31, 10.0, "NVIDIA-GB200"),
    _nvidia("B300", 288, 267.69, 10.3, "NVIDIA-B300-SXM6-AC"),
    _nvidia("GB300", 288, 276.50, 10.3, "NVIDIA-GB300"),
    Gpu("GB300-WS", 249.70, 10.3),  # the DGX Station's, whose node label may be the rack's
    Gpu("GB10", 121.63, 12.1, products=("NVIDIA-GB10",), nominal_gb=(128,), shares_host_memory=True),
    _nvidia("RTX-3090", 24, 23.58, 8.6, "NVIDIA-GeForce-RTX-3090"),
    _nvidia("RTX-4090", 24, 23.64, 8.9, "NVIDIA-GeForce-RTX-4090"),
    _nvidia("RTX-5090", 32, 31.36, 12.0, "NVIDIA-GeForce-RTX-5090"),
    _nvidia("RTX-A6000", 48, 44.55, 8.6, "NVIDIA-RTX-A6000"),  # with ECC on
    _nvidia(
        "RTX-PRO-6000",
        96,
        94.97,
        12.0,
        *(
            f"NVIDIA-RTX-PRO-6000-Blackwell-{it}-Edition"
            for it in ("Server", "Workstation", "Max-Q-Workstation")
        ),
    ),
    Gpu("MI300X", 191.98, 9.4, _AMD, nominal_gb=(192,)),
    Gpu("MI325X", 255.98, 9.4, _AMD, nominal_gb=(256,)),
    Gpu("MI355X", 287.98, 9.5, _AMD, nominal_gb=(288,)),
)

# Words that do not tell one card's memory from another's.
_NOISE = re.compile(r"nvidia|tesla|geforce|rtx|amd|instinct|gpu|sxm\d?|pcie?|hbm\d?e?|oam|mega|blackwell")


def _key(name: str) -> str:
    text = re.sub(r"(?<=\d)\s*gi?b\b|(?<=\b\d\d)gi?\b", "", name[:100].lower().replace("_", " "))
    words = [word for word in re.split(r"\W+", text) if not _NOISE.fullmatch(word)]
    return re.sub(r"^(nvidia|tesla|rtx)+", "", "".join(words))


_BY_KEY = {
    _key(spelling): gpu
    for gpu in GPUS
    for spelling in (
        gpu.name,
        *gpu.products,
        *(f"{stem} {gb}GB" for gb in gpu.nominal_gb for stem in (gpu.name, gpu.name.rsplit("-", 1)[0])),
    )
    if not _key(spelling).isdigit() or len(_key(spelling)) > 3  # "RTX 24GB" names no card
}


def find_gpu(name: str) -> Gpu | None:
    """The card with this name in any usual spelling, node-label values included."""
    return _BY_KEY.get(_key(name))


def nearest_gpu(choice: CustomGpu) -> Gpu:
    """The catalogue's card of the same maker that is closest in generation, and then in memory."""
    return min(
        GPUS,
        key=lambda it: (
            it.amd != choice.resource_name.startswith("amd.com/"),
            abs(it.compute_capability - choice.compute_capability),
            abs(it.memory_gib - choice.memory_gib),
        ),
    )


def _custom_speeds(choice: CustomGpu) -> Speeds:
    like = nearest_gpu(choice).speeds
    scale = (choice.tflops or like.tflops_16) / like.tflops_16
    return like._replace(
        tflops_16=like.tflops_16 * scale,
        tflops_8=like.tflops_8 * scale,
        tflops_4=like.tflops_4 * scale,
        memory_gb_s=choice.memory_gb_per_second or like.memory_gb_s,
    )


def resolve_gpu(choice: str | CustomGpu, path: str = "gpu") -> Gpu | None:
    """The card that a target's `gpu` names, or None for `none`."""
    if isinstance(choice, CustomGpu):
        name = f"custom-{choice.memory_gib:g}GiB"
        shared = any(
            it.shares_host_memory and it.compute_capability == choice.compute_capability for it in GPUS
        )
        return Gpu(
            name,
            choice.memory_gib,
            choice.compute_capability,
            choice.resource_name,
            shares_host_memory=shared,
            own_speeds=_custom_speeds(choice),
        )
    if _key(choice) in ("none", "cpu"):
        return None
    if gpu := find_gpu(choice):
        word, speeds = VARIANTS.get(gpu.name, ("", None))
        return replace(gpu, own_speeds=speeds) if speeds and word in choice.lower() else gpu
    sizes = [gpu.name for gpu in GPUS if gpu.name.lower().startswith(f"{_key(choice)}-")]
    if sizes:
        raise Refusal(Problem(path, f"{choice!r} comes in several sizes.", f"Say {' or '.join(sizes)}."))
    hint = did_you_mean(choice[:100], [*(gpu.name for gpu in GPUS), "none"])
    raise Refusal(
        Problem(
            path,
            f"{choice[:60]!r} is not in the GPU catalogue.",
            f"{hint} For another card, write {{memoryGiB: ..., computeCapability: ...}}.",
        )
    )
