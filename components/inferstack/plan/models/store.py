"""Asks an S3 store what the Hub would be asked of a model. It never fetches weights."""

import contextlib
import json
import os
import struct
from collections.abc import Iterator
from typing import Any

import boto3
from botocore.config import Config

from inferstack.engines.scripts.download import DownloadError, StoreSource, store_fault
from inferstack.errors import Problem, Refusal
from inferstack.plan.models.checkpoint import safetensors_bytes
from inferstack.plan.models.remote import Listing
from inferstack.plan.models.source import s3_variables
from inferstack.plan.values import ModelSource
from inferstack.spec.documents import MAX_JSON_BYTES, parse_json

_PATIENCE = Config(connect_timeout=5, read_timeout=15, retries={"total_max_attempts": 2})


class Store:
    """This machine's own AWS_* variables come first, as a pod may know the store by another address."""

    def __init__(self, source: ModelSource, credentials: str | None) -> None:
        self._settings = (os.environ, dict(source.store))
        self._keys = (
            {name.lower(): value for name, value in s3_variables(credentials).items()} if credentials else {}
        )

    def describe(self, model: str, revision: str | None, path: str) -> Listing:
        with self._asking(model, path):
            client = boto3.Session(**self._keys).client(
                "s3",
                endpoint_url=self._setting("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"),
                region_name=self._setting("AWS_REGION", "AWS_DEFAULT_REGION"),
                config=_PATIENCE,
            )
            self._folder = folder = StoreSource(model, client)
        if revision not in (None, folder.commit):
            message = f"the objects of {model} are no longer those that were locked."
            raise Refusal(Problem(f"{path}.model", message, "Run `inferstack lock --update`."))
        sizes = {name: size for name, (size, _) in folder.objects.items()}
        pickled = sum(size for name, size in sizes.items() if name.startswith("pytorch_model"))
        return Listing(folder.commit, False, None, safetensors_bytes(sizes) or pickled or None, tuple(sizes))

    def document(self, model: str, revision: str | None, name: str, path: str) -> Any:
        with self._asking(model, path):
            text = self._read(name, 0, MAX_JSON_BYTES + 1).decode("utf-8-sig", "replace")
        return parse_json(text, f"{path}.model: the {name} of {model}")

    def header_bytes(self, model: str, revision: str | None) -> None:
        """A store lists every size."""

    def shapes(self, model: str, revision: str | None, name: str) -> dict[str, list[int]]:
        """Empty where they cannot be had."""
        try:
            (length,) = struct.unpack("<Q", self._read(name, 0, 8))
            header = json.loads(self._read(name, 8, min(length, MAX_JSON_BYTES)))
            return {key: list(map(int, it["shape"])) for key, it in header.items() if key != "__metadata__"}
        except Exception:
            return {}

    def _setting(self, *names: str) -> str | None:
        return next((source[name] for source in self._settings for name in names if source.get(name)), None)

    def _read(self, name: str, start: int, length: int) -> bytes:
        folder, part = self._folder, f"bytes={start}-{start + length - 1}"
        return bytes(
            folder.client.get_object(Bucket=folder.bucket, Key=folder.prefix + name, Range=part)[
                "Body"
            ].read()
        )

    @contextlib.contextmanager
    def _asking(self, model: str, path: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            own = str(error) if isinstance(error, DownloadError) else store_fault(error)
            said = own or f"the store cannot be reached ({type(error).__name__})."
            fix = "After `inferstack lock` a plan needs no access. Or give modelConfig, to plan from."
            raise Refusal(Problem(f"{path}.model", f"{model}: {said}", fix)) from None
