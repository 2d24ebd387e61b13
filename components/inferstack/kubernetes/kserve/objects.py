"""A deployment's ServingRuntimes and InferenceServices.

KServe gives an InferenceService one group of pods, so each replica is a pair of its own.
"""

from dataclasses import dataclass
from functools import cached_property

from inferstack.kubernetes.kserve import names, openshift_ai
from inferstack.kubernetes.kserve.pods import head_pod, worker_pod
from inferstack.kubernetes.kserve.releases import Release
from inferstack.kubernetes.manifests.engine import EngineInputs, EngineObjects
from inferstack.kubernetes.manifests.names import REVISION, Leaf, Manifest, present
from inferstack.kubernetes.manifests.pods import MODELS, Weights, workload_labels
from inferstack.spec.kserve import KServeTarget

MODEL_MOUNT = "/mnt/models"
"""Where KServe mounts `storageUri`."""
VISIBILITY = "networking.kserve.io/visibility"
_FORMAT = "vLLM"
# The only fields of a pod that a runtime can hold. The rest go in the InferenceService.
_RUNTIME_FIELDS = ("containers", "volumes", "nodeSelector", "affinity", "tolerations", "imagePullSecrets")


def release_annotations(release: Release) -> dict[str, str]:
    return {
        "serving.kserve.io/deploymentMode": release.deployment_mode,
        "serving.kserve.io/autoscalerClass": release.autoscaler_class,
    }


def service_objects(inputs: EngineInputs) -> EngineObjects:
    replicas, surroundings = _Replicas(inputs), inputs.surroundings()
    for policy in (each for each in surroundings if each["kind"] == "NetworkPolicy"):
        policy["spec"]["ingress"] += openshift_ai.ingress_rules(inputs.plan.target_as(KServeTarget))
    pairs = [replicas.pair(replica) for replica in range(inputs.plan.topology.replicas)]
    runtimes, services = [runtime for runtime, _ in pairs], [service for _, service in pairs]
    return EngineObjects(replicas.revision, surroundings, services, inputs.records(), runtimes)


@dataclass(frozen=True)
class _Replicas:
    inputs: EngineInputs

    @cached_property
    def revision(self) -> Leaf:
        """Changes whenever KServe would replace the pods, which across nodes is on any edit."""
        strategy = self._strategy if self.inputs.plan.topology.nodes > 1 else {}
        return self.inputs.digest_of(self._pair(0, revision="", host="", strategy=strategy))

    def pair(self, replica: int) -> tuple[Manifest, Manifest]:
        """The runtime and the service."""
        # Workers must meet no head but that of their own replica and revision.
        host = self.inputs.digest_of([self.revision, replica])
        return self._pair(replica, revision=self.revision, host=host, strategy=self._strategy)

    @property
    def _strategy(self) -> Manifest:
        """KServe's default waits for a whole new group to fit beside the old one, for ever if need be."""
        if not self.inputs.plan.surge_replicas:
            return {"type": "Recreate"}
        return {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}

    def _pair(
        self, replica: int, *, revision: Leaf, host: Leaf, strategy: Manifest
    ) -> tuple[Manifest, Manifest]:
        inputs = self.inputs
        plan, scope, target = inputs.plan, inputs.scope, inputs.plan.target_as(KServeTarget)
        name = names.service_name(plan.identity, replica, scope.namespace)
        folder, uri = inputs.weights.folder, None
        if inputs.weights.claim is not None:
            on_claim = folder.removeprefix(MODELS)
            # KServe mounts only what the URI names, so a draft beside the model needs the whole claim.
            whole = any(it.source.kind != "folder" for it in plan.artifacts[1:])
            folder = MODEL_MOUNT + (on_claim if whole else "")
            uri = inputs.concat("pvc://", inputs.weights.claim, "/" if whole else on_claim)

        weights = Weights(None, folder, own=inputs.weights.own)
        in_runtime, in_service, resources = _split(head_pod(scope, plan, inputs.identity, weights, host))
        runtime = {"supportedModelFormats": [{"name": _FORMAT, "autoSelect": False}], **in_runtime}
        predictor = {
            **in_service,
            **openshift_ai.predictor_fields(target),
            "minReplicas": 1,
            "maxReplicas": 1,
            "deploymentStrategy": strategy,
            # Not every release notices an edited runtime, but all notice this.
            "annotations": {REVISION: revision},
            "model": present(
                modelFormat={"name": _FORMAT}, runtime=name, storageUri=uri, resources=resources
            ),
        }
        if plan.topology.nodes > 1:
            in_runtime, in_service, resources = _split(
                worker_pod(scope, plan, inputs.identity, weights, host)
            )
            sizes = {
                "tensorParallelSize": plan.topology.tensor_parallel_size,
                "pipelineParallelSize": plan.topology.pipeline_parallel_size,
            }
            runtime["workerSpec"] = {**in_runtime, **sizes}
            containers = [{"name": names.WORKER_CONTAINER, "resources": resources}]
            predictor["workerSpec"] = {**in_service, **sizes, "containers": containers}

        labels = workload_labels(plan) | names.replica_selector(plan.identity, replica)
        labels |= openshift_ai.dashboard_labels(target)
        annotations = {
            **release_annotations(Release(target.kserve_version)),
            # The runtime changes first, and must not start a rollout of its own.
            "serving.kserve.io/disable-auto-update": "true",
            **openshift_ai.route_annotations(target),
        }
        # Without this label, KServe puts the engine behind an Ingress that asks for no key.
        visibility = {VISIBILITY: "exposed" if target.route else "cluster-local"}
        runtime_api, service_api = names.SERVING_RUNTIME, names.INFERENCE_SERVICE
        return (
            scope.object(runtime_api.api_version, runtime_api.kind, name, labels=labels, spec=runtime),
            scope.object(
                service_api.api_version,
                service_api.kind,
                name,
                labels=labels | visibility,
                annotations=annotations,
                spec={"predictor": predictor},
            ),
        )


def _split(pod: Manifest) -> tuple[Manifest, Manifest, Manifest]:
    """The runtime's part, the service's, and the resources, which the service's defaults would override."""
    spec = pod["spec"]
    return (
        {**pod["metadata"], **{key: value for key, value in spec.items() if key in _RUNTIME_FIELDS}},
        {key: value for key, value in spec.items() if key not in _RUNTIME_FIELDS},
        spec["containers"][0]["resources"],
    )
