"""`doctor`, `status`, `logs` and `restart` on a `kserve` target."""

import contextlib
import re
from collections.abc import Sequence

from inferstack.kubernetes.api_error import ApiError
from inferstack.kubernetes.doctor.controller import SAMPLE_NAME, Controller
from inferstack.kubernetes.kserve.names import INFERENCE_SERVICE, REPLICA
from inferstack.kubernetes.kserve.objects import release_annotations, service_objects
from inferstack.kubernetes.kserve.releases import Release
from inferstack.kubernetes.manifests.engine import EngineInputs, EngineObjects
from inferstack.kubernetes.manifests.names import Manifest
from inferstack.kubernetes.operations import KubernetesOperations, engine_container
from inferstack.kubernetes.watch.diagnosis import name_of
from inferstack.kubernetes.watch.engine import leaders
from inferstack.operations import Operations, Workspace
from inferstack.spec.kserve import KServeTarget

_JOINING_BYTES = 4096


class _KServeOperations(KubernetesOperations):
    replica_label = REPLICA

    def engine_objects(self, inputs: EngineInputs) -> EngineObjects:
        return service_objects(inputs)

    def controller(self) -> Controller:
        target = self.footprint.target
        assert isinstance(target, KServeTarget)
        declared, key = Release(target.kserve_version), f"targets.{self.footprint.name}.kserveVersion"
        predictor: Manifest = {
            "model": {"modelFormat": {"name": "vLLM"}, "storageUri": f"pvc://{SAMPLE_NAME}"}
        }
        if any(plan.topology.nodes > 1 for plan in self.footprint.deployments):
            predictor["workerSpec"] = {"tensorParallelSize": 1, "pipelineParallelSize": 2}

        def version_fix(installed: str) -> str | None:
            return None if declared.behaves_as(Release(installed)) else f"Set {key} to {installed}."

        return Controller(
            title="KServe",
            install=INFERENCE_SERVICE.fix,
            deployment="kserve-controller-manager",
            sample={
                "apiVersion": INFERENCE_SERVICE.api_version,
                "kind": INFERENCE_SERVICE.kind,
                "metadata": {"name": SAMPLE_NAME, "annotations": release_annotations(declared)},
                "spec": {"predictor": predictor},
            },
            was_defaulted=lambda made: "resources" in made["spec"]["predictor"]["model"],
            if_rejected=f"It does not behave as {declared.version}. Set {key} to the cluster's release.",
            version_fix=version_fix,
        )

    def worker(self, pods: Sequence[Manifest], rank: int) -> Manifest | None:
        """The head hands out ranks, and each worker logs its own. Those still waiting take the rest."""
        workers = [pod for pod in pods if pod not in leaders(pods)]
        ranks = [self._logged_rank(pod) for pod in workers]
        free = (number for number in range(1, 2 * len(workers) + 1) if number not in ranks)
        return next(
            (pod for pod, own in zip(workers, ranks, strict=True) if (own or next(free)) == rank), None
        )

    def to_delete(self, pods: Sequence[Manifest]) -> Sequence[Manifest]:
        """All at once: a worker that is told to stop waits for its head to drain."""
        return pods

    def _logged_rank(self, pod: Manifest) -> int | None:
        with contextlib.suppress(ApiError):
            start = self.api.log_start(name_of(pod), engine_container(pod), _JOINING_BYTES)
            if joined := re.search(r"^inferstack: joined as rank (\d+)", start, re.MULTILINE):
                return int(joined[1])
        return None


def connect(name: str, workspace: Workspace) -> Operations:
    return _KServeOperations(name, workspace)
