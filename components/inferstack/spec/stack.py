"""A whole stack file."""

import os
from collections.abc import Mapping
from types import MappingProxyType
from typing import Annotated, get_args

from pydantic import Field

from inferstack.spec.base import Spec
from inferstack.spec.deployment import Deployment
from inferstack.spec.edge import Edge
from inferstack.spec.hosts import HostsTarget
from inferstack.spec.kserve import KServeTarget
from inferstack.spec.kubernetes import LwsTarget
from inferstack.spec.runai import RunaiTarget
from inferstack.spec.scalars import Name
from inferstack.spec.target import TargetBase

AnyTarget = LwsTarget | KServeTarget | RunaiTarget | HostsTarget

# Top-level `inferstack:` keys that are Pulumi secrets, with the variable that can stand in for each.
# They stay out of the models, so that no error message can hold one.
SECRET_KEYS: dict[str, str | None] = {
    "hfToken": "HF_TOKEN",
    "s3Credentials": None,
    "apiKey": None,
    "apiKeys": None,
    "tlsCertificate": None,
    "tlsPrivateKey": None,
    "sshPrivateKey": "INFERSTACK_SSH_PRIVATE_KEY",
    "runaiClientSecret": "RUNAI_CLIENT_SECRET",
}

Secrets = Mapping[str, str | None]
"""By those keys."""
PLANNING_SECRETS = ("hfToken", "s3Credentials")
NO_SECRETS: Secrets = MappingProxyType({})


def ambient_secret(key: str) -> str | None:
    """The value of the variable that stands in for one of `SECRET_KEYS`."""
    return os.environ.get(SECRET_KEYS[key] or "", "").strip() or None


def kind_names(base: type[TargetBase]) -> list[str]:
    """The values of `kind` whose settings are a `base`."""
    models = [model for model in get_args(AnyTarget) if issubclass(model, base)]
    return [name for model in models for name in get_args(model.model_fields["kind"].annotation)]


class Stack(Spec):
    """Everything under `inferstack:` but the secrets."""

    targets: dict[Name, Annotated[AnyTarget, Field(discriminator="kind")]]
    """Places to run models, by name."""
    deployments: dict[Name, Deployment] = Field(default_factory=dict)
    """Models to serve, by name."""
    edge: Edge = Edge()
    """The endpoint in front of them."""
