"""What a unit's services are doing. Changes nothing."""

from __future__ import annotations

import json
from typing import Any

from inferstack.engines.scripts.rank import probes_of, proves
from inferstack.hosts.agent.loopback import call
from inferstack.hosts.agent.service import port_problem
from inferstack.hosts.agent.unit import AgentRequest, Unit
from inferstack.hosts.scripts.run_service import start_times

_TOKEN_SECONDS = 60


def status(unit: Unit, request: AgentRequest) -> dict[str, Any]:
    """`with` may ask for a `token`, the `log`, the logged `capacity` and the `metrics`."""
    names = request.get("services") or [*unit.ranks, *unit.proxies]
    services = {name: _service(unit, name, request.get("with", ())) for name in names}
    return {"applied": "files" in request and unit.is_applied(request), "services": services}


def _service(unit: Unit, name: str, extras: list[str]) -> dict[str, Any]:
    service = unit.service(name)
    staged, active, running = service.staged, service.active, service.running
    found: dict[str, Any] = {
        "staged": bool(staged),
        "running": running,
        "current": bool(running and staged and active and staged["revision"] == active["revision"]),
        "starts": len(start_times(service.folder)),
        "ready": False,
    }
    if "log" in extras:
        found["log"] = service.log()
    if "capacity" in extras:
        found["capacity"] = service.last_logged("KV cache size")
    if not (running and active):
        return found
    if name in unit.proxies:
        return {**found, "ready": all(port_problem(*listen) for listen in active["listens"])}
    env = active["env"]
    found["ready"] = service.ready
    if found["ready"] and env["INFERSTACK_RANK"] == "0":
        port = int(env["INFERSTACK_API_PORT"])
        if "token" in extras:
            found["silence"] = _why_no_token(port, env)
            if env["INFERSTACK_ENGINE"] == "ollama" and active["gpuCount"]:
                found["fault"] = why_not_on_gpu(call(port, "/api/ps")[1])
            # The rank script ends a hung vLLM by itself, so a silent one is only busy.
            found["broken"] = env["INFERSTACK_ENGINE"] == "ollama" and bool(
                found["silence"] or found.get("fault")
            )
        if "metrics" in extras:
            answered, text = call(port, "/metrics")
            found["metrics"] = text if answered == 200 else ""
    return found


def _why_no_token(port: int, env: dict[str, str]) -> str | None:
    probe = probes_of(env["INFERSTACK_SERVED_NAME"], env.get("INFERSTACK_PROBES"))[0]
    answered, said = call(port, probe["path"], probe["body"], timeout=_TOKEN_SECONDS)
    worked = answered == 200 and proves(said, probe["proof"])
    return None if worked else f"HTTP {answered or 'gave no answer:'} {said[:300]}"


def why_not_on_gpu(loaded_models: str) -> str | None:
    for model in json.loads(loaded_models)["models"] if loaded_models.startswith("{") else ():
        if model["size_vram"] < model["size"]:
            return (
                f"Ollama put only {model['size_vram'] / model['size']:.0%} of the model on the GPU, and the "
                "rest on the CPU. Check the driver, lower maxModelLen or minConcurrency, or say `gpu: none`."
            )
    return None
