"""`doctor`, `status`, `logs` and `restart` on plain hosts."""

import time
from collections.abc import Iterator

from inferstack.errors import Failure
from inferstack.hosts.checks import check_hosts, hosts_to_check
from inferstack.hosts.description import EDGE_SERVICE, StackHosts, describe_all, describe_edge
from inferstack.hosts.fleet import Fleet, Group, fleet_unit
from inferstack.hosts.network import gates_of_other_targets, stack_edge_machine
from inferstack.hosts.placement import hosts_of, place, services_of
from inferstack.hosts.rules import token_problems
from inferstack.hosts.watch import BACK_IN_ROTATION_SECONDS
from inferstack.operations import Check, ReplicaStatus, Workspace
from inferstack.plan.values import DeploymentPlan
from inferstack.spec.hosts import HostsTarget


class HostOperations:
    def __init__(self, name: str, workspace: Workspace) -> None:
        plan = self.plan = workspace.plan
        target = plan.spec.targets[name]
        assert isinstance(target, HostsTarget)
        self.in_stack = StackHosts(workspace.project, workspace.stack, name, target, stack_edge_machine(plan))
        self.placed = place(target, plan.on_target(name), workspace.stack)
        self.secret = workspace.secret
        remote = not all(host.is_local for host in target.hosts)
        self.private_key = workspace.secret("sshPrivateKey") if remote else None

    def doctor(self) -> Iterator[Check]:
        edge = self.plan.spec.edge if self.plan.edge_target == self.in_stack.name else None
        placed = [(plan, self.placed[plan.name]) for plan in self.plan.on_target(self.in_stack.name)]
        gates = gates_of_other_targets(self.plan, self.in_stack.name)
        for problem in token_problems(self.in_stack.target, [plan for plan, _ in placed]):
            has_token = self.secret("hfToken") is not None
            yield Check("token", has_token, "is set" if has_token else problem.message, problem.fix)
        yield from check_hosts(hosts_to_check(self.in_stack, placed, edge, gates), self.private_key)[0]

    def status(self, plan: DeploymentPlan) -> list[ReplicaStatus]:
        with self._fleet(plan) as fleet:
            return [self._status(fleet, number, group) for number, group in enumerate(self._groups(plan))]

    def logs(self, plan: DeploymentPlan, replica: int, rank: int, lines: int) -> str:
        with self._fleet(plan) as fleet:
            (state,) = fleet.states([self._groups(plan)[replica][rank]], "log")
        return "".join(state["log"].splitlines(keepends=True)[-lines:])

    def access_log(self, lines: int) -> str:
        host = self.in_stack.edge
        assert host
        unit = fleet_unit(self.in_stack.target, host, describe_edge(self.in_stack, host, self.plan.spec.edge))
        with Fleet({host.label: unit}, self.private_key) as fleet:
            (state,) = fleet.states([(host.label, EDGE_SERVICE)], "log")
        if not state["staged"]:
            raise Failure(f"The edge is not deployed on {host.label}. Run `make up`.")
        return "".join(state["log"].splitlines(keepends=True)[-lines:])

    def restart(self, plan: DeploymentPlan, replica: int) -> None:
        group = self._groups(plan)[replica]
        with self._fleet(plan) as fleet:
            states = fleet.states(group)
            if states[0]["ready"] and not all(state["current"] for state in states):
                raise Failure(
                    f"{plan.name} replica {replica} runs the settings from before an unfinished update, "
                    "and would restart with the new ones. Finish or revert that with `make up` first."
                )
            if not all(state["staged"] for state in states):
                raise Failure(f"{plan.name} replica {replica} is not deployed. Run `make up`.")
            fleet.restart(group)
            fleet.await_serving([(f"{plan.name} replica {replica}", group)], plan.startup_timeout_seconds)
        time.sleep(BACK_IN_ROTATION_SECONDS)

    def _status(self, fleet: Fleet, number: int, group: Group) -> ReplicaStatus:
        try:
            states = fleet.states(group, "metrics", "capacity")
        except Failure as error:
            return ReplicaStatus(number, "unreachable", error=str(error))
        leader = states[0]
        state = "ready" if leader["ready"] else "starting" if leader["starts"] < 2 else "restarting"
        if leader["ready"] and not all(each["current"] for each in states):
            state = "ready (outdated)"
        if not all(each["running"] for each in states):
            state = "stopped" if leader["staged"] else "not deployed"
        restarts = max(0, *(each["starts"] - 1 for each in states))
        return ReplicaStatus(number, state, restarts, leader.get("metrics", ""), leader["capacity"])

    def _groups(self, plan: DeploymentPlan) -> list[Group]:
        return list(services_of(self.placed[plan.name]))

    def _fleet(self, plan: DeploymentPlan) -> Fleet:
        replicas = self.placed[plan.name]
        descriptions = describe_all(self.in_stack, plan, replicas)
        units = {
            host.label: fleet_unit(self.in_stack.target, host, descriptions[host.label])
            for host in hosts_of(replicas)
        }
        return Fleet(units, self.private_key)


connect = HostOperations
