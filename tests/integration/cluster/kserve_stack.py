"""The LeaderWorkerSet tests' stack file, moved to KServe."""

import json
from contextlib import contextmanager

from tests.integration.cluster.lws_stack import LwsStack
from tests.testbed.cluster.layout import NODE
from tests.testbed.load import steady_requests


@contextmanager
def kserve_stack(directory, cluster, hub, image, **options):
    with cluster.namespace("kserve") as namespace:
        stack = LwsStack(directory, cluster, namespace, hub, image, **options)
        # KServe gives every pod of a multi-node service a GPU.
        stack.target |= {"kind": "kserve", "gpu": "H100-80GB", "gpusPerNode": 1}
        yield stack


def private_gpus(cluster, count):
    """A target's `gpu` of which the node has just `count`, and which no other test asks for."""
    gpus = {"amd.com/gpu": str(count)}
    status = json.dumps({"status": {"capacity": gpus, "allocatable": gpus}})
    cluster.kubectl("patch", "node", NODE, "--subresource=status", "--patch", status)
    return {"memoryGiB": 80, "computeCapability": 9.0, "resourceName": "amd.com/gpu"}


def roles(stack):
    """The names of the head pods and of the worker pods."""
    by_role = {"leader": [], "worker": []}
    for name, pod in stack.pods().items():
        by_role[pod["metadata"]["labels"]["app.kubernetes.io/component"]].append(name)
    return by_role["leader"], by_role["worker"]


@contextmanager
def never_down(stack):
    """Asks through the edge all the while, and requires every answer to be a completion."""
    with steady_requests(lambda: stack.post({}), 0.3) as outcomes:
        yield
    assert set(outcomes) == {200}
