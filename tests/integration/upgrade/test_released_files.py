"""Stack files and locks of the last release, read by that release and by today's code."""

import json
import os
import re

import pytest

from inferstack.checks.planning import plan_file
from inferstack.plan.report import plan_json
from tests.testbed.model_listing import ModelListing
from tests.testbed.needs import shared_data
from tests.testbed.project import run
from tests.unit.plan.support import H100
from tests.unit.upgrade.record import write_case


def released_plan(release, file):
    command = [release.python, "-m", "inferstack", "plan", "--json", file]
    return json.loads(run(command, cwd=file.parent, env=os.environ).stdout)["deployments"]


def test_every_stack_file_in_its_examples_and_manual_gets_the_same_layout(release, tmp_path):
    files = sorted(release.checkout.glob("Pulumi.*.yaml"))
    for page in [release.checkout / "README.md", *release.checkout.glob("docs/*.md")]:
        for block in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL):
            if re.search(r"^config:", block, re.MULTILINE):
                files.append(tmp_path / f"Pulumi.block-{len(files)}.yaml")
                files[-1].write_text(block)
    assert len(files) > 15
    for file in files:
        before = {name: each["topology"] for name, each in released_plan(release, file).items()}
        now = {name: it.topology.to_json() for name, it in plan_file(file).deployments.items()}
        assert now == {name: it | {"dataParallelSize": 1} for name, it in before.items()}, file


def test_its_lock_of_every_public_config_gives_what_the_config_itself_gives(release, tmp_path, monkeypatch):
    paths = [*shared_data("models").glob("*.json"), *shared_data("configs").glob("*/config.json")]
    configs = {f"org/m{number}": json.loads(path.read_text()) for number, path in enumerate(sorted(paths))}
    deployments = {name[4:]: {"model": name, "tensorParallelSize": 1, "maxModelLen": 512} for name in configs}
    target = H100 | {"gpu": {"memoryGiB": 2048, "computeCapability": 10.0}}
    settings = {"config": {"inferstack:targets": {"pool": target}, "inferstack:deployments": deployments}}
    file = write_case(tmp_path, "all", {"Pulumi.all.yaml": settings})
    with ModelListing(configs) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        from_configs = plan_json(plan_file(file))["deployments"]
        run([release.python, "-m", "inferstack", "lock", file], cwd=tmp_path, env=os.environ)
    stored = json.loads((tmp_path / "inferstack.all.lock").read_text())["models"]
    sized = [name for name in deployments if "facts" in stored[f"org/{name}"]]
    # This copy's list of unquantized modules is cut short, and the release assumed the whole one.
    sized = [name for name in sized if "fbgemm_fp8" not in str(configs[f"org/{name}"])]
    from_lock = plan_json(plan_file(file))["deployments"]
    assert from_lock.keys() == deployments.keys() and len(sized) >= 50
    for name in sized:
        # Format 1 has only a rough count of a tower's parameters.
        assert from_lock[name]["memory"] == pytest.approx(from_configs[name]["memory"], rel=0.002), name
