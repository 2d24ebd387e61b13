"""The part of a backend that is the same on every target."""

from inferstack.edge.values import Address, Backend
from inferstack.plan.values import DeploymentPlan


def planned_backend(plan: DeploymentPlan, addresses: tuple[Address, ...] = ()) -> Backend:
    return Backend(
        name=plan.identity,
        served_name=plan.served_name,
        engine=plan.spec.engine,
        addresses=addresses,
        weight=plan.spec.weight,
        backup=plan.spec.backup,
        max_connections=plan.spec.max_connections,
        task=plan.task,
        aliases=plan.spec.aliases,
        adapters=plan.adapter_names,
        context_tokens=plan.max_model_len,
        engine_version=plan.engine_version,
        wake_seconds=plan.wake_timeout_seconds,
    )
