"""`inferstack render`: the Kubernetes objects of a stack file as one YAML stream, secrets masked."""

import argparse
import re
import sys
from collections.abc import Container
from pathlib import Path

import yaml

from inferstack.checks.planning import plan_file
from inferstack.cli.arguments import add_stack_argument
from inferstack.edge.secret_files import with_given_certificate
from inferstack.hosts import render as hosts
from inferstack.kinds import KINDS
from inferstack.kubernetes.kserve.objects import service_objects
from inferstack.kubernetes.lws.objects import group_objects
from inferstack.kubernetes.manifests.cache import s3_objects
from inferstack.kubernetes.manifests.footprint import Footprint
from inferstack.kubernetes.manifests.names import MASK, Manifest
from inferstack.plan.downloads import gated_problems
from inferstack.plan.models.source import s3_variables
from inferstack.plan.values import StackPlan
from inferstack.spec.hosts import HostsTarget
from inferstack.spec.stack import SECRET_KEYS, ambient_secret
from inferstack.toolchain.stack_file import secrets_in

_ENGINE_RENDERERS = {"lws": group_objects, "kserve": service_objects}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_stack_argument(parser)


def run(arguments: argparse.Namespace) -> int:
    file: Path = arguments.file
    plan, stored = plan_file(file), secrets_in(file)
    secrets = [key for key in SECRET_KEYS if f"inferstack:{key}" in stored or ambient_secret(key)]
    objects = stack_objects(plan, file.parent, secrets)
    for name, target in plan.spec.targets.items():
        if not KINDS[target.kind].kubernetes:
            print(f"{name} is a {target.kind} target, so it has no objects of its own.", file=sys.stderr)
    yaml.dump_all(objects, sys.stdout, _Dumper, sort_keys=False, explicit_start=True, width=110)
    return 0


def stack_objects(plan: StackPlan, directory: Path, secrets: Container[str] = ()) -> list[Manifest]:
    """What `up` would apply. `secrets` names those of `SECRET_KEYS` that are set."""
    edge_target = plan.edge_target if plan.uses_edge else None
    footprints = {
        name: Footprint(plan, name, plan.name)
        for name, target in plan.spec.targets.items()
        if KINDS[target.kind].kubernetes and (plan.on_target(name) or name == edge_target)
    }
    # `up` refuses a gated model without a token, so one that goes ahead has it.
    has_token = "hfToken" in secrets or any(
        gated_problems(it.downloads) for it in footprints.values() if it.stores_token
    )
    objects: list[Manifest] = []
    for footprint in footprints.values():
        namespace, *others = footprint.objects(_ENGINE_RENDERERS[footprint.target.kind], directory, has_token)
        if "s3Credentials" in secrets and footprint.stores_s3_credentials:
            others += s3_objects(footprint.scope, footprint.cache_name, s3_variables(f"{MASK}:{MASK}"))
        objects += others if namespace in objects else [namespace, *others]  # targets may share one
    if edge_target in footprints:
        backends = [backend for footprint in footprints.values() for backend in footprint.backends]
        for name, target in plan.spec.targets.items():
            backends += hosts.backends(plan, name, plan.name) if isinstance(target, HostsTarget) else []
        edge = with_given_certificate(plan.spec.edge, "tlsCertificate" in secrets, "tlsPrivateKey" in secrets)
        objects += footprints[plan.edge_target].edge_objects(edge, backends)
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
