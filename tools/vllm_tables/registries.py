"""What vLLM registers by name: architectures, parsers, model types and variables."""

import ast
import re
from collections.abc import Iterator

from tools.vllm_tables import Fact
from tools.vllm_tables.sources import Source, assigned, strings

_FEATURES = {"SupportsPP": "pipeline", "SupportsLoRA": "lora"}
_GROUPS = {
    "_TEXT_GENERATION_MODELS": "generate",
    "_MULTIMODAL_MODELS": "generate",
    "_EMBEDDING_MODELS": "embed",
    "_LATE_INTERACTION_MODELS": "late interaction",
    "_REWARD_MODELS": "rewards",
    "_TOKEN_CLASSIFICATION_MODELS": "classification",
    "_SEQUENCE_CLASSIFICATION_MODELS": "rerank",
    "_CROSS_ENCODER_MODELS": "rerank",
}
_CLASS = re.compile(r"^class (\w+)(?:\[.*\])?\(([^:]*?)\):", re.MULTILINE)
_PARSER_FLAGS = {"tool": "--tool-call-parser", "reasoning": "--reasoning-parser"}
_READ = r"os\.(getenv|environ\.get)\([^()]*\)|os\.environ\[[^]]*\]"


def architecture_facts(source: Source) -> Iterator[Fact]:
    bases = _bases(source)
    for name, value in assigned(source.trees(r"vllm/model_executor/models/registry\.py")[0]):
        if not isinstance(value, ast.Dict) or not name.endswith("_MODELS"):
            continue
        for key, entry in zip(value.keys, value.values, strict=True):
            for architecture in strings(key):
                if not isinstance(entry, ast.Tuple):
                    yield "removedArchitectures", architecture
                    continue
                yield "architectures", architecture
                yield from [("architectures", architecture, _GROUPS[name])] if name in _GROUPS else ()
                ancestors = _ancestors(strings(*entry.elts)[-1], bases)
                yield from (("architectures", architecture, _FEATURES[it]) for it in ancestors & {*_FEATURES})


def _bases(source: Source) -> dict[str, set[str]]:
    """Classes of one name count as one, so a feature is missing only where none of them has it."""
    bases: dict[str, set[str]] = {}
    for _, text in source.texts(r"vllm/(model_executor/)?models/.*\.py"):
        for name, listed in _CLASS.findall(re.sub(r"#.*", "", text)):
            bases.setdefault(name, set()).update(re.findall(r"\w+", listed))
        for real, alias in re.findall(r"\b([A-Z]\w+) as ([A-Z]\w+)", text):
            bases.setdefault(alias, set()).add(real)
        for alias, real in re.findall(r"^([A-Z]\w+) = ([A-Z]\w+)$", text, re.MULTILINE):
            bases.setdefault(alias, set()).add(real)
        for body in re.split(r"^class ", text, flags=re.MULTILINE)[1:]:
            declared = {it for it in _FEATURES if re.search(rf"supports_{it[8:].lower()}\b.*= True", body)}
            bases.setdefault(re.split(r"\W", body)[0], set()).update(declared)
    return bases


def _ancestors(name: str, bases: dict[str, set[str]]) -> set[str]:
    found, waiting = set(), {name}
    while waiting:
        found |= waiting
        waiting = {base for each in waiting for base in bases.get(each, ())} - found
    return found


def parser_facts(source: Source) -> Iterator[Fact]:
    """Each parser's name, with its class where that is listed: two names for one class are one parser."""
    for kind, flag in _PARSER_FLAGS.items():
        folder = r"vllm/(.*/)?tool_parsers" if kind == "tool" else "vllm/reasoning"
        for _, text in source.texts(rf"{folder}/.*\.py"):
            for listed in re.findall(r"^@\w+Manager\.register_module\(([^)]*)\)", text, re.MULTILINE):
                yield from (("parsers", flag, name) for name in re.findall(r'"([\w-]+)"', listed))
        for name, value in (it for tree in source.trees(rf"{folder}/__init__\.py") for it in assigned(tree)):
            if name.endswith("_TO_REGISTER"):
                yield from (("parsers", flag, key, it[1]) for key, it in ast.literal_eval(value).items())


def backend_facts(source: Source) -> Iterator[Fact]:
    for tree in source.trees(r"vllm/(v1/)?attention/backends/registry\.py"):
        for node in tree.body:
            if isinstance(node, ast.ClassDef) and node.name == "AttentionBackendEnum":
                names = ("auto", *(name for name, _ in assigned(node)))
                yield from (("choices", "--attention-backend", name) for name in names)


def variable_facts(source: Source) -> Iterator[Fact]:
    variables = dict(assigned(source.trees(r"vllm/envs\.py")[0]))["environment_variables"]
    assert isinstance(variables, ast.Dict)
    for key, reader in zip(variables.keys, variables.values, strict=True):
        (name,), text = strings(key), ast.unparse(reader)
        yield "variables", name
        number = re.match(rf"lambda: (?:bool\()?(int|float|maybe_convert_(?:int|bool))\(({_READ})\)", text)
        if number:
            yield "variables", name, "float" if number[1] == "float" else "int"
        elif isinstance(reader, ast.Call) and text.startswith("env_with_choices") and reader.args[2:]:
            yield from (("choices", name, it) for it in strings(*getattr(reader.args[2], "elts", ())))


def model_type_facts(source: Source) -> Iterator[Fact]:
    """The types of config that vLLM reads without a repository's own code."""
    registry = dict(assigned(source.trees(r"vllm/transformers_utils/config\.py")[0]))["_CONFIG_REGISTRY"]
    for node in ast.walk(registry):
        names = strings(*node.keys) if isinstance(node, ast.Dict) else []
        names += [node.arg] if isinstance(node, ast.keyword) and node.arg else []
        yield from (("modelTypes", name) for name in names)


def transformers_model_types(source: Source) -> list[str]:
    texts = source.texts(r"src/transformers/models/auto/\w+\.py")
    return sorted({name for _, text in texts for name in re.findall(r'\("([\w.-]+)", "\w+Config"\)', text)})
