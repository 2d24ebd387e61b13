"""The example stacks as projects that reach nothing outside."""

import json
import os
from pathlib import Path

from tests.testbed.needs import ROOT
from tests.testbed.project import Project, example_settings

STATES = Path(__file__).with_name("states")
EXAMPLES = ["dev", "dev-vllm", "instant-cluster", "multi-region", "openshift", "prod", "runai"]
"""Those that a release has had."""

_HOST_KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA"
# The scripts and the host agent are inputs too. New ones are staged again and restart nothing.
_PROGRAM = """\
import json, pathlib
from inferstack.engines import launch, weights
from inferstack.hosts import channel

channel._agent = dict
if (scripts := pathlib.Path("scripts.json")).exists():
    rank, download = json.loads(scripts.read_text())
    launch.rank_script, weights.download_script = lambda: rank, lambda: download
"""


def example_config(stack):
    config = example_settings(stack)
    for target in config["targets"].values():
        for number, host in enumerate(target.get("hosts", ())):
            if isinstance(host, str) and "@" in host:
                host = dict(zip(("user", "address"), host.split("@"), strict=True))
            target["hosts"][number] = {**host, "hostKey": _HOST_KEY} if isinstance(host, dict) else host
    return config


def offline_project(folder, stack, config):
    path = [str(Path(__file__).with_name("offline")), *filter(None, [os.environ.get("PYTHONPATH")])]
    env = {"PYTHONPATH": os.pathsep.join(path), "HF_TOKEN": "no-token"}
    program = _PROGRAM + (ROOT / "__main__.py").read_text()
    return Project(folder, config, stack=stack, providers=["kubernetes", "command"], env=env, program=program)


def recorded(stack):
    return json.loads((STATES / f"{stack}.json").read_text())


def recorded_scripts():
    """The rank script and the download script, as the states have them."""
    inputs = {
        each["urn"].rpartition("::")[2]: each.get("inputs")
        for each in recorded("prod")["resources"]
        if each["type"].startswith("kubernetes:")
    }
    (container,) = inputs["llama-download"]["spec"]["template"]["spec"]["containers"]
    return inputs["llama-script"]["data"]["rank.py"], container["command"][-1]
