"""The node labels that name a card, on each cloud and from each maker."""

from collections.abc import Mapping
from functools import cache

from inferstack.spec.gpus import GPU_PRODUCT, Gpu

Labels = dict[str, tuple[str, ...]]

_AMD = ("amd.com/gpu.product-name", "beta.amd.com/gpu.product-name")
_GKE = "cloud.google.com/gke-accelerator"
_AWS = ("karpenter.k8s.aws", "eks.amazonaws.com")
INSTANCE_TYPE = "node.kubernetes.io/instance-type"
CARD_LABELS = (GPU_PRODUCT, *_AMD, _GKE, *(f"{it}/instance-gpu-name" for it in _AWS), INSTANCE_TYPE)
"""The most exact first. The first that a node has decides."""
_CHOOSE_A_CARD = {*CARD_LABELS, "cloud.google.com/compute-class", "karpenter.azure.com/sku-gpu-name"}


def _aws(family: str, *sizes: int) -> tuple[str, ...]:
    return tuple(f"{family}.{size if size > 1 else ''}xlarge" for size in sizes)


def _azure(*sizes: str) -> tuple[str, ...]:
    return tuple(f"Standard_{size}" for size in sizes)


_G = (1, 2, 4, 8, 12, 16, 24, 48)
# GKE's names, Karpenter's name, and the machines that have it.
_CLOUDS: dict[str, tuple[tuple[str, ...], str, tuple[str, ...]]] = {
    "T4": (
        ("nvidia-tesla-t4",),
        "t4",
        (*_aws("g4dn", *_G[:6]), "g4dn.metal", *_azure(*(f"NC{n}as_T4_v3" for n in (4, 8, 16, 64)))),
    ),
    "V100-16GB": (
        ("nvidia-tesla-v100",),
        "v100",
        (*_aws("p3", 2, 8, 16), *_azure("NC6s_v3", "NC12s_v3", "NC24s_v3")),
    ),
    "V100-32GB": ((), "v100", (*_aws("p3dn", 24), *_azure("ND40rs_v2"))),
    "A10": ((), "", _azure("NV36ads_A10_v5", "NV36adms_A10_v5", "NV72ads_A10_v5")),
    "A10G": ((), "a10g", _aws("g5", *_G)),
    "L4": (("nvidia-l4",), "l4", (*_aws("g6", *_G), *_aws("gr6", 4, 8))),
    "L40S": ((), "l40s", _aws("g6e", *_G)),
    "A100-40GB": (("nvidia-tesla-a100",), "a100", (*_aws("p4d", 24), *_azure("ND96asr_v4"))),
    "A100-80GB": (
        ("nvidia-a100-80gb",),
        "a100",
        (*_aws("p4de", 24), *_azure("ND96amsr_A100_v4", *(f"NC{n}ads_A100_v4" for n in (24, 48, 96)))),
    ),
    "H100-80GB": (
        ("nvidia-h100-80gb", "nvidia-h100-mega-80gb"),
        "h100",
        (*_aws("p5", 4, 48), *_azure("ND96isr_H100_v5", "ND96is_H100_v5")),
    ),
    "H100-NVL": ((), "", _azure("NC40ads_H100_v5", "NC80adis_H100_v5")),
    "H200": (
        ("nvidia-h200-141gb",),
        "h200",
        (*_aws("p5e", 48), *_aws("p5en", 48), *_azure("ND96isr_H200_v5")),
    ),
    "B200": (("nvidia-b200",), "b200", _aws("p6-b200", 48)),
    "B300": ((), "b300", _aws("p6-b300", 48)),
    "GB200": (("nvidia-gb200",), "", (*_aws("p6e-gb200", 36), *_azure("ND128isr_NDR_GB200_v6"))),
    "GB300": (("nvidia-gb300",), "", ()),
    "RTX-PRO-6000": (("nvidia-rtx-pro-6000",), "", _aws("g7e", 2, 4, 8, 12, 24, 48)),
    "MI300X": ((), "", _azure("ND96isr_MI300X_v5", "ND96is_MI300X_v5")),
}
_SLICES = (
    "g6f.large",
    *_aws("g6f", 1, 2, 4),
    "gr6f.4xlarge",
    *_azure(*(f"NV{n}ads_A10_v5" for n in (6, 12, 18))),
)
_OTHER_MEMORY_MIB = {
    "V100-16GB": ("32768",),
    "V100-32GB": ("16384",),
    "A100-40GB": ("81920",),
    "A100-80GB": ("40960",),
    "L4": ("2861", "5722", "11444"),
}
"""Of what Karpenter calls by the same name."""


def chooses_card(node_selector: Mapping[str, str]) -> bool:
    """Then it is all that places a pod. GKE Autopilot allows no other label of ours."""
    return bool(_CHOOSE_A_CARD & node_selector.keys())


@cache
def card_labels(gpu: Gpu) -> tuple[Labels, Labels]:
    """The values that mean this card, and those that mean another. Both are empty for a card that we lack."""
    if gpu.amd and gpu.nominal_gb:
        makers = dict.fromkeys(_AMD, tuple(f"AMD_Instinct_{gpu.name}{form}" for form in ("", "_OAM", "_VF")))
    elif gpu.products:
        makers = {GPU_PRODUCT: tuple(sorted(gpu.products))}
    else:
        return {}, {}
    on_gke, on_aws, machines = _CLOUDS.get(gpu.name, ((), "", ()))
    named = {f"{it}/instance-gpu-name": (on_aws,) if on_aws else () for it in _AWS}
    sizes = _OTHER_MEMORY_MIB.get(gpu.name)
    rest = [it for name, it in _CLOUDS.items() if name != gpu.name]
    other_names = tuple(sorted({name for _, name, _ in rest} - {"", on_aws}))
    others = {
        _GKE: tuple(name for names, _, _ in rest for name in names),
        **dict.fromkeys(named, other_names),
        **{f"{it}/instance-gpu-memory": sizes for it in _AWS if sizes},
        INSTANCE_TYPE: (*(machine for _, _, every in rest for machine in every), *_SLICES),
    }
    return {**makers, _GKE: on_gke, **named, INSTANCE_TYPE: machines}, others
