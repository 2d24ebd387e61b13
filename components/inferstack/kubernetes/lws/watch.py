"""Waits until every group of a LeaderWorkerSet runs the new revision and generates."""

from collections import Counter
from collections.abc import Sequence

from inferstack.errors import Failure
from inferstack.kubernetes.lws.autoscaler import autoscaler_fault, await_autoscaler, keep_awake, let_sleep
from inferstack.kubernetes.lws.objects import GROUP_INDEX
from inferstack.kubernetes.manifests.apis import LEADER_WORKER_SET
from inferstack.kubernetes.manifests.names import Manifest
from inferstack.kubernetes.watch.diagnosis import is_ready, is_terminating, name_of
from inferstack.kubernetes.watch.engine import leaders, require_tokens
from inferstack.kubernetes.watch.pods import PodWatch

_MANAGED = "kueue.x-k8s.io/managed"


def _group(pod: Manifest) -> int:
    return int(pod["metadata"]["labels"].get(GROUP_INDEX, -1))


class GroupWatch(PodWatch):
    """Further settings: `model`, `size` and `replicas`, which with `autoscaled` is the minimum
    unless it `sleeps`.

    It reads pods and not the set's status, which older controllers leave stale after an edit.
    """

    _scale = 0

    def awaited(self, pods: Sequence[Manifest]) -> str | None:
        live = self.api.get(LEADER_WORKER_SET.api_version, LEADER_WORKER_SET.kind, self.name)
        if live is None:
            raise Failure(f"LeaderWorkerSet {self.name} is gone. Run `pulumi up --refresh`.")
        scale, planned = live["spec"]["replicas"], self.settings["replicas"]
        if scale < planned and not self.settings["autoscaled"]:
            raise Failure(f"{self.name} was scaled down to {scale} by hand. Run `pulumi up --refresh`.")
        # An autoscaler's further groups may be waiting for nodes, which is no fault of this update.
        wanted = min(scale if self.settings.get("sleeps") else max(scale, 1), planned)
        self._scale = scale if wanted else 0
        current = self.current(pods)
        self._require_queued(current)
        ready = Counter(_group(pod) for pod in current if is_ready(pod))
        serving = sum(ready[group] == self.settings["size"] for group in range(wanted))
        if serving < wanted:
            return f"{wanted - serving} of {wanted} replicas"
        if wanted and len(current) < sum(not is_terminating(pod) for pod in pods):
            return "the old revision to stop"
        if wanted and any(_group(pod) >= scale for pod in current):
            return "the spare replica to stop"
        return None

    def lacks_pods(self, pods: Sequence[Manifest]) -> bool:
        sizes = Counter(map(_group, self.current(pods))).values()
        return super().lacks_pods(pods) or any(size < self.settings["size"] for size in sizes)

    def verify(self, pods: Sequence[Manifest]) -> None:
        names = [name_of(pod) for pod in leaders(pods) if is_ready(pod) and _group(pod) < self._scale]
        require_tokens(self.api, names, self.settings)

    def wait(self) -> None:
        settings, earlier = self.settings, self.settings.get("earlier", {})
        is_new = any(settings.get(key) != earlier.get(key) for key in ("revision", "sleeps"))
        if settings.get("sleeps") and is_new:
            keep_awake(self.api, self.name, settings["replicas"])
        elif settings["autoscaled"] and not settings.get("sleeps"):
            let_sleep(self.api, self.name)  # an `up` that was cut off may have left it paused
        try:
            super().wait()
        except Failure:
            if settings.get("sleeps"):
                let_sleep(self.api, self.name)
            raise
        if self._always_scaled:
            await_autoscaler(self.api, self.name)

    def probe(self) -> None:
        super().probe()
        if self._always_scaled and (fault := autoscaler_fault(self.api, self.name)):
            raise Failure(fault)

    @property
    def _always_scaled(self) -> bool:
        """One that sleeps needs the edge's figures, and has a later watch."""
        return bool(self.settings["autoscaled"] and self._scale and not self.settings.get("sleeps"))

    def _require_queued(self, pods: Sequence[Manifest]) -> None:
        """Kueue ignores the label of a kind that it is not set up for, and the pods then take no quota."""
        placed = [pod for pod in pods if pod["spec"].get("nodeName")]
        if "admissionSeconds" in self.settings and any(
            _MANAGED not in it["metadata"]["labels"] for it in placed
        ):
            raise Failure(
                f"{self.name} has a queue, but Kueue lets its pods run without admission.\n"
                "  Install Kueue with the integration leaderworkerset.x-k8s.io/leaderworkerset."
            )
