"""`inferstack plan`: layouts, memory and speed, from a stack file or from flags."""

import argparse
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from inferstack.checks.planning import plan_file
from inferstack.cli.arguments import add_stack_argument
from inferstack.errors import Problem, Refusal
from inferstack.plan.report import comparison_text, plan_json, plan_text
from inferstack.plan.standalone import plan_deployment
from inferstack.plan.values import StackPlan
from inferstack.spec.base import parse
from inferstack.spec.gpus import resolve_gpu
from inferstack.spec.stack import Stack
from inferstack.wording import counted

_USUAL_GPUS_PER_NODE = 8
_NAME, _TARGET = "model", "default"
# Each flag stands for the stack-file key of the same name.
_TARGET_FLAGS = {
    "--gpu": "gpu",
    "--gpus-per-node": "gpusPerNode",
    "--nodes": "nodes",
    "--gpu-hourly-cost": "gpuHourlyCost",
}
_DEPLOYMENT_FLAGS = {
    "--model": "model",
    "--revision": "revision",
    "--model-config": "modelConfig",
    "--max-model-len": "maxModelLen",
    "--min-concurrency": "minConcurrency",
    "--replicas": "replicas",
    "--tensor-parallel-size": "tensorParallelSize",
    "--pipeline-parallel-size": "pipelineParallelSize",
    "--data-parallel-size": "dataParallelSize",
    "--expert-parallel": "expertParallel",
    "--dtype": "dtype",
    "--quantization": "quantization",
    "--kv-cache-dtype": "kvCacheDtype",
    "--gpu-memory-utilization": "gpuMemoryUtilization",
    "--engine-version": "engineVersion",
    "--tool-parser": "toolParser",
    "--reasoning-parser": "reasoningParser",
    "--trust-remote-code": "trustRemoteCode",
}
_TRAFFIC_FLAGS = {
    "--input-tokens": "inputTokens",
    "--output-tokens": "outputTokens",
    "--requests-per-second": "requestsPerSecond",
    "--concurrency": "concurrency",
    "--first-token-ms": "firstTokenMs",
    "--per-token-ms": "perTokenMs",
    "--requests": "requests",
}
_FLAGS = _TARGET_FLAGS | _DEPLOYMENT_FLAGS | _TRAFFIC_FLAGS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_stack_argument(parser, optional=True)
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument(
        "--plot", type=Path, metavar="FILE.svg", help="draw cost against latency; needs traffic"
    )
    flags = parser.add_argument_group(
        "with no file",
        "Give --model and --gpu. Each flag is the stack-file key of that name. "
        f"A node has {_USUAL_GPUS_PER_NODE} GPUs unless you say. "
        "To compare cards, give --gpu and --gpu-hourly-cost lists, with commas between.",
    )
    for flag, key in _FLAGS.items():
        if key in ("trustRemoteCode", "expertParallel"):
            flags.add_argument(flag, dest=key, action="store_true", default=None)
        else:
            flags.add_argument(flag, dest=key, metavar="VALUE")


def run(arguments: argparse.Namespace) -> int:
    target, deployment, traffic = (
        {key: value for key in flags.values() if (value := getattr(arguments, key)) is not None}
        for flags in (_TARGET_FLAGS, _DEPLOYMENT_FLAGS, _TRAFFIC_FLAGS)
    )
    if arguments.file and (target or deployment or traffic):
        raise Refusal(
            Problem("", "A stack file cannot be combined with flags.", "Put those settings in the file.")
        )
    if not arguments.file and not ("gpu" in target and "model" in deployment):
        fix = "Give a stack file, or flags such as --model Qwen/Qwen3-32B --gpu H100-80GB."
        raise Refusal(Problem("", "There is nothing to plan.", fix))
    deployment |= {"traffic": traffic} if traffic else {}
    if arguments.plot:
        from inferstack.cli.plot import check_plot_file, plot

        check_plot_file(arguments.plot)
    if "," in target.get("gpu", ""):
        plan, refused = _plan_cards(target, deployment)
        as_json, text = plan_json(plan) | {"refused": refused}, comparison_text(plan, refused)
    else:
        plan = plan_file(arguments.file) if arguments.file else _plan_flags(target, deployment)
        as_json, text = plan_json(plan), plan_text(plan)
    print(json.dumps(as_json, indent=2) if arguments.json else text, flush=True)
    if arguments.plot:
        plot(plan.deployments.values(), arguments.plot)
    if arguments.file and arguments.file.with_name("policies").is_dir():
        from inferstack.checks.quotas import check_plan  # most of a plan's time is imports

        check_plan(plan, plan.name, arguments.file.parent)
    return 0


def _plan_cards(target: dict[str, str], deployment: dict[str, Any]) -> tuple[StackPlan, dict[str, str]]:
    """A plan with a deployment for each card that can serve it, and why the others cannot."""
    cards = [name.strip() for name in target["gpu"].split(",")]
    prices = target["gpuHourlyCost"].split(",") if "gpuHourlyCost" in target else []
    if prices and len(prices) != len(cards):
        message = f"has {counted(len(prices), 'price')} for {len(cards)} cards."
        raise Refusal(Problem("--gpu-hourly-cost", message, "Give one for each, with commas between."))
    if len(set(cards)) < len(cards):
        raise Refusal(Problem("--gpu", "names a card twice.", "Name each once."))
    plans, refusals = {}, {}
    for number, card in enumerate(cards):
        own = target | {"gpu": card} | ({"gpuHourlyCost": prices[number]} if prices else {})
        stack = _stack_of(own, deployment)  # a slip in a flag is no verdict on a card
        try:
            plans[card] = replace(_plan_flags(own, deployment).deployments[_NAME], name=card)
        except Refusal as refusal:
            refusals[card] = refusal
    if not plans:
        raise Refusal(*dict.fromkeys(problem for it in refusals.values() for problem in it.problems))
    return StackPlan(stack, plans, _TARGET), {card: str(it) for card, it in refusals.items()}


def _stack_of(target: dict[str, str], deployment: dict[str, Any]) -> Stack:
    with _in_flags():
        usual = {
            "kind": "lws",
            "gpusPerNode": _USUAL_GPUS_PER_NODE if resolve_gpu(target["gpu"], "--gpu") else 0,
        }
        return parse(Stack, {"targets": {_TARGET: usual | target}, "deployments": {_NAME: deployment}})


def _plan_flags(target: dict[str, str], deployment: dict[str, Any]) -> StackPlan:
    stack = _stack_of(target, deployment)
    with _in_flags():
        plan = plan_deployment(_NAME, stack.deployments[_NAME], stack.targets[_TARGET])
    # With no file there is nothing to lock and nothing to roll out.
    warnings = tuple(text for text in plan.warnings if "inferstack lock" not in text)
    return StackPlan(stack, {_NAME: replace(plan, warnings=warnings)}, _TARGET)


@contextmanager
def _in_flags() -> Iterator[None]:
    """Has a refusal name the flag, and not the key."""
    flags = {key: flag for flag, key in _FLAGS.items()}
    try:
        yield
    except Refusal as refusal:
        named = (replace(it, path=flags.get(it.path.rpartition(".")[2], it.path)) for it in refusal.problems)
        raise Refusal(*named) from None
