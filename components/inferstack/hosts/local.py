"""What a `hosts` target needs on the machine where Pulumi runs."""

from pathlib import Path

from inferstack.plan.deployment import engine_build, resolve_target
from inferstack.plan.lock.file import read_stack_lock
from inferstack.plan.models.source import model_reference
from inferstack.spec.hosts import HostsTarget
from inferstack.spec.stack import Stack
from inferstack.toolchain.haproxy import ensure_haproxy
from inferstack.toolchain.ollama import ensure_ollama
from inferstack.toolchain.vllm import ensure_cpu_vllm


def prepare(stack: Stack, name: str, directory: Path, stack_name: str) -> None:
    """Installs the programs. `up` would too, but could show no progress."""
    target = stack.targets[name]
    assert isinstance(target, HostsTarget)
    if target.cache_directory or not any(host.is_local for host in target.hosts):
        return  # this process installs into its own cache alone
    ensure_haproxy()
    resolved, lock = resolve_target(name, target), read_stack_lock(stack, directory, stack_name)
    for deployment, spec in stack.deployments.items():
        if spec.target not in (None, name):
            continue
        locked = lock.deployments.get(spec.identity(deployment)) if lock else None
        version = engine_build(deployment, spec, resolved, locked).version
        if spec.engine == "ollama":
            imports = model_reference(spec, directory, f"deployments.{deployment}").kind != "ollama"
            gpu, any_installed = resolved.gpu is not None, not spec.engine_version
            amd = bool(resolved.gpu and resolved.gpu.amd)
            ensure_ollama(version, gpu=gpu, amd=amd, any_installed=any_installed, imports=imports)
        elif not (resolved.gpu or target.python.environment or target.python.wheel_url):
            ensure_cpu_vllm(version)


def needs_command_provider(target: HostsTarget) -> bool:
    return not (target.hosts and all(host.is_local for host in target.hosts))
