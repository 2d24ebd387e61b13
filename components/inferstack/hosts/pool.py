"""A target's machines as a Pulumi component: their checks, and what each deployment gets of them."""

from collections.abc import Mapping, Sequence
from typing import Any

import pulumi

from inferstack.errors import Problem
from inferstack.hosts.channel import how_to_get_host_key, ssh_connection
from inferstack.hosts.checks import hosts_to_check
from inferstack.hosts.description import Description, StackHosts, engine_unit
from inferstack.hosts.fleet import fleet_unit
from inferstack.hosts.placement import place
from inferstack.hosts.seating import machines
from inferstack.hosts.units import host_name, register_unit
from inferstack.plan.values import DeploymentPlan
from inferstack.resources.owner import stack_owner
from inferstack.resources.program import refuse_at_up
from inferstack.resources.watcher import Watcher
from inferstack.spec.edge import Edge
from inferstack.spec.hosts import Host, HostsTarget


class HostPool(pulumi.ComponentResource):
    """Shares `target`'s machines among `plans`, and checks every one of them before any is changed.

    `edge_host` is the machine that calls the replicas; those elsewhere get a TLS gate. Give `edge`
    where that machine is one of these, and `other_gates` for what it calls in other pools.
    """

    def __init__(
        self,
        name: str,
        *,
        target: HostsTarget,
        plans: Sequence[DeploymentPlan],
        edge_host: Host | None = None,
        edge: Edge | None = None,
        other_gates: Sequence[tuple[str, int]] = (),
        ssh_private_key: pulumi.Input[str] | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        _require_host_keys(name, target)
        super().__init__("inferstack:index:HostPool", name, None, opts)
        self.in_stack = StackHosts(pulumi.get_project(), pulumi.get_stack(), name, target, edge_host)
        self.placed = place(target, plans, self.in_stack.stack)
        self.private_key = ssh_private_key
        self._wanted: dict[str, list[str]] = {host.label: [] for host in target.hosts}
        for plan in plans:
            for rank in (rank for replica in self.placed[plan.name] for rank in replica):
                self._wanted[rank.host.label].append(
                    f"{self.in_stack.folder}/{engine_unit(plan)}/{rank.service}"
                )
        self.checked = Watcher(
            f"{name}-checks",
            watch="inferstack.hosts.watch:PreflightWatch",
            settings={
                "hosts": hosts_to_check(
                    self.in_stack, [(p, self.placed[p.name]) for p in plans], edge, other_gates
                ),
                "owner": stack_owner(),
            },
            secrets={"privateKey": ssh_private_key},
            opts=pulumi.ResourceOptions(parent=self),
        )
        self.register_outputs({})

    def run(
        self,
        name: str,
        descriptions: Mapping[str, Description],
        files: Mapping[str, pulumi.Input[Mapping[str, Any]]],
        *,
        replicas: Sequence[Sequence[tuple[str, str]]] = (),
        startup_seconds: int = 0,
        hub_token: pulumi.Input[str] | None = None,
        s3: pulumi.Input[Mapping[str, str]] | None = None,
        edges: Sequence[pulumi.Resource] = (),
        opts: pulumi.ResourceOptions,
    ) -> tuple[Watcher | None, Watcher]:
        """Stage `descriptions` and their secret `files` on all hosts at once, then start them in order.

        The first watcher is done once new replicas serve. The second restarts the older ones, after `edges`,
        which the program may still add to. With no replicas there is only the second.
        """
        target = self.in_stack.target
        access = {"hubToken": hub_token, **({} if s3 is None else {"s3": s3})}
        hosts = [host for host in machines(target) if host.label in descriptions]
        # Staging waits for no other host, so forgetting one with its dependents forgets nothing that runs.
        after_checks = pulumi.ResourceOptions(parent=opts.parent, depends_on=[self.checked])
        staged = [
            register_unit(
                host_name(name, host),
                target,
                host,
                descriptions[host.label],
                {"files": files[host.label], **access, "owner": stack_owner()},
                self.private_key,
                after_checks,
            )
            for host in hosts
        ]
        units = {
            host.label: fleet_unit(target, host, descriptions[host.label], self._wanted[host.label])
            for host in hosts
        }
        settings = {
            "name": name,
            "owner": stack_owner(),
            "units": units,
            "replicas": [[list(member) for member in replica] for replica in replicas],
            "proxies": [[label, p["service"]] for label, d in descriptions.items() for p in d["proxies"]],
            "startupSeconds": startup_seconds,
        }

        def watcher(role: str, watch: str, after: pulumi.Input[Sequence[pulumi.Resource]]) -> Watcher:
            return Watcher(
                f"{name}-{role}",
                watch=f"inferstack.hosts.watch:{watch}",
                settings=settings,
                secrets={"files": dict(files), **access, "privateKey": self.private_key},
                opts=pulumi.ResourceOptions.merge(opts, pulumi.ResourceOptions(depends_on=after)),
            )

        started = watcher("started", "StartWatch", staged) if replicas else None
        # An Output is read once the program has run to its end.
        last = pulumi.Output.from_input(None).apply(lambda _: [*staged, *filter(None, [started]), *edges])
        return started, watcher("serving", "RolloutWatch", last)


def _require_host_keys(name: str, target: HostsTarget) -> None:
    problems = []
    for number, host in enumerate(target.hosts):
        connection = ssh_connection(target, host) or {}
        for path, server in ((f"hosts.{number}", connection), ("bastion", connection.get("proxy"))):
            if server and "hostKey" not in server:
                problems.append(
                    Problem(
                        f"targets.{name}.{path}.hostKey",
                        f"is required: {server['host']} is not in ~/.ssh/known_hosts.",
                        how_to_get_host_key(server),
                    )
                )
    refuse_at_up(problems)
