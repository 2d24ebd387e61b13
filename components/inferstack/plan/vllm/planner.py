"""Plans one vLLM deployment."""

from collections.abc import Iterator
from dataclasses import replace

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
from inferstack.plan.vllm import explain, vocabulary
from inferstack.plan.vllm.divisibility import pipeline_split_fault, tensor_split_fault
from inferstack.plan.vllm.engine_config import EngineConfig
from inferstack.plan.vllm.failing_defaults import Choice, after_the_search, before_the_search
from inferstack.plan.vllm.features import release_warnings
from inferstack.plan.vllm.fixes import FixFinder
from inferstack.plan.vllm.memory import estimate
from inferstack.plan.vllm.objection import Objection
from inferstack.plan.vllm.options import read_options
from inferstack.plan.vllm.parsers import missing_parser, parser_conflicts, parser_warnings
from inferstack.plan.vllm.remote_code import trust_conflicts
from inferstack.plan.vllm.search import (
    Layout,
    Outcome,
    Trial,
    is_pinned,
    layout_on_nodes,
    pinned_layout,
    search,
)
from inferstack.plan.vllm.speculation import speculation_problems
from inferstack.plan.vllm.support import as_loaded, objections, spelling_problems
from inferstack.plan.vllm.unsized import unsized_layout
from inferstack.spec.deployment import Deployment
from inferstack.spec.gpus import Gpu

# How far a doubtful estimate of the weights may be over the truth.
_DOUBTFUL_SHARE = 0.9
# A locked layout may be running, so it is refused only when short by this many times the planner's error.
_SURE_ERRORS = 3


def check_settings(spec: Deployment, engine: EngineBuild, gpu: Gpu | None, path: str) -> Iterator[Problem]:
    """What is wrong whatever the model."""
    problems = [
        *image_problems(spec, engine, path),
        *spelling_problems(spec, path),
        *conflicts(spec, gpu is not None, path),
        *parser_conflicts(spec, path),
        *trust_conflicts(spec, path),
        *speculation_problems(spec, path),
    ]
    yield from problems
    sure = (slip for slip in vocabulary.slips(spec, engine.release) if slip.is_sure(engine.release))
    for key, message, fix, _ in (*sure, *vocabulary.unparsable_variables(spec)):
        # What is refused above needs no second reason.
        subject = message.split()[0] if key in ("extraArgs", "speculative") else ""
        if not any(it.path == f"{path}.{key}" and subject in it.message for it in problems):
            yield Problem(f"{path}.{key}", message, fix)
    if spec.ollama != Deployment.model_fields["ollama"].default:
        yield Problem(f"{path}.ollama", "is for engine: ollama.", "Remove it, or set that engine.")


def size(request: Request) -> Sizing:
    spec, model = request.spec, request.model
    refuse_if_any(missing_parser(spec, request.engine.release, model.source, request.path))
    if not model.facts:
        layout, unchecked = unsized_layout(request)
        return Sizing(_topology(request, layout), None, spec.max_model_len, (*_warnings(request), unchecked))
    config, choices = _with_working_defaults(request, model.facts, spec)
    raised = list(objections(config))
    outcome = Outcome(None, ()) if raised else _choose(request, config)
    if not (trial := outcome.chosen):
        raise Refusal(*_problems(request, model.facts, config, raised))
    if late := list(after_the_search(config, trial.estimate)):
        choices += late
        config = config_for(request, model.facts, changed(spec, _values(request, choices)))
        trial = Trial(trial.layout, estimate(config, trial.layout.tp, trial.layout.pp))
    facts, held = config.facts, [it for it in choices if _is_held(request, it)]
    # An embedder's limit may be in files that were not read, and a lower one than its config's.
    leaves_length = facts.unknown_cache or not facts.caches or request.task != "generate"
    return Sizing(
        _topology(request, trial.layout),
        None if facts.unknown_cache else trial.estimate.memory,
        spec.max_model_len if leaves_length else config.length,
        (
            *_warnings(request),
            *filter(None, [as_loaded(model.facts, model, spec)[1]]),
            *explain.warnings(config, trial),
            *(
                f"lock: it keeps vLLM's default, but {it.reason}. Give it {' '.join(it.words)}."
                for it in held
            ),
        ),
        (
            *(f"It runs with {' '.join(it.words)}, as {it.reason}." for it in choices if it not in held),
            *explain.notes(config, request.pool, trial),
        ),
        tuple(explain.rejections(config, request.pool, outcome)),
        _values(request, choices),
        tuple(word for it in choices if it.is_flag for word in it.words),
    )


def config_for(request: Request, facts: ModelFacts, spec: Deployment) -> EngineConfig:
    loaded, _ = as_loaded(facts, request.model, spec)
    options, release = read_options(spec, request.path), _engine_for(request, spec).release
    draft = request.draft if spec.speculative else None
    return EngineConfig(
        spec,
        options,
        request.model,
        loaded,
        request.gpu,
        release,
        draft,
        request.pool.gpus_per_node,
        request.adapters.slots * request.adapters.rank,
    )


def _with_working_defaults(
    request: Request, facts: ModelFacts, spec: Deployment
) -> tuple[EngineConfig, list[Choice]]:
    config = config_for(request, facts, spec)
    choices = list(before_the_search(config))
    values = _values(request, choices)
    return config_for(request, facts, changed(spec, values)) if values else config, choices


def _is_held(request: Request, choice: Choice) -> bool:
    """Whether the lock keeps vLLM's default in its place."""
    if choice.is_flag:
        return request.held_flags is not None and choice.setting not in request.held_flags
    return choice.setting in request.held


def _values(request: Request, choices: list[Choice]) -> dict[str, object]:
    return {it.setting: it.value for it in choices if not it.is_flag and not _is_held(request, it)}


def _warnings(request: Request) -> Iterator[str]:
    """Those that do not depend on the layout."""
    spec, model, release = request.spec, request.model, request.engine.release
    yield from vllm_warnings(spec, request.engine)
    yield from release_warnings(spec, model, release)
    yield from parser_warnings(spec, release, model.source) if request.task == "generate" else ()
    for slip in vocabulary.slips(spec, release):
        if not slip.is_sure(release):
            yield f"{slip.key}: {slip.message} {slip.fix} A plugin or another build may take it."
    yield from (f"{it.key}: {it.message} {it.fix}" for it in vocabulary.ignored_variables(spec, release))


def _engine_for(request: Request, spec: Deployment) -> EngineBuild:
    same = (spec.engine_version, spec.image) == (request.spec.engine_version, request.spec.image)
    return (
        request.engine
        if same
        else replace(choose_engine(spec, request.gpu), own_python=request.engine.own_python)
    )


def _choose(request: Request, config: EngineConfig) -> Outcome:
    outcome, locked, facts = search(config, request.pool), request.locked, config.facts
    if locked:
        kept = layout_on_nodes(
            locked.tensor_parallel_size, locked.pipeline_parallel_size, request.pool.gpus_per_node
        )
    elif is_pinned(request.spec) and (facts.unknown_cache or (facts.doubt and not outcome.chosen)):
        # Doubtful figures overrule a pin only where the weights alone are too much.
        kept = pinned_layout(request.spec, request.pool)
    else:
        return outcome
    if tensor_split_fault(config, kept.tp) or pipeline_split_fault(config, kept.pp):
        return outcome
    trial = Trial(kept, estimate(config, kept.tp, kept.pp))
    if not _cannot_fit(config, trial):
        smaller = (it for it in outcome.tried if it.layout.tp * it.layout.pp < kept.tp * kept.pp)
        return Outcome(trial, tuple(smaller))
    if locked and outcome.chosen:
        path, message = explain.shortfall(config, request.pool, Outcome(None, (trial,)), request.path)
        fix = f"That layout is the lock file's. Run `inferstack lock --update` for {outcome.chosen.layout}."
        raise Refusal(Problem(path, message, fix))
    return outcome


def _cannot_fit(config: EngineConfig, trial: Trial) -> bool:
    found, facts = trial.estimate, config.facts
    if config.gpu and found.memory.weights_gib * _DOUBTFUL_SHARE > config.gpu.memory_gib * config.utilization:
        return True
    return not (facts.doubt or facts.unknown_cache) and found.spare_gib < -_SURE_ERRORS * found.error_gib


def _problems(
    request: Request, facts: ModelFacts, config: EngineConfig, raised: list[Objection]
) -> Iterator[Problem]:
    def configured(other: Deployment) -> EngineConfig:
        return _with_working_defaults(request, facts, other)[0]

    path, spec = request.path, request.spec
    lifting = {key: value for objection in raised for key, value in objection.change.items()}
    found = [(f"{path}.{it.key}", it.message) for it in raised if it.change]
    yield from (Problem(f"{path}.{it.key}", it.message, it.advice) for it in raised if not it.change)
    lifted = configured(changed(spec, lifting))
    faults = list(explain.pin_faults(lifted, path))
    if any(not it.change for it in raised):
        yield from (Problem(*pair, alternatives([describe(spec, lifting)])) for pair in found)
        yield from (Problem(where, fault, f"Remove {where.rpartition('.')[2]}.") for where, fault in faults)
        return
    if not faults and not (outcome := search(lifted, request.pool)).chosen:
        faults = [explain.shortfall(lifted, request.pool, outcome, path)]
    finder = FixFinder(
        replace(config, spec=spec),
        request.pool,
        most_replicas(spec),
        configured,
        lambda other, nodes: can_launch(other, _engine_for(request, other), nodes, request.gpu),
    )
    fix = finder.text(lifting) if request.seeks_fixes else "Mend the other deployments to see what works."
    yield from (Problem(*pair, fix) for pair in (*found, *faults))


def _topology(request: Request, layout: Layout) -> Topology:
    spec, engine = request.spec, request.engine
    if not can_launch(spec, engine, layout.nodes, request.gpu):
        message = f"native needs vLLM 0.11.1 to span {layout.nodes} nodes, and this is {engine.version}."
        fix = "Set launcher ray." if request.gpu else "Remove engineVersion."
        raise Refusal(Problem(f"{request.path}.launcher", message, fix))
    topology = Topology(*layout, spec.replicas, choose_launcher(spec, engine, layout.nodes))
    return replace(topology, launcher=request.locked.launcher) if request.locked else topology
