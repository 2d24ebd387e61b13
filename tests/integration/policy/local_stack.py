"""A stack on this machine, and the means to see what an update really does to it."""

import contextlib
import json
import threading
from http.server import ThreadingHTTPServer

import psutil
import requests

from tests.testbed.cluster import hub
from tests.testbed.local import SMOL_CONFIG, complete, fake_environment, processes_under
from tests.testbed.ports import own_ports


class LoopbackHub(hub.Hub):
    """It answers nothing while `open` is clear, which holds an update where it is."""

    def __init__(self):
        self.token, self.downloads, self._digests, self._others = None, [], {}, {}
        self.files = {
            "config.json": json.dumps(SMOL_CONFIG).encode(),
            "generation_config.json": b"{}",
            "model.safetensors": bytes(1024),
        }
        self.asked, self.open = threading.Event(), threading.Event()
        ThreadingHTTPServer.__init__(self, ("127.0.0.1", 0), hub._Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def files_at(self, revision, model=None):
        self.asked.set()
        self.open.wait()
        return super().files_at(revision)


def config(folder, hub_url):
    """The engine is the stand-in. The agent, the supervisor, the downloads and HAProxy are real."""
    names = ("chat", "draft")
    ports, edge = own_ports("test", names)
    (folder / "config.json").write_text(json.dumps(SMOL_CONFIG))
    target = {
        "kind": "hosts",
        "gpu": "none",
        "hosts": ["localhost"],
        **ports,
        "python": {"environment": fake_environment(folder / "engine")},
        "modelDirectory": str(folder / "models"),
        "hubEndpoint": hub_url,
    }
    common = {"modelConfig": str(folder / "config.json"), "revision": hub.REVISION, "maxModelLen": 1024}
    deployments = {name: {"model": "example/first", **common} for name in names}
    return {"targets": {"here": target}, "deployments": deployments, "edge": edge}


def engines(folder, served_name):
    """The ids of the engine processes that serve a name."""
    program = str(folder / "engine" / "bin" / "vllm")
    lines = {}
    for process in processes_under(folder):
        with contextlib.suppress(psutil.Error):
            lines[process.pid] = process.cmdline()
    return {pid for pid, line in lines.items() if line[1:2] == [program] and served_name in line}


@contextlib.contextmanager
def calling(outputs, *served_names):
    """Yields the set of names for which a request through the edge failed meanwhile."""
    failed, done = set(), threading.Event()

    def answers(name):
        with contextlib.suppress(requests.RequestException):
            return complete(outputs, name).ok
        return False

    def call(name):
        last = False
        while not last:
            last = done.wait(0.1)
            if not answers(name):
                failed.add(name)

    callers = [threading.Thread(target=call, args=(name,)) for name in served_names]
    for caller in callers:
        caller.start()
    try:
        yield failed
    finally:
        done.set()
        for caller in callers:
            caller.join()
