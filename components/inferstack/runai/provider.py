"""What the Run:ai dynamic providers share.

State names provider classes by module, so moving or renaming one breaks `destroy` of existing stacks.
"""

import contextlib
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cache
from typing import Any, ClassVar

import pulumi
from pulumi import dynamic

from inferstack.errors import Failure
from inferstack.kubernetes.manifests.names import digest
from inferstack.resources.dynamic import has_unknowns, whole_numbers, without_traceback
from inferstack.resources.owner import stack_owner
from inferstack.resources.program import configured_secret
from inferstack.runai.api import NoAnswer, Rejected
from inferstack.runai.project import CLIENT_ID_VARIABLE, NotConfigured, Project, open_project, tenant_settings
from inferstack.runai.values import Json
from inferstack.spec.runai import RunaiTarget
from inferstack.spec.stack import SECRET_KEYS
from inferstack.toolchain.programs import run

_SECRET_KEY = "runaiClientSecret"


def project_of(props: Mapping[str, Any], *, patient: bool = True) -> Project:
    if has_unknowns(props.get("clientSecret")):
        raise NotConfigured("The client secret is not known yet.")
    return open_project(props["tenant"], [props.get("clientSecret")], patient=patient)


def _project_in_state(state: Json) -> Project:
    """`destroy` and `refresh` run no program, and the secret in the state may have been rotated since."""
    tenant = {**state["tenant"], "cluster": state["clusterId"]}
    client_id, secret = os.environ.get(CLIENT_ID_VARIABLE), os.environ.get(SECRET_KEYS[_SECRET_KEY] or "")
    if client_id and secret:  # a new access key has a new id too
        with contextlib.suppress(Failure):
            return open_project({**tenant, "clientId": client_id}, [secret])
    try:
        return open_project(tenant, [secret, state.get("clientSecret")])
    except Rejected as error:
        if error.status != 401 or not (current := _secret_in_stack_file(state["stack"])):
            raise
        return open_project(tenant, [current])


@cache
def _secret_in_stack_file(stack: str) -> str | None:
    """Pulumi hands a provider only the configuration that is in the state."""
    try:
        return run(["pulumi", "config", "get", f"inferstack:{_SECRET_KEY}", "--stack", stack]).strip()
    except Failure:
        return None


def common_inputs(
    name: str, target: RunaiTarget, client_secret: pulumi.Input[str] | None, *, outlives_state: bool = False
) -> Json:
    """`owner` marks what this resource makes, so that it never takes over another's.

    It is a digest of the names and, unless what it makes `outlives_state`, a dot and the state's id.
    """
    stack = f"{pulumi.get_organization()}/{pulumi.get_project()}/{pulumi.get_stack()}"
    secret = configured_secret(_SECRET_KEY) if client_secret is None else pulumi.Output.secret(client_secret)
    names = digest([stack, name])
    return {
        "tenant": tenant_settings(target),
        "clientSecret": secret,
        "stack": stack,
        "owner": names if outlives_state else pulumi.Output.concat(names, ".", stack_owner()["id"]),
    }


def hiding_secrets(opts: pulumi.ResourceOptions | None) -> pulumi.ResourceOptions:
    hidden = pulumi.ResourceOptions(additional_secret_outputs=["clientSecret", "value"])
    return pulumi.ResourceOptions.merge(opts, hidden)


class RunaiProvider(dynamic.ResourceProvider, ABC):
    """Looks at the tenant in `check` and `diff` where it can, and does without where it cannot."""

    fixed: ClassVar[tuple[str, ...]]
    """Inputs that cannot change in place."""
    delete_first: ClassVar[bool] = True

    def vet(self, project: Project, props: Json) -> None:
        """Raise `Failure` if `make` or `change` is sure to fail. It runs before anything is deleted."""

    @abstractmethod
    def make(self, project: Project, props: Json) -> str: ...

    @abstractmethod
    def observe(self, project: Project, id_: str, props: Json) -> Json | None:
        """`props` as they are in the tenant, with `broken` if only a new one will do. None if it is gone."""

    @abstractmethod
    def remove(self, project: Project, id_: str) -> None: ...

    def change(self, project: Project, id_: str, props: Json) -> None:
        """Apply the inputs that are not `fixed`. Most are only kept in the state."""

    def fixed_values(self, props: Json) -> Json:
        return {key: props.get(key) for key in self.fixed}

    def check(self, _olds: Json, news: Json) -> dynamic.CheckResult:
        try:
            project = project_of(news, patient=False)
            project.require_known_version()
            self.vet(project, whole_numbers(news))
        except (NotConfigured, NoAnswer):
            pass
        except Failure as error:
            return dynamic.CheckResult(news, [dynamic.CheckFailure("", str(error))])
        return dynamic.CheckResult(news, [])

    def diff(self, id_: str, olds: Json, news: Json) -> dynamic.DiffResult:
        olds, news = whole_numbers(olds), whole_numbers(news)
        before, after = self.fixed_values(olds), self.fixed_values(news)
        replaces = [key for key in after if before[key] != after[key]]
        if any(olds["tenant"][key] != news["tenant"][key] for key in ("url", "project")):
            replaces.append("tenant")
        live: Json | None = olds
        if not replaces:
            with without_traceback(), contextlib.suppress(NotConfigured, NoAnswer):
                project = project_of(news, patient=False)
                # By id, so that naming the cluster that was implied until now moves nothing.
                same_cluster = project.cluster_id == olds["clusterId"]
                live = self.observe(project, id_, olds) if same_cluster else None
        if live is None or live.get("broken"):
            replaces.append("name")
        # A preview that lacks the client secret changes nothing by that.
        keys = [key for key, value in news.items() if key != "__provider" and value is not None]
        changed = live is None or any(side.get(key) != news.get(key) for side in (olds, live) for key in keys)
        return dynamic.DiffResult(
            changes=changed or bool(replaces), replaces=replaces, delete_before_replace=self.delete_first
        )

    def create(self, props: Json) -> dynamic.CreateResult:
        with without_traceback():
            project = project_of(props)
            id_ = self.make(project, whole_numbers(props))
            return dynamic.CreateResult(id_, {**props, "clusterId": project.cluster_id})

    def update(self, id_: str, olds: Json, news: Json) -> dynamic.UpdateResult:
        with without_traceback():
            project = project_of(news)
            if project.cluster_id != olds["clusterId"]:  # `diff` could not reach the tenant to see it
                raise Failure("The target has moved to another cluster. Run `up` again.")
            self.change(project, id_, whole_numbers(news))
            return dynamic.UpdateResult({**news, "clusterId": olds["clusterId"]})

    def read(self, id_: str, props: Json) -> dynamic.ReadResult:
        with without_traceback():
            live = self.observe(_project_in_state(props), id_, whole_numbers(props))
        if live is None:
            return dynamic.ReadResult("", {})
        return dynamic.ReadResult(id_, {key: value for key, value in live.items() if key != "broken"})

    def delete(self, id_: str, props: Json) -> None:
        with without_traceback():
            self.remove(_project_in_state(props), id_)
