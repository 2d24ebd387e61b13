"""All that one deployment, or the edge, runs on this host."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import socket
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from inferstack.errors import Failure
from inferstack.hosts.agent import gpus, install, proof
from inferstack.hosts.agent.mark import Mark
from inferstack.hosts.agent.ollama_store import ensure_store, is_verified
from inferstack.hosts.agent.rank_inputs import CACHE_MARK, rank_inputs
from inferstack.hosts.agent.service import Service, all_services, home, read_json
from inferstack.toolchain.cache import say, write_file
from inferstack.toolchain.haproxy import ensure_haproxy

AgentRequest = dict[str, Any]

_STORE = "torch_store.py"


class Unit:
    def __init__(self, description: dict[str, Any], request: AgentRequest) -> None:
        self.description = description
        self.folder = home() / str(description["stack"]) / str(description["unit"])
        self.ranks = {rank["service"]: rank for rank in description["ranks"]}
        self.proxies = {proxy["service"]: proxy for proxy in description["proxies"]}
        self.place = [description["target"], description["host"]]
        self.mark = Mark(self.folder.parent, request.get("owner"))
        self._owner = [*self.place, self.mark.owner["id"]]

    def service(self, name: str) -> Service:
        return Service(self.folder / name)

    def is_applied(self, request: AgentRequest) -> bool:
        staged = [self.service(name).staged for name in (*self.ranks, *self.proxies)]
        # A cache that was cleared, or a checkout that was moved, leaves programs missing.
        whole = all(each and all(map(os.path.exists, [each["python"], *each["needs"]])) for each in staged)
        recorded = read_json(self.folder / "applied.json") == self._record(request)
        return whole and recorded and self.mark.is_ours and self._weights_are_whole()

    def take_over(self, request: AgentRequest) -> None:
        with self.mark.held(request["takeOver"]):
            pass

    def apply(self, request: AgentRequest) -> None:
        """Install, download and stage. Nothing that stays is restarted: that is for `start`, in turn."""
        self.mark.require_no_rival()
        description, files = self.description, request["files"]
        how = {"python": install.supervisor_python(description), "startAtBoot": description["startAtBoot"]}
        how["stopSeconds"] = description["stopSeconds"]
        haproxy = str(ensure_haproxy()) if self.proxies else ""
        installed = None
        if self.ranks:
            program = self._install_engine()
            how["warnings"] = proof.prove(description, program)
            installed = program, self._fetch_model(program, request)
        with self.mark.held():
            self._stage(files, how, haproxy, installed)
        self._remove(each for each in self._present() if each.folder.name not in {*self.ranks, *self.proxies})
        write_file(self.folder / "applied.json", json.dumps(self._record(request)))

    def _stage(
        self, files: dict[str, Any], how: dict[str, Any], haproxy: str, installed: tuple[Path, Path] | None
    ) -> None:
        for name, rank in self.ranks.items():
            assert installed
            _stage_rank(
                self.service(name), rank_inputs(self.description, rank), *installed, files.get(name, {}), how
            )
        for name, proxy in self.proxies.items():
            settings = {
                "command": [haproxy, "-W", "-db", "-f", "haproxy.cfg"],
                "check": [haproxy, "-c", "-f", "haproxy.cfg"],
                "env": proxy.get("env", {}),
                "listens": proxy["listens"],
            }
            self.service(name).stage(settings, files[name], {**how, "needs": [haproxy]}, [])

    def start(self, request: AgentRequest) -> None:
        self._require_ours(request)
        pool = self.description.get("gpuPool")
        for name in request["services"]:
            service, env = self.service(name), {}
            if name in self.ranks:
                preferred, indices = self.ranks[name]["gpus"], pool["indices"] if pool else []
                chosen = gpus.claim(service, preferred, indices, request.get("wanted", ()))
                variable = "HIP_VISIBLE_DEVICES" if pool and not pool["nvidia"] else "CUDA_VISIBLE_DEVICES"
                env = {variable: ",".join(map(str, chosen)) or "-1", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
                env["INFERSTACK_OWNER_FILE"] = str(self.mark.file)
                env.update(proof.toolkit_settings(self.description, Path(service.staged["needs"][0])))
                for warning in service.staged.get("warnings", ()):
                    say(f"warning: on {self.description['host']}, {warning}")
            service.start(env)

    def stop(self, request: AgentRequest) -> None:
        self._require_ours(request)
        _together(Service.stop, map(self.service, request["services"]))

    def remove(self, _request: AgentRequest) -> None:
        record = read_json(self.folder / "applied.json")
        # Another state may have taken this unit over. So may this one, under a new address or target name,
        # just before the old one's delete.
        if record and record["owner"] not in (self.place, self._owner):
            return
        self._remove(self._present())
        shutil.rmtree(self.folder, ignore_errors=True)
        self.mark.release_if_empty()

    def _require_ours(self, request: AgentRequest) -> None:
        """`inferstack restart` reads no state, and so names no owner."""
        if "owner" in request and not self.mark.is_ours:
            raise Failure(f"{self.mark.folder} has just been taken by {self.mark.holder['name']}.")

    def _weights_are_whole(self) -> bool:
        if not self.ranks:
            return True
        model = self.description["model"]
        return install.has_weights(model) and ("ollama" not in model or is_verified(model))

    def _present(self) -> list[Service]:
        return [each for each in all_services() if each.folder.parent == self.folder]

    def _remove(self, services: Iterable[Service]) -> None:
        """Engines first: they drain through their gates."""
        leaving = list(services)
        _together(Service.remove, (each for each in leaving if each.folder.name.startswith("rank-")))
        _together(Service.remove, leaving)

    def _record(self, request: AgentRequest) -> dict[str, Any]:
        text = json.dumps([self.description, request["files"]], sort_keys=True)
        digest = hashlib.sha256(text.encode()).hexdigest()
        return {"owner": self._owner, "digest": digest}

    def _install_engine(self) -> Path:
        program = install.engine_program(self.description)
        if not program.exists():
            raise Failure(f"{program} does not exist. Check the target's python.environment.")
        return program

    def _fetch_model(self, program: Path, request: AgentRequest) -> Path:
        """The folder from which the engine loads it."""
        model = self.description["model"]
        in_use = [path for each in self._present() if each.ready for path in each.active["needs"]]
        install.fetch_weights(self.description, program, request, in_use)
        return ensure_store(program, model) if "ollama" in model else install.weights_path(model)


def resolved_address(address: str) -> str:
    try:
        return str(socket.getaddrinfo(address, None, type=socket.SOCK_STREAM)[0][4][0])
    except OSError:
        raise Failure(f"it cannot resolve {address}. Set its privateAddress.") from None


def _stage_rank(
    service: Service,
    inputs: dict[str, Any],
    program: Path,
    weights: Path,
    files: dict[str, str],
    how: dict[str, Any],
) -> None:
    argv = [str(program), *inputs["argv"][1:]]
    env = {"PATH": install.engine_path(program)}
    if "ollama" in inputs["model"]:
        env.update(OLLAMA_MODELS=str(weights), HOME=str(weights))
    else:
        cache = json.dumps(str(install.model_cache(inputs["model"])))[1:-1]
        argv = [word.replace(CACHE_MARK, cache) for word in argv]
        argv[inputs["model"]["argument"]] = str(weights)
    env.update(inputs["env"])
    env.update({key: str(service.folder / "active" / name) for key, name in inputs["fileEnv"].items()})
    env.update(INFERSTACK_ADDRESS=resolved_address(inputs["address"]), INFERSTACK_STORE_SCRIPT=_STORE)
    settings = {
        "command": ["../python", "-I", "-u", "rank.py", *argv],
        "env": env,
        **{key: inputs[key] for key in ("listens", "gpuCount", "gpuPool")},
    }
    how = {**how, "needs": [str(program), str(weights)]}
    service.stage(settings, files, how, [install.ENGINE_SCRIPTS / name for name in ("rank.py", _STORE)])


def _together(work: Callable[[Service], None], services: Iterable[Service]) -> None:
    with ThreadPoolExecutor(max_workers=64) as pool:
        list(pool.map(work, services))
