"""`inferstack bench`: loads a deployed model with its `traffic`, and prints measured beside predicted."""

import argparse
import json
import math
import os
import re
import sys
from typing import Any

from inferstack.cli.arguments import add_deployment_arguments
from inferstack.cli.load import Endpoint, Measured, run_load
from inferstack.cli.workspace import StoredSecrets, chosen_deployment, open_workspace
from inferstack.errors import Failure, Problem, Refusal
from inferstack.operations import Workspace
from inferstack.plan.performance.errors import MEDIAN
from inferstack.plan.values import DeploymentPlan, Served
from inferstack.policy.capacity import read_capacity
from inferstack.spec.traffic import ROUNDS, RUN_SECONDS, Traffic
from inferstack.wording import counted, figure, split, table

KEY_VARIABLE = "INFERSTACK_BENCH_KEY"
_FIGURES = {
    "outputTokensPerSecond": ("output_tokens_per_second", "Output tokens a second"),
    "firstTokenMs": ("first_token_ms", "First token, ms"),
    "perTokenMs": ("per_token_ms", "Each later token, ms"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_deployment_arguments(parser)
    parser.add_argument("--requests", type=int, help="how many to send, in place of traffic.requests")
    parser.add_argument("--url", help="another way to the same endpoint, such as a forwarded port")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(arguments: argparse.Namespace) -> int:
    if arguments.requests is not None and not 0 < arguments.requests <= 1_000_000:
        raise Refusal(Problem("--requests", f"{arguments.requests} is not from 1 to 1,000,000."))
    if arguments.url and not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w./-]*)?", arguments.url):
        raise Refusal(Problem("--url", "is not a plain URL.", "Write it as http://127.0.0.1:8080."))
    workspace = open_workspace(arguments.file)
    with_traffic = [name for name, it in workspace.plan.deployments.items() if it.spec.traffic]
    plan = chosen_deployment(
        workspace, arguments.deployment or (with_traffic[0] if len(with_traffic) == 1 else None)
    )
    if not (traffic := plan.spec.traffic):
        fix = "Add one, as traffic: {concurrency: 8, inputTokens: 1000, outputTokens: 200}."
        raise Refusal(Problem(f"{plan.path}.traffic", "is required: it is the load to send.", fix))
    outputs = StoredSecrets(arguments.file).outputs()
    endpoint = _endpoint(workspace, plan, outputs, arguments.url)
    requests = arguments.requests or traffic.requests or _usual_requests(traffic)
    lasts = (
        f", over about {requests / traffic.requests_per_second:,.0f} s" if traffic.requests_per_second else ""
    )
    print(
        f"About to load {endpoint.url}, model {endpoint.model}, with {traffic.in_words}: "
        f"{counted(requests, 'request')} in all{lasts}. Its other clients will be slowed. Ctrl-C stops it.",
        *(f"warning: {text}" for text in _doubts(plan, outputs)),
        sep="\n",
        file=sys.stderr,
        flush=True,
    )
    measured = run_load(endpoint, traffic, requests, _prompts(plan, traffic, requests))
    predicted = plan.performance.over_run(requests) if plan.performance else None
    print(json.dumps(_json(measured, predicted), indent=2) if arguments.json else _text(measured, predicted))
    if measured.requests < requests:
        failed = f"{requests - measured.requests:,} of {counted(requests, 'request')} failed."
        raise Failure("\n  ".join([failed, *measured.errors]))
    return 0


def _usual_requests(traffic: Traffic) -> int:
    return ROUNDS * (traffic.concurrency or 0) or math.ceil((traffic.requests_per_second or 0) * RUN_SECONDS)


def _prompts(plan: DeploymentPlan, traffic: Traffic, requests: int) -> int:
    """Enough that every cache has dropped a prompt before it comes again."""
    if not plan.memory:
        return requests
    return min(requests, 1 + 2 * plan.memory.kv_cache_tokens * plan.max_replicas // traffic.input_tokens)


def _endpoint(
    workspace: Workspace, plan: DeploymentPlan, outputs: dict[str, Any], url: str | None
) -> Endpoint:
    deployed = outputs.get("endpoints", {}).get(plan.name)
    if not deployed:
        raise Failure(f"{plan.name} is not deployed. Run `make up STACK={workspace.stack}` first.")
    if not plan.topology.replicas:
        raise Refusal(Problem(f"{plan.path}.replicas", "is 0, so nothing would answer.", "Raise it first."))
    key = os.environ.get(KEY_VARIABLE) or (
        outputs["apiKey"] if deployed["authentication"] == "api-key" else None
    )
    if not key and deployed["authentication"] != "none":
        raise Refusal(Problem(KEY_VARIABLE, "is not set, and Run:ai wants a token.", "Set it to one."))
    if not url and ".svc.cluster.local" in deployed["url"] and "KUBERNETES_SERVICE_HOST" not in os.environ:
        message = f"is required, as {deployed['url']} can be reached only inside its cluster."
        raise Refusal(Problem("--url", message, "Forward its port with kubectl, or run this in a pod."))
    return Endpoint(
        (url or deployed["url"]).rstrip("/"), deployed["model"], key, outputs.get("caCertificate")
    )


def _doubts(plan: DeploymentPlan, outputs: dict[str, Any]) -> list[str]:
    """Why the prediction may be of something else than what is measured."""
    deployed, shape = read_capacity(outputs["capacity"]), plan.topology
    own = deployed.get(plan.identity)
    layout = split(shape.tensor_parallel_size, shape.pipeline_parallel_size, shape.data_parallel_size)
    is_current = own and own.layout.startswith(f"{layout} on") and own.replicas == shape.replicas
    sharing = [
        it.name for it in deployed.values() if own and it.served_name == own.served_name and it is not own
    ]
    doubts = {
        "the stack file now plans another layout or other replicas than are deployed.": not is_current,
        f"the load will also reach {', '.join(sharing)}, under the same served name.": sharing,
        "the prediction is for replicas that autoscaling may still have to start.": plan.spec.autoscaling,
    }
    return [text for text, holds in doubts.items() if holds]


def _json(measured: Measured, predicted: Served | None) -> dict[str, Any]:
    def figures(of: Measured | Served) -> dict[str, float | None]:
        return {key: getattr(of, field) for key, (field, _) in _FIGURES.items()}

    counts = {
        "requests": measured.requests,
        "inputTokens": measured.input_tokens,
        "outputTokens": measured.output_tokens,
    }
    return {"measured": figures(measured) | counts, "predicted": predicted and figures(predicted)}


def _text(measured: Measured, predicted: Served | None) -> str:
    lines = [["", "MEASURED", "PREDICTED", "OFF BY", "USUAL ERROR"]]
    for key, (field, title) in _FIGURES.items():
        real, ours = getattr(measured, field), predicted and getattr(predicted, field)
        cells = (
            [figure(ours), f"{ours / real - 1:+.0%}", f"{MEDIAN[key]:.0%}"] if ours and real else ["-"] * 3
        )
        lines.append([title, figure(real) if real else "-", *cells])
    totals = (
        f"{counted(measured.requests, 'request')} had {measured.input_tokens:,} tokens in and "
        f"{measured.output_tokens:,} out, as the engine counted them. Times are means."
    )
    return "\n".join(
        [table(lines), totals + " Its speed is not one that the planner predicts." * (not predicted)]
    )
