"""Components that get their provider as any Pulumi resource does, while KUBECONFIG points at nothing."""

import os

from tests.integration.cluster.lws_stack import LwsStack, lws_stack

PROGRAM = """
import pulumi, pulumi_kubernetes as k8s
from inferstack import *

config = pulumi.Config()
provider = k8s.Provider("there", kubeconfig=config.require_secret("kubeconfig"))
given = pulumi.ResourceOptions(provider=provider)
parent = pulumi.ComponentResource("my:app:Region", "eu", None, pulumi.ResourceOptions(providers=[provider]))
inherited = pulumi.ResourceOptions(parent=parent)

target = parse(LwsTarget, config.require_object("target"))
plan = plan_deployment("chat", parse(Deployment, config.require_object("deployment")), target)
cluster = Cluster(target.namespace)
security = SecurityProfile("pods", cluster=cluster, settings=target.security, opts=given)
shared = {"cluster": cluster, "security": security}
cache = ModelCache("models", **shared, plans=[plan], settings=target.cache, opts=given)
chat = LeaderWorkerGroup("chat", **shared, plan=plan, cache=cache, opts=inherited)
edge, host = parse(Edge, config.require_object("edge")), KubernetesEdgeHost("pool-edge", cluster, security)
edge = HaproxyEdge("edge", edge=edge, servings=[chat.serving()], host=host, opts=inherited)
pulumi.export("endpointUrl", edge.url)
pulumi.export("apiKey", edge.api_key)
"""


def cut_off(stack):
    stack.chat["pipelineParallelSize"] = 1
    stack.config = {"target": stack.target, "deployment": stack.chat, "edge": stack.edge}
    stack.env["KUBECONFIG"] = os.devnull
    stack.set_secret("kubeconfig", stack.cluster.kubeconfig.read_text())
    return stack


def test_everything_goes_to_its_cluster_and_a_second_program_is_refused(tmp_path, cluster, hub):
    image = cluster.images.fake_vllm
    with lws_stack(tmp_path / "first", cluster, hub, image, program=PROGRAM) as stack:
        cut_off(stack).pulumi("up", "--yes")
        assert stack.ask() and stack.get("persistentvolumeclaim", "models")
        assert "client-key-data" not in stack.exported_state() + stack.preview("--json", policy=False).text

        other = cut_off(LwsStack(tmp_path / "second", cluster, stack.namespace, hub, image, program=PROGRAM))
        assert str(stack.directory) in other.failed_up()
        other.destroy()
        assert stack.ask()
        stack.destroy()
        assert not stack.get("configmaps", "--selector=inferstack.io/ledger")
