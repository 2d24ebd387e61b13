"""Which of a pod's extended resources are accelerators. One that is not known either way may be one."""

import re
from dataclasses import dataclass
from typing import Literal

DeviceKind = Literal["gpu", "part", "other", "unknown"]
"""`part` is memory or cores of a card, in a unit that is not a number of cards."""

# The first match decides.
_KINDS: tuple[tuple[DeviceKind, str], ...] = (
    ("part", r"[^/]+/\w*(gpu|npu|dcu|mlu|ascend)[\w.-]*(mem(ory)?|cores?|percentage|ratio)"),
    ("part", r"[^/]+/vcuda-\w+|nvidia\.com/priority|gpu\.intel\.com/(millicores|memory\.max|tiles)"),
    ("other", r".*(rdma|sriov|roce|infiniband|mlnx|mellanox|hostdev|macvtap|ethernet).*"),
    ("other", r".*[/._-](ib|nic|net|networks?|efa|eni|hca|vf|cx\d|cxi|fuse|kvm|tun|vhost)([\d/._-].*)?"),
    ("gpu", r"[^/]+/(\w+[._-])*[pv]?gpus?([._-].+)?|[^/]+/(mig-.+|gaudi|tpu|npu|dcu|mlu|neuron\w*)"),
    ("gpu", r"gpu\.intel\.com/(i915|xe)|huawei\.com/ascend.*|amd\.com/[cdqst]px(_nps\d)?"),
    ("gpu", r"nvidia\.com/((nvidia|grid|tesla|rtx)[_-].+|[a-z]{1,3}\d+.*)"),
    ("other", r"(vpc\.amazonaws\.com|openshift\.io|(sgx|qat|dsa|iaa)\.intel\.com|[\w.]*kubevirt\.io)/.*"),
    ("other", r"(?!deviceclass\.)([\w.-]+\.)?kubernetes\.io/.*|[^/]*"),
)
_PATTERNS = [(kind, re.compile(pattern, re.IGNORECASE)) for kind, pattern in _KINDS]


@dataclass(frozen=True)
class Devices:
    """What quotas.yaml lists outranks what a name suggests."""

    gpus: tuple[str, ...] = ()
    not_gpus: tuple[str, ...] = ()

    def kind(self, name: str) -> DeviceKind:
        if name in self.gpus or name in self.not_gpus:
            return "gpu" if name in self.gpus else "other"
        return next((kind for kind, pattern in _PATTERNS if pattern.fullmatch(name)), "unknown")
