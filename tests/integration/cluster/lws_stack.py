"""A stack of one PP 2 deployment on the test cluster, and what the tests ask of it."""

import secrets
import time
from contextlib import contextmanager
from urllib.parse import urlsplit

from inferstack.verify.completion import direct_session
from tests.testbed.cluster.hub import MODEL, REVISION, model_folder
from tests.testbed.project import Project

ARBITRARY_UID = 1000770000
_HELLO = [{"role": "user", "content": "Hello"}]
_LITTLE = {"cpus": 0.01, "memory": "64Mi"}
_LITTLE_EDGE = {"spec": {"containers": [{"name": "haproxy", "resources": {"requests": {"cpu": "10m"}}}]}}


class LwsStack(Project):
    """`target`, `chat` and `edge` are parts of the stack file; edit them between calls."""

    def __init__(self, directory, cluster, namespace, hub, image, **options):
        self.cluster, self.namespace, self.hub = cluster, namespace, hub
        self.target = {
            "kind": "lws",
            "gpu": "none",
            "nodes": 4,
            "namespace": namespace,
            "security": {"runAsUser": ARBITRARY_UID},
            "cache": {"downloadEnv": {"HF_ENDPOINT": hub.url}},
        }
        self.chat = {
            "model": MODEL,
            "revision": REVISION,
            "modelConfig": str(model_folder() / "config.json"),
            "image": image,
            "engineVersion": "0.32.0",
            "pipelineParallelSize": 2,
            "maxModelLen": 2048,
            "resources": _LITTLE,
        }
        self.edge = {"kubernetes": {"image": cluster.images.haproxy, "podOverrides": _LITTLE_EDGE}}
        config = {"targets": {"pool": self.target}, "deployments": {"chat": self.chat}, "edge": self.edge}
        super().__init__(directory, config, providers=["kubernetes"], env=cluster.environment, **options)
        self._endpoint = None

    def kubectl(self, *arguments, **options):
        return self.cluster.kubectl(f"--namespace={self.namespace}", *arguments, **options)

    def get(self, *arguments):
        return self.cluster.kubectl.get(f"--namespace={self.namespace}", *arguments)

    def pods(self, selector="inferstack.io/deployment=chat"):
        """By name, without those that are on their way out."""
        found = self.get("pods", f"--selector={selector}")
        return {pod["metadata"]["name"]: pod for pod in found if "deletionTimestamp" not in pod["metadata"]}

    def uids(self, *selector):
        return {pod["metadata"]["uid"] for pod in self.pods(*selector).values()}

    def up(self, *arguments, policy=False, **options):
        return super().up(*arguments, policy=policy, **options)

    def destroy(self, *arguments, **options):
        self._endpoint = None
        return super().destroy(*arguments, **options)

    def tell(self, item, reason, message):
        """An event, as an autoscaler or a provisioner would post it."""
        about = {key: item["metadata"][key] for key in ("name", "namespace", "uid")}
        event = {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": f"told-{secrets.token_hex(4)}", "namespace": self.namespace},
            "involvedObject": {**about, "kind": item["kind"]},
            "lastTimestamp": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        }
        self.cluster.kubectl.apply([{**event, "reason": reason, "message": message}])

    def move_inside(self):
        """From now on, run it within `cluster.network()`, where Services and the node's ports answer."""
        self.env["KUBECONFIG"] = str(self.cluster.layout.inner_kubeconfig)

    def post(self, body, route="/v1/chat/completions", **options):
        """A chat completion through the edge's Service, as a pod in the cluster would ask for it."""
        if not self._endpoint:
            outputs = self.outputs()
            url = urlsplit(outputs["endpointUrl"])
            assert url.hostname == f"pool-edge.{self.namespace}.svc.cluster.local"
            address = self.get("service", "pool-edge")["spec"]["clusterIP"]
            self._endpoint = f"http://{address}:{url.port}", outputs["apiKey"]
        url, key = self._endpoint
        request = {"model": "chat", **({} if "input" in body else {"messages": _HELLO}), **body}
        with self.cluster.network():
            return direct_session().post(
                url + route,
                json=request,
                headers={"Authorization": f"Bearer {key}", "Connection": "close"},
                **{"timeout": 120, **options},
            )

    def ask(self, **body):
        reply = self.post(body)
        assert reply.status_code == 200, reply.text
        return reply.json()


@contextmanager
def lws_stack(directory, cluster, hub, image, **options):
    with cluster.namespace("lws") as namespace:
        yield LwsStack(directory, cluster, namespace, hub, image, **options)
