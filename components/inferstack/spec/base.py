"""The base of every settings model, and the translation of pydantic's errors into ours."""

import difflib
import re
import types
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Annotated, Any, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel
from pydantic_core import ErrorDetails

from inferstack.errors import Problem, Refusal

_SECRET_WORDS = re.compile(r"token$|secret|password|passphrase|key$|^env$", re.IGNORECASE)
_LONGEST_VALUE_SHOWN = 60


def _stack_file_key(field: str) -> str:
    return re.sub(r"Gib$", "GiB", to_camel(field))


if TYPE_CHECKING:  # the checker must still see each model's own keywords
    from pydantic._internal._model_construction import ModelMetaclass as _Refusing
else:

    class _Refusing(type(BaseModel)):
        """A user's keywords in Python are refused in the same words as keys in a file."""

        def __call__(cls, /, **settings):
            is_a_setting = cls.__module__.startswith(__package__)
            return parse(cls, settings) if is_a_setting else super().__call__(**settings)


class Spec(BaseModel, metaclass=_Refusing):
    """camelCase in a stack file, snake_case in Python. A field's docstring is its documentation."""

    model_config = ConfigDict(
        alias_generator=_stack_file_key,
        validate_by_name=True,
        extra="forbid",
        frozen=True,
        defer_build=True,
        allow_inf_nan=False,
        hide_input_in_errors=True,
    )


SpecT = TypeVar("SpecT", bound=Spec)


def parse(model: type[SpecT], data: object, path: str = "") -> SpecT:
    """Validate `data`, or refuse with every problem in it."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise Refusal(*(_problem(model, data, details, path) for details in error.errors())) from None


def did_you_mean(word: str, known: Iterable[str]) -> str:
    by_folded = {name.lower(): name for name in known}
    folded = re.sub(r"[-_ ]", "", word.lower())
    close = difflib.get_close_matches(folded, by_folded, n=1, cutoff=0.6)
    close = close or [name for name in by_folded if len(folded) > 3 and name.startswith(folded)]
    if close:
        return f"Did you mean {by_folded[close[0]]}?"
    return f"Known here: {', '.join(sorted(by_folded.values()))}." if by_folded else ""


def _problem(model: type[Spec], data: object, details: ErrorDetails, prefix: str) -> Problem:
    steps, siblings = _locate(model, details["loc"])
    path = ".".join(filter(None, [prefix, *steps]))
    kind, context = details["type"], details.get("ctx", {})
    if kind == "extra_forbidden":
        unset = [key for key in siblings if key not in _keys_at(data, steps[:-1])]
        return Problem(path, "is not a known key.", did_you_mean(steps[-1], unset or siblings))
    if kind == "missing":
        return Problem(path, "is required.", "Add it.")
    if kind == "union_tag_not_found":
        return Problem(f"{path}.kind", "is required.", "Say lws, kserve, runai or hosts.")
    if kind == "union_tag_invalid":
        kinds = re.findall(r"\w+", context["expected_tags"])
        return Problem(
            f"{path}.kind", f"{context['tag']!r} is not a kind.", did_you_mean(context["tag"], kinds)
        )
    shown = _shown(details["input"], steps)
    if kind == "value_error":
        # Validators raise ValueError("rule.\nFix.").
        rule, _, fix = str(context["error"]).partition("\n")
        return Problem(path, f"{shown} {rule}".lstrip(), fix)
    rule = re.sub(r"^\w+ should", "should", details["msg"])
    rule = re.sub(r"a valid dictionary( or instance of \w+| or object.*)?", "a map of keys and values", rule)
    return Problem(path, f"{shown or 'this'} {rule.replace('a valid tuple', 'a list')}.")


def _keys_at(data: Any, steps: list[str]) -> Container[str]:
    for step in steps:
        data = data.get(step) if isinstance(data, Mapping) else None
    return data if isinstance(data, Mapping) else ()


def _shown(value: object, steps: list[str]) -> str:
    if isinstance(value, Mapping | list | tuple | BaseModel) or any(map(_SECRET_WORDS.search, steps)):
        return ""
    text = "an empty value" if value is None else re.sub(r"://[^/@]+@", "://***@", repr(value))
    return text if len(text) <= _LONGEST_VALUE_SHOWN else text[:_LONGEST_VALUE_SHOWN] + "..."


def _locate(model: type[Spec], location: tuple[int | str, ...]) -> tuple[list[str], list[str]]:
    """The path as the user wrote it, without union tags, and the keys allowed beside its last step."""
    steps: list[str] = []
    siblings: list[str] = []
    choices: list[Any] = [model]
    for step in location:
        models = [c for c in choices if isinstance(c, type) and issubclass(c, Spec)]
        if len(choices) > 1 or step == "[key]":
            choices = [m for m in models if step in _tags(m)]
            continue
        steps.append(str(step))
        if models:
            fields = models[0].model_fields
            siblings = [field.alias or name for name, field in fields.items()]
            named = [f.annotation for name, f in fields.items() if step in (name, f.alias)]
        else:
            named = [[a for a in get_args(c) if a is not ...][-1] for c in choices if get_args(c)]
        choices = [choice for annotation in named for choice in _alternatives(annotation)]
    return steps, siblings


def _tags(model: type[Spec]) -> tuple[object, ...]:
    kind = model.model_fields.get("kind")
    return (model.__name__, *(get_args(kind.annotation) if kind else ()))


def _alternatives(annotation: Any) -> Iterator[Any]:
    origin = get_origin(annotation)
    if origin is Annotated:
        yield from _alternatives(get_args(annotation)[0])
    elif origin in (Union, types.UnionType):
        for member in get_args(annotation):
            yield from _alternatives(member)
    elif annotation is not type(None):
        yield annotation
