"""The real scheduler, between two nodes that have a cloud's labels and no kubelet."""

import json

from tests.testbed.cloud_nodes import PAIRS
from tests.testbed.waiting import eventually
from tests.unit.kubernetes.stacks import SMALL, engine_pods, rendered

ROOM = {
    "cpu": "96",
    "memory": "1Ti",
    "ephemeral-storage": "1Ti",
    "pods": "9",
    "nvidia.com/gpu": "8",
    "amd.com/gpu": "8",
}


def test_each_pod_goes_to_the_node_with_its_card(cluster, namespace):
    nodes, pods, own = [], [], {"key": "testbed.local/made-up"}
    for number, (gpu, right, wrong) in enumerate(PAIRS.values()):
        pool = {"pool": f"{namespace}-{number}"}
        # The scheduler would prefer the wrong one, which is larger.
        for role, labels, room in (
            ("right", right, ROOM),
            ("wrong", wrong, ROOM | {"cpu": "960", "memory": "9Ti"}),
        ):
            status = {
                "capacity": room,
                "allocatable": room,
                "conditions": [{"type": "Ready", "status": "True"}],
            }
            metadata = {"name": f"{role}-{number}", "labels": labels | pool | {own["key"]: "true"}}
            spec = {"taints": [own | {"effect": "NoSchedule"}]}
            nodes.append(
                {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": spec, "status": status}
            )
        target = {"gpu": gpu, "nodeSelector": pool, "tolerations": [own], "cache": {"mode": "perPod"}}
        spec = engine_pods(rendered(target, SMALL | {"maxModelLen": 2048}))[0]["spec"] | {
            "serviceAccountName": "default"
        }
        pods.append(
            {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": f"right-{number}"}, "spec": spec}
        )
    try:
        cluster.kubectl(
            "create", "--filename=-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": nodes})
        )
        eventually(lambda: cluster.kubectl.apply(pods, "-n", namespace))

        def placed():
            found = {
                it["metadata"]["name"]: it["spec"].get("nodeName")
                for it in cluster.kubectl.get("pods", "-n", namespace)
            }
            return all(found.values()) and found

        assert eventually(placed, 120) == {f"right-{n}": f"right-{n}" for n in range(len(PAIRS))}
    finally:
        cluster.kubectl("delete", "pods", "--all", "--force", "-n", namespace)
        cluster.kubectl("delete", "nodes", f"--selector={own['key']}")
