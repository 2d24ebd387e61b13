"""What a lock file holds, in format 2."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, ValidationError

from inferstack.plan.values import Defaults, Launcher, Parsers
from inferstack.spec.base import Spec
from inferstack.spec.deployment import Deployment
from inferstack.spec.scalars import Positive, Version

FORMAT: Literal[2] = 2

Settings = dict[str, str | int | float | bool | None]
"""By their keys in a stack file. A list or a map stands as its digest, because it may hold a secret."""
Commit = Annotated[str, Field(pattern="^[0-9a-f]{40}$")]
ByteCount = Annotated[int, Field(ge=1, le=2**60)]
Image = Annotated[str, Field(pattern=r"^[\w.:/@-]*$")]


def _valid_in_a_deployment(settings: Settings) -> Settings:
    # These follow from the model, and so may be over what a user could write.
    derived = ("maxModelLen", "startupTimeoutSeconds")
    checked = {k: v for k, v in settings.items() if not (k in derived and isinstance(v, int) and v > 0)}
    try:
        valid = Deployment.model_validate({"model": "", **checked}).model_dump(by_alias=True)
    except ValidationError as error:
        raise ValueError(f"has a {error.errors()[0]['loc'][0]} that no deployment can have.") from None
    return settings | {key: valid.get(key) for key in checked}


class LockedModel(Spec):
    """What the Hub said of a model. Nothing here is derived, so a better planner reads it better."""

    commit: Commit | None = None
    gated: bool = False
    checkpoint_bytes: ByteCount | None = None
    parameters: ByteCount | None = None
    """As counted in its files."""
    config: dict[str, Any] | None = None
    """Its `config.json`, with any `hf_quant_config.json` under that name. None
    where that could not be read, and empty where there is none to plan from.
    Of an adapter: its `adapter_config.json`, with the shapes of its last layer's tensors."""


class LockedDeployment(Spec):
    """What a deployment's replicas run, and the settings that it holds for."""

    weights: str
    """The model as it was found, with its revision."""
    weights_bytes: int | None = None
    draft: str | None = None
    """The same for its draft model."""
    adapters: dict[str, str] = Field(default_factory=dict)
    """And for its adapters, by name."""
    engine_version: Version
    image: Image
    tensor_parallel_size: Positive
    pipeline_parallel_size: Positive
    data_parallel_size: Positive = 1
    nodes: Positive
    launcher: Launcher
    replicas: Positive | None = None
    """Where a goal chose them."""
    hosts: tuple[tuple[str, ...], ...] = ()
    """On a target of that kind: those of each replica, leader first."""
    given: Settings
    """What the user wrote. An edit is a difference from this."""
    omitted: Annotated[Settings, AfterValidator(_valid_in_a_deployment)]
    """The value that was taken for each key that the user left out."""
    defaults: Defaults
    parsers: Parsers = Parsers()


class Lock(Spec):
    version: Literal[2]
    models: dict[str, LockedModel] = Field(default_factory=dict)
    deployments: dict[str, LockedDeployment] = Field(default_factory=dict)
