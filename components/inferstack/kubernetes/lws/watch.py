"""Waits until every group of a LeaderWorkerSet runs the new revision and generates."""

from collections import Counter
from collections.abc import Sequence

from inferstack.errors import Failure
from inferstack.kubernetes.lws.objects import GROUP_INDEX
from inferstack.kubernetes.manifests.apis import LEADER_WORKER_SET, SCALED_OBJECT
from inferstack.kubernetes.manifests.names import Manifest
from inferstack.kubernetes.watch.diagnosis import is_ready, is_terminating, name_of
from inferstack.kubernetes.watch.engine import leaders, require_tokens
from inferstack.kubernetes.watch.pods import PodWatch


def _group(pod: Manifest) -> int:
    return int(pod["metadata"]["labels"].get(GROUP_INDEX, -1))


class GroupWatch(PodWatch):
    """Further settings: `model`, `size` and `replicas`, which with `autoscaled` is the minimum.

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
        wanted = min(max(scale, 1), planned)
        self._scale = scale if wanted else 0
        current = self.current(pods)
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
        if self.settings["autoscaled"] and self._scale:
            require_working_autoscaler(self.api.get(SCALED_OBJECT.api_version, SCALED_OBJECT.kind, self.name))


def require_working_autoscaler(scaled_object: Manifest | None) -> None:
    for condition in (scaled_object or {}).get("status", {}).get("conditions", []):
        if (condition["type"], condition["status"]) == ("Ready", "False"):
            raise Failure(f"The model serves, but KEDA cannot scale it: {condition.get('message', '')}")
