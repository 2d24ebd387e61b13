#!/usr/bin/env python3
"""A stand-in for `vllm serve`, for tests of what surrounds the engine. Standard library only.

It answers with the word "token", once every FAKE_TOKEN_SECONDS. Flags of its own choose a fault:
--fake-crash exits at once, --fake-mute answers /health but fails every request, and --fake-empty answers
each with nothing. With `--runner pooling` it embeds and reranks.
FAKE_START_SECONDS delays its start, during which it reads the file FAKE_READS.
"""

import argparse
import json
import os
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

parser = argparse.ArgumentParser(allow_abbrev=False)
parser.add_argument("verb")
parser.add_argument("model")
parser.add_argument("--host", default="127.0.0.1")
parser.add_argument("--port", type=int, default=8000)
parser.add_argument("--served-model-name")
parser.add_argument("--runner", default="generate")
parser.add_argument("--lora-modules", nargs="*", type=json.loads, default=[])
for switch in ("--headless", "--fake-crash", "--fake-mute", "--fake-empty"):
    parser.add_argument(switch, action="store_true")
POOLED = {
    "/v1/embeddings": {"data": [{"embedding": [0.6, 0.8]}]},
    "/v1/rerank": {"results": [{"index": 0, "relevance_score": 0.9}]},
}


class Api(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    options = None
    running = generated = 0
    slots = int(os.environ.get("FAKE_SLOTS", "1000"))
    """Requests beyond these are reported as waiting."""
    counting = threading.Lock()

    def do_GET(self):
        name = self.options.served_model_name
        pages = {
            "/health": "",
            "/v1/models": json.dumps({"object": "list", "data": [{"id": name, "object": "model"}]}),
            "/metrics": f'vllm:num_requests_running{{model_name="{name}"}} {Api.running}\n'
            f'vllm:num_requests_waiting{{model_name="{name}"}} {max(0, Api.running - Api.slots)}\n'
            f'vllm:kv_cache_usage_perc{{model_name="{name}"}} 0\n'
            f'vllm:generation_tokens_total{{model_name="{name}"}} {Api.generated}\n',
        }
        self.reply(200 if self.path in pages else 404, pages.get(self.path, ""))

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.options.fake_mute:
            print("RuntimeError: the stand-in engine was told to be mute", flush=True)
            return self.reply(500, '{"error": {"message": "EngineCore encountered an issue"}}')
        names = [self.options.served_model_name, *(it["name"] for it in self.options.lora_modules)]
        if request.get("model") not in names or (self.path in POOLED) != (self.options.runner == "pooling"):
            return self.reply(404, '{"error": {"message": "no such model or route"}}')
        if self.options.fake_empty:
            return self.reply(200, '{"data": []}')
        if self.path in POOLED:
            return self.reply(200, json.dumps(POOLED[self.path]))
        self.count(running=1)
        try:
            return self.generate(request.get("max_tokens") or 4, request.get("stream"))
        finally:
            self.count(running=-1)

    def generate(self, tokens, stream):
        if stream:
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.send_header("Connection", "close")
            self.end_headers()
        for _ in range(tokens):
            time.sleep(float(os.environ.get("FAKE_TOKEN_SECONDS", "0")))
            self.count(generated=1)
            if stream:
                self.wfile.write(f"data: {self.completion(1)}\n\n".encode())
        if stream:
            self.wfile.write(b"data: [DONE]\n\n")
        else:
            self.reply(200, self.completion(tokens))

    def completion(self, tokens):
        message = {"role": "assistant", "content": "token " * tokens}
        choice = {"index": 0, "text": message["content"], "message": message, "delta": message}
        served_by = {"pid": os.getpid(), "argv": sys.argv[1:], "env": dict(os.environ)}
        return json.dumps({"choices": [choice], "usage": {"completion_tokens": tokens}, "fake": served_by})

    def count(self, running=0, generated=0):
        with self.counting:
            Api.running += running
            Api.generated += generated

    def reply(self, status, text):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


def main():
    Api.options = options = parser.parse_known_args()[0]
    print("started with", json.dumps(sys.argv[1:]), flush=True)
    if options.fake_crash:
        sys.exit("RuntimeError: the stand-in engine was told to crash")
    if not os.path.exists(os.path.join(options.model, "config.json")):
        sys.exit(f"OSError: {options.model} holds no config.json")
    for adapter in options.lora_modules:
        if not os.path.exists(os.path.join(adapter["path"], "adapter_config.json")):
            sys.exit(f"ValueError: Loading lora {adapter['name']} failed: No adapter found")
    loaded = time.monotonic() + float(os.environ.get("FAKE_START_SECONDS", "0"))
    with open(os.environ.get("FAKE_READS") or os.devnull, "rb") as weights:
        while time.monotonic() < loaded:
            weights.read(2**24)
            time.sleep(0.1)
    if options.headless:
        threading.Event().wait()
    print("GPU KV cache size: 1,024 tokens", flush=True)
    ThreadingHTTPServer.request_queue_size = 2048  # as vLLM's
    ThreadingHTTPServer((options.host, options.port), Api).serve_forever()


if __name__ == "__main__":
    main()
