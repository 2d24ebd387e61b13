"""Each card's published speeds. Arithmetic is dense, and accumulates in float32."""

from typing import NamedTuple


class Speeds(NamedTuple):
    tflops_16: float
    tflops_8: float
    """FP8. 0 where the card has none, as for FP4."""
    tflops_4: float
    memory_gb_s: float
    link_gb_s: float
    """To the other GPUs of a node, one way."""
    pcie: bool = False
    """Whether that link is PCIe, and not NVLink or Infinity Fabric."""
    sustained: float = 0.8
    """The share of its arithmetic that one large matrix product reaches. Power limits most cards.
    It is measured for the H100, the MI300X and the RTX 4090 and 5090, and elsewhere an allowance."""


def _pcie(generation: int, *speeds: float, sustained: float = 0.8) -> Speeds:
    tflops_16, tflops_8, tflops_4, memory = speeds
    return Speeds(tflops_16, tflops_8, tflops_4, memory, 2 ** (generation + 1), True, sustained)


_V100 = Speeds(125, 0, 0, 900, 150)
_AMD = 0.51

SPEEDS = {
    "T4": _pcie(3, 65, 0, 0, 320, sustained=0.5),
    "V100-16GB": _V100,
    "V100-32GB": _V100,
    "A10": _pcie(4, 125, 0, 0, 600, sustained=0.65),
    "A10G": _pcie(4, 70, 0, 0, 600, sustained=1),
    "A30": _pcie(4, 165, 0, 0, 933),
    "A40": _pcie(4, 150, 0, 0, 696),
    "A100-40GB": Speeds(312, 0, 0, 1555, 300, sustained=0.87),
    "A100-80GB": Speeds(312, 0, 0, 2039, 300, sustained=0.87),
    "A800-40GB": Speeds(312, 0, 0, 1555, 200, sustained=0.87),
    "A800-80GB": Speeds(312, 0, 0, 2039, 200, sustained=0.87),
    "L4": _pcie(4, 121, 242, 0, 300, sustained=0.55),
    "L40": _pcie(4, 181, 362, 0, 864),
    "L40S": _pcie(4, 362, 733, 0, 864, sustained=0.65),
    "H100-80GB": Speeds(989, 1978, 0, 3350, 450),
    # Its NVLink bridge joins only pairs, and is optional.
    "H100-NVL": _pcie(5, 835, 1671, 0, 3900, sustained=0.65),
    "H800": Speeds(989, 1978, 0, 3350, 200),
    "H20": Speeds(148, 296, 0, 4000, 450, sustained=1),
    "H20-3e": Speeds(148, 296, 0, 4800, 450, sustained=1),
    "H200": Speeds(989, 1978, 0, 4800, 450),
    "GH200": Speeds(989, 1978, 0, 4000, 450),
    "GH200-144GB": Speeds(989, 1978, 0, 4900, 450),
    "B200": Speeds(2250, 4500, 9000, 7700, 900),
    "GB200": Speeds(2500, 5000, 10000, 8000, 900),
    "B300": Speeds(2250, 4500, 14000, 7750, 900),
    "GB300": Speeds(2500, 5000, 15000, 8000, 900),
    "GB300-WS": _pcie(5, 2500, 5000, 15000, 7100),
    "GB10": _pcie(4, 125, 250, 500, 273),
    "RTX-3090": _pcie(4, 71, 0, 0, 936, sustained=1),
    "RTX-4090": _pcie(4, 165, 330, 0, 1008, sustained=1),
    "RTX-5090": _pcie(5, 209.5, 419, 1676, 1792, sustained=1),
    "RTX-A6000": _pcie(4, 155, 0, 0, 768),
    "RTX-PRO-6000": _pcie(5, 468, 936, 1871, 1792),
    "MI300X": Speeds(1307, 2610, 0, 5300, 448, sustained=_AMD),
    "MI325X": Speeds(1307, 2610, 0, 6000, 448, sustained=_AMD),
    "MI355X": Speeds(2517, 5033, 10066, 8000, 538, sustained=_AMD),
}

# A slower make of the same card, and the word in its name that tells it.
VARIANTS = {
    "V100-16GB": ("pci", _pcie(3, 112, 0, 0, 900)),
    "V100-32GB": ("pci", _pcie(3, 112, 0, 0, 900)),
    "A100-40GB": ("pci", _pcie(4, 312, 0, 0, 1555)),
    "A100-80GB": ("pci", _pcie(4, 312, 0, 0, 1935)),
    "A800-40GB": ("pci", _pcie(4, 312, 0, 0, 1555)),
    "A800-80GB": ("pci", _pcie(4, 312, 0, 0, 1935)),
    "H100-80GB": ("pci", _pcie(5, 756, 1513, 0, 2000, sustained=0.65)),
    "H200": ("nvl", _pcie(5, 835, 1671, 0, 4800)),
    "RTX-PRO-6000": ("server", _pcie(5, 468, 936, 1871, 1597)),
}
