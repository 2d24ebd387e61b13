"""What a model says of its keys."""

import ast
import inspect
import itertools
from functools import cache
from typing import cast

from inferstack.spec.base import Spec

SECRETS = {
    "hfToken": "A Hugging Face token, for gated and private models.",
    "s3Credentials": "`ACCESS_KEY_ID:SECRET_ACCESS_KEY` for `s3://`. Without it: the pod's or host's own.",
    "apiKey": "The edge's `default` key. Without it: a generated one.",
    "apiKeys": "A JSON object with values for the keys in `edge.keys`, by name.",
    "tlsCertificate": "The edge's certificate chain, as PEM.",
    "tlsPrivateKey": "Its private key, as PEM.",
    "sshPrivateKey": "The key for `hosts` targets.",
    "runaiClientSecret": "The secret of a `runai` target's `clientId`.",
}


def lineage(model: type[Spec]) -> list[type[Spec]]:
    """`model` and the models that it extends, the most general first."""
    return [base for base in reversed(model.__mro__) if issubclass(base, Spec) and base is not Spec]


@cache
def own_descriptions(model: type[Spec]) -> dict[str, str]:
    """The docstring of each field that `model` itself declares; empty where it has none.

    pydantic can read these too, but would do so on every start of every command.
    """
    definition = cast(ast.ClassDef, ast.parse(inspect.getsource(model)).body[0])
    found = {}
    for statement, following in itertools.pairwise([*definition.body, None]):
        if isinstance(statement, ast.AnnAssign) and ast.unparse(statement.target) in model.model_fields:
            text = following.value if isinstance(following, ast.Expr) else None
            words = str(text.value).split() if isinstance(text, ast.Constant) else []
            found[ast.unparse(statement.target)] = " ".join(words)
    return found


def descriptions(model: type[Spec]) -> dict[str, str]:
    """By field name, inherited fields included."""
    return {name: text for base in lineage(model) for name, text in own_descriptions(base).items() if text}


def key_of(model: type[Spec], field: str) -> str:
    return model.model_fields[field].alias or field
