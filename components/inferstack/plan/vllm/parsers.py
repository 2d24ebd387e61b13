"""Chooses the parsers that read tool calls and reasoning from a model's text."""

from collections.abc import Iterator

from inferstack.errors import Problem
from inferstack.plan.flags import read_flags
from inferstack.plan.values import DeploymentPlan, ModelSource, Parsers
from inferstack.plan.vllm.recipes import REASONING, TOOLS, recipe_flags
from inferstack.plan.vllm.tables import VllmRelease, table
from inferstack.spec.deployment import Deployment

_AUTO_CHOICE, _TOKENIZER_MODE = "--enable-auto-tool-choice", "--tokenizer-mode"
_KEYS = {TOOLS: "toolParser", REASONING: "reasoningParser"}
# Parsers for one format that are not one class.
_ALIKE = ({"llama3_json", "llama4_json", "pythonic", "llama4_pythonic"}, {"qwen3", "deepseek_r1"})


def choose_parsers(spec: Deployment, release: VllmRelease, source: ModelSource) -> Parsers:
    """A flag in `extraArgs` takes the place of its key."""
    if spec.engine != "vllm":
        return Parsers()
    given, chosen = _given(spec), {}
    for flag, setting in _settings(spec).items():
        if setting != "none" and not {flag, *([f"--no-{_AUTO_CHOICE[2:]}"] * (flag == TOOLS))} & given.keys():
            chosen[flag] = _known(flag, release, source) if setting == "auto" else setting
    mode = recipe_flags(source).get(_TOKENIZER_MODE)
    # Each such mode came with the parser of its name.
    needs_mode = mode and mode == chosen.get(TOOLS) and _TOKENIZER_MODE not in given
    needs_mode = needs_mode and not release.has("choices", _TOKENIZER_MODE)
    return Parsers(
        tools=chosen.get(TOOLS), reasoning=chosen.get(REASONING), tokenizer_mode=mode if needs_mode else None
    )


def parser_flags(parsers: Parsers) -> tuple[str, ...]:
    values = {TOOLS: parsers.tools, REASONING: parsers.reasoning, _TOKENIZER_MODE: parsers.tokenizer_mode}
    words = [word for flag, value in values.items() if value for word in (flag, value)]
    return (*([_AUTO_CHOICE] if parsers.tools else []), *words)


def parsers_in_use(plan: DeploymentPlan) -> dict[str, str | None]:
    given = _given(plan.spec)
    return {
        "tool calls": given.get(TOOLS, plan.parsers.tools),
        "reasoning": given.get(REASONING, plan.parsers.reasoning),
    }


def parser_conflicts(spec: Deployment, path: str) -> Iterator[Problem]:
    given = _given(spec)
    for flag, setting in _settings(spec).items():
        written = (
            "tool_parser" if flag == TOOLS else "reasoning_parser"
        ) in spec.model_fields_set and setting != "auto"
        if written and given.get(flag, setting) != setting:
            message = f"is {setting}, and extraArgs has {flag} {given[flag][:60]}."
            yield Problem(f"{path}.{_KEYS[flag]}", message, "Keep one of the two.")


def missing_parser(
    spec: Deployment, release: VllmRelease, source: ModelSource, path: str
) -> Iterator[Problem]:
    given = _given(spec)
    if _AUTO_CHOICE in given and TOOLS not in given and not choose_parsers(spec, release, source).tools:
        yield Problem(f"{path}.extraArgs", f"{_AUTO_CHOICE} needs a parser.", "Set toolParser, or remove it.")


def parser_warnings(spec: Deployment, release: VllmRelease, source: ModelSource) -> Iterator[str]:
    given = _given(spec)
    for flag, setting in _settings(spec).items():
        name, known = given.get(flag, setting), _known(flag, release, source)
        in_vllm = release.has("parsers", flag, name)
        if known and in_vllm and name not in _same_format(flag, known):
            where = "extraArgs" if flag in given else _KEYS[flag]
            yield f"{where}: this model's {flag} is {known}. {name} may not read what it writes."
    if TOOLS in given and _AUTO_CHOICE not in given:
        yield f"extraArgs: without {_AUTO_CHOICE}, a request with tools gets a 400. Set toolParser instead."
    if spec.reasoning_parser == "auto" and REASONING not in given and not _known(REASONING, release, source):
        yield "reasoningParser: none is known for this model on this vLLM. Name one, or remove it."


def parser_notes(plan: DeploymentPlan, release: VllmRelease) -> Iterator[str]:
    if plan.spec.engine != "vllm":
        return
    given, written = _given(plan.spec), plan.spec.model_fields_set
    tools, reasoning = (_known(flag, release, plan.model) for flag in (TOOLS, REASONING))
    if not plan.parsers.tools and TOOLS not in given:
        if plan.spec.tool_parser == "auto":
            yield "No tool parser is chosen for it, so a request with tools gets a 400. toolParser names one."
        elif tools and "tool_parser" not in written:
            yield f"The lock holds toolParser none. With toolParser auto, {tools} would read its tool calls."
    if reasoning and REASONING not in given and "reasoning_parser" not in written:
        yield f"Its replies hold its reasoning. reasoningParser auto ({reasoning}) gives that its own field."


def _given(spec: Deployment) -> dict[str, str]:
    return {flag.name: flag.value for flag in read_flags(spec.extra_args)}


def _settings(spec: Deployment) -> dict[str, str]:
    return {TOOLS: spec.tool_parser, REASONING: spec.reasoning_parser}


def _known(flag: str, release: VllmRelease, source: ModelSource) -> str | None:
    """The model's parser, under a name that this release has."""
    name = recipe_flags(source).get(flag)
    if not name or release.is_before_the_tables:
        return None
    return name if release.has("parsers", flag, name) else None


def _same_format(flag: str, name: str) -> set[str]:
    """`name`, and the parsers that read the same text."""
    pairs = [entry.split() for entry in table("parsers")[flag] if " " in entry]
    classes = {kind for other, kind in pairs if other == name}
    alike = {other for other, kind in pairs if kind in classes}.union(*(it for it in _ALIKE if name in it))
    return alike | {name}
