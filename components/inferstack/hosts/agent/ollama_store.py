"""Makes the folder that an Ollama replica serves from: one model, under its served name."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from inferstack.errors import Failure
from inferstack.hosts.agent import ollama_blobs as blobs
from inferstack.hosts.agent.install import model_cache, weights_path
from inferstack.hosts.agent.loopback import call
from inferstack.hosts.agent.service import all_services, read_json
from inferstack.toolchain.cache import locked, say, short_digest, write_file
from inferstack.toolchain.programs import run

_BASE = "inferstack-base"
_BARE = "{{ .Prompt }}"
_PULL_SECONDS = 6 * 3600


def ensure_store(ollama: Path, model: dict[str, Any]) -> Path:
    """Every store of one set of weights shares its blobs, so a new name or prompt downloads nothing."""
    shared, store = _folders(model)
    with locked(shared / ".lock"):
        (shared / "blobs").mkdir(exist_ok=True)
        if blobs.drop_damaged(shared):
            say(f"Ollama's copy of {model['location']} is damaged, and is made again")
            for service in all_services():
                if any(shared in Path(path).parents for path in (service.active or {}).get("needs", ())):
                    service.outdate()
        if not _is_complete(shared):
            try:
                with _server(ollama, shared) as port:
                    _import(ollama, port, model, shared)
            finally:
                if model["kind"] != "ollama":  # a pull goes on from what it left
                    blobs.prune(shared)
            _mark_complete(shared)
        if not _is_complete(store):
            shutil.rmtree(store, ignore_errors=True)
            shutil.copytree(shared / "manifests", store / "manifests")
            (store / "blobs").symlink_to("../../blobs")
            with _server(ollama, store) as port:
                _derive(port, model)
            for base in store.glob(f"manifests/*/*/{_BASE}"):
                shutil.rmtree(base)
            _mark_complete(store)
        if _may_lack_its_template(model, store):
            with _server(ollama, store) as port:
                _require_template(port, model)
        blobs.drop_damaged(shared)
    return store


def is_verified(model: dict[str, Any]) -> bool:
    """Whether its store is whole, and no blob has been touched since its digest was compared."""
    if model["kind"] == "folder" and not weights_path(model).is_dir():
        return False
    shared, store = _folders(model)
    return _is_complete(store) and blobs.are_verified(shared, store)


def bytes_to_import(model: dict[str, Any]) -> int:
    """At its peak an import holds a copy of the files, their GGUF, and any quantized one."""
    with contextlib.suppress(FileNotFoundError):  # the check of a missing folder says so
        if _is_complete(_folders(model)[0]):
            return 0
    copies = 1 if model["kind"] == "ollama" else 2.5 if import_level(model) else 2
    return int((model["bytes"] or 0) * copies)


def _folders(model: dict[str, Any]) -> tuple[Path, Path]:
    shared = model_cache(model) / "ollama" / short_digest(_source(model), import_level(model) or "")
    return shared, shared / "served" / short_digest(json.dumps(model["ollama"], sort_keys=True))


def _is_complete(store: Path) -> bool:
    return (store / ".complete").exists() and blobs.are_present(store)


def _mark_complete(store: Path) -> None:
    if not blobs.are_present(store):
        raise Failure(f"Ollama reported no error, but put no model into {store}.")
    (store / ".complete").touch()


def _source(model: dict[str, Any]) -> str:
    if model["kind"] == "folder":  # its files can change under the same path
        files = sorted(path for path in weights_path(model).iterdir() if path.is_file())
        return repr([(str(path), path.stat().st_size, path.stat().st_mtime) for path in files])
    return str(model.get("folder") or model["location"])


def import_level(model: dict[str, Any]) -> str | None:
    level = model["ollama"]["quantizationLevel"]
    return level if model["kind"] != "ollama" and level and level.startswith("Q") else None


def _import(ollama: Path, port: int, model: dict[str, Any], shared: Path) -> None:
    say(f"importing {model['location']} into Ollama")
    if model["kind"] == "ollama":
        _ask(port, "/api/pull", {"model": model["location"]})
        _ask(port, "/api/copy", {"source": model["location"], "destination": _BASE})
        _ask(port, "/api/delete", {"model": model["location"]}, method="DELETE")
        return
    write_file(shared / "Modelfile", f'FROM """{weights_path(model)}"""\n')
    level = import_level(model)
    quantize = ["--quantize", level] if level else []
    command: list[str | Path] = [ollama, "create", _BASE, "--file", shared / "Modelfile", *quantize]
    # The client writes some models itself, and by default into the user's own store.
    run(command, env=_environment(port, shared))


def _derive(port: int, model: dict[str, Any]) -> None:
    recipe = model["ollama"]
    found = _ask(port, "/api/show", {"model": _BASE})["details"]["quantization_level"]
    wanted = recipe["quantizationLevel"]
    if wanted and found.upper() != wanted:
        raise Failure(
            f"{model['location']} is really {found}, not {wanted}: Ollama never converts upwards. "
            "Name a tag of that precision, such as llama3.1:8b-instruct-fp16."
        )
    _ask(port, "/api/create", {**recipe["create"], "from": _BASE})


def _may_lack_its_template(model: dict[str, Any], store: Path) -> bool:
    if model["kind"] == "ollama" or any(it["mediaType"].endswith(".template") for it in blobs.layers(store)):
        return False
    folder = weights_path(model)
    in_config = (read_json(folder / "tokenizer_config.json") or {}).get("chat_template")
    return bool(in_config) or any(folder.glob("chat_template.*"))


def _require_template(port: int, model: dict[str, Any]) -> None:
    """Ollama takes a template only if it is close to one that it knows, and else passes the bare prompt."""
    shown = _ask(port, "/api/show", {"model": model["ollama"]["create"]["model"]})
    if shown.get("template", _BARE) == _BARE and "\nRENDERER " not in shown.get("modelfile", ""):
        raise Failure(
            f"Ollama does not recognize the chat template of {model['location']}, so a chat would only be "
            "continued as raw text. Give ollama.template, or name one of Ollama's own tags as the model."
        )


def _ask(port: int, path: str, body: dict[str, Any], method: str = "POST") -> Any:
    status, said = call(port, path, {**body, "stream": False}, timeout=_PULL_SECONDS, method=method)
    if status != 200:
        raise Failure(f"Ollama's {path} of {body.get('model', _BASE)} failed: {said.strip()[:500]}")
    return json.loads(said or "null")


def _environment(port: int, store: Path) -> dict[str, str]:
    settings = {"HOST": f"127.0.0.1:{port}", "MODELS": str(store), "NO_CLOUD": "1", "NOPRUNE": "1"}
    return {**{f"OLLAMA_{name}": value for name, value in settings.items()}, "HOME": str(store)}


@contextlib.contextmanager
def _server(ollama: Path, store: Path) -> Iterator[int]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    env = {**os.environ, **_environment(port, store)}
    with (store / "import.log").open("w") as log:
        server = subprocess.Popen(
            [ollama, "serve"], env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
    try:
        deadline = time.monotonic() + 120
        while call(port, "/api/version")[0] != 200:
            if server.poll() is not None or time.monotonic() > deadline:
                raise Failure(f"Ollama did not start:\n{(store / 'import.log').read_text()[-1000:]}")
            time.sleep(0.1)
        yield port
    finally:
        server.kill()
        server.wait()
