"""The part of the Hub that planning uses, on loopback: commits, sizes and configs, and no weights."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

FIRST, SECOND, TOKEN = "a" * 40, "b" * 40, "hf_forTheLocalHub"


class ModelListing(ThreadingHTTPServer):
    """`configs` has each model's config, or one for each commit. A `gated` model shows it only to `TOKEN`."""

    def __init__(self, configs, gated=()):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.configs, self.gated = configs, gated
        self.commit, self.weights_bytes, self.parameters = FIRST, 12345, None
        self.paths, self.side_file = [], None
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, self.path.partition("?")[0]
        hub.paths.append(path)
        steps = path.removeprefix("/api/models").split("/")
        model, revision = "/".join(steps[1:3]), steps[4] if steps[4:] else hub.commit
        if model not in (*hub.configs, *hub.gated):
            self.answer(401, {}, "RepoNotFound")
        elif revision not in (FIRST, SECOND):
            self.answer(404, {}, "RevisionNotFound")
        elif path.startswith("/api/"):
            sizes = {"config.json": 1, "model.safetensors": hub.weights_bytes}
            sizes |= {"hf_quant_config.json": 1} if hub.side_file else {}
            about = {"id": model, "sha": revision, "gated": model in hub.gated and "manual"}
            about["siblings"] = [{"rfilename": name, "size": size} for name, size in sizes.items()]
            if hub.parameters:
                about["safetensors"] = {"parameters": {"BF16": hub.parameters}, "total": hub.parameters}
            self.answer(200, about)
        elif model in hub.gated and self.headers["Authorization"] != f"Bearer {TOKEN}":
            self.answer(401, {}, "GatedRepo")
        elif path.endswith("/hf_quant_config.json"):
            self.answer(200, hub.side_file)
        else:
            self.answer(200, hub.configs[model].get(revision, hub.configs[model]))

    def answer(self, status, body, error=None):
        self.send_response(status)
        if error:
            self.send_header("X-Error-Code", error)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass
