"""A mirror of the Hugging Face Hub for pods, which have no route to the real one."""

import contextlib
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from inferstack.toolchain.cache import build_once
from tests.testbed.cluster.layout import NODE_ADDRESS

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
REVISION, SECOND_REVISION = "1" * 40, "2" * 40
"""`main` is the first. Any other 40 hex digits are served as well."""

_NOT_FOR_THE_ENGINE = {"onnx/model.onnx": b"onnx", "training_args.bin": b"arguments"}
_INFO = re.compile(r"/api/models/(?P<model>[^/]+/[^/]+)(?:/(?P<view>revision|tree)/(?P<revision>[^/]+))?/?")
_FILE = re.compile(r"/(?P<model>[^/]+/[^/]+)/resolve/(?P<revision>[^/]+)/(?P<name>.+)")


def model_folder():
    """SmolLM2's own files."""

    def download(folder):
        from huggingface_hub import snapshot_download

        wanted = ["config.json", "generation_config.json", "model.safetensors", "tokenizer*.json"]
        snapshot_download(MODEL, local_dir=folder / "model", allow_patterns=wanted)

    return build_once("testbed-smollm2", download) / "model"


class Hub(ThreadingHTTPServer):
    """Serves `files` under any model's name. Give pods `url` as HF_ENDPOINT.

    The weights are a placeholder unless `real_weights`. Revisions differ in generation_config.json.
    """

    def __init__(self, cluster, *, real_weights=False, folder=None):
        """With no cluster it is on loopback. `folder` has other files to serve."""
        self.token = None
        """When set, any other is answered with 401."""
        self.downloads = []
        """The revision and name of each file sent."""
        self.files = {**_NOT_FOR_THE_ENGINE, "model.safetensors": bytes(2**16)}
        for path in (folder or model_folder()).glob("*" if real_weights else "*.json"):
            if path.is_file():
                self.files[path.name] = path.read_bytes()
        self._digests, self._others = {}, {}
        address = NODE_ADDRESS if cluster else "127.0.0.1"
        with cluster.network() if cluster else contextlib.nullcontext():
            super().__init__((address, 0), _Handler, bind_and_activate=False)
        self.socket.bind(self.server_address)  # HTTPServer's own would look up the address's name
        self.server_activate()
        self.url = f"http://{address}:{self.socket.getsockname()[1]}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def add(self, model, folder):
        """A repository with files of its own."""
        files = (it for it in folder.rglob("*") if it.is_file() and "__pycache__" not in it.parts)
        self._others[model] = {str(it.relative_to(folder)): it.read_bytes() for it in files}

    def files_at(self, revision, model=None):
        if model in self._others:
            return self._others[model]
        varied = self.files["generation_config.json"] + b" " * (int(revision, 16) % 251)
        return {**self.files, "generation_config.json": varied}

    def digest(self, content):
        if content not in self._digests:
            self._digests[content] = hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest()
        return self._digests[content]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        asked = _INFO.fullmatch(path) or _FILE.fullmatch(path)
        if hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            return self._refuse(401, "GatedRepo", "Access to this model is restricted. Please log in.")
        if not asked:
            return self._refuse(404, "RepoNotFound", "Repository not found")
        revision = REVISION if asked["revision"] in (None, "main") else asked["revision"]
        if not re.fullmatch(r"[0-9a-f]{40}", revision):
            return self._refuse(404, "RevisionNotFound", f"Invalid rev id: {revision}")
        files = hub.files_at(revision, asked["model"])
        if asked.re is _FILE:
            return self._send_file(revision, asked["name"], files.get(asked["name"]))
        listed = [(name, len(content), hub.digest(content)) for name, content in files.items()]
        if asked["view"] == "tree":
            answer = [{"type": "file", "path": name, "size": size, "oid": oid} for name, size, oid in listed]
        else:
            siblings = [{"rfilename": name, "size": size, "blobId": oid} for name, size, oid in listed]
            answer = {"id": asked["model"], "sha": revision, "siblings": siblings}
        return self._send(200, json.dumps(answer).encode(), {"Content-Type": "application/json"})

    do_HEAD = do_GET

    def _send_file(self, revision, name, content):
        if content is None:
            return self._refuse(404, "EntryNotFound", "Entry not found")
        if self.command == "GET":
            self.server.downloads.append((revision, name))
        headers = {"X-Repo-Commit": revision, "ETag": f'"{self.server.digest(content)}"'}
        if rest := re.fullmatch(r"bytes=(\d+)-", self.headers["Range"] or ""):
            headers["Content-Range"] = f"bytes {rest[1]}-{len(content) - 1}/{len(content)}"
            return self._send(206, content[int(rest[1]) :], headers)
        return self._send(200, content, headers)

    def _refuse(self, status, code, message):
        headers = {"X-Error-Code": code, "X-Error-Message": message}
        self._send(status, json.dumps({"error": message}).encode(), headers)

    def _send(self, status, body, headers):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass
