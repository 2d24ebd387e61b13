"""The manual's stack files plan, its outputs are the real ones, and its links lead somewhere."""

import json
import re
import shlex
import shutil

import pytest
import yaml

from inferstack.checks.planning import plan_file
from inferstack.cli.main import main
from tests.testbed.needs import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("examples/*.md")]
BLOCKS = [
    pytest.param(block, id=f"{page.name}-{number}")
    for page in PAGES
    for number, block in enumerate(re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL))
    if re.search(r"^config:", block, re.MULTILINE)
]


@pytest.mark.parametrize("block", BLOCKS)
def test_a_stack_file_in_the_manual_plans(block, tmp_path):
    models = yaml.safe_load((ROOT / "inferstack.apps.lock").read_text())[
        "models"
    ]  # so that the Hub is not asked
    (tmp_path / "inferstack.docs.lock").write_text(json.dumps({"version": 2, "models": models}))
    (tmp_path / "Pulumi.docs.yaml").write_text(block)
    assert plan_file(tmp_path / "Pulumi.docs.yaml").deployments


def sessions(page, folder):
    """Each command with an output, once the files that the page has shown by then are in `folder`."""
    shutil.copytree(ROOT / "policies", folder / "policies")
    for example in ROOT.glob("Pulumi*.yaml"):
        shutil.copy(example, folder)
    for kind, block in re.findall(r"```(\w+)\n(.*?)```", page.read_text(), re.DOTALL):
        if named := kind == "yaml" and re.match(r"# (\S+\.yaml)\n", block):
            (folder / named[1]).write_text(block)
        for command, shown in re.findall(
            r"(?m)^\$ (.*)\n((?:[^$].*\n)+)", block.replace("\\\n", "") * (kind == "console")
        ):
            yield shlex.split(command, comments=True)[1:], shown


@pytest.mark.parametrize(
    "page", [it for it in PAGES if "```console" in it.read_text()], ids=lambda it: it.name
)
def test_each_output_is_the_real_one(page, tmp_path, monkeypatch, capsys):
    """A line of three dots stands for lines that are left out."""
    monkeypatch.chdir(tmp_path)
    for arguments, shown in sessions(page, tmp_path):
        main(arguments)
        real = "".join(capsys.readouterr())
        pattern = "".join(
            r"(?:.*\n)*?" if it.strip() == "..." else re.escape(it) for it in shown.splitlines(True)
        )
        assert re.fullmatch(pattern, real), real


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
