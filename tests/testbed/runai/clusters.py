"""What becomes of a workload in the fake tenant, where nothing really runs."""

import time
import uuid
from dataclasses import dataclass, field


@dataclass
class State:
    phase: str = "Creating"
    message: str | None = None
    reason: str | None = None
    pods: dict = field(default_factory=dict)
    """Ids of the running pods, by name."""
    events: tuple = ()


def pod_places(workload):
    """Each pod's name, replica and rank."""
    for replica in range(workload.spec["replicas"]):
        for rank in range(workload.spec["workers"] + 1):
            yield f"{workload.name}-{replica}" + (f"-{rank}" if rank else ""), replica, rank


class ScriptedCluster:
    """A workload comes up after two looks and `start_seconds`, and shows its old state until then.

    `fates` maps a name to the state that it ends in instead, or to a function that gives one.
    """

    def __init__(self):
        self.tenant = None
        self.fates, self.mute, self.completions = {}, False, 0
        self.start_seconds = 0
        self._states, self._looks, self._due = {}, {}, {}

    def start(self, workload):
        self._looks[workload.id] = 0
        self._due[workload.id] = time.monotonic() + self.start_seconds
        self._states.setdefault(workload.id, State())

    def stop(self, workload):
        pass

    def close(self):
        pass

    def state(self, workload):
        return self._states[workload.id]

    def advance(self, workload):
        self._looks[workload.id] += 1
        starting = self._looks[workload.id] < 2 or time.monotonic() < self._due[workload.id]
        if starting or self.state(workload).phase == "Failed":
            return
        if fate := self.fates.get(workload.name):
            self._states[workload.id] = fate() if callable(fate) else fate
        elif workload.kind == "trainings":
            self._states[workload.id] = State("Completed")
        else:
            pods = {name: str(uuid.uuid5(uuid.UUID(workload.id), name)) for name, *_ in pod_places(workload)}
            self._states[workload.id] = State("Running", pods=pods)

    def serve(self, workload, path, body):
        if path == "/metrics":
            return "vllm:num_requests_running 3\n"
        served = f"--served-model-name {body['model']} " in workload.spec["leader"]["args"]
        self.completions += 1
        return {"usage": {"completion_tokens": 2 if served and not self.mute else 0}}
