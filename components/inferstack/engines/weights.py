"""Where each artifact's weights lie, and the command that fetches those of the Hub or S3 into a cache."""

from functools import cache
from pathlib import Path

from inferstack.engines.scripts import download
from inferstack.plan.flags import read_flags
from inferstack.plan.lock.settings import digest
from inferstack.plan.values import Artifact, DeploymentPlan, ModelSource

PERMANENT_FAILURE = download.PERMANENT
"""The download's exit status when trying again cannot help."""


@cache
def download_script() -> str:
    """It holds no `{{`, `$(` or `$$`."""
    return Path(download.__file__).read_text()


def weights_folder(model: ModelSource, cache_root: str) -> str:
    return f"{cache_root.rstrip('/')}/{download.relative_folder(model.location, model.revision or 'main')}"


def artifact_folder(plan: DeploymentPlan, artifact: Artifact, model_path: str) -> str:
    """As the engine sees it. A target says where the model is, and the rest is on the same volume."""
    if artifact.source.kind == "folder":
        return artifact.source.location
    root = model_path.removesuffix(_on_its_volume(plan.model))
    return f"{root}{_on_its_volume(artifact.source)}"


def _on_its_volume(source: ModelSource) -> str:
    if source.is_remote:
        return weights_folder(source, "")
    return f"/{source.location.partition('/')[2]}".rstrip("/")


def download_arguments(plan: DeploymentPlan, cache_root: str, holder: str) -> tuple[str, ...]:
    """What follows the script. `holder` names the deployment, whose previous revision is kept too."""
    (model, *others), flags = plan.fetched, read_flags(plan.spec.extra_args)
    mistral_format = any(flag[:2] == ("--load-format", "mistral") for flag in flags)
    patterns = [*(["consolidated*"] if mistral_format else []), *model.extra_files]
    return (
        *(model.source.location, model.source.revision or "main", cache_root, f"--holder={holder}"),
        *(f"--also={pattern}" for pattern in patterns),
        *(f"--beside={_role(it)}={it.source.location}@{it.source.revision or 'main'}" for it in others),
    )


def _role(artifact: Artifact) -> str:
    """Under which the cache holds it. An adapter's own name may have any character."""
    return f"{artifact.role}-{digest(artifact.name)}" if artifact.name else artifact.role
