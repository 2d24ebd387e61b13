"""The resource that makes a green `up` mean that tokens come."""

import secrets
from collections.abc import Mapping
from typing import Any, Protocol

import pulumi
from pulumi import dynamic

from inferstack.errors import Failure
from inferstack.resources.dynamic import has_unknowns, or_else, resolve, whole_numbers, without_traceback

_INPUTS = ("settings", "secrets")


class Watch(Protocol):
    """Built in the provider's process from the watcher's settings and secrets, merged.

    In an update, `earlier` holds the settings with which it last passed, and what it found.
    """

    def __init__(self, settings: Mapping[str, Any]) -> None: ...

    def probe(self) -> None:
        """Raise `Failure` unless everything generates now. Quick, and changes nothing: previews call it."""

    def wait(self) -> Mapping[str, str] | None:
        """Return once everything generates. Raise `Failure`, with the cause, as soon as it cannot."""


class _Provider(dynamic.ResourceProvider):
    def create(self, props: dict[str, Any]) -> dynamic.CreateResult:
        return dynamic.CreateResult(secrets.token_hex(8), self._wait(props))

    def update(self, _id: str, olds: dict[str, Any], news: dict[str, Any]) -> dynamic.UpdateResult:
        return dynamic.UpdateResult(self._wait(news, earlier={**olds["found"], **olds["settings"]}))

    def diff(self, _id: str, olds: dict[str, Any], news: dict[str, Any]) -> dynamic.DiffResult:
        if any(has_unknowns(news.get(key)) or olds.get(key) != news.get(key) for key in _INPUTS):
            return dynamic.DiffResult(changes=True)
        try:
            self._watch(news).probe()
        except Failure:
            return dynamic.DiffResult(changes=True)
        return dynamic.DiffResult(changes=False)

    def _wait(self, props: dict[str, Any], **more: Any) -> dict[str, Any]:
        with without_traceback():
            return {**props, "found": dict(self._watch(props, **more).wait() or {})}

    def _watch(self, props: dict[str, Any], **more: Any) -> Watch:
        watch: Watch = resolve(props["watch"])(
            whole_numbers({**props["settings"], **props["secrets"], **more})
        )
        return watch


class Watcher(dynamic.Resource, module="inferstack", name="Watcher"):
    """Runs the `Watch` class that `watch` names (`module:Class`) when its inputs change or its probe fails.

    Put the revision that is waited for in `settings`. `found` is what `wait` returned.
    """

    found: pulumi.Output[dict[str, str]]

    def __init__(
        self,
        name: str,
        *,
        watch: str,
        settings: Mapping[str, Any],
        secrets: Mapping[str, Any] | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        hidden = pulumi.Output.secret(dict(secrets or {}))
        props = {"watch": watch, "settings": dict(settings), "secrets": hidden, "found": None}
        marked = pulumi.ResourceOptions(additional_secret_outputs=["secrets"])
        super().__init__(_Provider(), name, props, pulumi.ResourceOptions.merge(opts, marked))
        self.found = or_else(self.found, {})
