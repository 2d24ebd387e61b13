"""A random secret that is made once and kept, encrypted, in the stack's state."""

import hashlib
import secrets
from typing import Any

import pulumi
from pulumi import dynamic

from inferstack.errors import Failure
from inferstack.resources.dynamic import or_else, without_traceback
from inferstack.resources.owner import this_checkout


def _digest(value: str | None) -> str:
    return hashlib.sha256(value.encode()).hexdigest() if value else ""


class _Provider(dynamic.ResourceProvider):
    def create(self, props: dict[str, Any]) -> dynamic.CreateResult:
        return dynamic.CreateResult(secrets.token_hex(8), self._generate(props, []))

    def diff(self, _id: str, olds: dict[str, Any], news: dict[str, Any]) -> dynamic.DiffResult:
        rotated = olds["rotation"] != news["rotation"]
        return dynamic.DiffResult(changes=rotated or olds.get("given", "") != news.get("given", ""))

    def update(self, _id: str, olds: dict[str, Any], news: dict[str, Any]) -> dynamic.UpdateResult:
        with without_traceback():
            _require_safe_change(olds, news)
        retired = {*olds.get("retired", ()), olds.get("given") or _digest(olds["value"])} - {
            news.get("given")
        }
        return dynamic.UpdateResult(self._generate(news, sorted(retired)))

    def _generate(self, props: dict[str, Any], retired: list[str]) -> dict[str, Any]:
        value = props["prefix"] + secrets.token_hex(24)
        return {
            **props,
            "value": value,
            "retired": retired,
            "givenFrom": props.get("given") and this_checkout(),
        }


def _require_safe_change(olds: dict[str, Any], news: dict[str, Any]) -> None:
    given, source, rotated = news.get("given"), news.get("source"), olds["rotation"] != news["rotation"]
    if given and rotated and given == olds.get("given", given):
        raise Failure(
            f"This key comes from {source}, so a new rotation would not revoke it. It still works.\n"
            "  Set that secret to a new key, or remove it to have one generated."
        )
    if given and given in olds.get("retired", ()):
        raise Failure(
            f"{source} holds a key that was replaced earlier, and such a key never works again.\n"
            "  Set it to the current key or a new one."
        )
    if olds.get("given") and not given and not rotated and olds["givenFrom"] != this_checkout():
        raise Failure(
            f"This key was set through {source} from {olds['givenFrom']}, and that secret is not set here.\n"
            "  Set it here too. To replace it with a generated key, change the key's rotation."
        )


class GeneratedSecret(dynamic.Resource, module="inferstack", name="GeneratedSecret"):
    """Changing `rotation` gives a new value.

    `given`, a secret, is what the user has chosen in its place, if anything, in the setting `source`.
    A change to it gives a new value too, so that nothing that was replaced comes back.
    """

    value: pulumi.Output[str]

    def __init__(
        self,
        name: str,
        *,
        prefix: str = "",
        rotation: str = "",
        given: pulumi.Output[str | None] | None = None,
        source: str = "",
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        hidden = pulumi.ResourceOptions(additional_secret_outputs=["value", "given", "retired"])
        props: dict[str, Any] = {"prefix": prefix, "rotation": rotation, "value": None}
        if given is not None:
            props |= {"given": given.apply(_digest), "source": source}
        super().__init__(_Provider(), name, props, pulumi.ResourceOptions.merge(opts, hidden))
        self.value = or_else(self.value, prefix + secrets.token_hex(24))
