"""Where a Hub model's weights lie in a cache, and the command that puts them there."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from inferstack.engines.scripts import download
from inferstack.plan.conflicts import read_flags
from inferstack.plan.values import ModelSource

PERMANENT_FAILURE = download.PERMANENT
"""The download's exit status when trying again cannot help."""


@cache
def download_script() -> str:
    """It holds no `{{`, `$(` or `$$`."""
    return Path(download.__file__).read_text()


def weights_folder(model: ModelSource, cache_root: str) -> str:
    return f"{cache_root.rstrip('/')}/{download.relative_folder(model.location, model.revision or 'main')}"


def download_arguments(
    model: ModelSource, cache_root: str, holder: str, engine_args: Sequence[str] = ()
) -> tuple[str, ...]:
    """What follows the script. `holder` names the deployment, whose previous revision is kept too."""
    mistral_format = any(flag[:2] == ("--load-format", "mistral") for flag in read_flags(engine_args))
    also = ("--also=consolidated*",) if mistral_format else ()
    return (model.location, model.revision or "main", cache_root, f"--holder={holder}", *also)
