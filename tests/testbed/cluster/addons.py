"""Kueue, KEDA, Prometheus and Traefik, as processes in a cluster's network, for one test's length."""

import contextlib
import json
import os
import subprocess
import threading

from inferstack.toolchain.conda import conda_environment
from tests.testbed.cluster.controllers import webhooks
from tests.testbed.cluster.daemons import write
from tests.testbed.cluster.layout import NODE_ADDRESS
from tests.testbed.cluster.programs import controller, module_folder
from tests.testbed.monitored import prometheus_program
from tests.testbed.ports import is_listening
from tests.testbed.waiting import eventually

PROMETHEUS = "http://127.0.0.1:9090"
_KUEUE_PORT, _KEDA_PORT = 9445, 9446


@contextlib.contextmanager
def _running(cluster, name, command, port, **environment):
    log = cluster.layout.logs / f"{name}.log"
    env = {
        "PATH": os.environ["PATH"],
        "KUBECONFIG": str(cluster.layout.inner_kubeconfig),
        "HOME": str(cluster.layout.run),
        **environment,
    }
    with cluster.network(), log.open("w") as output:
        process = subprocess.Popen(command, env=env, stdout=output, stderr=output)
    try:
        with cluster.network():
            eventually(lambda: process.poll() is not None or is_listening(port), 180, name)
        assert process.poll() is None, log.read_text()[-3000:]
        yield
    finally:
        process.kill()
        process.wait()


@contextlib.contextmanager
def _applied(cluster, objects):
    cluster.kubectl.apply(objects)
    try:
        yield
    finally:
        listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        cluster.kubectl("delete", "--filename=-", "--wait=false", "--ignore-not-found", stdin=listed)


@contextlib.contextmanager
def kueue(cluster, namespace):
    """Its webhooks see `namespace` alone."""
    folder, layout = controller("kueue"), cluster.layout
    components = folder / "config/components"
    cluster.kubectl.install_crds(*components.glob("crd/bases/*.yaml"))
    hooks = webhooks(layout, components / "webhook/manifests.yaml", _KUEUE_PORT)
    for each in hooks:
        each["metadata"]["name"] = f"kueue-{each['metadata']['name']}"
        wanted = {"pods", "leaderworkersets", "workloads"}
        each["webhooks"] = [it for it in each["webhooks"] if wanted & set(it["rules"][0]["resources"])]
        for hook in each["webhooks"]:
            hook["namespaceSelector"] = {"matchLabels": {"kubernetes.io/metadata.name": namespace}}
    config = {
        "apiVersion": "config.kueue.x-k8s.io/v1beta2",
        "kind": "Configuration",
        "internalCertManagement": {"enable": False},
        "leaderElection": {"leaderElect": False},
        "webhook": {"host": "127.0.0.1", "port": _KUEUE_PORT, "certDir": str(layout.certificates)},
        "metrics": {"bindAddress": "0"},
        "health": {"healthProbeBindAddress": "127.0.0.1:8083"},
        "featureGates": {"VisibilityOnDemand": False},
        "integrations": {"frameworks": ["leaderworkerset.x-k8s.io/leaderworkerset"]},
    }
    # It insists on a certificate under /etc, so it gets an /etc of its own.
    own_etc = (
        'mount -t tmpfs tmpfs /etc && mkdir -p /etc/kueue/metrics && ln -s "$0" /etc/kueue/metrics/certs'
    )
    command = ["unshare", "--mount", "sh", "-c", f'{own_etc} && exec "$@"', layout.certificates]
    command += [folder / "manager", f"--config={write(layout.run / 'kueue.json', config)}"]
    with _running(cluster, "kueue", command, _KUEUE_PORT), _applied(cluster, hooks):
        yield


@contextlib.contextmanager
def keda(cluster):
    """The operator, and the adapter through which the cluster's own autoscaler gets its figures."""
    folder, layout = controller("keda"), cluster.layout
    cluster.kubectl.install_crds(*folder.glob("config/crd/bases/*.yaml"))
    pki = layout.certificates
    operator = [folder / "manager", f"--cert-dir={pki}", "--metrics-bind-address=0"]
    operator += [
        "--health-probe-bind-address=127.0.0.1:8084",
        "--metrics-service-bind-address=127.0.0.1:9666",
    ]
    adapter = [folder / "adapter", f"--cert-dir={pki}", f"--secure-port={_KEDA_PORT}", "--port=8085"]
    adapter += [f"--tls-cert-file={pki}/tls.crt", f"--tls-private-key-file={pki}/tls.key"]
    adapter += [
        f"--{it}-kubeconfig={layout.inner_kubeconfig}" for it in ("lister", "authentication", "authorization")
    ]
    adapter += ["--metrics-service-address=127.0.0.1:9666", "--authentication-skip-lookup"]
    adapter += ["--authorization-always-allow-paths=/*"]
    named = {"name": "keda", "namespace": "default"}
    api = {
        "group": "external.metrics.k8s.io",
        "version": "v1beta1",
        "service": named,
        "insecureSkipTLSVerify": True,
    }
    rbac = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": "keda"}}
    objects = [
        # This API server has no certificate with which to tell the adapter who asks.
        rbac
        | {
            "kind": "ClusterRole",
            "rules": [{"apiGroups": [api["group"]], "resources": ["*"], "verbs": ["*"]}],
        },
        rbac
        | {
            "kind": "ClusterRoleBinding",
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "keda"},
            "subjects": [{"kind": "User", "name": "system:anonymous"}],
        },
        {"apiVersion": "v1", "kind": "Service", "metadata": named, "spec": {"ports": [{"port": 443}]}},
        {
            "apiVersion": "v1",
            "kind": "Endpoints",
            "metadata": named,
            "subsets": [{"addresses": [{"ip": NODE_ADDRESS}], "ports": [{"port": _KEDA_PORT}]}],
        },
        {
            "apiVersion": "apiregistration.k8s.io/v1",
            "kind": "APIService",
            "metadata": {"name": "v1beta1.external.metrics.k8s.io"},
            "spec": {**api, "groupPriorityMinimum": 100, "versionPriority": 100},
        },
    ]
    env = {"WATCH_NAMESPACE": "", "POD_NAMESPACE": "default", "KEDA_CLUSTER_OBJECT_NAMESPACE": "default"}
    with (
        _running(cluster, "keda", operator, 9666, **env),
        _running(cluster, "keda-adapter", adapter, _KEDA_PORT, **env),
        _applied(cluster, objects),
    ):
        yield


@contextlib.contextmanager
def prometheus(cluster, namespace, folder):
    """Debian's build cannot find pods, so it is told of the ports that our PodMonitors name."""
    done, file = threading.Event(), write(folder / "pods.json", [])

    def discover():
        while not done.wait(2):
            pods = (it for it in cluster.kubectl.get("pods", "-n", namespace) if it["status"].get("podIP"))
            found = [
                {
                    "targets": [f"{pod['status']['podIP']}:{port['containerPort']}"],
                    "labels": {"namespace": namespace, "pod": pod["metadata"]["name"]},
                }
                for pod in pods
                for port in pod["spec"]["containers"][0].get("ports", ())
                if port["name"] in ("http", "metrics")
            ]
            write(folder / "new", found).replace(file)

    job = {"job_name": "pods", "file_sd_configs": [{"files": [str(file)]}]}
    config = write(folder / "config.json", {"global": {"scrape_interval": "3s"}, "scrape_configs": [job]})
    flags = [
        f"--config.file={config}",
        f"--storage.tsdb.path={folder}/data",
        "--web.listen-address=127.0.0.1:9090",
    ]
    threading.Thread(target=discover, daemon=True).start()
    try:
        with _running(cluster, "prometheus", [prometheus_program("prometheus"), *flags], 9090):
            yield
    finally:
        done.set()


@contextlib.contextmanager
def traefik(cluster):
    """For Ingresses of the class `traefik` and Gateways of that class, on ports 80 and 443 of the node."""
    program = conda_environment("traefik-3.7.1", ["traefik=3.7.1"]) / "bin" / "traefik"
    definitions = module_folder("sigs.k8s.io/gateway-api@v1.5.1") / "config/crd/standard"
    cluster.kubectl.install_crds(*(it for it in definitions.glob("*.yaml") if "vap" not in it.name))
    flags = [
        "--entrypoints.web.address=:80",
        "--entrypoints.websecure.address=:443",
        "--entrypoints.websecure.http.tls=true",
        f"--providers.kubernetesingress.ingressendpoint.ip={NODE_ADDRESS}",
        f"--providers.kubernetesgateway.statusaddress.ip={NODE_ADDRESS}",
        "--global.checknewversion=false",
        "--log.level=INFO",
    ]
    named = {"metadata": {"name": "traefik"}}
    classes = [
        {
            "apiVersion": "networking.k8s.io/v1",
            "kind": "IngressClass",
            **named,
            "spec": {"controller": "traefik.io/ingress-controller"},
        },
        {
            "apiVersion": "gateway.networking.k8s.io/v1",
            "kind": "GatewayClass",
            **named,
            "spec": {"controllerName": "traefik.io/gateway-controller"},
        },
    ]
    with _applied(cluster, classes), _running(cluster, "traefik", [program, *flags], 443):
        yield
