"""Other releases of inferstack: the last one, from git history, and made-up later ones."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from inferstack.toolchain.cache import build_once
from inferstack.toolchain.programs import run
from tests.testbed.needs import ROOT, require

RELEASED = "f727c1d"

# Each edit is a file of the package, a text in it, and what takes its place.
NEW_DEFAULTS = (
    ("plan/defaults.py", '"DO_NOT_TRACK": 1,', '"DO_NOT_TRACK": 1, "ONE_MORE": 1,'),
    ("plan/defaults.py", '"OLLAMA_NO_CLOUD": 1,', '"OLLAMA_NO_CLOUD": 1, "ONE_MORE": 1,'),
    ("plan/defaults.py", "_STARTUP_FLOOR_SECONDS = ", "_STARTUP_FLOOR_SECONDS = 60 + "),
    ("plan/defaults.py", "shared_memory_gib=", "shared_memory_gib=1 + "),
    ("spec/gpus.py", '"NVIDIA-H100-PCIe"', '"NVIDIA-H100-PCIe", "NVIDIA-H100-SXM5"'),
    ("spec/deployment.py", "drain_seconds: Count = ", "drain_seconds: Count = 1 + "),
    ("spec/target.py", "    resource_name: str", "    bandwidth: float = 1\n    resource_name: str"),
)
A_COMMENT_IN_THE_RANK_SCRIPT = (
    ("engines/scripts/rank.py", "\nimport fcntl\n", "\nimport fcntl  # a comment\n"),
)
SABOTAGES = {
    "a regenerated key": (
        (
            "resources/secret.py",
            'rotated = olds["rotation"] != news["rotation"]',
            "rotated = True",
        ),
    ),
    "a renamed child": (("edge/component.py", '"{name}-key-{key}"', '"{name}-api-key-{key}"'),),
    "a changed pod template": (
        ("engines/launch.py", '"API_PORT": API_PORT,', '"API_PORT": API_PORT, "NEW": 1,'),
    ),
}


@dataclass(frozen=True)
class Release:
    checkout: Path
    """It has the project's files: the program, the Makefile, the policy pack, stack files and examples."""
    prefix: Path
    """The Python environment."""
    env: dict = field(default_factory=dict)

    @property
    def python(self):
        return self.prefix / "bin" / "python"


TODAY = Release(ROOT, Path(sys.prefix))


def released():
    """The last release, installed by its own `make install`."""
    known = subprocess.run(["git", "cat-file", "-e", RELEASED], cwd=ROOT, capture_output=True).returncode == 0
    require(known, f"this clone's history lacks the release {RELEASED}")

    def install(folder):
        run(["git", "archive", "--output", folder / "release.tar", RELEASED], cwd=ROOT)
        shutil.unpack_archive(folder / "release.tar", folder / "checkout")
        run(["make", "install", f"PYTHON={sys.executable}"], cwd=folder / "checkout", env={"MAKEFLAGS": ""})

    checkout = build_once(f"release-{RELEASED}-py{sys.version_info.minor}", install) / "checkout"
    return Release(checkout, checkout / ".venv")


def later_release(folder, edits):
    """Today's code with `edits`."""
    package = shutil.copytree(ROOT / "components" / "inferstack", Path(folder, "inferstack"))
    for name, old, new in edits:
        text = (package / name).read_text()
        assert old in text, f"{name} no longer has {old!r}. Make this edit fit today's code."
        (package / name).write_text(text.replace(old, new, 1))
    return Release(ROOT, TODAY.prefix, {"PYTHONPATH": os.fspath(folder)})
