"""Plans one deployment on its target."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from inferstack.errors import Problem, Refusal, refuse_if_any
from inferstack.kinds import KINDS
from inferstack.plan import ollama
from inferstack.plan.adapters import find_adapters
from inferstack.plan.artifacts import find_artifacts
from inferstack.plan.defaults import choose_defaults, startup_seconds
from inferstack.plan.engine import EngineBuild, choose_engine
from inferstack.plan.lock.settings import (
    DERIVED_FIELDS,
    Bearing,
    given_settings,
    held_parsers,
    held_values,
    is_edited,
    is_same_model,
    lock_entry,
    restarts,
    weights_name,
)
from inferstack.plan.lock.values import LockedDeployment
from inferstack.plan.models.finder import ModelFinder
from inferstack.plan.node_pool import NodePool
from inferstack.plan.request import Request
from inferstack.plan.supported import unsupported_deployment_keys
from inferstack.plan.task import as_pooling, choose_task, task_flags
from inferstack.plan.traffic import traffic_notes, traffic_problems
from inferstack.plan.values import DeploymentPlan, Parsers, Topology
from inferstack.plan.vllm import planner as vllm
from inferstack.plan.vllm.media import media_problems
from inferstack.plan.vllm.parsers import choose_parsers, parser_notes
from inferstack.plan.vllm.support import respelled
from inferstack.spec.deployment import Deployment
from inferstack.spec.gpus import Gpu, resolve_gpu
from inferstack.spec.hosts import HostsTarget
from inferstack.spec.stack import AnyTarget

_ENGINES = {
    "vllm": (respelled, vllm.check_settings, vllm.size),
    "ollama": (ollama.respelled, ollama.check_settings, ollama.size),
}
_PLANNED_AFRESH = (
    "lock: its settings changed since it was locked, so it was planned afresh. Run `inferstack lock`."
)
_NEW_DEFAULTS = "lock: an edit restarts its replicas, so they take today's defaults. Run `inferstack lock`."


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
    rdma = bool(getattr(target, "rdma", None) or getattr(target, "extended_resources", None))
    pool = (
        NodePool(path, per_node or 1, target.pool_nodes, nodes_key, rdma=rdma) if gpu else NodePool(path, 0)
    )
    return ResolvedTarget(name, target, gpu, pool)


def in_engine_spelling(spec: Deployment) -> Deployment:
    respell, _, _ = _ENGINES[spec.engine]
    written = vars(spec)
    return _with_values(spec, {key: it for key, it in vars(respell(spec)).items() if it is not written[key]})


def engine_build(
    name: str, spec: Deployment, resolved: ResolvedTarget, locked: LockedDeployment | None
) -> EngineBuild:
    """The locked one, until a setting that chose it is edited."""
    given = given_settings(name, spec, resolved.target, resolved.gpu)
    if locked and not is_edited(locked, given, Bearing.BUILD):
        build = EngineBuild(locked.engine_version, locked.image)
    else:
        build = choose_engine(spec, resolved.gpu)
    python = resolved.target.python if isinstance(resolved.target, HostsTarget) else None
    return replace(build, own_python=bool(python and (python.environment or python.wheel_url)))


def plan_on_target(
    name: str,
    spec: Deployment,
    resolved: ResolvedTarget,
    finder: ModelFinder,
    locked: LockedDeployment | None,
    seeks_fixes: bool = True,
) -> DeploymentPlan:
    path, spec = f"deployments.{name}", in_engine_spelling(spec)
    least = spec.autoscaling.min_replicas if spec.autoscaling else None
    if least is not None and "replicas" not in spec.model_fields_set:
        spec = spec.model_copy(update={"replicas": least or 1})
    engine = engine_build(name, spec, resolved, locked)
    problems = list(_setting_problems(spec, resolved, engine, path))
    try:
        model, draft = find_artifacts(finder, spec, path)
        task = choose_task(spec, model, engine.release, path)
        model = model if task == "generate" else as_pooling(model)
        request = Request(path, spec, model, resolved.gpu, resolved.pool, engine, None, seeks_fixes, draft)
        request = replace(
            request, task=task, adapters=find_adapters(finder, spec, model, engine.release, path)
        )
        plan = _plan_locked(name, resolved, request, locked) if locked else _plan(name, resolved, request, {})
    except Refusal as refusal:
        raise Refusal(*problems, *refusal.problems) from None
    refuse_if_any(problems)
    if locked and locked.hosts and _gpus_and_nodes(locked) == _gpus_and_nodes(plan.topology):
        plan = replace(plan, locked_hosts=locked.hosts)
    return (
        replace(plan, notes=(*plan.notes, *parser_notes(plan, engine.release)))
        if task == "generate"
        else plan
    )


def _gpus_and_nodes(layout: LockedDeployment | Topology) -> tuple[int, int]:
    sizes = layout.tensor_parallel_size * layout.pipeline_parallel_size * layout.data_parallel_size
    return sizes, layout.nodes


def _setting_problems(
    spec: Deployment, resolved: ResolvedTarget, engine: EngineBuild, path: str
) -> Iterator[Problem]:
    _, check_settings, _ = _ENGINES[spec.engine]
    yield from check_settings(spec, engine, resolved.gpu, path)
    yield from unsupported_deployment_keys(spec, resolved.target.kind, resolved.gpu is not None, path)
    if spec.engine == "vllm":
        yield from media_problems(spec, engine.version, path)
    if spec.engine not in KINDS[resolved.target.kind].engines:
        kinds = " or ".join(kind for kind, row in KINDS.items() if spec.engine in row.engines)
        message = f"{spec.engine} does not run on a target of kind {resolved.target.kind}."
        yield Problem(f"{path}.engine", message, f"Use a target of kind {kinds}, or remove engine.")


def _plan_locked(
    name: str, resolved: ResolvedTarget, request: Request, locked: LockedDeployment
) -> DeploymentPlan:
    """The plan with all that the lock holds, unless an edit restarts the replicas anyway."""
    model = request.model
    given = given_settings(name, request.spec, resolved.target, resolved.gpu, model.config_digest)
    same_model = is_same_model(locked, weights_name(request.spec.model, model.source))
    keeps_layout = same_model and not is_edited(locked, given, Bearing.LAYOUT)
    request = replace(request, locked=locked if keeps_layout else None)
    warnings = () if keeps_layout else (_PLANNED_AFRESH,)

    held = held_values(locked, given, ~Bearing(0))
    if model.config_digest != locked.given.get("modelConfig"):
        held.pop("max_model_len", None)
        same_model &= model.source.checkpoint_bytes == locked.weights_bytes
    try:
        plan = _plan(name, resolved, replace(request, held_flags=locked.defaults.flags), held, warnings)
        plan = replace(plan, defaults=locked.defaults, parsers=held_parsers(locked, given, plan.parsers))
        if same_model and not restarts(locked, lock_entry(plan)):
            return plan
    except Refusal:
        if keeps_layout:
            raise
    # A layout that is kept needs the values that it was chosen for.
    held = held_values(locked, given, Bearing.LAYOUT) if keeps_layout else {}
    return _plan(name, resolved, request, held, warnings or (_NEW_DEFAULTS,))


def _plan(
    name: str,
    resolved: ResolvedTarget,
    request: Request,
    held: Mapping[str, Any],
    warnings: tuple[str, ...] = (),
) -> DeploymentPlan:
    """`held` gives values to keys that the deployment leaves out, by their Python names."""
    _, _, size = _ENGINES[request.spec.engine]
    model, engine, filled = request.model, request.engine, _with_values(request.spec, held)
    refuse_if_any(traffic_problems(request, filled.max_model_len))
    sizing = size(replace(request, spec=filled, held=frozenset(held)))
    refuse_if_any(traffic_problems(request, sizing.max_model_len))
    filled = _with_values(filled, sizing.chosen)
    models = [model, *filter(None, [request.draft])]
    weights_bytes = sum(it.source.checkpoint_bytes or 0 for it in models)
    startup = filled.startup_timeout_seconds or startup_seconds(weights_bytes)
    return DeploymentPlan(
        name=name,
        spec=_with_values(filled, {field: getattr(request.spec, field) for field in DERIVED_FIELDS}),
        target_name=resolved.name,
        target=resolved.target,
        gpu=resolved.gpu,
        model=model.source,
        topology=sizing.topology,
        memory=sizing.memory,
        # A model that could not be sized when it was locked runs with no length of ours.
        max_model_len=held.get("max_model_len", sizing.max_model_len),
        engine_version=engine.version,
        image=engine.image,
        startup_timeout_seconds=startup,
        defaults=choose_defaults(
            filled, resolved.target, resolved.gpu, engine, weights_bytes, sizing, startup
        ),
        parsers=choose_parsers(filled, engine.release, model.source)
        if request.task == "generate"
        else Parsers(),
        task=request.task,
        adapters=request.adapters.artifacts,
        serving_flags=(*task_flags(filled, request.task, engine.release), *request.adapters.flags),
        draft=request.draft.source if request.draft else None,
        config_digest=model.config_digest,
        may_take_media=model.may_take_media,
        warnings=(
            *(text for it in models for text in it.warnings),
            *request.adapters.warnings,
            *sizing.warnings,
            *warnings,
        ),
        notes=(*model.notes, *sizing.notes, *traffic_notes(request)),
        rejected=sizing.rejected,
        performance=sizing.performance,
    )


def _with_values(spec: Deployment, values: Mapping[str, Any]) -> Deployment:
    """A copy that still knows which keys the user wrote."""
    if not values:
        return spec
    copy = spec.model_copy(update=values)
    copy.model_fields_set.intersection_update(spec.model_fields_set)
    return copy
