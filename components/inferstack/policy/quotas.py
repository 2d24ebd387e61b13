"""`policies/quotas.yaml`: the limits, and how strictly each stack is held to the rules."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, Field, model_validator

from inferstack.errors import Refusal
from inferstack.policy.gpu_types import GpuType
from inferstack.policy.workload import PoolKind
from inferstack.spec.base import Spec, did_you_mean, parse
from inferstack.spec.documents import read_yaml
from inferstack.spec.scalars import Amount, Count, Text

QUOTAS_FILE = "quotas.yaml"

Level = Literal["mandatory", "advisory", "disabled"]
RuleName = Literal[
    "gpu-quota",
    "monthly-budget",
    "parallelism-matches-gpus",
    "pinned-image",
    "unprivileged-pod",
    "no-plain-token",
    "authenticated-endpoint",
    "shared-volume",
]


def _rule_or_all(name: str) -> str:
    known = ("all", *get_args(RuleName))
    if name not in known:
        raise ValueError(f"is not a rule.\n{did_you_mean(name, known)}")
    return name


class Limits(Spec):
    """What one stack may use at its peak. A key that is left out comes from `default`."""

    gpus: Count = 32
    """GPUs in the whole stack."""
    gpus_per_deployment: Count | None = None
    """GPUs in any one deployment."""
    deployments: dict[Text, Count] = Field(default_factory=dict)
    """GPUs by deployment, in place of `gpusPerDeployment`."""
    gpu_types: dict[GpuType, Count] = Field(default_factory=dict)
    """GPUs by type."""
    monthly_budget: Amount | None = None
    """The most that the peak may cost for a month, at the prices in `gpuHourlyCosts`."""
    levels: dict[Annotated[str, AfterValidator(_rule_or_all)], Level] = Field(default_factory=dict)
    """By rule, or `all`. Without it every rule is mandatory."""

    def level(self, rule: RuleName) -> Level:
        return self.levels.get(rule, self.levels.get("all", "mandatory"))


class SharedQuota(Spec):
    """A namespace or a Run:ai project."""

    gpus: Count
    """GPUs in all of it."""
    shares: dict[Text, Count]
    """GPUs by stack. A stack that is not listed gets none."""

    @model_validator(mode="after")
    def _shares_add_up(self) -> Self:
        if (total := sum(self.shares.values())) > self.gpus:
            terms = " + ".join(f"{gpus} ({stack})" for stack, gpus in self.shares.items())
            raise ValueError(
                f"the shares add up to {terms} = {total}, over its {self.gpus} GPUs.\n"
                f"Take {total - self.gpus} from the shares, or raise gpus to {total}."
            )
        return self


class Namespace(SharedQuota):
    """A Kubernetes namespace, on whichever cluster."""

    resource_quota_from: Text | None = None
    """The one stack that also writes `gpus` into a ResourceQuota, so that the cluster holds the line."""

    @model_validator(mode="after")
    def _owner_has_a_share(self) -> Self:
        if (owner := self.resource_quota_from) and owner not in self.shares:
            raise ValueError(
                f"resourceQuotaFrom names {owner}, which has no share.\n{did_you_mean(owner, self.shares)}"
            )
        return self


class Quotas(Spec):
    """The whole file."""

    default: Limits = Limits()
    """For a stack with no entry."""
    stacks: dict[Text, Limits] = Field(default_factory=dict)
    namespaces: dict[Text, Namespace] = Field(default_factory=dict)
    runai_projects: dict[Text, SharedQuota] = Field(default_factory=dict)
    gpu_hourly_costs: dict[GpuType, Amount] = Field(default_factory=dict)
    """Prices for `monthlyBudget`. Not a stack file's own: the change under review could lower those."""

    def limits(self, stack: str) -> Limits:
        own = self.stacks.get(stack, Limits())
        stated = {key: getattr(own, key) for key in own.model_fields_set}
        for key in ("deployments", "gpu_types", "levels"):
            inherited = {} if key == "levels" and "all" in own.levels else getattr(self.default, key)
            stated[key] = {**inherited, **getattr(own, key)}
        return self.default.model_copy(update=stated)

    def pools(self, kind: PoolKind) -> dict[str, Namespace] | dict[str, SharedQuota]:
        return self.namespaces if kind == "namespaces" else self.runai_projects


def project_quotas(directory: Path) -> Quotas | None:
    path = directory / "policies" / QUOTAS_FILE
    return load_quotas(path) if path.exists() else None


def load_quotas(path: Path) -> Quotas:
    document = read_yaml(path)
    try:
        return parse(Quotas, _without_empty_keys({} if document is None else document))
    except Refusal as refusal:
        placed = (replace(p, path=f"{path.name}: {p.path}".removesuffix(": ")) for p in refusal.problems)
        raise Refusal(*placed) from None


def _without_empty_keys(document: Any) -> Any:
    """A section whose lines are all commented out reads as null."""
    if not isinstance(document, dict):
        return document
    filled: dict[str, Any] = {key: {} if value is None else value for key, value in document.items()}
    if isinstance(stacks := filled.get("stacks"), dict):
        filled["stacks"] = {name: {} if entry is None else entry for name, entry in stacks.items()}
    return filled
