"""Refuses the keys that a kind of target would ignore."""

from collections.abc import Iterator

from inferstack.errors import Problem
from inferstack.kinds import KINDS
from inferstack.spec.base import Spec
from inferstack.spec.deployment import Deployment
from inferstack.spec.edge import Edge

_INSTEAD = {
    "image": "Set engineVersion, or the target's python.wheelUrl",
    "edge.tls.secretName": "Set inferstack:tlsCertificate and inferstack:tlsPrivateKey instead",
    "edge.kubernetes.expose": "Remove it, and on hosts set the target's edgeBindAddress and your firewall",
}


def unsupported_deployment_keys(spec: Deployment, kind: str, has_gpus: bool, path: str) -> Iterator[Problem]:
    keys = list(_keys_in_use(spec, ""))
    yield from (_problem(f"{path}.{key}", key, kind) for key in keys if not KINDS[kind].supports(key))
    if has_gpus and "cpuKvCacheGiB" in keys:
        yield Problem(f"{path}.cpuKvCacheGiB", "does nothing on GPUs.", "Remove it.")


def unsupported_edge_keys(edge: Edge, kind: str) -> Iterator[Problem]:
    return (_problem(key, key, kind) for key in _keys_in_use(edge, "edge.") if not KINDS[kind].supports(key))


def _problem(path: str, key: str, kind: str) -> Problem:
    *some, last = (name for name, row in KINDS.items() if row.supports(key))
    able = " or ".join(filter(None, [", ".join(some), last]))
    fix = f"{_INSTEAD.get(key, 'Remove it')}, or use a target of kind {able}."
    return Problem(path, f"is not supported on a target of kind {kind}.", fix)


def _keys_in_use(spec: Spec, prefix: str) -> Iterator[str]:
    """A key that says its default asks for nothing."""
    fields = type(spec).model_fields
    for name in sorted(spec.model_fields_set):
        key, value = f"{prefix}{fields[name].alias}", getattr(spec, name)
        default = fields[name].get_default(call_default_factory=True)
        if isinstance(default, Spec):
            yield from _keys_in_use(value, f"{key}.")
        elif value != default:
            yield key
