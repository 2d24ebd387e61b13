"""Event streams shaped as Pulumi's, from the objects that each kind really renders."""

import json
from pathlib import Path

from inferstack.checks.planning import plan_stack
from inferstack.checks.summary import summarize
from inferstack.cli.render import stack_objects
from inferstack.hosts.description import StackHosts, as_text, describe_all
from inferstack.hosts.placement import place
from inferstack.kinds import KINDS
from inferstack.policy.peak import STACK_COMPONENT
from inferstack.policy.quotas import Quotas
from inferstack.policy.readers import hosts, runai
from inferstack.review.markdown import markdown
from inferstack.review.preview import read_preview
from inferstack.review.report import report_on_preview
from inferstack.runai.request import inference_spec
from inferstack.spec.base import parse
from inferstack.spec.stack import Stack

CHAT = {"model": "Qwen/Qwen3-8B", "maxModelLen": 8192}
_SETTINGS = {"runai": {"project": "team"}, "hosts": {"hosts": ["192.0.2.1", "192.0.2.2"]}}


def planned(kind, deployments, **target):
    pool = {"kind": kind, "gpu": "H100-80GB", "gpusPerNode": 8, **_SETTINGS.get(kind, {}), **target}
    return plan_stack(parse(Stack, {"targets": {"pool": pool}, "deployments": deployments}), Path(), "test")


def _resources(plan):
    """Inputs by type and name."""
    if plan is None:
        return {}
    target, plans = plan.spec.targets["pool"], plan.on_target("pool")
    found = {(STACK_COMPONENT, "inferstack"): {"capacity": summarize(plan)}}
    if KINDS[target.kind].kubernetes:
        for manifest in stack_objects(plan, Path()):
            if manifest["metadata"]["name"] == "pool-edge":
                continue  # these would have a component in their URNs
            found[f"kubernetes:v1:{manifest['kind']}", manifest["metadata"]["name"]] = manifest
    elif target.kind == "runai":
        for each in plans:
            found[runai.INFERENCE, each.identity] = {"name": each.identity, "spec": inference_spec(each)}
    else:
        pool, placed = (
            StackHosts("inferstack", "test", "pool", target, target.hosts[0]),
            place(target, plans, "test"),
        )
        for each in plans:
            for label, description in describe_all(pool, each, placed[each.name]).items():
                found[hosts.LOCAL, f"{each.identity}-{label}"] = {"description": as_text(description)}
    return found


def _op(type_, old, new):
    if old is None or new is None:
        return "create" if old is None else "delete"
    if type_ == runai.INFERENCE and {**old["spec"], "replicas": 0} != {**new["spec"], "replicas": 0}:
        return "replace"
    return "same" if old == new else "update"


def step(type_, name, old, new):
    states = (None if inputs is None else {"type": type_, "inputs": inputs} for inputs in (old, new))
    urn = f"urn:pulumi:test::inferstack::{type_}::{name}"
    metadata = {"op": _op(type_, old, new), "urn": urn, **dict(zip(("old", "new"), states, strict=True))}
    return {"resourcePreEvent": {"metadata": metadata}}


def stream(before, after, *more):
    old, new = _resources(before), _resources(after)
    events = [*(step(*key, old.get(key), new.get(key)) for key in {**new, **old}), *more]
    events.append({"summaryEvent": {"PolicyPacks": {"inferstack": "0.1.0"}}})
    return "\n".join(json.dumps({"sequence": number, **event}) for number, event in enumerate(events))


def review(output):
    return markdown(report_on_preview("test", read_preview(output), Quotas(), None))


def effects(before, after, *more):
    report = report_on_preview("test", read_preview(stream(before, after, *more)), Quotas(), None)
    outages = [effect for effect in report.for_clients if effect.kind == "Outage"]
    return [f"{effect.kind}: {effect.sentence}".replace("`", "") for effect in (*outages, *report.effects)]
