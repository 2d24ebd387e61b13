"""`KServeRuntime` alone in somebody else's program, on one node, with their provider and Outputs."""

from tests.testbed.project import Project

PROGRAM = """
import os
from pathlib import Path

import pulumi
import pulumi_kubernetes

from inferstack.kubernetes.cluster import Cluster
from inferstack.kubernetes.kserve.component import KServeRuntime
from inferstack.kubernetes.manifests.pods import Weights
from inferstack.checks.planning import plan_file

plan = plan_file(Path("Pulumi.test.yaml")).deployments["chat"]
provider = pulumi_kubernetes.Provider("theirs", kubeconfig=os.environ["THEIR_KUBECONFIG"])
cluster = Cluster(pulumi.Output.from_input(os.environ["THEIR_NAMESPACE"]), provider)
weights = Weights(pulumi.Output.from_input("theirs"), "/models/smol")
runtime = KServeRuntime("chat", cluster=cluster, plan=plan, weights=weights)
pulumi.export("services", runtime.service_names)
"""


def test_one_node_from_their_claim(cluster, namespace, tmp_path):
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    metadata = {"name": "theirs", "namespace": namespace}
    cluster.kubectl.apply(
        [{"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": claim}]
    )
    cluster.kubectl(
        "wait", "--for=jsonpath={.status.phase}=Bound", "pvc/theirs", "-n", namespace, "--timeout=120s"
    )
    folder = cluster.claim_folder(namespace, "theirs") / "smol"
    folder.mkdir()
    (folder / "config.json").write_text("{}")
    chat = {
        "model": "HuggingFaceTB/SmolLM2-135M-Instruct",
        "image": cluster.images.fake_vllm,
        "engineVersion": "0.32.0",
        "resources": {"cpus": 0.01, "memory": "64Mi"},
    }
    config = {"targets": {"pool": {"kind": "kserve", "gpu": "none"}}, "deployments": {"chat": chat}}
    theirs = {"THEIR_KUBECONFIG": str(cluster.kubeconfig), "THEIR_NAMESPACE": namespace}
    project = Project(tmp_path, config, providers=["kubernetes"], env=theirs, program=PROGRAM)
    project.up()
    assert project.outputs()["services"] == ["chat-0"]
    (pod,) = cluster.kubectl.get("pods", "-n", namespace)
    assert "inferstack: ready" in cluster.kubectl("logs", pod["metadata"]["name"], "-n", namespace)
    assert "nvidia.com/gpu" not in pod["spec"]["containers"][0]["resources"]["limits"]
