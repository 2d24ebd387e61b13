"""A `runai` target, as the stack uses it."""

import json
import shlex

import pulumi

from inferstack.edge.hosting import EdgeHost, Serving
from inferstack.errors import Problem, Refusal, refuse_if_any
from inferstack.plan.downloads import download_bytes
from inferstack.plan.values import DeploymentPlan
from inferstack.resources.program import configured_secret
from inferstack.runai.asset_resources import RunaiDataSource
from inferstack.runai.component import RunaiWorkload
from inferstack.runai.request import uses_data_source
from inferstack.runai.rules import token_problems
from inferstack.spec.runai import RunaiTarget
from inferstack.target import Context, Target
from inferstack.tasks import example_request


def connect(name: str, context: Context) -> Target:
    return _Project(name, context)


class _Project:
    def __init__(self, name: str, context: Context) -> None:
        self._name = name
        self._plans = context.plan.on_target(name)
        self._data_source: RunaiDataSource | None = None
        self._hf_token = configured_secret("hfToken")
        # Before any target serves anything. The component warns a preview.
        if self._hf_token is None and not pulumi.runtime.is_dry_run():
            refuse_if_any(token_problems(self._plans))

    def serve(self, plan: DeploymentPlan, opts: pulumi.ResourceOptions) -> Serving:
        target = plan.target_as(RunaiTarget)
        if uses_data_source(plan) and self._data_source is None:
            self._data_source = RunaiDataSource(
                f"{target.renamed_from or self._name}-models",
                target=target,
                needed_bytes=download_bytes(self._plans),
                opts=opts,
            )
        workload = RunaiWorkload(
            plan.identity,
            plan=plan,
            data_source=self._data_source,
            hf_token=self._hf_token,
            opts=opts,
        )
        return Serving(
            workload.ready,
            backend=None,
            endpoint={"url": workload.url, **_how_to_call(target, workload.url, plan)},
        )

    def edge_host(self) -> EdgeHost:
        raise Refusal(Problem("edge.target", f"{self._name} is a Run:ai project, which cannot run the edge."))


def _how_to_call(
    target: RunaiTarget, url: pulumi.Output[str], plan: DeploymentPlan
) -> dict[str, pulumi.Input[str]]:
    if target.authorization_type == "public":
        return {"authentication": "none"}
    token_url = f"{target.url or ''}/api/v1/token"
    return {
        "authentication": "runai-token",
        "tokenUrl": token_url,
        "howToCall": url.apply(lambda known: _shell_example(token_url, known, plan)),
    }


def _shell_example(token_url: str, url: str, plan: DeploymentPlan) -> str:
    """`printf` is built into the shell, so the secret is on no command line."""
    grant = json.dumps({"grantType": "client_credentials", "clientID": "%s", "clientSecret": "%s"})
    path, body = example_request(plan.task, plan.served_name)
    curl = "curl -sS -H 'Content-Type: application/json'"
    return (
        f'token=$(printf \'{grant}\' "$RUNAI_CLIENT_ID" "$RUNAI_CLIENT_SECRET" |\n'
        f"  {curl} -d @- {shlex.quote(token_url)} |\n"
        "  python3 -c 'import json, sys; print(json.load(sys.stdin)[\"accessToken\"])')\n"
        f'{curl} -H "Authorization: Bearer $token" \\\n'
        f"  -d {shlex.quote(json.dumps(body))} {shlex.quote(url + path)}"
    )
