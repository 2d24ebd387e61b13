"""Whether a model loads only with the code in its repository, which is never run unasked."""

import re
from collections.abc import Iterator

from inferstack.errors import Problem
from inferstack.plan.flags import read_flags
from inferstack.plan.models.model import Model
from inferstack.plan.vllm.recipes import model_name, recipe_flags
from inferstack.plan.vllm.tables import VllmRelease, table
from inferstack.spec.deployment import Deployment

FLAG = "--trust-remote-code"
# A config does not show that the tokenizer is the repository's own.
_OWN_TOKENIZER = re.compile(r"kimi-(k[23]|linear|vl)\b.*")


def is_trusted(spec: Deployment) -> bool:
    return spec.trust_remote_code or any(flag.name == FLAG for flag in read_flags(spec.extra_args))


def trust_conflicts(spec: Deployment, path: str) -> Iterator[Problem]:
    if "trust_remote_code" in spec.model_fields_set and not spec.trust_remote_code and is_trusted(spec):
        yield Problem(
            f"{path}.trustRemoteCode", f"is false, and extraArgs has {FLAG}.", "Keep one of the two."
        )


def needed_part(model: Model, release: VllmRelease) -> str | None:
    """The part that vLLM is sure to have no class for."""
    if _OWN_TOKENIZER.fullmatch(model_name(model.source)):
        return "tokenizer"
    model_type = str((model.read or {}).get("model_type"))
    if "AutoConfig" not in own_classes(model) or release.has("modelTypes", model_type):
        return None
    # A modelConfig may be a sibling's, so there a recipe has to agree.
    sure = model.own_config or FLAG in recipe_flags(model.source)
    return "config" if sure and not transformers_has(model_type) else None


def transformers_has(model_type: str) -> bool:
    """In its newest release, so what it lacks is in no image."""
    return model_type in table("sources")["itsModelTypes"]


def own_classes(model: Model) -> list[str]:
    listed = (model.read or {}).get("auto_map")
    return list(listed) if isinstance(listed, dict) else []
