"""A token from each leader pod, by way of the API server."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

from inferstack.engines.launch import API_PORT
from inferstack.errors import Failure
from inferstack.kubernetes.api import ClusterApi
from inferstack.kubernetes.manifests.names import COMPONENT, Manifest
from inferstack.verify.completion import require_token

_ATTEMPTS = 2


def leaders(pods: Sequence[Manifest]) -> list[Manifest]:
    return [pod for pod in pods if pod["metadata"]["labels"].get(COMPONENT) == "leader"]


def require_tokens(api: ClusterApi, pods: Sequence[str], settings: Mapping[str, Any]) -> None:
    """A pod is ready only once its adapters have answered, so the model alone is asked."""
    for pod in pods:
        for attempt in range(1, _ATTEMPTS + 1):
            with api.forward(pod, API_PORT) as local:
                try:
                    require_token(
                        f"http://127.0.0.1:{local}", settings["model"], settings.get("task", "generate")
                    )
                    break
                except Failure as error:
                    if attempt == _ATTEMPTS:
                        raise Failure(f"Pod {pod} is ready, but {error}") from None
            time.sleep(1)
