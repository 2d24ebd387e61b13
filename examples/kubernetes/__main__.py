"""One model behind an edge, in a program that owns the provider, the namespace, the claim and the Secret."""

import pulumi
import pulumi_kubernetes as k8s

from inferstack import (
    Cluster,
    Deployment,
    Edge,
    HaproxyEdge,
    HuggingFaceSecret,
    LeaderWorkerGroup,
    LwsTarget,
    ModelCache,
    SecurityProfile,
    parse,
    plan_deployment,
)

config = pulumi.Config()

# The program's own resources. Pulumi names the claim and the Secret, so those names are Outputs.
provider = k8s.Provider("cluster", context=config.get("context"))
own = pulumi.ResourceOptions(provider=provider)
namespace_name = config.require("namespace")
namespace = k8s.core.v1.Namespace("serving", metadata={"name": namespace_name}, opts=own)
claim = k8s.core.v1.PersistentVolumeClaim(
    "models",
    metadata={"namespace": namespace.metadata.name, "annotations": {"pulumi.com/skipAwait": "true"}},
    spec={"access_modes": ["ReadWriteMany"], "resources": {"requests": {"storage": "100Gi"}}},
    opts=own,
)
secret = k8s.core.v1.Secret(
    "hub",
    metadata={"namespace": namespace.metadata.name},
    string_data={"token": config.require_secret("hubToken")},
    opts=own,
)

# Planning is a plain function of plain values, so the layout is known in a preview.
target = parse(LwsTarget, config.require_object("target"), "target")
deployment = parse(Deployment, config.require_object("deployment"), "deployment")
plan = plan_deployment("chat", deployment, target, lock=f"inferstack.{pulumi.get_stack()}.lock")

cluster = Cluster(namespace_name, provider, after=[namespace])
security = SecurityProfile("serving", cluster=cluster)
cache = ModelCache(
    "models",
    cluster=cluster,
    plans=[plan],
    security=security,
    existing_claim=claim.metadata.name,
    token=HuggingFaceSecret("hub", cluster=cluster, existing_name=secret.metadata.name, existing_key="token"),
)
chat = LeaderWorkerGroup("chat", cluster=cluster, plan=plan, security=security, cache=cache)
edge = HaproxyEdge(
    "edge",
    cluster=cluster,
    servings=[chat],
    edge=parse(Edge, config.get_object("edge") or {}, "edge"),
)

pulumi.export("url", edge.url)
pulumi.export("apiKey", edge.api_key)
pulumi.export("topology", plan.topology.to_json())
