"""Where `traffic` cannot be honoured, whatever the engine."""

from collections.abc import Iterator

from inferstack.errors import Problem
from inferstack.plan.request import Request


def why_unpredicted(request: Request) -> str | None:
    if request.spec.engine != "vllm":
        return "for Ollama"
    if not request.gpu:
        return "on CPUs"
    return None if request.model.facts else "for a model that cannot be sized"


def traffic_problems(request: Request, longest: int | None) -> Iterator[Problem]:
    traffic, path = request.spec.traffic, f"{request.path}.traffic"
    if not traffic:
        return
    if request.task != "generate":
        yield Problem(path, f"is for a model that generates, and the task is {request.task}.", "Remove it.")
    elif traffic.has_goals and (where := why_unpredicted(request)):
        fix = "Remove firstTokenMs and perTokenMs, and measure it with `inferstack bench`."
        yield Problem(path, f"has a goal, but speed is not predicted {where}.", fix)
    elif longest and (tokens := traffic.input_tokens + traffic.output_tokens) > longest:
        message = f"has requests of {tokens:,} tokens, and the longest that is served has {longest:,}."
        yield Problem(path, message, f"Shorten them, or set maxModelLen {tokens} if the model allows it.")


def traffic_notes(request: Request) -> Iterator[str]:
    if request.spec.traffic and (where := why_unpredicted(request)):
        yield f"Speed is not predicted {where}. `inferstack bench` measures it under this traffic."
