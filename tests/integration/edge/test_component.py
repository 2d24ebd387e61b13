"""`HaproxyEdge` alone in somebody else's program, through the real Pulumi CLI, and its watcher's TLS."""

import contextlib
import datetime
import json

import pytest
import requests

from inferstack.edge.given import read_certificate
from inferstack.edge.watch import EdgeWatch
from inferstack.errors import Failure
from inferstack.pki import issue
from inferstack.verify.completion import direct_session
from tests.integration.edge.replica import deployment
from tests.integration.edge.running import key_of
from tests.testbed.ports import free_ports, is_listening
from tests.testbed.project import Project

PROGRAM = """
import pulumi

from inferstack.edge.component import HaproxyEdge
from inferstack.edge.values import Address, Backend
from inferstack.hosts.edge import HostEdge
from inferstack.hosts.pool import HostPool
from inferstack.edge.hosting import Serving
from inferstack.spec.edge import Edge
from inferstack.spec.hosts import HostsTarget

config = pulumi.Config("inferstack")
settings = Edge.model_validate(config.require_object("edge"))
target = HostsTarget.model_validate({"kind": "hosts", "hosts": "localhost", "gpu": "none"})
pool = HostPool("local", target=target, plans=[], edge_host=target.hosts[0], edge=settings)
theirs = Backend("theirs", "chat", "vllm", (Address("127.0.0.1", config.require_int("replicaPort")),))
edge = HaproxyEdge(
    "edge",
    edge=settings,
    servings=[Serving(ready=pool.checked, backend=theirs)],
    host=HostEdge(pool),
    api_keys=config.get_secret("apiKeys"),
    tls_certificate=config.get_secret("tlsCertificate"),
    tls_private_key=config.get_secret("tlsPrivateKey"),
)
for name in ("url", "api_key", "api_keys", "ca_certificate"):
    pulumi.export(name, getattr(edge, name))
"""


def certified(name):
    expires = datetime.datetime.now(datetime.UTC) + datetime.timedelta(days=10)
    authority = issue(["Their CA"], expires)
    return authority, issue([name], expires, authority)


def test_generated_secrets_give_way_to_the_users_own_under_an_open_stream(bench, tmp_path):
    replica, port, trusted = bench.replica("a"), free_ports(2), tmp_path / "ca.pem"
    edge = {"port": port, "tls": {"enabled": True}, "keys": {"ours": {}, "theirs": {}}}
    project = Project(tmp_path / "project", {"edge": edge, "replicaPort": replica.port}, program=PROGRAM)

    def call(key, **body):
        headers = {"Authorization": f"Bearer {key}", "Connection": "close"}
        url, body = f"https://127.0.0.1:{port}/v1/completions", {"model": "chat", **body}
        return direct_session().post(
            url, json=body, headers=headers, verify=trusted, stream=True, timeout=600
        )

    try:
        project.up(policy=False)
        assert replica.seen, "the watcher asked for no token"
        first = project.outputs()
        assert first["url"] == f"https://127.0.0.1:{port}"
        trusted.write_text(first["ca_certificate"])
        assert call(first["api_key"]).ok
        stream = call(first["api_keys"]["theirs"], stream=True, hold=True)

        authority, leaf = certified("127.0.0.1")
        project.set_secret("apiKeys", json.dumps({"theirs": "sk-brought-along\n"}))
        project.set_secret("tlsCertificate", leaf.certificate.replace("\n", "\r\n"))
        project.set_secret("tlsPrivateKey", authority.private_key)
        refused = project.failed_up(policy=False)
        assert "inferstack:tlsPrivateKey: is not the key of inferstack:tlsCertificate" in refused
        assert call(first["api_key"]).ok

        project.set_secret("tlsPrivateKey", leaf.private_key)
        assert "is good only until" in project.up(policy=False).text
        with pytest.raises(requests.exceptions.SSLError):
            call(first["api_key"])
        trusted.write_text(authority.certificate)
        keys = first["api_key"], first["api_keys"]["ours"], "sk-brought-along", first["api_keys"]["theirs"]
        assert [call(key).status_code for key in keys] == [200, 200, 200, 401]
        replica.release()
        assert b"done" in stream.content
        state = project.exported_state()
        assert not [secret for secret in (*keys, leaf.private_key.splitlines()[1]) if secret in state]
    finally:
        replica.kill()
        project.destroy()
    assert not is_listening(port)


@contextlib.contextmanager
def reach(settings):
    yield "127.0.0.1", settings["port"]


def test_the_watcher_accepts_only_the_certificate_that_was_deployed(bench):
    (authority, leaf), (other_authority, other_leaf) = certified("llm.test"), certified("llm.test")
    secrets = {"tls_certificate": leaf.certificate, "tls_private_key": leaf.private_key}
    edge = bench.edge([deployment("chat", bench.replica("a"))], {"tls": {"enabled": True}}, secrets=secrets)

    def probe(model="chat", **trust):
        access = {"access": f"{__name__}:reach", "accessSettings": {"port": edge.port}, "tls": True}
        callers = {"callers": [[model, "default"]], "keys": {"default": key_of("default")}}
        EdgeWatch({**access, **callers, "trust": trust}).probe()

    def fingerprint(pair):
        return read_certificate(pair.certificate, pair.private_key).fingerprint

    probe(authority=authority.certificate, name="llm.test")
    probe(fingerprint=fingerprint(leaf))
    probe()
    for wrong in (
        {"authority": other_authority.certificate, "name": "llm.test"},
        {"authority": authority.certificate, "name": "other.test"},
        {"fingerprint": fingerprint(other_leaf)},
    ):
        with pytest.raises(Failure, match="TLS to chat failed"):
            probe(**wrong)
    with pytest.raises(Failure, match="HTTP 404"):
        probe("absent")
