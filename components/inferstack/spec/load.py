"""Reads a stack from a Pulumi stack file, or from the configuration that Pulumi hands a program."""

import contextlib
import difflib
import re
from collections.abc import Container, Iterator, Mapping
from pathlib import Path
from typing import Any

from inferstack.errors import Problem, Refusal, refuse_if_any
from inferstack.spec.base import did_you_mean, parse
from inferstack.spec.documents import MAX_DEPTH, parse_json, read_yaml
from inferstack.spec.kubernetes import KubernetesTarget
from inferstack.spec.stack import SECRET_KEYS, Stack

NAMESPACE = "inferstack"

_PULUMI_KEYS = ("config", "encryptionsalt", "encryptedkey", "secretsprovider", "environment")
_CURLY_QUOTED = re.compile("[\u2018\u201c\u201e].*[\u2019\u201d\u201c]", re.DOTALL)
_INVISIBLE = re.compile("[\u00a0\u200b-\u200f\u2028\u2029\u202f\u2060\ufeff]")
_REWRITTEN_DATE = re.compile(r"\d{4}-\d\d-\d\d [\d:.]+ [-+]\d{4} \S+")
_PROSE = re.compile(r"\.ollama\.|\.annotations\.")


def load_stack(path: Path) -> Stack:
    """The stack in a `Pulumi.<name>.yaml`, with what the `Pulumi.yaml` beside it gives every stack."""
    document, project = read_yaml(path), _project_beside(path)
    document, shared = {} if document is None else document, _shared_config(project)
    config = document.get("config") if isinstance(document, dict) else None
    if not isinstance(document, dict) or not (isinstance(config, dict) or (shared and config is None)):
        fix = f"Indent {NAMESPACE}:targets and {NAMESPACE}:deployments under a `config:` line."
        problem = Problem(str(path), "is not a Pulumi stack file: it has no `config` map.", fix)
        raise Refusal(unseen_config(path) or problem)
    strays = [
        Problem(key, "is outside `config`, where Pulumi ignores it.", "Indent it under `config:`.")
        for key in document
        if key not in _PULUMI_KEYS and (":" in key or key in _known_keys())
    ]
    config = {**shared, **(config or {})}
    encrypted = [key for key, value in config.items() if _is_encrypted(value)]
    return _stack(config, strays, encrypted, str(project.get("name", "")))


def unseen_config(path: Path) -> Problem | None:
    """Says so where the stack takes settings from Pulumi ESC, which only Pulumi itself can open."""
    with contextlib.suppress(Refusal):
        document = read_yaml(path)
        if isinstance(document, dict) and document.get("environment"):
            message = "imports an ESC environment, and this command cannot see the settings that it holds."
            return Problem(str(path), message, "`pulumi preview`, `make preview` and `make review` see them.")
    return None


def stack_from_config(config: Mapping[str, str], encrypted: Container[str] = (), project: str = "") -> Stack:
    """The stack in Pulumi's run-time form: full keys, with maps and lists as JSON text.

    `encrypted` holds the keys that are, or contain, a secret.
    """
    settings = [f"{NAMESPACE}:{key}" for key in _settings()]
    # Before anything is parsed, so that no message can quote one.
    refuse_if_any(_nested_secret(key) for key in settings if key in encrypted)
    return _stack(
        {
            key: parse_json(text, key) if key in settings and text.lstrip()[:1] in ("{", "[") else text
            for key, text in config.items()
        },
        [],
        encrypted,
        project,
    )


def plain_secret(key: str) -> Problem:
    """For one of `SECRET_KEYS` that is set, but not as a secret."""
    return Problem(
        f"{NAMESPACE}:{key}",
        "is in plain text, and Pulumi would copy it so into the state.",
        f"Remove it, and set a new one with `pulumi config set --secret {NAMESPACE}:{key}`.",
    )


def stack_name_of(path: Path) -> str:
    """`prod` for `Pulumi.prod.yaml`, and for `prod.yaml`."""
    return path.stem.removeprefix("Pulumi.")


def _settings() -> list[str]:
    return [field.alias or name for name, field in Stack.model_fields.items()]


def _known_keys() -> list[str]:
    return [*_settings(), *SECRET_KEYS]


def _project_beside(path: Path) -> dict[str, Any]:
    file = path.with_name("Pulumi.yaml")
    project = read_yaml(file) if file.exists() else None
    return project if isinstance(project, dict) else {}


def _shared_config(project: Mapping[str, Any]) -> dict[str, object]:
    """As Pulumi reads it: a map is a declaration with `value` or `default`, and a stack's key replaces it."""
    declared = project.get("config")
    found = {
        key if ":" in key else f"{project.get('name')}:{key}": (
            value.get("default", value.get("value")) if isinstance(value, dict) else value
        )
        for key, value in (declared.items() if isinstance(declared, dict) else ())
    }
    return {key: value for key, value in found.items() if value is not None}


def _is_encrypted(value: object) -> bool:
    """`config set --path` encrypts each entry of a map by itself."""
    return isinstance(value, dict) and (list(value) == ["secure"] or all(map(_is_encrypted, value.values())))


def _stack(
    config: Mapping[str, object], problems: list[Problem], encrypted: Container[str], project: str
) -> Stack:
    settings: dict[str, object] = {}
    for full_key, value in config.items():
        namespace, _, key = full_key.rpartition(":")
        if namespace != NAMESPACE:
            if _meant_for_us(namespace, key) or (namespace == project and key in _known_keys()):
                meant = f"{NAMESPACE}:{key}" if key in _known_keys() else f"keys such as {NAMESPACE}:targets"
                problems.append(Problem(full_key, "is not in our namespace.", f"Did you mean {meant}?"))
        elif key not in _known_keys():
            problems.append(Problem(full_key, "is not a known key.", did_you_mean(key, _known_keys())))
        elif value in (None, ""):
            continue
        elif key in SECRET_KEYS:
            problems += [] if full_key in encrypted else [plain_secret(key)]
        else:
            problems += _misreadings(value, key, 0)
            settings[key] = value
    try:
        stack = parse(Stack, settings)
    except Refusal as refusal:
        explained = {problem.path for problem in problems}
        raise Refusal(*problems, *(p for p in refusal.problems if p.path not in explained)) from None
    refuse_if_any([*problems, *_ignored_cluster_settings(config, stack)])
    return stack


def _ignored_cluster_settings(config: Mapping[str, object], stack: Stack) -> Iterator[Problem]:
    """They configure Pulumi's default provider, and each target has its own."""
    clusters = {name: it for name, it in stack.targets.items() if isinstance(it, KubernetesTarget)}
    unnamed = [name for name, it in clusters.items() if not it.context]
    for key, names in (("context", unnamed), ("kubeconfig", list(clusters)), ("cluster", list(clusters))):
        if names and f"kubernetes:{key}" in config:
            fix = f"Remove it. Set targets.{names[0]}.context, and KUBECONFIG for the file."
            yield Problem(f"kubernetes:{key}", f"does not apply to targets.{names[0]}.", fix)


def _nested_secret(path: str) -> Problem:
    fix = f"Only these top-level keys take a secret: {', '.join(SECRET_KEYS)}."
    return Problem(path, "holds a nested secret, which Pulumi would pass on as plain text.", fix)


def _meant_for_us(namespace: str, key: str) -> bool:
    """A slip in the namespace must not pass as somebody else's key: it would drop every deployment."""
    if not namespace:
        return key in (NAMESPACE, *_known_keys())
    return key in _known_keys() and bool(
        difflib.get_close_matches(namespace.lower(), [NAMESPACE], cutoff=0.8)
    )


def _misreadings(value: object, path: str, depth: int) -> Iterator[Problem]:
    """Values that are valid YAML but cannot be what their writer meant."""
    if depth > MAX_DEPTH:
        yield Problem(path, f"is nested deeper than the limit of {MAX_DEPTH} levels.")
    elif isinstance(value, dict) and list(value) == ["secure"]:
        yield _nested_secret(path)
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _misreadings(item, f"{path}.{key}", depth + 1)
    elif isinstance(value, str) and not _PROSE.search(path):
        if _CURLY_QUOTED.fullmatch(value):
            yield Problem(path, "is in curly quotes, which YAML keeps as part of it.", "Use straight quotes.")
        elif _REWRITTEN_DATE.fullmatch(value):
            yield Problem(path, "is an unquoted date, which Pulumi has rewritten.", "Put it in quotes.")
        elif not path.endswith(".gpu") and (found := _INVISIBLE.search(value)):
            yield Problem(path, f"holds an invisible character (U+{ord(found[0]):04X}).", "Retype the value.")
