"""What each kind of target can do, as far as the planner and the edge need to know."""

from dataclasses import dataclass

from inferstack.errors import Problem


@dataclass(frozen=True)
class Kind:
    kubernetes: bool = False
    """Whether it makes Kubernetes objects, and so renders and needs that provider."""
    surges: bool = False
    """Whether a rollout can start a new replica before it stops an old one."""
    engines: tuple[str, ...] = ("vllm",)
    behind_edge: bool = True
    """Whether its deployments are served through the edge, and it can run one."""


@dataclass(frozen=True)
class Findings:
    """What a kind's own rules say of a plan."""

    problems: tuple[Problem, ...] = ()
    warnings: tuple[tuple[str, str], ...] = ()
    """Pairs of a deployment's name and a warning."""
    notes: tuple[str, ...] = ()


KINDS = {
    "lws": Kind(kubernetes=True, surges=True),
    "kserve": Kind(kubernetes=True, surges=True),
    "runai": Kind(behind_edge=False),
    "hosts": Kind(engines=("vllm", "ollama")),
}
