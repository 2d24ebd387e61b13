"""Every stack file in the manual plans, and every link in it leads somewhere."""

import re

import pytest

from inferstack.checks.planning import plan_file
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
    (tmp_path / "Pulumi.docs.yaml").write_text(block)
    assert plan_file(tmp_path / "Pulumi.docs.yaml").deployments


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
