"""One word, one thing."""

import ast
from collections import defaultdict

from tests.testbed.needs import ROOT


def test_no_two_public_classes_or_type_aliases_share_a_name():
    modules = defaultdict(list)
    for path in (ROOT / "components").rglob("*.py"):
        for node in ast.parse(path.read_text()).body:
            assigned = node.targets[0] if isinstance(node, ast.Assign) else None
            name = node.name if isinstance(node, ast.ClassDef) else getattr(assigned, "id", "")
            if name[:1].isupper() and not name.isupper():
                modules[name].append(path.name)
    assert len(modules) > 200
    assert {name: found for name, found in modules.items() if len(found) > 1} == {}
