"""`inferstack plan`: layouts and memory, from a stack file or from flags."""

import argparse
import json
from dataclasses import replace

from inferstack.checks.planning import plan_file
from inferstack.cli.arguments import add_stack_argument
from inferstack.errors import Problem, Refusal
from inferstack.plan.report import plan_json, plan_text
from inferstack.plan.standalone import plan_deployment
from inferstack.plan.values import StackPlan
from inferstack.spec.base import parse
from inferstack.spec.gpus import resolve_gpu
from inferstack.spec.stack import Stack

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


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_stack_argument(parser, optional=True)
    parser.add_argument("--json", action="store_true", help="print JSON")
    flags = parser.add_argument_group(
        "with no file",
        "Give --model and --gpu. Each flag is the stack-file key of that name. "
        f"A node has {_USUAL_GPUS_PER_NODE} GPUs unless you say.",
    )
    for flag, key in (_TARGET_FLAGS | _DEPLOYMENT_FLAGS).items():
        if key in ("trustRemoteCode", "expertParallel"):
            flags.add_argument(flag, dest=key, action="store_true", default=None)
        else:
            flags.add_argument(flag, dest=key, metavar="VALUE")


def run(arguments: argparse.Namespace) -> int:
    target, deployment = (
        {key: value for key in flags.values() if (value := getattr(arguments, key)) is not None}
        for flags in (_TARGET_FLAGS, _DEPLOYMENT_FLAGS)
    )
    if arguments.file and (target or deployment):
        raise Refusal(
            Problem("", "A stack file cannot be combined with flags.", "Put those settings in the file.")
        )
    if not arguments.file and not ("gpu" in target and "model" in deployment):
        fix = "Give a stack file, or flags such as --model Qwen/Qwen3-32B --gpu H100-80GB."
        raise Refusal(Problem("", "There is nothing to plan.", fix))
    plan = plan_file(arguments.file) if arguments.file else _plan_flags(target, deployment)
    print(json.dumps(plan_json(plan), indent=2) if arguments.json else plan_text(plan), flush=True)
    if arguments.file and arguments.file.with_name("policies").is_dir():
        from inferstack.checks.quotas import check_plan  # most of a plan's time is imports

        check_plan(plan, plan.name, arguments.file.parent)
    return 0


def _plan_flags(target: dict[str, str], deployment: dict[str, str]) -> StackPlan:
    try:
        usual = {
            "kind": "lws",
            "gpusPerNode": _USUAL_GPUS_PER_NODE if resolve_gpu(target["gpu"], "--gpu") else 0,
        }
        stack = parse(Stack, {"targets": {_TARGET: usual | target}, "deployments": {_NAME: deployment}})
        plan = plan_deployment(_NAME, stack.deployments[_NAME], stack.targets[_TARGET])
    except Refusal as refusal:
        raise Refusal(
            *(replace(problem, path=_flag_for(problem.path)) for problem in refusal.problems)
        ) from None
    # With no file there is nothing to lock and nothing to roll out.
    warnings = tuple(text for text in plan.warnings if "inferstack lock" not in text)
    return StackPlan(stack, {_NAME: replace(plan, warnings=warnings)}, _TARGET)


def _flag_for(path: str) -> str:
    flags = {key: flag for flag, key in (_TARGET_FLAGS | _DEPLOYMENT_FLAGS).items()}
    return flags.get(path.rpartition(".")[2], path)
