"""What a test needs from its machine."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def require(condition, reason):
    """Skip where a user's machine cannot run this. CI can, so there the skip is a failure."""
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def shared_data(*parts):
    """A path in the public data set beside the checkout, which not every checkout has."""
    path = ROOT.parent.joinpath("shared", "data", *parts)
    if not path.exists():
        pytest.skip(f"../shared/data/{'/'.join(parts)} is absent")
    return path


def public_configs():
    """Each `config.json` of that data set, by its model's id with -- for the slash."""
    files = {file.stem: file for file in shared_data("models").glob("*.json")}
    files |= {file.parent.name: file for file in shared_data("configs").glob("*/config.json")}
    return dict(sorted(files.items()))
