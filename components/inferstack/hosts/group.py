"""One deployment on plain hosts."""

from collections.abc import Sequence
from typing import Any

import pulumi

from inferstack.edge.hosting import Serving
from inferstack.hosts import network
from inferstack.hosts.description import RAY_FILES, RAY_TLS_FILES, describe_all, gate_bind, gate_service
from inferstack.hosts.gate import gate_files
from inferstack.hosts.placement import Replica, hosts_of, services_of
from inferstack.hosts.pool import HostPool
from inferstack.hosts.units import host_name
from inferstack.plan.models.source import s3_variables
from inferstack.plan.values import DeploymentPlan
from inferstack.resources.certificate import AUTHORITY_DAYS, Certificate
from inferstack.resources.owner import stack_owner
from inferstack.resources.secret import GeneratedSecret
from inferstack.spec.hosts import HostsTarget, is_ip_address

_POLL_MARGIN_SECONDS = 60

_Files = dict[str, dict[str, Any]]
"""Secret files, by host label and then by service."""


class HostGroup(pulumi.ComponentResource):
    """Runs `plan`'s replicas on its target's hosts. `serving` is what an edge takes.

    Deployments that share hosts share a `pool`. Without one, this one has the target to itself.
    """

    def __init__(
        self,
        name: str,
        *,
        plan: DeploymentPlan,
        pool: HostPool | None = None,
        hf_token: pulumi.Input[str] | None = None,
        s3_credentials: pulumi.Input[str] | None = None,
        ssh_private_key: pulumi.Input[str] | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        target = plan.target_as(HostsTarget)
        super().__init__("inferstack:index:HostGroup", name, None, opts)
        self._name, self._child = name, pulumi.ResourceOptions(parent=self)
        self.hosts = pool or HostPool(
            name,
            target=target,
            plans=[plan],
            edge_host=network.edge_machine(target),
            ssh_private_key=ssh_private_key,
            opts=self._child,
        )
        replicas = self.hosts.placed[plan.name]
        backend = network.backend(plan, replicas, target, self.hosts.in_stack.edge)
        files: _Files = {host.label: {} for host in hosts_of(replicas)}
        credential = authority = None
        if backend.authenticated:
            credential, authority = self._secure_gates(replicas, files)
        if plan.topology.launcher == "ray":
            self._secure_ray(replicas, files)
        edges: list[pulumi.Resource] = []
        started, ready = self.hosts.run(
            name,
            describe_all(self.hosts.in_stack, plan, replicas),
            files,
            replicas=services_of(replicas),
            # The ranks give up first, and say what they were waiting for.
            startup_seconds=plan.startup_timeout_seconds + _POLL_MARGIN_SECONDS,
            hub_token=hf_token if plan.fetched else None,
            s3=None
            if s3_credentials is None or all(it.source.kind != "s3" for it in plan.fetched)
            else pulumi.Output.secret(s3_credentials).apply(s3_variables),
            edges=edges,
            opts=self._child,
        )
        self.serving = Serving(
            ready, backend, credential, authority, owner=stack_owner()["id"], started=started, edges=edges
        )
        self.register_outputs({})

    def _secure_gates(
        self, replicas: Sequence[Replica], files: _Files
    ) -> tuple[pulumi.Output[str], pulumi.Output[str]]:
        in_stack, rotation = self.hosts.in_stack, self.hosts.in_stack.target.rotation
        credential = GeneratedSecret(f"{self._name}-gate-key", rotation=rotation.gate, opts=self._child).value
        authority = self._certificate("gate-ca", [f"{self._name} gates"], "gate")
        issued = self._certificate("gate-tls", [network.GATE_NAME], "certificates", authority)
        secrets = pulumi.Output.all(credential, issued.certificate, issued.private_key)
        for leader, *_ in replicas:
            files[leader.host.label][gate_service(leader)] = secrets.apply(
                lambda values, leader=leader: gate_files(leader, gate_bind(in_stack, leader), *values)  # type: ignore[misc]
            )
        return credential, authority.certificate

    def _secure_ray(self, replicas: Sequence[Replica], files: _Files) -> None:
        target = self.hosts.in_stack.target
        token = GeneratedSecret(f"{self._name}-ray-token", rotation=target.rotation.ray, opts=self._child)
        authority = self._certificate("ray-ca", [f"{self._name} Ray"], "ray") if target.ray_tls else None
        for host in hosts_of(replicas):
            held = dict.fromkeys(RAY_FILES.values(), token.value)
            if authority:
                address: pulumi.Input[str] = host.rank_address
                if not is_ip_address(host.rank_address):  # Ray's nodes dial each other by IP address
                    address = self.hosts.checked.found.apply(
                        lambda found, label=host.label: found.get(label, "127.0.0.1")  # type: ignore[misc]
                    )
                names = [address, "127.0.0.1", "localhost"]
                issued = self._certificate(host_name("ray-tls", host), names, "ray", authority)
                parts = (authority.certificate, issued.certificate, issued.private_key)
                held |= zip(RAY_TLS_FILES.values(), parts, strict=True)
            for rank in (rank for replica in replicas for rank in replica if rank.host.label == host.label):
                files[host.label][rank.service] = held

    def _certificate(
        self, role: str, names: Sequence[pulumi.Input[str]], rotation: str, issuer: Certificate | None = None
    ) -> Certificate:
        in_stack = self.hosts.in_stack
        return Certificate(
            f"{self._name}-{role}",
            names=names,
            issuer=issuer,
            valid_days=in_stack.target.certificate_days if issuer else AUTHORITY_DAYS,
            rotation=getattr(in_stack.target.rotation, rotation),
            rotation_key=f"targets.{in_stack.name}.rotation.{rotation}",
            opts=self._child,
        )
