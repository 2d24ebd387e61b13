"""Kubeconfigs that kubectl takes, against a server on loopback."""

import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from inferstack.errors import Failure
from inferstack.kubernetes.api import ClusterApi


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append(dict(self.headers.items()))
        self.send_response(401 if self.headers["Authorization"] == "Bearer 1" else 200)
        self.end_headers()
        self.wfile.write(b"{}")

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    for name in ("no_proxy", "NO_PROXY", "http_proxy", "HTTP_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.seen, running.place = [], f"127.0.0.1:{running.server_port}"
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        yield running
        running.shutdown()


def api(cluster, script=None):
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": ["-c", script]}
    config = {
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "clusters": [{"name": "a", "cluster": cluster}],
        "users": [{"name": "a", "user": {"exec": plugin} if script else {"token": "t"}}],
    }
    return ClusterApi("a", kubeconfig=json.dumps(config))


def test_a_token_that_ran_out_unannounced_is_renewed(server, tmp_path):
    answer = (
        '{"apiVersion":"client.authentication.k8s.io/v1","kind":"ExecCredential","status":{"token":"%s"}}'
    )
    script = f"echo >> '{tmp_path}/n'; printf '{answer}' $(wc -l < '{tmp_path}/n')"
    assert api({"server": f"http://{server.place}"}, script).request("GET", "/version") == {}
    assert [it["authorization"] for it in server.seen] == ["Bearer 1", "Bearer 2"]


def test_a_plugin_that_fails_is_quoted(server):
    with pytest.raises(Failure, match=r"login command, sh, failed.*session has expired"):
        api({"server": f"http://{server.place}"}, "echo session has expired >&2; exit 1")
    assert not server.seen


def test_a_proxy_gets_its_password_and_socks_is_refused_in_words(server):
    cluster = {"server": "http://127.0.0.1:1", "proxy-url": f"http://me:p%40ss@{server.place}"}
    api(cluster).request("GET", "/version")
    assert server.seen[0]["proxy-authorization"] == "Basic bWU6cEBzcw=="
    with pytest.raises(Failure, match="SOCKS proxy"):
        api(cluster | {"proxy-url": f"socks5://{server.place}"})


def test_certificates_are_verified_but_not_by_the_strict_rules():
    context = api({"server": "https://127.0.0.1:1"})._client.rest_client.pool_manager.connection_pool_kw[
        "ssl_context"
    ]
    assert context.verify_mode == ssl.CERT_REQUIRED and not context.verify_flags & ssl.VERIFY_X509_STRICT
