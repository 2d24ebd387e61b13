"""`inferstack render`: the Kubernetes objects of a stack file as one YAML stream, secrets masked."""

import argparse
import re
import sys
from pathlib import Path

import yaml

from inferstack.cli.arguments import add_stack_argument
from inferstack.kinds import KINDS
from inferstack.kubernetes.manifests.footprint import Footprint
from inferstack.kubernetes.manifests.names import Manifest
from inferstack.plan.planner import plan_file
from inferstack.plan.values import StackPlan
from inferstack.spec.load import stack_name_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_stack_argument(parser)


def run(arguments: argparse.Namespace) -> int:
    plan = plan_file(arguments.file)
    objects = stack_objects(plan, stack_name_of(arguments.file) or arguments.file.stem, arguments.file.parent)
    for name, target in plan.spec.targets.items():
        if not KINDS[target.kind].kubernetes:
            print(f"{name} is a {target.kind} target, so it has no objects of its own.", file=sys.stderr)
    yaml.dump_all(objects, sys.stdout, _Dumper, sort_keys=False, explicit_start=True, width=110)
    return 0


def stack_objects(plan: StackPlan, stack: str, directory: Path) -> list[Manifest]:
    kinds = {name: KINDS[target.kind] for name, target in plan.spec.targets.items()}
    renderers = {name: kind.load("render") for name, kind in kinds.items() if kind.kubernetes}
    objects: list[Manifest] = []
    for name, renderer in renderers.items():
        namespace, *others = renderer.render(plan, name, stack)
        # Targets may share a namespace.
        objects += [namespace] if namespace not in objects else []
        objects += [*Footprint(plan, name, stack).quota_objects(directory), *others]
    if plan.edge_target in renderers:
        behind = [name for name, kind in kinds.items() if kind.behind_edge]
        backends = [
            each for name in behind for each in kinds[name].load("render").backends(plan, name, stack)
        ]
        objects += Footprint(plan, plan.edge_target, stack).edge_objects(backends)
    return objects


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        # Kubernetes' parser takes more words for numbers and booleans than PyYAML does, such as 1e3 and y.
        ambiguous = data.lower() in ("y", "n") or re.fullmatch(r"[-+.]?\d[\w.+-]*(?<![A-Z]i)", data)
        style = "|" if "\n" in data else "'" if ambiguous else None
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


_Dumper.add_representer(str, _Dumper.represent_str)
