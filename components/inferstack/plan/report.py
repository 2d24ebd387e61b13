"""A plan for people, and for programs."""

import math
from collections.abc import Iterator, Mapping
from textwrap import indent
from typing import Any

from inferstack.plan.downloads import wake_seconds
from inferstack.plan.performance.report import performance_json, performance_rows
from inferstack.plan.values import DeploymentPlan, Memory, StackPlan
from inferstack.plan.vllm.parsers import parsers_in_use
from inferstack.spec.kubernetes import KubernetesTarget
from inferstack.wording import HOURS_PER_MONTH, counted, figure, split, table

_BAR_WIDTH = 48
_ENGINE_NAMES = {"vllm": "vLLM", "ollama": "Ollama"}


def plan_json(plan: StackPlan) -> dict[str, Any]:
    return {
        "deployments": {name: _deployment_json(each) for name, each in plan.deployments.items()},
        "notes": list(plan.notes),
    }


def plan_text(plan: StackPlan) -> str:
    plans = list(plan.deployments.values())
    blocks = ["\n".join(_deployment_lines(each)) for each in plans] or ["No deployments."]
    gpus = sum(each.topology.total_gpus for each in plans)
    if len(plans) > 1 and gpus:
        costs = [_hourly_cost(each) for each in plans if each.topology.total_gpus]
        priced = f", {_cost(sum(filter(None, costs)))}" if None not in costs else ""
        blocks.append(f"In all: {counted(gpus, 'GPU')}{priced}")
    return "\n\n".join([*blocks, *filter(None, ["\n".join(plan.notes)])])


def comparison_text(plan: StackPlan, refused: Mapping[str, str]) -> str:
    """For deployments that are one model on several cards, each under its card's name."""
    blocks = ["\n".join(_deployment_lines(each)) for each in plan.deployments.values()]
    blocks += [f"{card}: refused\n{indent(reason, '  ')}" for card, reason in refused.items()]
    ordered = sorted(plan.deployments.values(), key=lambda it: _hourly_cost(it) or it.topology.total_gpus)
    rows = [_compared(each) for each in ordered]
    columns = [title for title in rows[0] if any(row[title] for row in rows)]
    lines = [columns, *([row[title] or "-" for title in columns] for row in rows)]
    lines += [[card, "refused", *[""] * (len(columns) - 2)] for card in refused]
    return "\n\n".join([*blocks, table(lines)])


def _compared(plan: DeploymentPlan) -> dict[str, str]:
    shape, found = plan.topology, plan.performance
    figures = {
        "AN HOUR": _hourly_cost(plan),
        "A MILLION TOKENS": plan.cost_per_million_tokens,
        "FIRST TOKEN MS": found and found.served.first_token_ms,
        "PER TOKEN MS": found and found.served.per_token_ms,
        "MOST REQUESTS/S": found and found.max_requests_per_second,
    }
    return {
        "CARD": plan.name,
        "LAYOUT": split(shape.tensor_parallel_size, shape.pipeline_parallel_size, shape.data_parallel_size),
        "REPLICAS": str(shape.replicas),
        "GPUS": str(shape.total_gpus),
        **{title: figure(value) if value else "" for title, value in figures.items()},
    }


def _deployment_json(plan: DeploymentPlan) -> dict[str, Any]:
    return {
        "topology": plan.topology.to_json(),
        "memory": plan.memory.to_json() if plan.memory else None,
        "warnings": list(plan.warnings),
        "notes": list(plan.notes),
        "rejectedLayouts": list(plan.rejected),
        "maxModelLen": plan.max_model_len,
        "revision": plan.model.revision,
        "engineVersion": plan.engine_version,
        "image": plan.image or None,
        "task": plan.task,
        "toolParser": plan.parsers.tools,
        "reasoningParser": plan.parsers.reasoning,
        "hourlyCost": _hourly_cost(plan),
        **(performance_json(plan) if plan.spec.traffic else {}),
    }


def _deployment_lines(plan: DeploymentPlan) -> Iterator[str]:
    revision = f" at {plan.model.revision[:12]}" if plan.model.revision else ""
    model = plan.model.location if plan.model.is_remote else plan.spec.model
    yield f"{plan.name}: {model}{revision}"
    cost = _hourly_cost(plan)
    rows: dict[str, list[str]] = {
        "Engine": [f"{_ENGINE_NAMES[plan.spec.engine]} {plan.engine_version} on {_place(plan)}"],
        "Task": [plan.task] * (plan.task != "generate"),
        "Aliases": [", ".join(plan.spec.aliases)] * bool(plan.spec.aliases),
        "Adapters": [f"{adapter.name}: {plan.spec.adapters[adapter.name]}" for adapter in plan.adapters],
        "Parsers": _parsers(plan),
        "Draft": [plan.draft.location] if plan.draft else [],
        "Layout": [_layout(plan)],
        "Replicas": [_replicas(plan)],
        "Memory": list(_memory(plan, plan.memory)) if plan.memory else [],
        "Capacity": [_capacity(plan, plan.memory)] if plan.memory and plan.memory.kv_cache_tokens else [],
        "Wake": [_wake(plan)] if plan.sleeps else [],
        "Cost": [_cost(cost), *_cost_at_the_ends(plan, cost)] if cost is not None else [],
        **performance_rows(plan),
        "Smaller": list(plan.rejected),
        "Note": list(plan.notes),
        "Warning": list(plan.warnings),
    }
    for label, lines in rows.items():
        for number, line in enumerate(lines):
            yield f"  {'' if number else label:<10}{line}"


def _place(plan: DeploymentPlan) -> str:
    return f"{plan.target_name} ({plan.target.kind})"


def _parsers(plan: DeploymentPlan) -> list[str]:
    used = [f"{name} for {what}" for what, name in parsers_in_use(plan).items() if name]
    return [", ".join(used)] if used else []


def _layout(plan: DeploymentPlan) -> str:
    shape = plan.topology
    hardware = f"{shape.gpus_per_node} x {plan.gpu.name}" if plan.gpu else "CPUs"
    launcher = f", {shape.launcher} launcher" if shape.nodes > 1 else ""
    cut = split(shape.tensor_parallel_size, shape.pipeline_parallel_size, shape.data_parallel_size)
    cut += ", expert parallel," * plan.spec.expert_parallel
    return f"{cut} on {counted(shape.nodes, 'node')} with {hardware}{launcher}"


def _replicas(plan: DeploymentPlan) -> str:
    scaling = f", scaling to {plan.max_replicas}" if plan.spec.autoscaling else ""
    scaling += " and to 0 when idle" * plan.sleeps
    gpus = f" ({counted(plan.topology.total_gpus, 'GPU')})" if plan.gpu else ""
    return f"{plan.topology.replicas}{gpus}{scaling}"


def _memory(plan: DeploymentPlan, memory: Memory) -> Iterator[str]:
    parts = [("#", "weights", memory.weights_gib), ("+", "overhead", memory.overhead_gib)]
    parts.append(("=", "KV cache", memory.kv_cache_gib))
    if not plan.gpu:
        yield ", ".join(f"{name} {gib:.2f} GiB" for _, name, gib in parts if gib) + " in each process"
        return
    total, bar, reached = plan.gpu.memory_gib, "", 0.0
    for mark, _, gib in parts:
        reached += gib
        bar = bar.ljust(min(round(reached / total * _BAR_WIDTH), _BAR_WIDTH), mark)
    yield f"[{bar.ljust(_BAR_WIDTH, '.')}] {total:.1f} GiB a GPU"
    parts += [(".", "unused", total - reached)] if total - reached >= 0.05 else []
    yield "   ".join(f"{mark} {name} {gib:.1f}" for mark, name, gib in parts)


def _capacity(plan: DeploymentPlan, memory: Memory) -> str:
    length = f"{plan.max_model_len:,} tokens" if plan.max_model_len else "the model's limit"
    requests = f"{memory.max_concurrency:.1f} requests of {length} at once"
    ranks = plan.topology.data_parallel_size
    each = f" ({memory.kv_cache_tokens // ranks:,} a rank)" * (ranks > 1)
    return f"{memory.kv_cache_tokens:,} KV tokens a replica{each}: {requests}"


def _hourly_cost(plan: DeploymentPlan) -> float | None:
    price = plan.target.gpu_hourly_cost
    return None if price is None else round(price * plan.topology.total_gpus, 4)


def _cost_at_the_ends(plan: DeploymentPlan, hourly: float) -> Iterator[str]:
    if plan.sleeps:
        yield "0 while it sleeps, if its nodes go too"
    if 0 < plan.topology.replicas < plan.max_replicas:
        yield f"{_cost(hourly * plan.max_replicas / plan.topology.replicas)}, at {plan.max_replicas} replicas"


def seconds_to_wake(plan: DeploymentPlan) -> float:
    own_copy = plan.target_as(KubernetesTarget).cache.mode == "perPod"
    return wake_seconds(plan.model.checkpoint_bytes or 0, own_copy)


def _wake(plan: DeploymentPlan) -> str:
    minutes = math.ceil(seconds_to_wake(plan) / 60)
    return f"about {minutes} min, as an estimate. A new node and its image come on top."


def _cost(hourly: float) -> str:
    return f"{hourly:,.2f} an hour, {hourly * HOURS_PER_MONTH:,.0f} a month"
