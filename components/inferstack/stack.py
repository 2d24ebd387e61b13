"""A whole stack as one Pulumi component: plan, quotas, targets, edge and outputs."""

import functools
from pathlib import Path
from typing import Any, Self

import pulumi
from pulumi.runtime import config as runtime_config
from pulumi.runtime.settings import get_root_directory
from pulumi.runtime.sync_await import _sync_await

from inferstack.checks.planning import plan_stack
from inferstack.checks.quotas import check_plan
from inferstack.checks.summary import summarize
from inferstack.connecting import connect_target
from inferstack.edge.component import HaproxyEdge
from inferstack.edge.hosting import Serving
from inferstack.errors import refuse_if_any
from inferstack.hosts.references import with_referenced_hosts
from inferstack.plan.values import DeploymentPlan, StackPlan
from inferstack.resources.dynamic import whole_numbers
from inferstack.resources.program import configured_secret
from inferstack.spec.hosts import StackOutput
from inferstack.spec.load import stack_from_config
from inferstack.spec.stack import PLANNING_SECRETS, SECRET_KEYS
from inferstack.target import Context, Target
from inferstack.toolchain.old_copy import left_in_copy


class InferenceStack(pulumi.ComponentResource):
    """Everything that `plan` describes. `directory` is where `policies/quotas.yaml` is looked for."""

    def __init__(
        self,
        name: str,
        *,
        plan: StackPlan,
        directory: Path = Path(),
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        quotas = check_plan(plan, pulumi.get_stack(), directory)
        # As an input it shows in a preview's JSON, where new outputs do not.
        capacity = summarize(
            plan, [key for key in SECRET_KEYS if runtime_config.get_config(f"inferstack:{key}")]
        )
        inputs = {"capacity": capacity, "limits": quotas.stated_for(pulumi.get_stack()) if quotas else None}
        super().__init__("inferstack:index:InferenceStack", name, inputs, opts)
        self._context, self._targets = Context(plan, directory, self), dict[str, Target]()
        self._verified: list[pulumi.Resource] = []
        for each in plan.deployments.values():  # any target may refuse, and must before another starts
            self._target(each.target_name)
        for note in plan.notes:
            pulumi.info(note, self)
        servings = {each.name: self._serve(each) for each in plan.deployments.values()}
        self.outputs: dict[str, Any] = {
            "topology": {each.name: each.topology.to_json() for each in plan.deployments.values()},
            "capacity": capacity,
            **self._endpoints(servings),
        }
        self._guard(servings)
        self.register_outputs({})

    @classmethod
    def from_config(cls) -> Self:
        """From the `inferstack:` keys of the running stack's configuration."""
        config = {**runtime_config.get_config_env(), **runtime_config.CONFIG.get()}
        directory = Path(get_root_directory() or ".").absolute()
        refuse_if_any(left_in_copy(directory, pulumi.get_stack(), config))
        encrypted = [key for key in config if runtime_config.is_config_secret(key)]
        stack = stack_from_config(config, encrypted, pulumi.get_project())
        stack = with_referenced_hosts(stack, _read_output)
        plan = plan_stack(
            stack,
            directory,
            pulumi.get_stack(),
            {key: config.get(f"inferstack:{key}") for key in PLANNING_SECRETS},
        )
        return cls("inferstack", plan=plan, directory=directory)

    def export(self) -> None:
        for name, value in self.outputs.items():
            pulumi.export(name, value)

    def _target(self, name: str) -> Target:
        if name not in self._targets:
            self._targets[name] = connect_target(name, self._context)
        return self._targets[name]

    def _serve(self, plan: DeploymentPlan) -> Serving:
        for warning in plan.warnings:
            pulumi.warn(f"{plan.path}: {warning}", self)
        return self._target(plan.target_name).serve(plan, pulumi.ResourceOptions(parent=self))

    def _guard(self, servings: dict[str, Serving]) -> None:
        """What Pulumi would delete first. Protecting a deployment's own resources instead would also stop
        the replacements that an ordinary update makes."""
        for name, serving in servings.items():
            plan = self._context.plan.deployments[name]
            last = [*filter(None, [serving.ready]), *self._verified]
            guard = pulumi.ResourceOptions(parent=self, protect=plan.spec.protect, depends_on=last)
            pulumi.ComponentResource("inferstack:index:Protection", plan.identity, None, guard)

    def _endpoints(self, servings: dict[str, Serving]) -> dict[str, Any]:
        plan = self._context.plan
        outputs: dict[str, Any] = {}
        through_edge: dict[str, Any] = {}
        if plan.uses_edge:
            edge = HaproxyEdge(
                "edge",
                edge=plan.spec.edge,
                servings=[serving for serving in servings.values() if serving.backend],
                host=self._target(plan.edge_target).edge_host(),
                api_key=configured_secret("apiKey"),
                api_keys=configured_secret("apiKeys"),
                tls_certificate=configured_secret("tlsCertificate"),
                tls_private_key=configured_secret("tlsPrivateKey"),
                opts=pulumi.ResourceOptions(parent=self),
            )
            for serving in servings.values():
                serving.edges.extend(edge.resources)
            self._verified.append(edge.ready)
            through_edge = {"url": edge.url, "authentication": "api-key"}
            outputs = {"endpointUrl": edge.url, "apiKey": edge.api_key}
            if edge.address is not None:
                outputs["endpointAddress"] = edge.address
            if plan.spec.edge.keys:
                outputs["apiKeys"] = edge.api_keys
            if edge.ca_certificate is not None:
                outputs["caCertificate"] = edge.ca_certificate
        elif servings:
            outputs = {"endpointUrl": next(iter(servings.values())).endpoint["url"]}
        outputs["endpoints"] = {
            name: {
                "model": plan.deployments[name].served_name,
                **(through_edge if serving.backend else {}),
                **serving.endpoint,
            }
            for name, serving in servings.items()
        }
        return outputs


def _read_output(source: StackOutput) -> object:
    return whole_numbers(_sync_await(_reference(source.stack).get_output_details(source.output)).value)


@functools.cache
def _reference(stack: str) -> pulumi.StackReference:
    return pulumi.StackReference(stack)
