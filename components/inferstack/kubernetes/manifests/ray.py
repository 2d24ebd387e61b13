"""The token that the Ray nodes of a deployment share."""

from inferstack.engines import launch
from inferstack.kubernetes.manifests.names import Leaf, Manifest, Scope, engine_selector, object_name
from inferstack.kubernetes.manifests.variables import secret_variable
from inferstack.plan.values import DeploymentPlan

_RAY_TOKEN_KEY = "token"


def ray_secret(scope: Scope, plan: DeploymentPlan, token: Leaf) -> Manifest:
    name, labels = object_name(plan.identity, "ray"), engine_selector(plan.identity)
    return scope.object(
        "v1", "Secret", name, labels=labels, type="Opaque", stringData={_RAY_TOKEN_KEY: token}
    )


def ray_token_variables(plan: DeploymentPlan) -> list[Manifest]:
    if plan.topology.launcher != "ray":
        return []
    return [secret_variable(launch.RAY_TOKEN, object_name(plan.identity, "ray"), _RAY_TOKEN_KEY)]
