"""Plans a model whose config says too little. Its pinned layout is checked against all that is known."""

from collections.abc import Iterator

from inferstack.errors import Problem, refuse_if_any
from inferstack.plan.remedies import alternatives, describe
from inferstack.plan.request import Request
from inferstack.plan.vllm.features import release_objections
from inferstack.plan.vllm.layout import Layout
from inferstack.plan.vllm.options import read_options
from inferstack.plan.vllm.search import is_pinned, pinned_layout
from inferstack.plan.vllm.support import setting_objections, version_objections
from inferstack.spec.scalars import GIB

# A checkpoint may hold layers that are never loaded.
_LOADED_SHARE = 0.9


def unsized_layout(request: Request) -> tuple[Layout, str]:
    """The layout, and a warning of what was not checked."""
    spec, path, model, release = request.spec, request.path, request.model, request.engine.release
    raised = [
        *setting_objections(spec, read_options(spec, path)),
        *version_objections(spec, request.engine.key, request.gpu),
        *(release_objections(spec, model, release) if release.is_sure else ()),
    ]
    problems = [
        Problem(f"{path}.{it.key}", it.message, it.advice or alternatives([describe(spec, it.change)]))
        for it in raised
    ]
    layout, reason = pinned_layout(spec, request.pool), model.unsized_because
    if request.gpu and not is_pinned(spec):
        fix = "Pin tensorParallelSize (and pipelineParallelSize, across nodes)."
        readable = " Or give modelConfig, a config.json to plan from." if "config.json" in reason else ""
        problems.append(Problem(f"{path}.model", f"cannot be sized: {reason}.", fix + readable))
    else:
        problems += _layout_problems(request, layout)
    refuse_if_any(problems)
    if model.source.checkpoint_bytes:
        unchecked = f"Its files fit {layout}, but nothing checks that its cache does."
    else:
        unchecked = f"Nothing checks that {layout} holds it, and its volume and start-up time are a guess."
    return layout, f"model: cannot be sized: {reason}. {unchecked}"


def _layout_problems(request: Request, layout: Layout) -> Iterator[Problem]:
    model, gpu, gpus = request.model, request.gpu, layout.gpus
    if model.heads % layout.tp:
        message = f"{layout.tp} does not divide the model's {model.heads} attention heads."
        yield Problem(f"{request.path}.tensorParallelSize", message, "Pin a size that does.")
    # Quantizing at load, or to a narrower dtype, can take the weights down to a quarter.
    narrowed = request.spec.quantization or (model.read or {}).get("torch_dtype") == "float32"
    offloaded = read_options(request.spec, request.path).offloaded_gib * gpus
    files = (model.source.checkpoint_bytes or 0) / GIB
    least = files * _LOADED_SHARE / (4 if narrowed else 1) - offloaded
    if gpu and least > gpu.memory_gib * gpus:
        message = (
            f"{request.spec.model.strip()} does not fit {layout}: its weights take {files:,.1f} GiB, "
            f"and {gpus} x {gpu.name} has {gpus * gpu.memory_gib:,.1f} GiB."
        )
        yield Problem(request.path, message, f"Pin a layout of over {int(files / gpu.memory_gib) + 1} GPUs.")
