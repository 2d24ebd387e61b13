"""Plans one deployment for a program that uses the components without a stack file."""

import sys
from pathlib import Path

from inferstack.errors import refuse_if_any
from inferstack.plan.deployment import plan_on_target, resolve_target
from inferstack.plan.lock.file import read_lock, write_lock
from inferstack.plan.lock.models import lock_models, refuse_lost_commits
from inferstack.plan.lock.settings import lock_entry
from inferstack.plan.lock.values import FORMAT, Lock
from inferstack.plan.models.adapter import adapter_reference
from inferstack.plan.models.finder import ModelFinder, is_commit, lock_key
from inferstack.plan.models.source import model_reference, named_models
from inferstack.plan.sharing import overfull, with_surge
from inferstack.plan.values import DeploymentPlan
from inferstack.spec.deployment import Deployment
from inferstack.spec.stack import AnyTarget


def plan_deployment(
    name: str,
    deployment: Deployment,
    target: AnyTarget,
    directory: Path = Path("."),
    *,
    lock: str | Path | None = None,
    update_lock: bool = False,
) -> DeploymentPlan:
    """Plans one deployment that has its target to itself.

    `lock` names a file to commit, relative to `directory`. It gets an entry under `name`, which then holds
    as a stack's lock does. `update_lock` takes the newest commit and today's defaults.
    """
    if lock is None:
        return _plan(name, deployment, target, directory, Lock(version=FORMAT))
    path, identity = directory / lock, deployment.identity(name)
    old = read_lock(path) or Lock(version=FORMAT)
    models = dict(old.models)
    # Only on request does a known model ask the Hub again: a commit that turned up would restart it.
    named = [model_reference(it, directory, at) for at, it in named_models(deployment, f"deployments.{name}")]
    named += (
        adapter_reference(it, deployment, directory, f"deployments.{name}.adapters.{as_}")
        for as_, it in deployment.adapters.items()
    )
    if update_lock or any(it.is_remote and lock_key(it) not in models for it in named):
        found = lock_models({name: deployment}, directory, {})
        models = models | found if update_lock else found | models
        refuse_lost_commits(old.models, models, "update_lock")
    entries = {key: entry for key, entry in old.deployments.items() if not (update_lock and key == identity)}
    plan = _plan(
        name, deployment, target, directory, Lock(version=FORMAT, models=models, deployments=entries)
    )

    entries[identity] = lock_entry(plan)
    new = Lock(version=FORMAT, models=dict(sorted(models.items())), deployments=dict(sorted(entries.items())))
    if not write_lock(new, path):
        return plan
    print(f"inferstack: wrote {path}. Commit it, or revert it with your edit.", file=sys.stderr)
    for source in (it.source for it in plan.fetched if not is_commit(it.source.revision)):
        unpinned = f"the Hub gave no commit for {source.location}. Pass update_lock=True once, online."
        print(f"inferstack: warning: {unpinned}", file=sys.stderr)
    return _plan(name, deployment, target, directory, new)


def _plan(
    name: str, deployment: Deployment, target: AnyTarget, directory: Path, lock: Lock
) -> DeploymentPlan:
    resolved = resolve_target(deployment.target or "default", target)
    locked = lock.deployments.get(deployment.identity(name))
    plans = {name: plan_on_target(name, deployment, resolved, ModelFinder(directory, lock.models), locked)}
    refuse_if_any(overfull(resolved, plans))
    return with_surge(resolved, plans)[name]
