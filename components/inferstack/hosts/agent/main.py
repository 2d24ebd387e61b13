"""The agent's verbs. Each takes a description and a request, and answers in JSON on standard output."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from inferstack.errors import Failure
from inferstack.hosts.agent import FAILED, preflight, status, unit

_VERBS: dict[str, Callable[[unit.Unit, dict[str, Any]], object]] = {
    "check": preflight.check,
    "take-over": unit.Unit.take_over,
    "apply": unit.Unit.apply,
    "start": unit.Unit.start,
    "stop": unit.Unit.stop,
    "remove": unit.Unit.remove,
    "status": status.status,
}


def main(verb: str, description_text: str, request: dict[str, Any]) -> int:
    description = json.loads(description_text)
    os.umask(0o022)
    if "home" in request:
        os.environ["INFERSTACK_HOME"] = request["home"]
    if description.get("cache"):
        cache = Path(description["cache"]).expanduser()
        folders = {"INFERSTACK_CACHE": "", "UV_CACHE_DIR": "uv", "UV_PYTHON_INSTALL_DIR": "pythons"}
        os.environ.update({name: str(cache / folder) for name, folder in folders.items()})
    try:
        answer = _VERBS[verb](unit.Unit(description, request), request)
    except (Failure, OSError) as error:
        print(f"{FAILED} on {description['host']}: {error}", file=sys.stderr)
        return 1
    if answer is not None:
        print(json.dumps(answer))
    return 0
