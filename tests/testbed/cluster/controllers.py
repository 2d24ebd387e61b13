"""The LeaderWorkerSet and KServe controllers, as plain processes with their webhooks registered by URL."""

import base64
import shutil

import yaml

from tests.testbed.cluster.daemons import write
from tests.testbed.cluster.programs import controller

_LWS_PORT, _KSERVE_PORT = 9443, 9444
_WEBHOOKS = "config/webhook/manifests.yaml"
_KSERVE_NAMESPACE = "kserve"


def install_crds(kubectl):
    lws, kserve = controller("lws") / "config", controller("kserve") / "config"
    kubectl.install_crds(*lws.glob("crd/bases/*.yaml"), *kserve.glob("crd/full/serving.*.yaml"))


def lws(layout, kubectl):
    """Registers its webhooks; returns its command, environment and webhook port."""
    folder = controller("lws")
    configurations = webhooks(layout, folder / _WEBHOOKS, _LWS_PORT)
    for configuration in configurations:  # as upstream's kustomization does
        kind = "mutating" if configuration["kind"].startswith("Mutating") else "validating"
        (patch,) = yaml.safe_load((folder / f"config/webhook/{kind}-patch.yaml").read_text())
        configuration["webhooks"][1]["objectSelector"] = patch["value"]["objectSelector"]
    kubectl.apply(configurations)
    config = {
        "apiVersion": "config.lws.x-k8s.io/v1alpha1",
        "kind": "Configuration",
        "internalCertManagement": {"enable": False},
        "leaderElection": {"leaderElect": False},
        "webhook": {"host": "127.0.0.1", "port": _LWS_PORT, "certDir": str(layout.certificates)},
        "metrics": {"bindAddress": "0"},
        "health": {"healthProbeBindAddress": "127.0.0.1:8081"},
    }
    return [folder / "manager", f"--config={write(layout.run / 'lws.json', config)}"], {}, _LWS_PORT


def kserve(layout, kubectl):
    """Registers its webhooks and settings; returns its command, environment and webhook port."""
    folder = controller("kserve")
    settings = yaml.safe_load((folder / "config/configmap/inferenceservice.yaml").read_text())
    settings["metadata"]["namespace"] = _KSERVE_NAMESPACE
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": _KSERVE_NAMESPACE}}
    kubectl.apply([namespace, settings, *webhooks(layout, folder / _WEBHOOKS, _KSERVE_PORT)])
    temporary = layout.run / "kserve"
    shutil.copytree(layout.certificates, temporary / "k8s-webhook-server" / "serving-certs")
    command = [
        folder / "manager",
        f"--webhook-port={_KSERVE_PORT}",
        "--metrics-addr=0",
        "--health-probe-addr=127.0.0.1:8082",
    ]
    return command, {"TMPDIR": str(temporary), "POD_NAMESPACE": _KSERVE_NAMESPACE}, _KSERVE_PORT


def webhooks(layout, file, port):
    authority = base64.b64encode((layout.certificates / "ca.crt").read_bytes()).decode()
    configurations = list(filter(None, yaml.safe_load_all(file.read_text())))
    for configuration in configurations:
        configuration["metadata"] = {"name": configuration["metadata"]["name"]}
        for webhook in configuration["webhooks"]:
            path = webhook["clientConfig"]["service"]["path"]
            webhook["clientConfig"] = {"url": f"https://127.0.0.1:{port}{path}", "caBundle": authority}
            webhook["timeoutSeconds"] = 30
    return configurations
