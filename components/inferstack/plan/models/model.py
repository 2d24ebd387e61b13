"""A model that was found, with all that is known of it."""

from dataclasses import dataclass, replace
from typing import Any

from inferstack.plan.lock.settings import digest
from inferstack.plan.models.config_json import facts_from_config, names_media
from inferstack.plan.models.facts import ModelFacts, Unsizable
from inferstack.plan.models.keys import Keys
from inferstack.plan.models.tensors import checkpoint_bytes, parameter_count
from inferstack.plan.values import ModelSource

_TOLERANCE = 0.03


@dataclass(frozen=True)
class Model:
    source: ModelSource
    facts: ModelFacts | None
    unsized_because: str = ""
    own_config: bool = True
    """False where the facts may be a sibling's, and so say nothing sure of the checkpoint's quantization."""
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    config: dict[str, Any] | None = None
    """The user's own file, where the facts come from one. It can change under a lock."""
    read: dict[str, Any] | None = None
    """Its config, from wherever. None where it is known by its name alone."""

    @property
    def may_take_media(self) -> bool:
        if self.read is None:
            return not self.facts or bool(self.facts.towers)
        return names_media(self.read)

    @property
    def architecture(self) -> str:
        if self.facts:
            return self.facts.architecture
        listed = (self.read or {}).get("architectures")
        return str(listed[0])[:80] if isinstance(listed, list) and listed else ""

    @property
    def heads(self) -> int:
        """Its attention heads, which even a config that cannot be sized may give. 0 where it does not."""
        outer = Keys(self.read or {})
        text = outer.get("text")
        heads = (Keys(text) if isinstance(text, dict) else outer).get("heads")
        return heads if isinstance(heads, int) and heads > 0 else 0

    @property
    def config_digest(self) -> str | None:
        return digest(self.config) if self.config else None

    @property
    def checkpoint_estimate(self) -> int | None:
        return checkpoint_bytes(self.facts) if self.facts else None


def from_config(source: ModelSource, config: dict[str, Any]) -> Model:
    try:
        return Model(source, facts_from_config(config), read=config)
    except Unsizable as reason:
        return Model(source, None, str(reason), read=config)


def weighed(model: Model, stored_bytes: int | None, parameters: int | None) -> Model:
    """Where the config is in doubt, or the files' parameters contradict it, the files give the weights."""
    facts = model.facts
    if not facts:
        return model
    doubt, scale = facts.doubt, None
    if parameters and not facts.quantization:
        counted = parameter_count(facts)
        scale = parameters / counted
        if abs(scale - 1) > _TOLERANCE:
            doubt = f"its config implies {counted:,} parameters, but its files hold {parameters:,}"
    elif stored_bytes:
        scale = stored_bytes / checkpoint_bytes(facts)
    if scale and (doubt or facts.unknown_cache):
        return replace(model, facts=replace(facts, doubt=doubt, weight_scale=scale))
    return model
