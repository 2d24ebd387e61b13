"""Plans one deployment on its target."""

from dataclasses import dataclass

from inferstack.errors import Problem, Refusal
from inferstack.kinds import KINDS
from inferstack.plan import ollama
from inferstack.plan.engine import EngineBuild, choose_engine
from inferstack.plan.lock import LockedDeployment, engine_digest, layout_digest
from inferstack.plan.models.finder import ModelFinder
from inferstack.plan.node_pool import NodePool
from inferstack.plan.request import Request
from inferstack.plan.values import DeploymentPlan
from inferstack.plan.vllm import planner as vllm
from inferstack.plan.vllm.support import respelled
from inferstack.spec.deployment import Deployment
from inferstack.spec.gpus import Gpu, resolve_gpu
from inferstack.spec.stack import AnyTarget

_ENGINES = {
    "vllm": (respelled, vllm.check_settings, vllm.size),
    "ollama": (ollama.respelled, ollama.check_settings, ollama.size),
}


@dataclass(frozen=True)
class ResolvedTarget:
    """A target with its hardware resolved."""

    name: str
    target: AnyTarget
    gpu: Gpu | None
    pool: NodePool


def resolve_target(name: str, target: AnyTarget) -> ResolvedTarget:
    path = f"targets.{name}"
    gpu, per_node = resolve_gpu(target.gpu, f"{path}.gpu"), target.gpus_per_node
    if gpu and per_node == 0:
        raise Refusal(
            Problem(f"{path}.gpusPerNode", f"is 0, but gpu is {gpu.name}.", "Raise it, or set gpu: none.")
        )
    if not gpu and per_node:
        raise Refusal(
            Problem(f"{path}.gpusPerNode", f"is {per_node}, but gpu is none.", "Remove it, or name the GPU.")
        )
    nodes_key = "hosts" if "hosts" in type(target).model_fields else "nodes"
    pool = NodePool(path, per_node or 1, target.pool_nodes, nodes_key) if gpu else NodePool(path, 0)
    return ResolvedTarget(name, target, gpu, pool)


def plan_on_target(
    name: str,
    spec: Deployment,
    resolved: ResolvedTarget,
    finder: ModelFinder,
    locked: LockedDeployment | None,
    seeks_fixes: bool = True,
) -> DeploymentPlan:
    path, gpu = f"deployments.{name}", resolved.gpu
    respell, check_settings, size = _ENGINES[spec.engine]
    spec = respell(spec)
    if locked and locked.engine_settings == engine_digest(spec, gpu):
        engine = EngineBuild(locked.engine_version, locked.image)
    else:
        engine = choose_engine(spec, gpu)
    problems = list(check_settings(spec, engine, gpu, path))
    if spec.engine not in KINDS[resolved.target.kind].engines:
        kinds = " or ".join(kind for kind, row in KINDS.items() if spec.engine in row.engines)
        message = f"{spec.engine} does not run on a target of kind {resolved.target.kind}."
        problems.append(
            Problem(f"{path}.engine", message, f"Use a target of kind {kinds}, or remove engine.")
        )
    try:
        model = finder.find(spec, path)
        digest = layout_digest(spec, resolved.target, gpu, model.source, model.facts)
        kept = locked if locked and locked.layout_settings == digest else None
        sizing = size(Request(path, spec, model, gpu, resolved.pool, engine, kept, seeks_fixes))
    except Refusal as refusal:
        raise Refusal(*problems, *refusal.problems) from None
    if problems:
        raise Refusal(*problems)
    stale = "lock: its settings changed since it was locked, so it was planned afresh. Run `inferstack lock`."
    return DeploymentPlan(
        name=name,
        spec=spec,
        target_name=resolved.name,
        target=resolved.target,
        gpu=gpu,
        model=model.source,
        topology=sizing.topology,
        memory=sizing.memory,
        max_model_len=sizing.max_model_len,
        engine_version=engine.version,
        image=engine.image,
        warnings=(*model.warnings, *sizing.warnings, *([stale] if locked and not kept else [])),
        notes=(*model.notes, *sizing.notes),
        rejected=sizing.rejected,
    )
