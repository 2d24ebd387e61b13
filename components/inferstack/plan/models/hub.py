"""Asks the Hugging Face Hub for a model's commit, config and tensor sizes. It never fetches weights."""

import os
from typing import Any

import huggingface_hub
from huggingface_hub import constants, errors
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from inferstack.errors import Problem, Refusal
from inferstack.plan.models.checkpoint import safetensors_bytes, stored_bytes
from inferstack.plan.models.remote import Listing
from inferstack.spec.documents import parse_json

_TIMEOUT_SECONDS = 15
_PLAIN_DTYPES = {"BF16", "F16", "F32"}


class Hub:
    def __init__(self, token: str | None = None) -> None:
        self._token = token.strip() if token else None
        self._endpoint = (os.environ.get("HF_ENDPOINT") or constants.ENDPOINT).rstrip("/")

    def describe(self, model: str, revision: str | None, path: str) -> Listing:
        try:
            info = huggingface_hub.HfApi(self._endpoint, token=self._token).model_info(
                model, revision=revision, files_metadata=True, timeout=_TIMEOUT_SECONDS
            )
        except Exception as error:
            raise self._refusal(error, model, revision, path) from None
        files = {file.rfilename: file.size or 0 for file in info.siblings or ()}
        counts = info.safetensors.parameters if info.safetensors else {}
        plain = counts if _PLAIN_DTYPES.issuperset(counts) else {}
        return Listing(
            commit=info.sha,
            gated=bool(info.gated or info.private),
            parameters=sum(plain.values()) or None,
            checkpoint_bytes=safetensors_bytes(files) or stored_bytes(plain) or None,
            files=tuple(files),
        )

    def header_bytes(self, model: str, revision: str | None) -> int | None:
        """The size of the tensors by the files' headers, for a mirror that lists no sizes."""
        try:
            api = huggingface_hub.HfApi(self._endpoint, token=self._token)
            files = api.get_safetensors_metadata(model, revision=revision, timeout=_TIMEOUT_SECONDS)
        except Exception:
            return None
        ends = (it.data_offsets for file in files.files_metadata.values() for it in file.tensors.values())
        return sum(end - start for start, end in ends) or None

    def shapes(self, model: str, revision: str | None, name: str) -> dict[str, list[int]]:
        """Of the tensors in one file, by its header. Empty where that cannot be had."""
        try:
            api = huggingface_hub.HfApi(self._endpoint, token=self._token)
            header = api.parse_safetensors_file_metadata(
                model, name, revision=revision, timeout=_TIMEOUT_SECONDS
            )
        except Exception:
            return {}
        return {key: tensor.shape for key, tensor in header.tensors.items()}

    def document(self, model: str, revision: str | None, name: str, path: str) -> Any:
        # Not hf_hub_download: it retries for minutes, and an environment variable overrides its timeout.
        url = huggingface_hub.hf_hub_url(model, name, revision=revision, endpoint=self._endpoint)
        try:
            response = huggingface_hub.get_session().get(
                url,
                headers=build_hf_headers(token=self._token),
                timeout=_TIMEOUT_SECONDS,
                follow_redirects=True,
            )
            huggingface_hub.hf_raise_for_status(response)
        except Exception as error:
            raise self._refusal(error, model, revision, path) from None
        return parse_json(response.text, f"{path}.model: the {name} of {model}")

    def _refusal(self, error: Exception, model: str, revision: str | None, path: str) -> Refusal:
        """The library's own text is left out: it can quote a request header, and so the token."""
        status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None
        offline_way = "Or give modelConfig, a config.json to plan from."
        if isinstance(error, errors.RevisionNotFoundError):
            message = f"{model} has no commit, tag or branch {revision!r}."
            return Refusal(Problem(f"{path}.revision", message, "Correct it, or remove it for the newest."))
        if isinstance(error, errors.GatedRepoError):
            had_token = self._token or huggingface_hub.get_token()
            message = (
                f"{model} is gated, and {'the token has no access' if had_token else 'there is no token'}."
            )
            fix = f"Accept its licence on the Hub and set HF_TOKEN. {offline_way}"
            return Refusal(Problem(f"{path}.model", message, fix))
        if status in (400, 401, 403, 404):
            message = f"{model} is an unknown model, or a private one: the Hub answered {status}."
            fix = "Check the spelling. A private model needs HF_TOKEN, and a mirror must carry it."
            return Refusal(Problem(f"{path}.model", message, fix))
        cause = f"it answered {status}" if status else type(error).__name__
        if isinstance(error, errors.OfflineModeIsEnabled):
            cause = "HF_HUB_OFFLINE is set"
        message = f"{model} is not built in or locked, and the Hub cannot be reached ({cause})."
        fix = f"Run `inferstack lock` where it can be, and commit the lock file. {offline_way}"
        return Refusal(Problem(f"{path}.model", message, fix))
