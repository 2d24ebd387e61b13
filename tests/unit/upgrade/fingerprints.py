"""Says what each deployment's replicas run. `python -m tests.unit.upgrade.fingerprints FILE...` prints it."""

import json
import re
import sys
from pathlib import Path

from inferstack.checks.planning import plan_file
from inferstack.cli.render import stack_objects
from inferstack.hosts.agent.rank_inputs import rank_inputs
from inferstack.hosts.description import StackHosts, describe_all
from inferstack.hosts.placement import place
from inferstack.kubernetes.manifests.names import DEPLOYMENT, REVISION, digest
from inferstack.runai.request import inference_spec, without_script


def fingerprints(file, objects, descriptions, runai_specs):
    """By deployment: its pods' revision, or on hosts and Run:ai a digest of what would restart it."""
    found = {name: digest(without_script(spec)) for name, spec in runai_specs.items()}
    for name, units in descriptions.items():
        ranks = json.dumps([rank_inputs(unit, rank) for unit in units for rank in unit["ranks"]])
        found[name] = digest(json.loads(ranks.replace(str(file.parent), "")))
    for each in objects:
        if each["kind"] in ("LeaderWorkerSet", "InferenceService"):
            (revision,) = set(re.findall(rf'"{REVISION}": "(\w+)"', json.dumps(each)))
            found[each["metadata"]["labels"][DEPLOYMENT]] = revision
    return found


def fingerprints_of(file):
    plan, descriptions, specs = plan_file(file), {}, {}
    for each in plan.deployments.values():
        if each.target.kind == "hosts":
            placed = place(each.target, plan.on_target(each.target_name), plan.name)[each.name]
            hosts = StackHosts("project", plan.name, each.target_name, each.target, None)
            descriptions[each.identity] = list(describe_all(hosts, each, placed).values())
        elif each.target.kind == "runai":
            specs[each.identity] = inference_spec(each)
    return fingerprints(file, stack_objects(plan, file.parent), descriptions, specs)


if __name__ == "__main__":
    print(json.dumps({file.parent.name: fingerprints_of(file) for file in map(Path, sys.argv[1:])}))
