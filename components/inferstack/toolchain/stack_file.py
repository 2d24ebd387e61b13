"""What a Pulumi stack file says about its encryption, read without judging the rest."""

import contextlib
from pathlib import Path
from typing import Any

import yaml

LOCAL_FOLDER = ".inferstack"
_ENCRYPTION_KEYS = ("encryptionsalt", "secretsprovider", "encryptedkey")


def top_level(path: Path) -> dict[str, Any] | None:
    """Every scalar is text. None where the file is missing, or is not YAML that Pulumi can read."""
    with contextlib.suppress(OSError, yaml.YAMLError):
        document = yaml.load(path.read_bytes(), yaml.BaseLoader)
        return document if isinstance(document, dict) else None if document else {}
    return None


def encryption(path: Path) -> dict[str, str]:
    return {key: value for key, value in (top_level(path) or {}).items() if key in _ENCRYPTION_KEYS}


def secrets_in(path: Path) -> dict[str, Any]:
    """The settings that are encrypted, or hold something that is."""
    config = (top_level(path) or {}).get("config")
    return (
        {k: value for k, value in config.items() if _holds_a_secret(value)}
        if isinstance(config, dict)
        else {}
    )


def _holds_a_secret(value: object) -> bool:
    if isinstance(value, dict):
        return "secure" in value or any(map(_holds_a_secret, value.values()))
    return isinstance(value, list) and any(map(_holds_a_secret, value))
