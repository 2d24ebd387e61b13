"""The reference of the package's own names, as Markdown."""

import ast
import inspect
import itertools
from collections.abc import Iterator
from typing import Any

import inferstack
from inferstack.spec.base import Spec

_INTRODUCTION = """\
# Component reference

Everything that `inferstack` exports. `inferstack schema --components` writes this page from the types and
docstrings. [Components](components.md) shows how to use them together."""


def components_page() -> str:
    exported = {name: getattr(inferstack, name) for name in dir(inferstack)}
    settings = [name for name, it in exported.items() if isinstance(it, type) and issubclass(it, Spec)]
    groups: dict[str, list[str]] = {"Components": [], "Functions": [], "Values": []}
    for name, item in exported.items():
        if name not in settings:
            is_component = hasattr(item, "register_outputs")
            group = "Components" if is_component else "Values" if isinstance(item, type) else "Functions"
            groups[group] += _section(name, item)
    named = ", ".join(f"`{name}`" for name in settings)
    closing = f"These take the keys of the [configuration](configuration.md), in snake_case: {named}."
    parts = (part for title, sections in groups.items() for part in (f"## {title}", *sections))
    return "\n\n".join([_INTRODUCTION, *parts, "## Settings", closing]) + "\n"


def _section(name: str, item: Any) -> Iterator[str]:
    lineage = [it for it in getattr(item, "__mro__", [item]) if it.__module__.startswith("inferstack")]
    definitions: list[Any] = [ast.parse(inspect.getsource(it)).body[0] for it in lineage]
    members = [node for it in definitions for node in (it.body if isinstance(it, ast.ClassDef) else [it])]
    functions = [node for node in members if isinstance(node, ast.FunctionDef)]
    yield f"### `{name}`"
    for call in [it for it in functions if it.name in ("__init__", name)][:1]:
        yield f"```text\n{_signature(name, call)}\n```"
    # A base class says what its subclasses share, as far as the one with the constructor.
    built = next((n for n, it in enumerate(lineage) if "__init__" in vars(it)), 0)
    yield from filter(None, map(ast.get_docstring, definitions[: built + 1]))
    if rows := list(_attributes(members)):
        yield "\n".join(["| Attribute | Type | Notes |", "|---|---|---|", *rows])


def _signature(name: str, call: ast.FunctionDef) -> str:
    given = call.args

    def shown(argument: ast.arg, default: ast.expr | None) -> str:
        return ast.unparse(argument) + (f" = {ast.unparse(default)}" if default else "")

    defaults = [None] * (len(given.args) - len(given.defaults)) + list(given.defaults)
    words = [shown(*pair) for pair in zip(given.args, defaults, strict=True) if pair[0].arg != "self"]
    words += [f"*{ast.unparse(given.vararg)}"] if given.vararg else ["*"] * bool(given.kwonlyargs)
    words += map(shown, given.kwonlyargs, given.kw_defaults)
    returns = f" -> {ast.unparse(call.returns)}" if call.returns and call.name == name else ""
    return "\n".join([f"{name}(", *(f"    {word}," for word in words), f"){returns}"])


def _attributes(members: list[ast.stmt]) -> Iterator[str]:
    for node, following in itertools.pairwise([*members, None]):
        if isinstance(node, ast.AnnAssign) and not (name := ast.unparse(node.target)).startswith("_"):
            text = following.value if isinstance(following, ast.Expr) else None
            notes = " ".join(str(text.value).split()) if isinstance(text, ast.Constant) else ""
            cells = (f"`{name}`", f"`{ast.unparse(node.annotation)}`", notes)
            if name != "type_token":
                yield "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"
