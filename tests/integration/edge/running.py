"""The generated configuration under a real HAProxy, started and reloaded as the targets do it."""

import json
import os
import signal

import psutil
import requests

from inferstack.edge.config import edge_files
from inferstack.edge.secret_files import EdgeSecrets, secret_files, uses_tls
from inferstack.edge.values import HAPROXY_ENV, Site
from inferstack.spec.base import parse
from inferstack.spec.edge import Edge
from inferstack.toolchain.haproxy import ensure_haproxy
from inferstack.verify.completion import direct_session
from tests.testbed.ports import free_ports
from tests.testbed.waiting import eventually

LOOPBACK = Site("127.0.0.1", "127.0.0.1", ("localhost",))


def key_of(name):
    return f"sk-secret-of-{name}"


def write_files(folder, edge, backends, site=LOOPBACK, /, **secrets):
    hidden = EdgeSecrets({name: key_of(name) for name in edge.all_keys}, **secrets)
    files = edge_files(edge, backends, site) | secret_files(edge, backends, site, hidden)
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text)


class RunningHaproxy:
    """`settings` is the stack file's `edge` section."""

    def __init__(self, folder, backends, settings=None, *, secrets=None, name_server=None):
        self.folder, self.port = folder, free_ports(2)
        self._secrets, self._name_server = secrets or {}, name_server
        self._write(backends, settings)
        self.log_file = folder / "log"
        with self.log_file.open("w") as log:
            command = [ensure_haproxy(), "-W", "-db", "-f", "haproxy.cfg"]
            self.process = psutil.Popen(
                command, cwd=folder, env=os.environ | HAPROXY_ENV, stdout=log, stderr=log
            )
        eventually(lambda: self.process.poll() is not None or (self._loads() and self.private("/ready").ok))
        assert self.process.poll() is None, self.log_file.read_text()

    def _write(self, backends, settings):
        edge = parse(Edge, {"port": self.port, **(settings or {})})
        self.url = f"{'https' if uses_tls(edge, LOOPBACK) else 'http'}://127.0.0.1:{self.port}"
        write_files(self.folder, edge, backends, **self._secrets)
        if self._name_server:
            config = self.folder / "haproxy.cfg"
            ours = f"nameserver test 127.0.0.1:{self._name_server}"
            config.write_text(config.read_text().replace("parse-resolv-conf", ours))

    def _loads(self):
        return self.log_file.read_text().count("Loading success")

    def reload(self, backends, settings=None):
        before = self._loads()
        self._write(backends, settings)
        self.process.send_signal(signal.SIGUSR2)
        eventually(lambda: self._loads() > before, what="the reload")

    def stop(self):
        workers = self.process.children() if self.process.poll() is None else []
        for process in (self.process, *workers):
            try:
                process.kill()
            except psutil.NoSuchProcess:
                continue
        self.process.wait()

    def request(self, method, path, *, key="default", headers=None, session=None, **arguments):
        bearer = {"Authorization": f"Bearer {key_of(key)}"} if key else {}
        arguments.setdefault("timeout", 60)
        return (session or direct_session()).request(
            method, self.url + path, headers=bearer | (headers or {}), **arguments
        )

    def post(self, path, body, **arguments):
        sent = {"json": body} if isinstance(body, dict) else {"data": body}
        return self.request("POST", path, **sent, **arguments)

    def chat(self, model="chat", text="Hi", *, body=None, **arguments):
        whole = {"messages": [{"role": "user", "content": text}], "model": model, **(body or {})}
        return self.post("/v1/chat/completions", whole, **arguments)

    def private(self, path) -> requests.Response:
        return direct_session().get(f"http://127.0.0.1:{self.port + 1}{path}", timeout=30)

    def metric(self, name, **labels):
        lines = self.private("/metrics").text.splitlines()
        wanted = [f'{label}="{value}"' for label, value in labels.items()]
        found = [line for line in lines if line.startswith(f"{name}{{") and all(w in line for w in wanted)]
        return sum(float(line.rpartition(" ")[2]) for line in found)

    def await_replicas(self, count, model="chat", seconds=60):
        def active():
            return self.metric("haproxy_backend_active_servers", proxy=f"model:{model}") == count

        eventually(active, seconds, what=f"{count} active replicas")

    def access_log(self):
        return [json.loads(line) for line in self.log_file.read_text().splitlines() if line.startswith("{")]
