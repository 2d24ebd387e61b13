"""The URL that `up` prints, through Traefik as Ingress and as Gateway. The tests are steps."""

import datetime
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from inferstack import pki
from inferstack.verify.completion import direct_session
from tests.integration.cluster.lws_stack import lws_stack
from tests.testbed.cluster.addons import traefik
from tests.testbed.cluster.hub import Hub
from tests.testbed.cluster.layout import NODE_ADDRESS
from tests.testbed.waiting import eventually

pytestmark = pytest.mark.thorough

EXPIRES = datetime.datetime.now(datetime.UTC) + datetime.timedelta(days=1)
AUTHORITY = pki.issue(["a company"], EXPIRES)
INGRESS = {
    "expose": "Ingress",
    "host": "localhost",
    "ingressClassName": "traefik",
    "tlsSecretName": "localhost",
}
GATEWAY = {"expose": "HTTPRoute", "host": "llm.test", "gateway": {"name": "public"}}


@pytest.fixture(scope="module")
def stack(cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ways-in")
    with (
        Hub(cluster) as hub,
        lws_stack(folder, cluster, hub, cluster.images.fake_vllm) as made,
        traefik(cluster),
    ):
        made.chat["pipelineParallelSize"] = 1
        made.inside = made.edge["kubernetes"] | {"replicas": 1}
        made.move_inside()
        for name in ("localhost", "llm.test"):
            pair = pki.issue([name], EXPIRES, AUTHORITY)
            secret = {
                "apiVersion": "v1",
                "kind": "Secret",
                "metadata": {"name": name},
                "type": "kubernetes.io/tls",
            }
            files = {"tls.crt": pair.certificate, "tls.key": pair.private_key}
            cluster.kubectl.apply([{**secret, "stringData": files}], "-n", made.namespace)
        tls = {"certificateRefs": [{"name": "llm.test"}]}
        listener = {"name": "https", "port": 443, "protocol": "HTTPS", "hostname": "llm.test", "tls": tls}
        spec = {"gatewayClassName": "traefik", "listeners": [listener]}
        gateway = {
            "apiVersion": "gateway.networking.k8s.io/v1",
            "kind": "Gateway",
            "metadata": {"name": "public"},
        }
        cluster.kubectl.apply([{**gateway, "spec": spec}], "-n", made.namespace)
        yield made


def up(stack, way_in, *, fails=False):
    stack.edge["kubernetes"] = stack.inside | way_in
    with stack.cluster.network():
        return stack.failed_up(timeout=300) if fails else stack.up().text


def tokens_from_outside(stack):
    """Our other checks come through a forwarded port, and so from loopback."""
    log = stack.kubectl("logs", "deployment/pool-edge")
    rows = [json.loads(line) for line in log.splitlines() if line.startswith("{")]
    return sum(row["status"] == 200 and row["client"] != "127.0.0.1" for row in rows)


def ask(stack, authority):
    (file := stack.directory / "ca.crt").write_text(authority)
    with stack.cluster.network():
        outputs = stack.outputs()
        headers, url = {"x-api-key": outputs["apiKey"]}, f"{outputs['endpointUrl']}/v1/completions"
        return direct_session().post(url, json={"model": "chat"}, headers=headers, verify=file, timeout=30)


def test_a_token_comes_through_an_ingress(stack):
    assert "warning: https" not in up(stack, INGRESS)
    assert tokens_from_outside(stack) == 1 and ask(stack, AUTHORITY.certificate).ok


@pytest.mark.parametrize(
    ("broken", "words"),
    [
        ({"ingressClassName": "nginx"}, "no IngressClass nginx"),
        ({"host": "other.test", "readyTimeoutSeconds": 10}, "Clients will reject the certificate"),
        (
            {
                "annotations": {"traefik.ingress.kubernetes.io/router.entrypoints": "web"},
                "readyTimeoutSeconds": 10,
            },
            "HTTP 404, and that is not the edge's answer",
        ),
    ],
)
def test_up_is_red_when_the_ingress_is_broken(stack, broken, words):
    assert words in up(stack, INGRESS | broken, fails=True)


def test_a_token_comes_through_a_gateway_whose_name_is_not_in_dns_yet(stack):
    before = tokens_from_outside(stack)
    assert f"answers at {NODE_ADDRESS}, but its name does not lead there" in up(stack, GATEWAY)
    assert tokens_from_outside(stack) > before
    with stack.cluster.network():
        assert stack.outputs()["endpointAddress"] == NODE_ADDRESS


def test_up_is_red_when_the_gateway_refuses_the_route(stack):
    assert "refuses the HTTPRoute" in up(stack, GATEWAY | {"host": "other.test"}, fails=True)


def test_a_load_balancers_address_is_in_the_certificate(stack):
    """The test plays the cloud, and gives the Service's own address."""
    with ThreadPoolExecutor() as pool:
        going = pool.submit(up, stack, {"expose": "LoadBalancer"})
        eventually(lambda: stack.get("service", "pool-edge")["spec"]["type"] == "LoadBalancer", 120)
        address = stack.get("service", "pool-edge")["spec"]["clusterIP"]
        status = json.dumps({"status": {"loadBalancer": {"ingress": [{"ip": address}]}}})
        stack.kubectl("patch", "service", "pool-edge", "--subresource=status", "--patch", status)
        assert "not tried" not in going.result()
    with stack.cluster.network():
        authority = stack.outputs()["caCertificate"]
    assert ask(stack, authority).ok
    assert "was not tried, as it is private" in up(stack, {"expose": "LoadBalancer", "private": True})
