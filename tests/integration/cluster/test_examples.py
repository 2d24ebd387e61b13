"""examples/kubernetes, whose own provider, namespace, claim and Secret reach the components as Outputs."""

import secrets

import pytest

from inferstack.verify.completion import require_token
from tests.integration.cluster.lws_stack import LwsStack
from tests.testbed.cluster.hub import REVISION
from tests.testbed.needs import ROOT

pytestmark = pytest.mark.thorough


def test_the_components_serve_in_another_program(tmp_path, cluster, hub):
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
