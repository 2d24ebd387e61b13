"""The Hub token, as a Secret that only downloads read."""

import pulumi

from inferstack.errors import Problem, Refusal
from inferstack.kubernetes.cluster import Cluster
from inferstack.kubernetes.component import ClusterComponent
from inferstack.kubernetes.manifests.cache import TOKEN_KEY, token_objects, token_reference


class HuggingFaceSecret(ClusterComponent):
    """A Secret `name` that holds `token`, or a reference to `existing_key` of the Secret `existing_name`.

    No serving pod mounts it, so a new token restarts nothing.
    """

    type_token = "inferstack:index:HuggingFaceSecret"

    def __init__(
        self,
        name: str,
        *,
        cluster: Cluster,
        token: pulumi.Input[str] | None = None,
        existing_name: pulumi.Input[str] | None = None,
        existing_key: pulumi.Input[str] = TOKEN_KEY,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        if token is not None and existing_name is not None:
            raise Refusal(Problem(name, "has both token and existing_name.", "Give one of them."))
        super().__init__(name, cluster, opts, objects_named=name)
        self.has_token = token is not None or existing_name is not None
        self.reference = token_reference(name, existing_name, existing_key)
        self._cluster.register(
            name, token_objects(cluster.scope, name, token), pulumi.ResourceOptions(parent=self)
        )
        self.register_outputs({"secretName": self.reference.name})
