"""The labels that each cloud, and each maker's labeller, gives a node with a card."""

_TYPE = "node.kubernetes.io/instance-type"


def _gke(accelerator, machine):
    return {"cloud.google.com/gke-accelerator": accelerator, _TYPE: machine}


def _karpenter(name, mib, machine, domain="karpenter.k8s.aws"):
    return {f"{domain}/instance-gpu-name": name, f"{domain}/instance-gpu-memory": str(mib), _TYPE: machine}


_H100_ON_GKE = _gke("nvidia-h100-80gb", "a3-highgpu-8g")
PAIRS = {
    "GKE": ("H100-80GB", _H100_ON_GKE, _gke("nvidia-l4", "g2-standard-96")),
    "GKE mega": (
        "H100-80GB",
        _gke("nvidia-h100-mega-80gb", "a3-megagpu-8g"),
        _gke("nvidia-h200-141gb", "a3-ultragpu-8g"),
    ),
    "GKE A100": (
        "A100-80GB",
        _gke("nvidia-a100-80gb", "a2-ultragpu-8g"),
        _gke("nvidia-tesla-a100", "a2-highgpu-8g"),
    ),
    "Karpenter": (
        "A100-80GB",
        _karpenter("a100", 81920, "p4de.24xlarge"),
        _karpenter("a100", 40960, "p4d.24xlarge"),
    ),
    "Karpenter slice": ("L4", _karpenter("l4", 22888, "g6.xlarge"), _karpenter("l4", 11444, "g6f.4xlarge")),
    "EKS Auto Mode": (
        "H200",
        _karpenter("h200", 144384, "p5e.48xlarge", "eks.amazonaws.com"),
        _karpenter("h100", 81920, "p5.48xlarge", "eks.amazonaws.com"),
    ),
    "EKS node group": ("L40S", {_TYPE: "g6e.12xlarge"}, {_TYPE: "g5.12xlarge"}),
    "AKS": ("H100-80GB", {_TYPE: "Standard_ND96isr_H100_v5"}, {_TYPE: "Standard_NC24ads_A100_v4"}),
    "NVIDIA": (
        "H100-80GB",
        {"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"},
        {"nvidia.com/gpu.product": "Tesla-T4"},
    ),
    "time slices": (
        "H100-80GB",
        _H100_ON_GKE,
        {**_H100_ON_GKE, "nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3-SHARED"},
    ),
    "AMD": (
        "MI300X",
        {"amd.com/gpu.product-name": "AMD_Instinct_MI300X_OAM"},
        {"amd.com/gpu.product-name": "AMD_Instinct_MI210"},
    ),
    "no label": ("A40", {_TYPE: "k3s"}, _gke("nvidia-l4", "g2-standard-96")),
}
"""By place: a target's `gpu`, a node that has it, and one that has another."""
