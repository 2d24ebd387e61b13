"""`policies/quotas.yaml`: the limits, and how strictly each stack is held to the rules."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from inferstack.errors import Problem, Refusal
from inferstack.policy.devices import Devices
from inferstack.policy.gpu_types import GpuType, one_spelling_each
from inferstack.policy.workload import PoolKind
from inferstack.spec.base import Spec, did_you_mean, parse
from inferstack.spec.documents import read_yaml
from inferstack.spec.scalars import Amount, Count, Text

QUOTAS_FILE = "quotas.yaml"
OF_ANOTHER_COMMIT = "INFERSTACK_QUOTAS_OF_ANOTHER_COMMIT"
"""Set for a pack from the base branch, whose limits may name what the change removes."""

Level = Literal["mandatory", "advisory", "disabled"]
RuleName = Literal[
    "gpu-quota",
    "monthly-budget",
    "parallelism-matches-gpus",
    "pinned-image",
    "unprivileged-pod",
    "no-plain-token",
    "authenticated-endpoint",
    "encrypted-endpoint",
    "shared-volume",
]


def _rule_or_all(name: str) -> str:
    known = ("all", *get_args(RuleName))
    if name not in known:
        raise ValueError(f"is not a rule.\n{did_you_mean(name, known)}")
    return name


def _object_key(key: str) -> str:
    if not re.fullmatch(r"[A-Z]\w*/\S+", key):
        raise ValueError(
            "is not a kind and a name.\nWrite it as the violation does, such as TrainJob/tuning."
        )
    return key


def _stack_name(name: str) -> str:
    if not re.fullmatch(r"[\w.-]+", name):
        fix = "Write the name alone, as in Pulumi.NAME.yaml. The top-level `default` covers every stack."
        raise ValueError(f"is not one stack's name, so its limits would hold nothing.\n{fix}")
    return name


class _Section(Spec):
    @field_validator("*", mode="before")
    @classmethod
    def _not_blank(cls, value: object) -> object:
        if value is None:
            raise ValueError("is not a limit.\nGive it a value, or remove the line.")
        return value


class Limits(_Section):
    """What one stack may use at its peak. A key that is left out comes from `default`."""

    gpus: Count = 32
    """GPUs in the whole stack."""
    gpus_per_deployment: Count | None = None
    """GPUs in any one deployment."""
    deployments: dict[Text, Count] = Field(default_factory=dict)
    """GPUs by deployment, in place of `gpusPerDeployment`."""
    gpu_types: Annotated[dict[GpuType, Count], BeforeValidator(one_spelling_each)] = Field(
        default_factory=dict
    )
    """GPUs by type."""
    monthly_budget: Amount | None = None
    """The most that the peak may cost for a month, at the prices in `gpuHourlyCosts`."""
    objects: dict[Annotated[Text, AfterValidator(_object_key)], Count] = Field(default_factory=dict)
    """The GPUs of each object that cannot be counted, by `Kind/name`."""
    listed_pools_only: bool = False
    """No GPU in a namespace or Run:ai project that has no entry."""
    levels: dict[Annotated[str, AfterValidator(_rule_or_all)], Level] = Field(default_factory=dict)
    """By rule, or `all`. Without it every rule but `encrypted-endpoint` is mandatory."""

    def level(self, rule: RuleName) -> Level:
        # TLS may end in a load balancer, where the pack cannot see it.
        usual: Level = "advisory" if rule == "encrypted-endpoint" else "mandatory"
        return self.levels.get(rule, self.levels.get("all", usual))


class SharedQuota(_Section):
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


class ExtendedResources(_Section):
    """Names in a container's `resources` that the pack does not know, or takes for the wrong thing."""

    gpus: tuple[Text, ...] = ()
    not_gpus: tuple[Text, ...] = ()

    @model_validator(mode="after")
    def _one_or_the_other(self) -> Self:
        if both := set(self.gpus) & set(self.not_gpus):
            raise ValueError(f"{min(both)} is in both gpus and notGpus.\nRemove it from one.")
        return self


class Quotas(Spec):
    """The whole file."""

    default: Limits = Limits()
    """For a stack with no entry."""
    stacks: dict[Annotated[Text, AfterValidator(_stack_name)], Limits] = Field(default_factory=dict)
    namespaces: dict[Text, Namespace] = Field(default_factory=dict)
    runai_projects: dict[Text, SharedQuota] = Field(default_factory=dict)
    gpu_hourly_costs: Annotated[dict[GpuType, Amount], BeforeValidator(one_spelling_each)] = Field(
        default_factory=dict
    )
    """Prices for `monthlyBudget`. Not a stack file's own: the change under review could lower those."""
    resources: ExtendedResources = ExtendedResources()

    @property
    def devices(self) -> Devices:
        return Devices(self.resources.gpus, self.resources.not_gpus)

    def limits(self, stack: str) -> Limits:
        own = self.stacks.get(stack, Limits())
        stated = {key: getattr(own, key) for key in own.model_fields_set}
        for key in ("deployments", "gpu_types", "objects", "levels"):
            inherited = {} if key == "levels" and "all" in own.levels else getattr(self.default, key)
            stated[key] = {**inherited, **getattr(own, key)}
        return self.default.model_copy(update=stated)

    def stated_for(self, stack: str) -> dict[str, str]:
        """All that bears on one stack, by its path in the file."""
        limits = self.limits(stack)
        shares = {
            f"{kind}.{name}": {
                **pool.model_dump(by_alias=True, exclude={"shares"}, exclude_none=True),
                "share": pool.shares.get(stack, 0),
            }
            for kind in get_args(PoolKind)
            for name, pool in self.pools(kind).items()
        }
        found = {
            **limits.model_dump(by_alias=True, exclude_none=True),
            "levels": {rule: limits.level(rule) for rule in get_args(RuleName)},
            **shares,
            **self.model_dump(by_alias=True, include={"gpu_hourly_costs", "resources"}),
        }
        flat = {
            f"{key}.{name}".rstrip("."): ", ".join(item)
            if isinstance(item, tuple)
            else str(item).removesuffix(".0")
            for key, value in found.items()
            for name, item in (value.items() if isinstance(value, dict) else [("", value)])
        }
        return {path: value for path, value in flat.items() if value}

    def pools(self, kind: PoolKind) -> dict[str, Namespace] | dict[str, SharedQuota]:
        return self.namespaces if kind == "namespaces" else self.runai_projects


def project_quotas(directory: Path) -> Quotas | None:
    """None where the project has no policy pack."""
    pack = directory / "policies"
    return load_quotas(pack / QUOTAS_FILE) if pack.is_dir() else None


def load_quotas(path: Path) -> Quotas:
    if not path.exists():
        other = path.with_suffix(".yml")
        fix = f"Rename {other.name}." if other.exists() else "Create it. `default: {gpus: 32}` is enough."
        raise Refusal(Problem(str(path), "does not exist, so no quota would be checked.", fix))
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
