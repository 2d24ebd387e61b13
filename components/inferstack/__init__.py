"""Serve large language models across GPUs, machines and regions with Pulumi.

Each name here is imported when it is first used, so that planning never loads a Pulumi SDK.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from inferstack.checks.planning import plan_file as plan_file
    from inferstack.checks.planning import plan_stack as plan_stack
    from inferstack.edge.component import HaproxyEdge as HaproxyEdge
    from inferstack.edge.hosting import Serving as Serving
    from inferstack.edge.values import Address as Address
    from inferstack.edge.values import Backend as Backend
    from inferstack.errors import Failure as Failure
    from inferstack.errors import Problem as Problem
    from inferstack.errors import Refusal as Refusal
    from inferstack.hosts.edge import HostEdge as HostEdge
    from inferstack.hosts.group import HostGroup as HostGroup
    from inferstack.hosts.pool import HostPool as HostPool
    from inferstack.kubernetes.cluster import Cluster as Cluster
    from inferstack.kubernetes.edge_host import KubernetesEdgeHost as KubernetesEdgeHost
    from inferstack.kubernetes.hugging_face_secret import HuggingFaceSecret as HuggingFaceSecret
    from inferstack.kubernetes.kserve.component import KServeRuntime as KServeRuntime
    from inferstack.kubernetes.lws.component import LeaderWorkerGroup as LeaderWorkerGroup
    from inferstack.kubernetes.manifests.pods import Weights as Weights
    from inferstack.kubernetes.model_cache import ModelCache as ModelCache
    from inferstack.kubernetes.security_profile import SecurityProfile as SecurityProfile
    from inferstack.plan.standalone import plan_deployment as plan_deployment
    from inferstack.plan.values import DeploymentPlan as DeploymentPlan
    from inferstack.plan.values import StackPlan as StackPlan
    from inferstack.plan.values import Topology as Topology
    from inferstack.runai.asset_resources import RunaiDataSource as RunaiDataSource
    from inferstack.runai.component import RunaiWorkload as RunaiWorkload
    from inferstack.spec.base import parse as parse
    from inferstack.spec.deployment import Deployment as Deployment
    from inferstack.spec.deployment import Resources as Resources
    from inferstack.spec.edge import ApiKey as ApiKey
    from inferstack.spec.edge import Edge as Edge
    from inferstack.spec.edge import Tls as Tls
    from inferstack.spec.exposure import Exposure as Exposure
    from inferstack.spec.hosts import Host as Host
    from inferstack.spec.hosts import HostsTarget as HostsTarget
    from inferstack.spec.kserve import KServeTarget as KServeTarget
    from inferstack.spec.kubernetes import Cache as Cache
    from inferstack.spec.kubernetes import LwsTarget as LwsTarget
    from inferstack.spec.kubernetes import Security as Security
    from inferstack.spec.monitoring import Monitoring as Monitoring
    from inferstack.spec.ollama import OllamaOptions as OllamaOptions
    from inferstack.spec.pods import Autoscaling as Autoscaling
    from inferstack.spec.pods import PodOptions as PodOptions
    from inferstack.spec.runai import DataSource as DataSource
    from inferstack.spec.runai import RunaiTarget as RunaiTarget
    from inferstack.spec.stack import Stack as Stack
    from inferstack.spec.target import CustomGpu as CustomGpu
    from inferstack.stack import InferenceStack as InferenceStack

_EXPORTS = {
    "checks.planning": ("plan_file", "plan_stack"),
    "edge.component": ("HaproxyEdge",),
    "edge.hosting": ("Serving",),
    "edge.values": ("Address", "Backend"),
    "errors": ("Failure", "Problem", "Refusal"),
    "hosts.edge": ("HostEdge",),
    "hosts.group": ("HostGroup",),
    "hosts.pool": ("HostPool",),
    "kubernetes.cluster": ("Cluster",),
    "kubernetes.edge_host": ("KubernetesEdgeHost",),
    "kubernetes.hugging_face_secret": ("HuggingFaceSecret",),
    "kubernetes.kserve.component": ("KServeRuntime",),
    "kubernetes.lws.component": ("LeaderWorkerGroup",),
    "kubernetes.manifests.pods": ("Weights",),
    "kubernetes.model_cache": ("ModelCache",),
    "kubernetes.security_profile": ("SecurityProfile",),
    "plan.standalone": ("plan_deployment",),
    "plan.values": ("DeploymentPlan", "StackPlan", "Topology"),
    "runai.asset_resources": ("RunaiDataSource",),
    "runai.component": ("RunaiWorkload",),
    "spec.base": ("parse",),
    "spec.deployment": ("Deployment", "Resources"),
    "spec.edge": ("ApiKey", "Edge", "Tls"),
    "spec.exposure": ("Exposure",),
    "spec.hosts": ("Host", "HostsTarget"),
    "spec.kserve": ("KServeTarget",),
    "spec.kubernetes": ("Cache", "LwsTarget", "Security"),
    "spec.monitoring": ("Monitoring",),
    "spec.ollama": ("OllamaOptions",),
    "spec.pods": ("Autoscaling", "PodOptions"),
    "spec.runai": ("DataSource", "RunaiTarget"),
    "spec.stack": ("Stack",),
    "spec.target": ("CustomGpu",),
    "stack": ("InferenceStack",),
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names}

if not TYPE_CHECKING:  # or a type checker would take any misspelt name as given
    __all__ = sorted(_MODULE_OF)

    def __getattr__(name):
        if name not in _MODULE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)

    def __dir__():
        return __all__
