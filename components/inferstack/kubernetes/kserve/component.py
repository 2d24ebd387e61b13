"""A deployment on KServe."""

import dataclasses
from collections.abc import Iterable

import pulumi

from inferstack.edge.hosting import Serving
from inferstack.errors import Problem
from inferstack.kubernetes.cluster import Cluster
from inferstack.kubernetes.engine_component import EngineComponent
from inferstack.kubernetes.kserve.names import service_names
from inferstack.kubernetes.kserve.objects import service_objects
from inferstack.kubernetes.kserve.rules import namespace_problems, service_problems
from inferstack.kubernetes.manifests.engine import EngineInputs
from inferstack.plan.values import DeploymentPlan
from inferstack.spec.kserve import KServeTarget

_SERVICE_WATCH = "inferstack.kubernetes.kserve.watch:ServiceWatch"
_TURN_WATCH = "inferstack.kubernetes.kserve.watch:TurnWatch"


class KServeRuntime(EngineComponent):
    """A ServingRuntime and an InferenceService for each replica, updated one after another."""

    service_names: list[str]
    route_urls: pulumi.Output[list[str]]
    """Empty unless the target has `route`."""
    type_token = "inferstack:index:KServeRuntime"

    def _problems(self, plan: DeploymentPlan, cluster: Cluster) -> Iterable[Problem]:
        return [*service_problems(plan), *namespace_problems("cluster.namespace", cluster.namespace)]

    def _register(self, name: str, inputs: EngineInputs) -> None:
        plan, cluster, objects = self._plan, self._cluster, service_objects(inputs)
        self._has_routes = plan.target_as(KServeTarget).route
        before = self._prepare(name, objects)

        self.service_names = services = service_names(plan, cluster.namespace)
        settings = self._watch_settings(objects.revision)
        # From the last to the first, so that added replicas serve before an old one stops.
        for index in reversed(range(len(services))):
            runtime, service = objects.runtimes[index], objects.workloads[index]
            made = cluster.register(f"{name}-{index}-runtime", [runtime], self._child(before))
            before = cluster.register(f"{name}-{index}", [service], self._workload([*before, *made]))
            if index:
                turn = {**settings, "services": [services[index]], "next": services[index - 1]}
                before = [cluster.watcher(f"{name}-{index}-turn", _TURN_WATCH, turn, self._child(before))]
        settings["services"] = services
        self.ready = watcher = cluster.watcher(f"{name}-ready", _SERVICE_WATCH, settings, self._child(before))
        self._note_served(name, objects)
        self.route_urls = watcher.found.apply(
            lambda found: found.get("urls", "").split() if self._has_routes else []
        )
        self.register_outputs({"serviceNames": services, "routeUrls": self.route_urls})

    def serving(self) -> Serving:
        if not self._has_routes:
            return super().serving()
        urls: pulumi.Output[str] = self.route_urls.apply(" ".join)
        return dataclasses.replace(
            super().serving(), endpoint={"routeUrls": urls, "routeAuthentication": "openshift-token"}
        )
