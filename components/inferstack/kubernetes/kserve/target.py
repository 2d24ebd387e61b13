"""Registers a `kserve` target."""

from inferstack.kubernetes.kserve.component import KServeRuntime
from inferstack.kubernetes.kserve.names import INFERENCE_SERVICE, SERVING_RUNTIME, service_names
from inferstack.kubernetes.target import ClusterTarget
from inferstack.plan.values import DeploymentPlan
from inferstack.target import Context, Target


class _KServeTarget(ClusterTarget):
    def workload_names(self, plan: DeploymentPlan) -> list[str]:
        return service_names(plan, self.footprint.namespace)


def connect(name: str, context: Context) -> Target:
    return _KServeTarget(name, context, KServeRuntime, INFERENCE_SERVICE, SERVING_RUNTIME)
