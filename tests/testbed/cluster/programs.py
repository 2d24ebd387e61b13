"""The programs that a cluster is made of, pinned and cached."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from inferstack.toolchain.cache import build_once
from inferstack.toolchain.conda import conda_environment
from inferstack.toolchain.golang import go, go_build

KUBERNETES_VERSION = "1.34.3"
LWS_VERSION = "0.10.0"
KSERVE_VERSION = "0.15.2"
CNI_PLUGINS = Path("/usr/lib/cni")

_DEBIAN = {
    "etcd": "etcd-server",
    "containerd": "containerd",
    "runc": "runc",
    str(CNI_PLUGINS / "bridge"): "containernetworking-plugins",
    "iptables": "iptables",
    "conntrack": "conntrack",
    "debootstrap": "debootstrap",
    "busybox": "busybox-static",
    "ip": "iproute2",
    "haproxy": "haproxy",
}
_CONTROLLERS = {
    "lws": ("sigs.k8s.io/lws", {"manager": "cmd"}, LWS_VERSION),
    "kserve": ("github.com/kserve/kserve", {"manager": "cmd/manager"}, KSERVE_VERSION),
    "kueue": ("sigs.k8s.io/kueue", {"manager": "cmd/kueue"}, "0.19.2"),
    "keda": ("github.com/kedacore/keda/v2", {"manager": "cmd/operator", "adapter": "cmd/adapter"}, "2.20.2"),
}


def obstacle():
    """Why this machine cannot run a cluster, if it cannot."""
    if not hasattr(os, "geteuid") or os.geteuid() != 0:
        return "the test cluster needs root on Linux"
    if missing := [package for program, package in _DEBIAN.items() if not shutil.which(program)]:
        return f"the test cluster needs the Debian packages {' '.join(missing)}"
    return None


def kubernetes_programs():
    parts = [f"kubernetes-{part}={KUBERNETES_VERSION}" for part in ("server", "node", "client")]
    return conda_environment(f"kubernetes-{KUBERNETES_VERSION}", [*parts, "coredns=1.8.4"]) / "bin"


def controller(name):
    """A folder with the controller as `manager` and its upstream manifests as `config`."""
    module, packages, version = _CONTROLLERS[name]
    wrapper = Path(__file__).parent / "go" / name

    def build(folder):
        for program, package in packages.items():
            go_build(wrapper, f"{module}/{package}", folder / program)
        found = subprocess.run(
            [go(), "list", "-m", "-json", module], cwd=wrapper, check=True, capture_output=True
        )
        source = Path(json.loads(found.stdout)["Dir"]) / "config"
        for manifest in source.rglob("*.yaml"):
            copy = folder / "config" / manifest.relative_to(source)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(manifest, copy)

    return build_once(f"{name}-controller-{version}", build)


def module_folder(module):
    """The source of a Go module at a version, for its manifests."""
    found = subprocess.run(
        [go(), "mod", "download", "-json", module], cwd="/", check=True, capture_output=True
    )
    return Path(json.loads(found.stdout)["Dir"])
