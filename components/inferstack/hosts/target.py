"""The `hosts` kind, as the stack uses it."""

import pulumi

from inferstack.edge.hosting import Serving
from inferstack.hosts.edge import HostEdge
from inferstack.hosts.group import HostGroup
from inferstack.hosts.network import gates_of_other_targets, stack_edge_machine
from inferstack.hosts.pool import HostPool
from inferstack.hosts.rules import token_problems
from inferstack.plan.values import DeploymentPlan
from inferstack.resources.program import configured_secret, refuse_at_up
from inferstack.spec.hosts import HostsTarget
from inferstack.target import Context


class Hosts:
    def __init__(self, name: str, context: Context) -> None:
        plan = context.plan
        target = plan.spec.targets[name]
        assert isinstance(target, HostsTarget)
        if configured_secret("hfToken") is None:
            refuse_at_up(token_problems(target, plan.on_target(name)))
        remote = not all(host.is_local for host in target.hosts)
        self.pool = HostPool(
            name,
            target=target,
            plans=plan.on_target(name),
            edge_host=stack_edge_machine(plan),
            edge=plan.spec.edge if plan.edge_target == name else None,
            other_gates=gates_of_other_targets(plan, name),
            ssh_private_key=configured_secret("sshPrivateKey") if remote else None,
            opts=pulumi.ResourceOptions(parent=context.parent),
        )

    def serve(self, plan: DeploymentPlan, opts: pulumi.ResourceOptions) -> Serving:
        token = configured_secret("hfToken")
        return HostGroup(
            plan.identity,
            plan=plan,
            pool=self.pool,
            hf_token=token,
            s3_credentials=configured_secret("s3Credentials"),
            opts=opts,
        ).serving

    def edge_host(self) -> HostEdge:
        return HostEdge(self.pool)


connect = Hosts
