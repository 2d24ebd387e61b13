"""Plans one vLLM deployment."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from inferstack.errors import Problem, Refusal, refuse_if_any
from inferstack.plan.conflicts import conflicts
from inferstack.plan.engine import (
    EngineBuild,
    can_launch,
    choose_engine,
    choose_launcher,
    image_problems,
    vllm_warnings,
)
from inferstack.plan.models.facts import ModelFacts
from inferstack.plan.remedies import alternatives, changed, describe
from inferstack.plan.request import Request, Sizing
from inferstack.plan.values import Topology, most_replicas
from inferstack.plan.vllm import explain
from inferstack.plan.vllm.divisibility import pipeline_split_fault, tensor_split_fault
from inferstack.plan.vllm.engine_config import EngineConfig
from inferstack.plan.vllm.fixes import FixFinder
from inferstack.plan.vllm.memory import estimate
from inferstack.plan.vllm.options import read_options
from inferstack.plan.vllm.search import (
    Layout,
    Outcome,
    Trial,
    is_pinned,
    layout_on_nodes,
    pinned_layout,
    search,
)
from inferstack.plan.vllm.support import (
    Objection,
    objections,
    quantization_of,
    setting_objections,
    spelling_problems,
    version_objections,
)
from inferstack.spec.deployment import Deployment
from inferstack.spec.gpus import Gpu


def check_settings(spec: Deployment, engine: EngineBuild, gpu: Gpu | None, path: str) -> Iterator[Problem]:
    """What is wrong whatever the model."""
    yield from image_problems(spec, engine, path)
    yield from spelling_problems(spec, path)
    yield from conflicts(spec, gpu is not None, path)
    if spec.ollama != Deployment.model_fields["ollama"].default:
        yield Problem(f"{path}.ollama", "is for engine: ollama.", "Remove it, or set that engine.")


def size(request: Request) -> Sizing:
    facts = request.model.facts
    if not facts:
        return _unsized(request)
    config = config_for(request, facts, request.spec)
    raised = list(objections(config))
    outcome = Outcome(None, ()) if raised else _choose(request, config)
    if not outcome.chosen:
        raise Refusal(*_problems(request, config, raised))
    layout, guess = outcome.chosen.layout, quantization_of(request.model, request.spec)[1]
    return Sizing(
        _topology(request, layout),
        outcome.chosen.estimate.memory,
        config.length,
        (
            *vllm_warnings(request.spec, request.engine),
            *filter(None, [guess]),
            *explain.warnings(config, outcome.chosen),
        ),
        tuple(explain.notes(config, request.pool, outcome.chosen)),
        tuple(explain.rejections(config, request.pool, outcome)),
    )


def config_for(request: Request, facts: ModelFacts, spec: Deployment) -> EngineConfig:
    quantization, _ = quantization_of(request.model, spec)
    options = read_options(spec, request.path)
    return EngineConfig(spec, options, facts, quantization, request.gpu, _engine_for(request, spec).key)


def _engine_for(request: Request, spec: Deployment) -> EngineBuild:
    same = (spec.engine_version, spec.image) == (request.spec.engine_version, request.spec.image)
    return request.engine if same else choose_engine(spec, request.gpu)


def _choose(request: Request, config: EngineConfig) -> Outcome:
    outcome, locked, spec = search(config, request.pool), request.locked, request.spec
    if locked:
        kept = layout_on_nodes(
            locked.tensor_parallel_size, locked.pipeline_parallel_size, request.pool.gpus_per_node
        )
    elif not outcome.chosen and config.facts.doubt and is_pinned(spec):
        # Doubtful figures are no ground to overrule a pin.
        kept = pinned_layout(spec, request.pool)
    else:
        return outcome
    if tensor_split_fault(config, kept.tp) or pipeline_split_fault(config, kept.pp):
        return outcome
    smaller = tuple(trial for trial in outcome.tried if trial.layout.tp * trial.layout.pp < kept.tp * kept.pp)
    return Outcome(Trial(kept, estimate(config, kept.tp, kept.pp)), smaller)


def _problems(request: Request, config: EngineConfig, raised: list[Objection]) -> Iterator[Problem]:
    path, spec = request.path, request.spec
    lifting = {key: value for objection in raised for key, value in objection.change.items()}
    found = [(f"{path}.{it.key}", it.message) for it in raised if it.change]
    yield from (Problem(f"{path}.{it.key}", it.message, it.advice) for it in raised if not it.change)
    lifted = config_for(request, config.facts, changed(spec, lifting))
    faults = list(explain.pin_faults(lifted, path))
    if any(not it.change for it in raised):
        yield from (Problem(*pair, alternatives([describe(spec, lifting)])) for pair in found)
        yield from (Problem(where, fault, f"Remove {where.rpartition('.')[2]}.") for where, fault in faults)
        return
    if not faults and not (outcome := search(lifted, request.pool)).chosen:
        faults = [explain.shortfall(lifted, request.pool, outcome, path)]
    finder = FixFinder(
        config,
        request.pool,
        most_replicas(spec),
        partial(config_for, request, config.facts),
        lambda other, nodes: can_launch(other, _engine_for(request, other), nodes, request.gpu),
    )
    fix = finder.text(lifting) if request.seeks_fixes else "Mend the other deployments to see what works."
    yield from (Problem(*pair, fix) for pair in (*found, *faults))


def _unsized(request: Request) -> Sizing:
    spec, path, reason = request.spec, request.path, request.model.unsized_because
    options = read_options(spec, path)
    problems = [
        Problem(f"{path}.{it.key}", it.message, it.advice or alternatives([describe(spec, it.change)]))
        for it in (
            *setting_objections(spec, options),
            *version_objections(spec, request.engine.key, request.gpu),
        )
    ]
    if request.gpu and not is_pinned(spec):
        fix = "Pin tensorParallelSize (and pipelineParallelSize, across nodes) to deploy it unchecked."
        readable = " Or give modelConfig, a config.json to plan from." if "config.json" in reason else ""
        problems.append(Problem(f"{path}.model", f"cannot be sized: {reason}.", fix + readable))
    refuse_if_any(problems)
    layout = pinned_layout(spec, request.pool)
    unchecked = f"model: cannot be sized: {reason}. Nothing checks that {layout} holds it."
    return Sizing(
        _topology(request, layout),
        None,
        spec.max_model_len,
        (*vllm_warnings(spec, request.engine), unchecked),
    )


def _topology(request: Request, layout: Layout) -> Topology:
    spec, engine = request.spec, request.engine
    if not can_launch(spec, engine, layout.nodes, request.gpu):
        message = f"native needs vLLM 0.11.1 to span {layout.nodes} nodes, and this is {engine.version}."
        fix = "Set launcher ray." if request.gpu else "Remove engineVersion."
        raise Refusal(Problem(f"{request.path}.launcher", message, fix))
    topology = Topology(*layout, spec.replicas, choose_launcher(spec, engine, layout.nodes))
    return replace(topology, launcher=request.locked.launcher) if request.locked else topology
