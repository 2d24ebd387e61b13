"""Registers an `lws` target."""

from inferstack.kubernetes.lws.component import LeaderWorkerGroup
from inferstack.kubernetes.manifests.apis import LEADER_WORKER_SET
from inferstack.kubernetes.target import ClusterTarget
from inferstack.target import Context, Target


def connect(name: str, context: Context) -> Target:
    return ClusterTarget(name, context, LeaderWorkerGroup, LEADER_WORKER_SET)
