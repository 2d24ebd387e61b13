"""Reads what a deployment's `model` refers to."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar
from urllib.parse import unquote

from inferstack.errors import Problem, Refusal
from inferstack.plan.models.catalogue import find_model
from inferstack.plan.values import ModelSource
from inferstack.spec.deployment import Deployment

T = TypeVar("T")

_WORD = r"\w(?:[\w.-]{0,94}\w)?"
_HUB_ID = re.compile(rf"{_WORD}(/{_WORD})?", re.ASCII)
_HUB_URL = re.compile(
    r"(?:hf://|(?:https?://)?(?:www\.)?(?:huggingface\.co|hf\.co)/)(?P<id>[^/?#]+(?:/[^/?#]+)?)"
    r"(?:/(?:tree|blob|resolve|commit)/(?P<revision>refs/pr/\d+|[^/?#]+)[^?#]*)?/?(?:[?#].*)?",
    re.IGNORECASE,
)
_OLLAMA_TAG = re.compile(rf"{_WORD}(/{_WORD}){{0,2}}(:{_WORD})?", re.ASCII)
_PVC = re.compile(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?(/[\w.@+=-]+)*", re.ASCII)
_S3 = re.compile(r"s3://[A-Za-z0-9][\w.-]{1,254}(/[^/]+)*", re.ASCII)
_WHERE_THE_STORE_IS = ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_DEFAULT_REGION", "AWS_REGION")
_REVISION = re.compile(r"\w[\w.+/-]{0,199}", re.ASCII)
_FORMS = (
    "Write a Hub id such as Qwen/Qwen3-8B, a folder such as ./model, s3://bucket/path or pvc://claim/path."
)


def named_models(spec: Deployment, path: str) -> list[tuple[str, Deployment]]:
    """The deployment and then its draft model, if it has one, each with the path of its settings."""
    model, revision = spec.speculative.get("model"), spec.speculative.get("revision")
    if spec.engine != "vllm" or not isinstance(model, str) or model in ("ngram", "[ngram]", spec.model):
        return [(path, spec)]
    draft = Deployment(model=model, revision=None if revision is None else str(revision), env=spec.env)
    return [(path, spec), (f"{path}.speculative", draft)]


def model_reference(spec: Deployment, directory: Path, path: str) -> ModelSource:
    """The kind, place and revision, before anything is looked up."""
    text, revision = spec.model.strip(), (spec.revision or "").strip() or None
    if revision and (not _REVISION.fullmatch(revision) or ".." in revision):
        raise Refusal(Problem(f"{path}.revision", f"{revision[:60]!r} is not a commit, tag or branch."))
    source = _source(text, spec.engine == "ollama", directory, f"{path}.model")
    if source.kind != "hub" and revision:
        message = f"is for Hub models, and {text!r} is not one."
        raise Refusal(Problem(f"{path}.revision", message, "Remove it."))
    if revision and source.revision not in (None, revision):
        message = f"is {revision}, but the model's address says {source.revision}."
        raise Refusal(Problem(f"{path}.revision", message, "Keep one of the two."))
    store = tuple(
        (name, spec.env[name]) for name in _WHERE_THE_STORE_IS if name in spec.env and source.kind == "s3"
    )
    return ModelSource(source.kind, source.location, revision or source.revision, store=store)


def aws_settings(variables: Mapping[str, T]) -> dict[str, T]:
    return {name: value for name, value in variables.items() if name.startswith("AWS_")}


def s3_variables(credentials: str) -> dict[str, str]:
    """`inferstack:s3Credentials`, as boto3 reads them."""
    parts = [part.strip() for part in credentials.split(":")]
    if not 2 <= len(parts) <= 3 or not all(parts):
        raise Refusal(Problem("s3Credentials", "is not ACCESS_KEY_ID:SECRET_ACCESS_KEY.", "Set it again."))
    return dict(zip(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"), parts, strict=False))


def _source(text: str, ollama: bool, directory: Path, path: str) -> ModelSource:
    def refusal(rule: str, fix: str = _FORMS) -> Refusal:
        return Refusal(Problem(path, f"{text[:100]!r} {rule}.", fix))

    if not text.isprintable() or not 0 < len(text) <= 1024:
        raise refusal("is not a model")
    if text.lower().startswith("s3://"):
        location = f"s3://{text[5:]}".rstrip("/")
        if not _S3.fullmatch(location) or {".", ".."} & set(location.split("/")):
            raise refusal("is not a bucket and a path within it", "Write s3://bucket/path.")
        return ModelSource("s3", location)
    if text.startswith("pvc://"):
        location = text.removeprefix("pvc://").rstrip("/")
        if not _PVC.fullmatch(location) or ".." in location.split("/"):
            raise refusal("is not a claim and a path within it", "Write pvc://claim/path.")
        return ModelSource("pvc", location)
    if text.startswith(("/", "./", "../", "~/")) or text == ".":
        return ModelSource("folder", os.path.abspath(directory / os.path.expanduser(text)))
    if ollama and _OLLAMA_TAG.fullmatch(text) and (":" in text or text.startswith("hf.co/")):
        return ModelSource("ollama", text)
    url = _HUB_URL.fullmatch(text)
    name = url["id"] if url else text.rstrip("/")
    if not url and not find_model(name) and os.path.isfile(directory / text / "config.json"):
        return ModelSource("folder", os.path.abspath(directory / text))
    if not _HUB_ID.fullmatch(name) or "--" in name or ".." in name:
        if _OLLAMA_TAG.fullmatch(text) and ":" in text:
            raise refusal("is an Ollama tag", "Set engine: ollama, or name a Hub model.")
        raise refusal("is not a model that can be fetched")
    if ollama and not url and "/" not in name:
        return ModelSource("ollama", name)
    revision = unquote(url["revision"]) if url and url["revision"] not in (None, "main") else None
    if revision and (not _REVISION.fullmatch(revision) or ".." in revision):
        raise refusal("names no commit, tag or branch")
    entry = find_model(name)
    return ModelSource("hub", entry.id if entry else name, revision)
