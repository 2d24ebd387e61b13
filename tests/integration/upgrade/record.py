"""Records a state of each example stack: `python -m tests.integration.upgrade.record [STACK...]`, as root.

Record a stack again only while its state is in no release. The CLI and the Kubernetes provider are real,
the latter against an API server with no nodes. Run:ai is the fake tenant. Nothing is started or waited for.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from tests.integration.upgrade.examples import EXAMPLES, STATES, example_config, offline_project
from tests.testbed.cluster.handle import started
from tests.testbed.cluster.layout import Layout
from tests.testbed.needs import shared_data
from tests.testbed.runai.server import FakeRunai
from tests.testbed.runai.tenant import CLIENT_SECRET

_CRDS = ("lws-v0.10.0", "kserve-v0.15.0", "openshift-4.20")
_OF_THIS_RUN = ("created", "modified", "sourcePosition", "stackTrace")


def record(stack, folder, cluster, tenant):
    config = example_config(stack)
    project = offline_project(folder / stack, stack, example_config(stack))
    project.env |= cluster.environment
    for target in project.config["targets"].values():
        if target["kind"] == "runai":
            target |= tenant.target()
            project.set_secret("runaiClientSecret", CLIENT_SECRET)
            project.env["RUNAI_CLIENT_SECRET"] = CLIENT_SECRET
    project.up(policy=False)
    project.inferstack("lock", project.stack_file)
    shutil.copy(project.directory / f"inferstack.{stack}.lock", STATES)
    text = project.pulumi("stack", "export", "--show-secrets").stdout
    for name, target in config["targets"].items():
        for key in {"url", "clientId", "project"} & target.keys():
            text = text.replace(f'"{project.config["targets"][name][key]}', f'"{target[key]}')
    state = json.loads(text)
    for resource in state["deployment"]["resources"]:
        for key in _OF_THIS_RUN:
            resource.pop(key, None)
        if resource["type"].startswith("kubernetes:"):
            resource["outputs"].get("metadata", {}).pop("managedFields", None)
    rows = ",\n".join(map(json.dumps, state["deployment"]["resources"]))
    (STATES / f"{stack}.json").write_text(f'{{"config": {json.dumps(config)},\n"resources": [\n{rows}\n]}}\n')


def main(stacks):
    with tempfile.TemporaryDirectory() as name, FakeRunai() as tenant:
        folder = Path(name)
        with started(Layout(folder / "cluster"), bare=True) as cluster:
            cluster.kubectl.install_crds(*(shared_data("crds", crds) for crds in _CRDS))
            for namespace in ("inferstack-prod", "llama"):
                cluster.kubectl("create", "namespace", namespace)
            for stack in stacks or EXAMPLES:
                record(stack, folder, cluster, tenant)


if __name__ == "__main__":
    main(sys.argv[1:])
