"""A deployment's settings that only the Kubernetes kinds have."""

from typing import Annotated

from pydantic import Field

from inferstack.spec.base import Spec
from inferstack.spec.kubernetes_values import (
    LabelKey,
    LabelValue,
    ObjectName,
    PodOverrides,
    SecretKey,
    VariableName,
    matching,
)
from inferstack.spec.scalars import Amount, Count, Positive, Text


class PodOptions(Spec):
    """A deployment's `kubernetes` section."""

    env_from_secrets: dict[VariableName, SecretKey] = Field(default_factory=dict)
    """Environment variables whose values are in Secrets."""
    queue: LabelValue | None = None
    """A Kueue LocalQueue, which admits each replica whole. `lws` only."""
    admission_timeout_seconds: Positive = 3600
    """How long `up` waits for the queue's quota."""
    topology_key: LabelKey | None = None
    """A node label, such as a rack's. Each replica gets one value of it to itself. `lws` only."""
    pod_overrides: PodOverrides = Field(default_factory=dict)
    """Merged into every pod template. List items with the same `name` merge, and others are added."""


class Autoscaling(Spec):
    """Scale whole groups on queue depth, through KEDA."""

    min_replicas: Count | None = None
    """Without it: `replicas`. With 0, an idle deployment sleeps, and a request wakes `replicas` of it."""
    max_replicas: Positive
    """The planner and the quotas count this many."""
    prometheus_url: Annotated[
        Text, matching(r"https?://\S+", "is not a URL.\nWrite it as http://prometheus.monitoring:9090.")
    ] = "http://prometheus-operated.monitoring:9090"
    """The Prometheus that scrapes the leaders. The default is the Prometheus Operator's, in `monitoring`."""
    waiting_requests_per_replica: Amount = 4
    """Replicas are added while more than this many requests wait for each."""
    query: Text | None = None
    """PromQL for the whole deployment's queue. Without it: the sum of `vllm:num_requests_waiting`."""
    scale_down_after_seconds: Annotated[Positive, Field(le=3600)] = 900
    """How long the queue must stay short before a replica goes, and how long the last one idles."""
    wake_timeout_seconds: Positive | None = None
    """How long the edge holds a request for a deployment that sleeps. Without it: `startupTimeoutSeconds`."""
    trigger_authentication: ObjectName | None = None
    """A KEDA TriggerAuthentication with a bearer token for Prometheus."""
