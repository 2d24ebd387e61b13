"""What a running Pulumi program needs of its surroundings: its secrets, and a way to refuse."""

from collections.abc import Iterable

import pulumi
from pulumi.runtime.config import get_config, is_config_secret

from inferstack.errors import Problem, Refusal, refuse_if_any
from inferstack.spec.load import plain_secret
from inferstack.spec.stack import ambient_secret


def configured_secret(key: str) -> pulumi.Output[str] | None:
    """One of `SECRET_KEYS`, from the stack's config or else the environment."""
    configured = pulumi.Config("inferstack").get_secret(key)
    if configured is not None:
        if get_config(f"inferstack:{key}") and not is_config_secret(f"inferstack:{key}"):
            raise Refusal(plain_secret(key))
        return configured
    ambient = ambient_secret(key)
    return pulumi.Output.secret(ambient) if ambient else None


def refuse_at_up(problems: Iterable[Problem]) -> None:
    """For what only a deployer has, such as a token. A preview warns, because a reviewer has none."""
    if not pulumi.runtime.is_dry_run():
        refuse_if_any(problems)
    for problem in dict.fromkeys(problems):
        pulumi.warn(f"`up` will refuse this. {problem}")
