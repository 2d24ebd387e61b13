import ast
import json
import re
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml

import inferstack
from inferstack.reference.components import components_page
from inferstack.reference.fields import SECRETS
from inferstack.reference.page import reference_page
from inferstack.reference.schema import schema_text
from inferstack.spec.base import parse
from inferstack.spec.stack import SECRET_KEYS, Stack
from tests.testbed.needs import ROOT

PACKAGE = Path(inferstack.__file__).parent
STALE = "It is out of date. Run `make reference`."


@pytest.fixture(scope="module")
def schema():
    return schema_text()


@pytest.fixture(scope="module")
def validator(schema):
    return jsonschema.Draft7Validator(json.loads(schema))


@pytest.fixture(scope="module")
def page():
    return reference_page()


def stack(target=None, deployment=None, edge=None):
    return {
        "targets": {"prod": {"kind": "lws", "gpu": "H100-80GB", **(target or {})}},
        "deployments": {"chat": {"model": "Qwen/Qwen3-8B", **(deployment or {})}},
        "edge": edge or {},
    }


def faults(validator, settings):
    document = {"config": {f"inferstack:{key}": value for key, value in settings.items()}}
    return [error.message for error in validator.iter_errors(document)]


def test_the_committed_schema_and_page_are_current(schema, page):
    # Compared as booleans, since pytest would take long over the difference.
    assert bool((ROOT / "stack.schema.json").read_text() == schema), STALE
    assert bool((ROOT / "docs/configuration.md").read_text() == page), STALE
    assert bool((ROOT / "docs/api.md").read_text() == components_page()), STALE


def test_every_key_is_explained_and_every_link_leads_somewhere(page):
    assert not [row for row in page.splitlines() if row.endswith("|  |")]
    assert set(SECRETS) == set(SECRET_KEYS)
    headings = re.findall(r"(?m)^## (.*)", page)
    anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    assert len(set(anchors)) == len(anchors)
    assert set(re.findall(r"\]\(#(.*?)\)", page)) <= set(anchors)


def test_the_example_stacks_are_valid(validator):
    for path in ROOT.glob("Pulumi.*.yaml"):
        assert [error.message for error in validator.iter_errors(yaml.safe_load(path.read_text()))] == [], (
            path
        )


@pytest.mark.parametrize(
    "settings",
    [
        stack({"gpusPerNode": "8", "gpuHourlyCost": "3.20", "openshift": "true", "monitoring": True}),
        stack({"gpu": {"memoryGiB": 79.2, "computeCapability": "9.0"}, "imagePullSecrets": "registry"}),
        stack({"tolerations": {"key": "dedicated"}, "nodes": None}),
        stack({"kind": "hosts", "gpu": "none", "hosts": ["localhost", {"address": "gpu-1", "port": "22"}]}),
        stack({"kind": "hosts", "gpu": "none", "hosts": "localhost", "bastion": "me@jump"}),
        stack({"kind": "runai", "nodePools": "h100", "dataSource": {"size": "2 TB"}, "runAsUid": None}),
        stack(
            deployment={"maxModelLen": "32k", "maxNumBatchedTokens": "8,192", "gpuMemoryUtilization": ".9"}
        ),
        stack(deployment={"revision": 1234567, "extraArgs": ["--seed", 7], "env": {"A": 1, "B": True}}),
        stack(edge={"keys": {"ci": None}, "kubernetes": {"expose": "loadbalancer"}}),
    ],
)
def test_values_as_people_write_them_pass_both_the_models_and_the_schema(validator, settings):
    parse(Stack, settings)
    assert faults(validator, settings) == []


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        (stack({"gpusPerNod": 8}), "gpusPerNod"),
        (stack({"kind": "lsw"}), "lsw"),
        (stack({"kserveVersion": "0.15.2"}), "kserveVersion"),
        (stack(deployment={"replicas": "2k"}), "2k"),
        (stack(deployment={"replicas": -1}), "-1"),
        (stack(deployment={"launcher": "mpi"}), "mpi"),
        ({**stack(), "deployment": {}}, "inferstack:deployment"),
    ],
)
def test_a_slip_is_one_fault_that_names_it(validator, settings, named):
    (fault,) = faults(validator, settings)
    assert named in fault


def test_every_component_is_exported_with_its_type():
    source = "".join(path.read_text() for path in PACKAGE.rglob("*.py"))
    components = set(re.findall(r"inferstack:index:(\w+)", source)) & set(re.findall(r"class (\w+)", source))
    assert {"RunaiWorkload", "KServeRuntime", "LeaderWorkerGroup"} <= components <= set(inferstack.__all__)
    tree = ast.parse((PACKAGE / "__init__.py").read_text())
    typed = {
        a.asname: n.module
        for n in ast.walk(tree)
        if isinstance(n, ast.ImportFrom)
        for a in n.names
        if a.asname
    }
    assert typed == {name: f"inferstack.{module}" for name, module in inferstack._MODULE_OF.items()}


def test_planning_through_the_exports_loads_no_pulumi():
    program = (
        "import sys; from inferstack import Deployment, plan_deployment; sys.exit('pulumi' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
