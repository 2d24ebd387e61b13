"""A monitored stack's rendered objects, and a real Prometheus that scrapes as its PodMonitors say."""

import json
import subprocess
from contextlib import contextmanager

import yaml

from inferstack.checks.planning import plan_stack
from inferstack.cli.render import stack_objects
from inferstack.spec.base import parse
from inferstack.spec.stack import Stack
from inferstack.toolchain.programs import find_program
from inferstack.verify.completion import direct_session
from tests.testbed.needs import ROOT, require
from tests.testbed.ports import free_ports


def prometheus_program(name):
    found = find_program(name)
    require(found, f"{name} is not installed; Debian has it in the package prometheus")
    return found


def monitored_objects(monitoring=True, kind="lws", **deployment):
    """All that `inferstack render` prints for stack `prod`, with a deployment `chat` of two replicas."""
    target = {"kind": kind, "gpu": "H100-80GB", "gpusPerNode": 8, "monitoring": monitoring}
    chat = {"model": "meta-llama/Llama-3.1-405B-Instruct", "replicas": 2, "startupTimeoutSeconds": 600}
    stack = parse(Stack, {"targets": {"pool": target}, "deployments": {"chat": chat | deployment}})
    return stack_objects(plan_stack(stack, ROOT, "prod"), ROOT)


def of_kind(objects, kind):
    return [item for item in objects if item["kind"] == kind]


def dashboard_of(objects):
    (holder,) = (item for item in objects if "grafana_dashboard" in item["metadata"].get("labels", {}))
    return json.loads(*holder["data"].values())


def scraped_pods(monitor, objects):
    """The labels of each pod template that `monitor` selects, with the port that it scrapes there."""
    wanted, port = (
        monitor["spec"]["selector"]["matchLabels"],
        monitor["spec"]["podMetricsEndpoints"][0]["port"],
    )
    for labels, containers in _pod_templates(objects):
        if wanted.items() <= labels.items():
            ports = [entry for container in containers for entry in container.get("ports", ())]
            yield labels, next(entry["containerPort"] for entry in ports if entry["name"] == port)


def _pod_templates(value):
    if isinstance(value, dict):
        holder = value if "containers" in value else value.get("spec")
        labels = value.get("labels") or value.get("metadata", {}).get("labels")
        if "kind" not in value and labels and isinstance(holder, dict) and "containers" in holder:
            yield labels, holder["containers"]
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from _pod_templates(item)


@contextmanager
def prometheus(folder, objects, addresses):
    """Yields a function that runs a query. `addresses` has a real process for each monitored port's name."""
    jobs = []
    for monitor in of_kind(objects, "PodMonitor"):
        (endpoint,), ((labels, _),) = monitor["spec"]["podMetricsEndpoints"], scraped_pods(monitor, objects)
        found = {
            f"__meta_kubernetes_pod_label_{k.translate(str.maketrans('./-', '___'))}": v
            for k, v in labels.items()
        }
        found |= {"namespace": monitor["metadata"]["namespace"], "pod": "a-pod"}  # the operator adds these
        jobs.append(
            {
                "job_name": monitor["metadata"]["name"],
                "static_configs": [{"targets": [addresses[endpoint["port"]]], "labels": found}],
                "relabel_configs": [
                    {"source_labels": rule["sourceLabels"], "target_label": rule["targetLabel"]}
                    for rule in endpoint["relabelings"]
                ],
            }
        )
    folder.mkdir()
    (folder / "prometheus.yml").write_text(
        yaml.safe_dump({"global": {"scrape_interval": "1s"}, "scrape_configs": jobs})
    )
    address = f"127.0.0.1:{free_ports()}"
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]

    def query(expression):
        reply = direct_session().get(
            f"http://{address}/api/v1/query", params={"query": expression}, timeout=60
        )
        assert reply.ok, reply.text
        return [sample["value"][1] for sample in reply.json()["data"]["result"]]

    with (folder / "log").open("w") as log:
        server = subprocess.Popen(
            [prometheus_program("prometheus"), *flags], cwd=folder, stdout=log, stderr=log
        )
    try:
        yield query
    finally:
        server.kill()
        server.wait()
