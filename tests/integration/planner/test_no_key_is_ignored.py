"""Every key of the schema, on every kind, is refused or changes what `up` registers."""

import functools
import json
import re
import typing
from pathlib import Path

import pytest

from inferstack.checks.planning import plan_stack
from inferstack.errors import Refusal
from inferstack.kinds import KINDS
from inferstack.spec.base import Spec, parse
from inferstack.spec.deployment import Deployment
from inferstack.spec.edge import Edge
from inferstack.spec.stack import AnyTarget, Stack, kind_names
from inferstack.stack import InferenceStack
from tests.testbed.mocked import registered

HOST_KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA"
HOSTS = [{"address": f"10.0.0.{n}", "hostKey": HOST_KEY} for n in (1, 2)]
USUAL = {"target.gpu": "H100-80GB", "target.gpusPerNode": 8, "model": "Qwen/Qwen3-30B-A3B", "replicas": 2}
BY_KIND = {"hosts": {"target.hosts": HOSTS}, "kserve": {"target.openshift": True}}

OLLAMA = {"engine": "ollama", "model": "llama3.1:8b"}
SCALED = {"autoscaling.maxReplicas": 4}
TWO_NODES = {"pipelineParallelSize": 2, "tensorParallelSize": 8, "model": "Qwen/Qwen3-32B", "replicas": 1}
RAY = {**TWO_NODES, "launcher": "ray", "engineVersion": "0.17.1"}
RDMA = {**TWO_NODES, "target.rdma.resourceName": "rdma/ib"}
WATCHED = {"target.monitoring.prometheusNamespace": "seen"}
TLS = {"edge.tls.enabled": True}
INGRESS = {"edge.kubernetes.expose": "Ingress", "edge.kubernetes.host": "a.example.com"}
GATEWAY = {**INGRESS, "edge.kubernetes.expose": "HTTPRoute", "edge.kubernetes.gateway.name": "a"}
SECRET = {"target.hfTokenSecret.name": "a", "target.hfTokenSecret.key": "a"}
LENGTHS = {"traffic.inputTokens": 4000, "traffic.outputTokens": 200, "replicas": None}
GOAL = {**LENGTHS, "traffic.concurrency": 100, "traffic.firstTokenMs": 900}
OVERRIDE = {"metadata": {"annotations": {"a": "b"}}}

# A value for each key that is not a switch or a number, and what else must be set for a key to matter.
SAMPLES = {
    "model": "Qwen/Qwen3-8B",
    "revision": "a" * 40,
    "engine": ("ollama", {"model": "Qwen/Qwen2.5-7B-Instruct"}),
    "engineVersion": "0.32.0",
    "image": "example.com/vllm:v0.35.0",
    "launcher": ("ray", {**RAY, "launcher": "native"}),
    "maxModelLen": 4096,
    "replicas": 3,
    "tensorParallelSize": 4,
    "dataParallelSize": 4,
    "traffic.inputTokens": (500, GOAL),
    "traffic.outputTokens": (20, GOAL),
    "traffic.concurrency": (10, GOAL),
    "traffic.requestsPerSecond": (20, {**LENGTHS, "traffic.requestsPerSecond": 1, "traffic.perTokenMs": 30}),
    "traffic.firstTokenMs": (400, GOAL),
    "traffic.perTokenMs": (25, GOAL),
    "dtype": "float16",
    "quantization": "fp8",
    "kvCacheDtype": "fp8",
    "gpuMemoryUtilization": 0.95,
    "maxNumBatchedTokens": 4096,
    "minConcurrency": 50,
    "cpuKvCacheGiB": (9, {"target.gpu": "none", "target.gpusPerNode": 0, "maxModelLen": 2048}),
    "task": "embed",
    "aliases": ["other"],
    "adapters": {"other": "/adapters/other"},
    "extraFiles": ["tokenizer/*"],
    "toolParser": "none",
    "reasoningParser": "auto",
    "speculative": {"method": "ngram", "num_speculative_tokens": 3},
    "mediaDomains": ["example.com"],
    "extraArgs": ["--seed=1"],
    "env": {"A": "b"},
    "onHosts": ["10.0.0.2"],
    "resources.cpus": 7,
    "resources.cpuLimit": 64,
    **dict.fromkeys(("resources.memory", "resources.memoryLimit"), "200Gi"),
    "resources.sharedMemory": "7Gi",
    "autoscaling.maxReplicas": 4,
    "autoscaling.minReplicas": (0, SCALED | WATCHED),
    "autoscaling.wakeTimeoutSeconds": (9, SCALED | WATCHED | {"autoscaling.minReplicas": 0}),
    "kubernetes.admissionTimeoutSeconds": (9, {"kubernetes.queue": "a"}),
    "edge.kubernetes.gateway.timeouts": (False, GATEWAY),
    "edge.kubernetes.private": (True, INGRESS),
    "edge.kubernetes.readyTimeoutSeconds": (9, INGRESS),
    **dict.fromkeys(
        ("edge.kubernetes.serviceAnnotations", "target.security.serviceAccountAnnotations"),
        OVERRIDE["metadata"]["annotations"],
    ),
    "target.security.supplementalGroups": [109],
    "target.cache.mode": ("perPod", {"model": "Qwen/Qwen3-8B"}),
    "autoscaling.prometheusUrl": ("http://a:1", SCALED),
    **dict.fromkeys(("autoscaling.query", "autoscaling.triggerAuthentication"), ("other", SCALED)),
    **dict.fromkeys(
        ("autoscaling.waitingRequestsPerReplica", "autoscaling.scaleDownAfterSeconds"), (9, SCALED)
    ),
    "kubernetes.envFromSecrets": {"A": {"name": "a", "key": "a"}},
    **dict.fromkeys(
        ("kubernetes.podOverrides", "edge.kubernetes.podOverrides", "target.cache.podOverrides"), OVERRIDE
    ),
    **dict.fromkeys(("ollama.system", "ollama.template"), ("other", OLLAMA)),
    "ollama.parameters": ({"seed": 1}, OLLAMA),
    "edge.metricsPort": 9000,
    "edge.port": 9000,
    "edge.balance": "roundrobin",
    "edge.keys": {"team": {}},
    "edge.defaultModel": ("zed", {**OLLAMA, "second": {**OLLAMA, "servedName": "zed"}}),
    "edge.maxQueuedRequests": (9, {"maxConnections": 4}),
    "edge.tls.enabled": (False, TLS),
    "edge.tls.hostNames": ["example.com"],
    **dict.fromkeys(("edge.tls.rotation", "edge.tls.authorityRotation"), ("other", TLS)),
    "edge.corsOrigins": ["https://example.com"],
    "edge.maxBodySize": "1Mi",
    "edge.kubernetes.expose": "LoadBalancer",
    "edge.kubernetes.host": ("b.example.com", INGRESS),
    "edge.kubernetes.https": (False, INGRESS),
    **{f"edge.kubernetes.{key}": ("other", INGRESS) for key in ("ingressClassName", "tlsSecretName")},
    **{f"edge.kubernetes.gateway.{key}": ("other", GATEWAY) for key in ("name", "namespace", "sectionName")},
    "edge.kubernetes.sourceRanges": (["10.0.0.0/8"], {"edge.kubernetes.expose": "LoadBalancer"}),
    "edge.kubernetes.annotations": {"a": "b"},
    "target.gpu": "H200",
    "target.gpusPerNode": (2, {"tensorParallelSize": 2, "pipelineParallelSize": 2, "replicas": 1}),
    "target.cache.size": "900Gi",
    "target.cache.changeGroup": (True, {"target.cache.existingClaim": "a", "target.openshift": False}),
    "target.cache.accessMode": ("ReadWriteOnce", {"target.nodes": 1}),
    "target.cache.downloadEnv": {"A": "b"},
    "target.nodeSelector": {"a": "b"},
    **dict.fromkeys(SECRET, ("other", SECRET)),
    "target.security.podSecurity": "baseline",
    **{f"target.{key}": ["a"] for key in ("security.metricsNamespaces", "imagePullSecrets", "nodePools")},
    "target.tolerations": [{"key": "a"}],
    **{f"target.monitoring.{key}": ({"a": "b"}, WATCHED) for key in ("labels", "alertLabels")},
    **{f"target.monitoring.{key}": (False, WATCHED) for key in ("alerts", "dashboard")},
    **{f"target.monitoring.{key}": (30, WATCHED) for key in ("intervalSeconds", "firstTokenSeconds")},
    "target.rdma.resourceName": ("rdma/other", RDMA),
    "target.rdma.devicesPerPod": (2, RDMA),
    "target.rdma.networks": (["a"], RDMA),
    "target.rdma.lockMemory": (False, RDMA),
    "target.kserveVersion": "0.15.0",
    "target.openshift": (True, {"target.openshift": False}),
    "target.openshiftAi": (False, RAY),
    "target.routeTimeoutSeconds": (9, {"target.route": True}),
    "target.rayTls": (False, RAY),
    "target.url": "https://tenant.example.com",
    "target.dataSource.existing": (True, {"target.dataSource.name": "a"}),
    "target.dataSource.size": "900Gi",
    "target.dataSource.scope": "tenant",
    "target.dataSource.path": "/other",
    "target.extendedResources": ({"rdma/ib": 1}, TWO_NODES),
    "target.authorizationType": "public",
    **{
        f"target.{key}": (["b"], {"target.authorizationType": key, f"target.{key}": ["a"]})
        for key in ("authorizedUsers", "authorizedGroups")
    },
    "target.hosts": HOSTS[:1],
    "target.bastion": {"address": "10.0.0.9", "hostKey": HOST_KEY},
    **dict.fromkeys(("target.edgeHost", "target.edgeBindAddress"), "10.0.0.2"),
    **dict.fromkeys(
        ("target.modelDirectory", "target.cacheDirectory", "target.python.environment"), "/other"
    ),
    **{
        f"target.{key}": "https://example.com/a.whl"
        for key in ("hubEndpoint", "python.indexUrl", "python.extraIndexUrl", "python.wheelUrl")
    },
    "target.python.cudaMajorVersion": (12, {"engineVersion": "0.32.0"}),
    "target.python.downloadKernels": False,
    "target.lockMemory": (False, {**TWO_NODES, "target.extendedResources": {"rdma/ib": 1}}),
    "target.python.version": "3.13.1",
    "target.python.rayVersion": ("2.60.0", RAY),
    "target.rotation.ray": ("other", RAY),
}
# Each has a test of its own, because its effect is not in a resource's inputs.
ELSEWHERE = {
    *("target", "edge.target", "target.kind"),  # they choose among targets
    *("modelConfig", "target.hostsFrom", "target.nodes", "target.gpuHourlyCost"),  # the planner's
    "target.cache.s3Secret",  # it needs a store
    "traffic.requests",  # it is for the prediction and for `inferstack bench`
    *("protect", "target.dataSource.retain"),  # resource options
}
# With these samples, that is: Ollama runs only on hosts, and KServe takes no RDMA device across nodes.
REFUSED_BY_ITS_RULES = {
    "lws": ("engine.", "edge.defaultModel."),
    "kserve": ("engine.", "edge.defaultModel.", "target.rdma."),
    "runai": ("engine.",),
    "hosts": (),
}
_WHOLE = ("target.bastion", "target.gpu", *ELSEWHERE)


def leaves(model, prefix=""):
    for field in model.model_fields.values():
        key, choices = prefix + field.alias, [field.annotation, *typing.get_args(field.annotation)]
        inner = [it for it in choices if isinstance(it, type) and issubclass(it, Spec)]
        if inner and key not in _WHOLE and typing.get_origin(field.annotation) not in (tuple, dict):
            yield from leaves(inner[0], f"{key}.")
        elif key not in ELSEWHERE:
            yield key, field


def sample(key, field):
    if key in SAMPLES:
        return SAMPLES[key] if isinstance(SAMPLES[key], tuple) else (SAMPLES[key], {})
    if field.annotation in (bool, bool | None):
        return not field.default, {}
    return (field.default or 2) + 1 if re.search(r"\b(int|float)\b", str(field.annotation)) else "other", {}


@functools.cache
def effect(kind, settings):
    """What `up` registers, or the refusal."""
    config = {"target": {"kind": kind}, "edge": {}}
    for key, value in (USUAL | BY_KIND.get(kind, {}) | json.loads(settings)).items():
        *sections, last = key.split(".")
        functools.reduce(lambda part, name: part.setdefault(name, {}), sections, config)[last] = value
    config = {key: value for key, value in config.items() if value is not None}
    sections = {"targets": {"pool": config.pop("target")}, "edge": config.pop("edge")}
    second = {"second": config.pop("second")} if "second" in config else {}
    try:
        plan = plan_stack(
            parse(Stack, {**sections, "deployments": {"chat": config, **second}}), Path("/"), "live"
        )
    except Refusal as refusal:
        return refusal
    made = registered(lambda: InferenceStack("all", plan=plan, directory=Path("/nonexistent")))
    inputs = (json.dumps([it.typ, it.name, it.inputs], sort_keys=True) for it in made if it.custom)
    return sorted(map(hash, inputs))


@pytest.mark.parametrize(
    "kind", [pytest.param(kind, marks=[pytest.mark.thorough] * KINDS[kind].kubernetes) for kind in KINDS]
)
def test_each_key_is_refused_unless_the_kind_declares_it_and_then_it_has_an_effect(kind, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    (target,) = [model for model in typing.get_args(AnyTarget) if kind in kind_names(model)]
    wrong = {}
    for key, field in [*leaves(Deployment), *leaves(Edge, "edge."), *leaves(target, "target.")]:
        value, others = sample(key, field)
        found = effect(kind, json.dumps(others | {key: value}))
        supported = key.startswith("target.") or KINDS[kind].supports(key)
        supported &= not f"{key}.".startswith(REFUSED_BY_ITS_RULES[kind])
        if isinstance(found, Refusal) == supported:
            wrong[key] = str(found)[:200] if supported else "is accepted"
        elif supported and found == effect(kind, json.dumps(others)):
            wrong[key] = "is ignored"
    assert not wrong, "\n".join(f"{key}: {what}" for key, what in wrong.items())
