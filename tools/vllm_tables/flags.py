"""The flags of `vllm serve`: what each takes, its other names, its choices and the fields of its JSON."""

import ast
import re
from collections.abc import Iterator

from tools.vllm_tables import Fact
from tools.vllm_tables.sources import Source, assigned, strings

_PARSERS = r"vllm/(engine/arg_utils|entrypoints/(cli/serve|(openai|launchers|common)/cli_args))\.py"
_TYPES = (
    r"vllm/(config(/.*)?|logger|model_executor/(layers/quantization|model_loader)/__init__"
    r"|entrypoints/(chat_utils|(openai|launchers|common)/cli_args))\.py"
)
# In the order in which vLLM tries them. A flag of any other type takes some text.
_KINDS = {"bool": "switch", "tuple": "list", "list": "list", "set": "list", "int": "int", "float": "float"}
_OPPOSITES = {"enable": "disable", "disable": "enable"}


class _Types:
    """The annotations of vLLM's config classes."""

    def __init__(self, source: Source) -> None:
        trees = source.trees(_TYPES)
        self.aliases = {name: value for tree in trees for name, value in assigned(tree)}
        self.classes = {it.name: it for tree in trees for it in tree.body if isinstance(it, ast.ClassDef)}

    def fields(self, name: str) -> dict[str, ast.expr]:
        if name not in self.classes:
            return {}
        found = self.classes[name]
        inherited = {key: it for base in found.bases for key, it in self.fields(ast.unparse(base)).items()}
        own = [node for node in found.body if isinstance(node, ast.AnnAssign)]
        return inherited | {ast.unparse(node.target): node.annotation for node in own}

    def members(self, node: ast.expr) -> tuple[set[str], list[str]]:
        """The names of the types in a union, and its literal values."""
        head = ast.unparse(node.value if isinstance(node, ast.Subscript) else node).rpartition(".")[2]
        if isinstance(node, ast.BinOp):
            parts = [node.left, node.right]
        elif isinstance(node, ast.Subscript) and head in ("Optional", "Union", "Literal", "SkipValidation"):
            parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        elif isinstance(node, ast.Name) and node.id in self.aliases:
            parts = [self.aliases[node.id]]
        elif isinstance(node, ast.Constant):
            return set(), [] if node.value is None else [str(node.value)]
        elif head in self.classes and any(
            ast.unparse(it).startswith("dict") for it in self.classes[head].bases
        ):
            return {"dict"}, []
        else:
            return {head}, []
        found = [self.members(part) for part in parts]
        return {name for names, _ in found for name in names}, [it for _, values in found for it in values]

    def is_closed(self, name: str) -> bool:
        """A validator that runs first may take keys that are no fields."""
        return "model_validator(mode='before')" not in ast.unparse(self.classes[name])


def flag_facts(source: Source) -> Iterator[Fact]:
    facts = list(_declared(source))
    yield from facts
    if any("class EnableDisableAction" in text for _, text in source.texts(r"vllm/utils/argparse_utils\.py")):
        for flag in (fact[1] for fact in facts if fact[0] == "flags" and fact[2] == "switch"):
            verb, _, rest = flag[2:].partition("-")
            if verb in _OPPOSITES:
                yield "aliases", f"--{_OPPOSITES[verb]}-{rest}", f"--no-{flag[2:]}"


def _declared(source: Source) -> Iterator[Fact]:
    types = _Types(source)
    for tree in source.trees(_PARSERS):
        text = ast.unparse(tree)
        classes = dict(re.findall(r"(\w+) = get_kwargs\((\w+)\)\n", text))
        retyped = set(re.findall(r"(\w+)(?:_kwargs|'\])\['(?:type|action)'\] = ", text))
        retyped.add("max_model_len")  # it takes `auto` too
        named = dict(re.findall(r"(\w+_kwargs) = (\w+\['\w+'\])\n", text))
        for node in ast.walk(tree):
            if isinstance(node, ast.Call) and ast.unparse(node.func).endswith(".add_argument"):
                yield from _added(node, types, classes, retyped, named)
        for field, annotation in types.fields("FrontendArgs").items() if "class FrontendArgs" in text else ():
            yield from _from_annotation(f"--{field.replace('_', '-')}", annotation, types, field in retyped)
    speculative = types.fields("SpeculativeConfig")
    yield from (("fields", "--speculative-config", field) for field in speculative)
    yield from (("speculativeMethods", name) for name in types.members(speculative["method"])[1])
    yield from (("quantizations", name) for name in types.members(types.aliases["QuantizationMethods"])[1])
    deprecated = getattr(types.aliases.get("DEPRECATED_QUANTIZATION_METHODS"), "elts", ())
    yield from (("quantizations", name, "deprecated") for name in strings(*deprecated))


def _added(
    call: ast.Call, types: _Types, classes: dict[str, str], retyped: set[str], named: dict[str, str]
) -> Iterator[Fact]:
    """`named` are variables that hold one field's arguments."""
    names = sorted((it for it in strings(*call.args) if it[0] == "-"), key=lambda it: not it.startswith("--"))
    if not names:
        return
    flag, given = names[0], {keyword.arg: keyword.value for keyword in call.keywords}
    yield from (("aliases", other, flag) for other in names[1:])
    spread = ast.unparse(given[None]) if None in given else ""
    field = re.search(r"(\w+)\['(\w+)'\]", named.get(spread, spread))
    if field and (annotation := types.fields(classes.get(field[1], "")).get(field[2])):
        yield from _from_annotation(flag, annotation, types, field[2] in retyped)
        return
    action, kind = (ast.unparse(given[key]) if key in given else "" for key in ("action", "type"))
    if "BooleanOptional" in action:
        yield "flags", flag, "switch"
    elif "store_" in action:
        yield "flags", flag, "bare"
    else:
        yield "flags", flag, "list" if "nargs" in given else kind if kind in ("int", "float") else "text"
    choices = given.get("choices")
    if isinstance(choices, ast.List) and len(strings(*choices.elts)) == len(choices.elts):
        yield from (("choices", flag, value) for value in strings(*choices.elts))


def _from_annotation(flag: str, annotation: ast.expr, types: _Types, retyped: bool) -> Iterator[Fact]:
    names, values = types.members(annotation)
    config = next((name for name in sorted(names) if name.endswith("Config") and types.fields(name)), None)
    kind = next((kind for name, kind in _KINDS.items() if name in names), "text")
    if config or names == {"dict"}:
        kind = "json"
    elif names == {"bool", "str"}:
        kind = "list"  # with a value or without
    elif kind != "switch" and kind != "list" and (values or retyped):
        kind = "text"
    yield "flags", flag, kind
    if config and types.is_closed(config):
        yield from (("fields", flag, field) for field in types.fields(config))
    if not names:
        yield from (("choices", flag, value) for value in values)
    elif names == {"str"}:  # a plugin may add more
        yield from (("usualChoices", flag, value) for value in values)
