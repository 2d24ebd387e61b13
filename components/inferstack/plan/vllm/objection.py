"""A reason why vLLM would not start, whatever the layout."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Objection:
    key: str
    message: str
    change: Mapping[str, object] = field(default_factory=dict)
    """Settings that lift it, by their Python names. None removes one."""
    advice: str = ""
    """What to do where no setting of the deployment lifts it."""
