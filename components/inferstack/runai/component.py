"""One deployment on Run:ai."""

import pulumi

from inferstack.engines import launch
from inferstack.errors import refuse_if_any
from inferstack.plan.downloads import download_bytes
from inferstack.plan.values import DeploymentPlan
from inferstack.resources.program import refuse_at_up
from inferstack.resources.secret import GeneratedSecret
from inferstack.resources.watcher import Watcher
from inferstack.runai import request
from inferstack.runai.asset_resources import RunaiCredential, RunaiDataSource
from inferstack.runai.provider import common_inputs
from inferstack.runai.rules import deployment_problems, target_problems, token_problems
from inferstack.runai.values import Json
from inferstack.runai.workload_resources import RunaiDownload, RunaiInference
from inferstack.spec.runai import RunaiTarget

_HF_TOKEN = "HF_TOKEN"
_SCHEDULING_SECONDS = 1800
"""For a place in the queue and the image, which come before the engine's own start-up clock."""


class RunaiWorkload(pulumi.ComponentResource):
    """Fetches the weights without holding a GPU, submits the workload, and waits for a token.

    `plan` is for a `RunaiTarget`. Without `data_source`, it makes or finds the one that the target describes.
    Without `client_secret`: the config key `inferstack:runaiClientSecret`, then `RUNAI_CLIENT_SECRET`.
    """

    url: pulumi.Output[str]
    """The base URL, without `/v1`."""
    workload_id: pulumi.Output[str]
    ready: pulumi.Resource
    """Done once every replica has generated a token."""

    def __init__(
        self,
        name: str,
        *,
        plan: DeploymentPlan,
        data_source: RunaiDataSource | None = None,
        hf_token: pulumi.Input[str] | None = None,
        client_secret: pulumi.Input[str] | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        target = plan.target_as(RunaiTarget)
        refuse_if_any([*target_problems(target, f"targets.{plan.target_name}"), *deployment_problems(plan)])
        refuse_at_up(token_problems([plan]) if hf_token is None else [])
        super().__init__("inferstack:index:RunaiWorkload", name, None, opts)
        self._role, self._plan, self._target, self._client_secret = name, plan, target, client_secret

        mounts = {}
        if request.uses_data_source(plan):
            data_source = data_source or RunaiDataSource(
                f"{name}-models",
                target=target,
                needed_bytes=download_bytes([plan]),
                client_secret=client_secret,
                opts=self._child(),
            )
            mounts[target.data_source.path] = data_source.id
        # By order alone, so that fetching again never replaces the workload that serves.
        weights = [self._fetch_weights(mounts, hf_token)] if plan.fetched else []
        secrets = {}
        if plan.topology.launcher == "ray":
            token = GeneratedSecret(f"{name}-ray-token", opts=self._child())
            secrets[launch.RAY_TOKEN] = self._credential("ray-credential", launch.RAY_TOKEN, token.value)

        spec = request.inference_spec(plan)
        inputs = self._inputs("inference", plan.identity, spec, mounts, secrets)
        inference = RunaiInference(f"{name}-inference", inputs, self._child(*weights))
        watcher = self._watch(
            "ready",
            "ServingWatch",
            inference,
            name=plan.identity,
            pods=plan.topology.replicas * plan.topology.nodes,
            servedName=plan.served_name,
            task=plan.task,
            servingPort=spec["servingPort"],
            timeoutSeconds=plan.spec.startup_timeout_seconds
            or plan.startup_timeout_seconds + _SCHEDULING_SECONDS,
        )
        self.ready, self.workload_id, self.url = watcher, inference.id, watcher.found["url"]
        self.register_outputs({"url": self.url, "workloadId": self.workload_id})

    def _fetch_weights(self, mounts: Json, hf_token: pulumi.Input[str] | None) -> Watcher:
        plan, secrets = self._plan, {}
        if self._target.hf_credential:
            secrets[_HF_TOKEN] = self._credential(
                "hf-credential", _HF_TOKEN, None, self._target.hf_credential
            )
        elif hf_token is not None:
            secrets[_HF_TOKEN] = self._credential("hf-credential", _HF_TOKEN, hf_token)
        name, spec = request.download_name(plan), request.download_spec(plan, pulumi.get_stack())
        inputs = self._inputs("download", name, spec, mounts, secrets)
        job = RunaiDownload(f"{self._role}-download", inputs, self._child())
        return self._watch(
            "downloaded", "TrainingWatch", job, name=name, timeoutSeconds=request.download_seconds(plan)
        )

    def _credential(
        self, role: str, key: str, value: pulumi.Input[str] | None, existing: str | None = None
    ) -> pulumi.Output[str]:
        return RunaiCredential(
            f"{self._role}-{role}",
            target=self._target,
            credential_name=existing or f"{self._plan.identity}-{key.lower().replace('_', '-')}",
            key=key,
            value=value,
            client_secret=self._client_secret,
            opts=self._child(),
        ).id

    def _inputs(self, role: str, name: str, spec: Json, mounts: Json, secrets: Json) -> Json:
        plan = self._plan
        return {
            **common_inputs(f"{self._role}-{role}", self._target, self._client_secret),
            "name": name,
            "spec": spec,
            "mounts": mounts,
            "secrets": secrets,
            # For policies, which cannot tell these from the spec.
            "gpu": plan.gpu.name if plan.gpu else "none",
            "model": {"location": plan.model.location, "revision": plan.model.revision or ""},
        }

    def _watch(self, role: str, watch: str, workload: pulumi.CustomResource, **settings: object) -> Watcher:
        common = common_inputs(role, self._target, self._client_secret)
        return Watcher(
            f"{self._role}-{role}",
            watch=f"inferstack.runai.watch:{watch}",
            settings={"tenant": common["tenant"], "id": workload.id, **settings},
            secrets={"clientSecret": common["clientSecret"]},
            opts=self._child(),
        )

    def _child(self, *after: pulumi.Resource) -> pulumi.ResourceOptions:
        return pulumi.ResourceOptions(parent=self, depends_on=list(after))
