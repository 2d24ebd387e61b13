"""`inferstack lock`: writes a stack's lock file."""

import argparse
import sys
from pathlib import Path

from inferstack.checks.planning import plan_with_lock
from inferstack.cli.arguments import add_stack_argument
from inferstack.cli.workspace import StoredSecrets
from inferstack.hosts.placement import labels_of, place
from inferstack.plan.lock.file import lock_path, read_stack_lock, write_lock
from inferstack.plan.lock.models import lock_models, refuse_lost_commits
from inferstack.plan.lock.settings import lock_entry
from inferstack.plan.lock.values import FORMAT, Lock
from inferstack.plan.values import StackPlan
from inferstack.spec.hosts import HostsTarget
from inferstack.spec.load import load_stack, stack_name_of
from inferstack.toolchain.stack_file import secrets_in
from inferstack.wording import split


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_stack_argument(parser)
    parser.add_argument(
        "--update",
        action="store_true",
        help="take the newest commits and today's defaults, layouts and hosts; `up` restarts what changes",
    )


def run(arguments: argparse.Namespace) -> int:
    file: Path = arguments.file
    stack, name = load_stack(file), stack_name_of(file)
    empty = Lock(version=FORMAT)
    old = read_stack_lock(stack, file.parent, name) or empty
    kept = empty if arguments.update else old
    has_keys = "inferstack:s3Credentials" in secrets_in(file)
    secrets = {"s3Credentials": StoredSecrets(file).get("s3Credentials")} if has_keys else {}
    models = lock_models(stack.deployments, file.parent, kept.models, secrets)
    refuse_lost_commits(old.models, models, "--update")
    plan = plan_with_lock(stack, file.parent, name, kept.model_copy(update={"models": models}))
    hosts = _hosts_of_replicas(plan)
    entries = {it.identity: lock_entry(it, hosts.get(it.name, ())) for it in plan.deployments.values()}
    lock = Lock(version=FORMAT, models=models, deployments=dict(sorted(entries.items())))
    path = lock_path(file.parent, name)
    written = write_lock(lock, path)
    for key, model in lock.models.items():
        print(f"{key}: {model.commit or 'no commit'}")
    for key, it in lock.deployments.items():
        layout = split(it.tensor_parallel_size, it.pipeline_parallel_size, it.data_parallel_size)
        print(f"{key}: {layout}, {it.launcher}, {it.image or it.engine_version}")
    print(f"Wrote {path}. Commit it." if written else f"{path} is up to date.")
    for key in (key for key, model in models.items() if not model.commit):
        print(
            f"warning: the Hub gave no commit for {key}. Set revision, or run this online.", file=sys.stderr
        )
    return 0


def _hosts_of_replicas(plan: StackPlan) -> dict[str, tuple[tuple[str, ...], ...]]:
    found: dict[str, tuple[tuple[str, ...], ...]] = {}
    for name, target in plan.spec.targets.items():
        if not isinstance(target, HostsTarget):
            continue
        plans = plan.on_target(name)
        if target.hosts_from:  # only the program knows those hosts, so what is held stays as it is
            found |= {it.name: it.locked_hosts for it in plans}
        else:
            found |= {key: labels_of(replicas) for key, replicas in place(target, plans, plan.name).items()}
    return found
