"""Waits until one replica runs on new pods."""

from collections.abc import Sequence

from inferstack.kubernetes.manifests.names import Manifest
from inferstack.kubernetes.watch.diagnosis import is_ready, name_of
from inferstack.kubernetes.watch.engine import leaders, require_tokens
from inferstack.kubernetes.watch.pods import PodWatch


class RestartWatch(PodWatch):
    """Further settings: `replaced` (the old pods' UIDs), `size` and `model`."""

    def current(self, pods: Sequence[Manifest]) -> list[Manifest]:
        return [
            pod for pod in super().current(pods) if pod["metadata"]["uid"] not in self.settings["replaced"]
        ]

    def awaited(self, pods: Sequence[Manifest]) -> str | None:
        missing = self.settings["size"] - sum(map(is_ready, self.current(pods)))
        return f"{missing} new pod(s)" if missing > 0 else None

    def verify(self, pods: Sequence[Manifest]) -> None:
        serving = [name_of(pod) for pod in leaders(pods) if is_ready(pod)]
        require_tokens(self.api, serving, self.settings)
