"""The example programs."""

import secrets
import shutil

import pytest

from inferstack.verify.completion import require_token
from tests.integration.cluster.lws_stack import LwsStack
from tests.testbed.cluster.hub import REVISION
from tests.testbed.needs import ROOT

pytestmark = pytest.mark.thorough


def test_the_components_serve_in_another_program(tmp_path, cluster, hub):
    """Its own provider, namespace, claim and Secret reach the components as Outputs."""
    namespace, hub.token = f"example-{secrets.token_hex(3)}", "hf_only_in_their_secret"
    program = (ROOT / "examples/kubernetes/__main__.py").read_text()
    stack = LwsStack(tmp_path, cluster, namespace, hub, cluster.images.fake_vllm, program=program)
    stack.config = {
        "namespace": namespace,
        "target": stack.target,
        "deployment": stack.chat,
        "edge": stack.edge,
    }
    stack.env["HF_HUB_OFFLINE"] = "1"  # the lock would ask the real Hub for the mirror's revision
    stack.set_secret("hubToken", hub.token)
    try:
        stack.pulumi(
            "up", "--yes", "--policy-pack", "policies"
        )  # with a preview, in which the Outputs are unknown

        (claim,) = stack.get("persistentvolumeclaims")
        assert claim["metadata"]["name"].startswith("models-")
        assert hub.downloads
        assert REVISION in (tmp_path / "inferstack.test.lock").read_text()
        address = stack.get("service", "edge")["spec"]["clusterIP"]
        with cluster.network():
            require_token(f"http://{address}:8080", "chat", key=stack.outputs()["apiKey"])
        assert stack.changes(policy=False) == []
    finally:
        cluster.kubectl("delete", "namespace", namespace, "--wait=false", "--ignore-not-found")


def test_one_plan_is_served_from_two_namespaces_through_two_providers(tmp_path, cluster, hub):
    example = ROOT / "examples/regions"
    with cluster.namespace("eu") as eu, cluster.namespace("us") as us:
        stack = LwsStack(
            tmp_path,
            cluster,
            eu,
            hub,
            cluster.images.fake_vllm,
            program=(example / "__main__.py").read_text(),
        )
        shutil.copy(example / "regions.py", tmp_path)
        del stack.target["namespace"]
        regions = {"eu": {"namespace": eu}, "us": {"namespace": us}}
        stack.config = {
            "target": stack.target,
            "deployment": stack.chat,
            "edge": stack.edge,
            "regions": regions,
        }

        def answers(region):
            service = cluster.kubectl.get(
                f"--namespace={regions[region]['namespace']}", "service", f"{region}-edge"
            )
            key = stack.outputs()[region]["apiKey"]
            with cluster.network():
                require_token(f"http://{service['spec']['clusterIP']}:8080", "chat", key=key)

        stack.pulumi("up", "--yes", "--policy-pack", "policies")
        answers("eu")
        answers("us")
        assert stack.changes(policy=False) == []

        del regions["eu"]
        before = cluster.kubectl.get(f"--namespace={us}", "leaderworkerset", "chat")["metadata"]["uid"]
        stack.up()
        answers("us")
        assert (
            cluster.kubectl.get(f"--namespace={us}", "leaderworkerset", "chat")["metadata"]["uid"] == before
        )
        assert not stack.get("leaderworkersets")
