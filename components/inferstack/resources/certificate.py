"""A private certificate authority, and certificates from it, kept in the stack's state."""

import datetime
import secrets
from collections.abc import Sequence
from typing import Any

import pulumi
from pulumi import dynamic

from inferstack.resources.dynamic import or_else

AUTHORITY_DAYS = 3650
WARNING_DAYS = 30
_INPUTS = ("names", "validDays", "rotation", "issuerCertificate")


class _Provider(dynamic.ResourceProvider):
    def create(self, props: dict[str, Any]) -> dynamic.CreateResult:
        return dynamic.CreateResult(secrets.token_hex(8), self._issue(props))

    def diff(self, _id: str, olds: dict[str, Any], news: dict[str, Any]) -> dynamic.DiffResult:
        return dynamic.DiffResult(changes=any(olds.get(key) != news.get(key) for key in _INPUTS))

    def update(self, _id: str, _olds: dict[str, Any], news: dict[str, Any]) -> dynamic.UpdateResult:
        return dynamic.UpdateResult(self._issue(news))

    def _issue(self, props: dict[str, Any]) -> dict[str, Any]:
        from inferstack.pki import KeyPair, issue

        issuer = None
        if props.get("issuerCertificate"):
            issuer = KeyPair(props["issuerCertificate"], props["issuerKey"])
        now = datetime.datetime.now(datetime.UTC)
        expires = now + datetime.timedelta(days=props["validDays"])
        pair = issue(props["names"], expires, issuer)
        issued = {"certificate": pair.certificate, "private_key": pair.private_key}
        return {**props, **issued, "expires": expires.date().isoformat()}


class Certificate(dynamic.Resource, module="inferstack", name="Certificate"):
    """For `names` (DNS names or addresses), good as server and client. Without `issuer`, an authority.

    Changing `rotation` issues it anew. `rotation_key` is the setting that the expiry warning names.
    """

    certificate: pulumi.Output[str]
    private_key: pulumi.Output[str]
    expires: pulumi.Output[str]

    def __init__(
        self,
        name: str,
        *,
        names: Sequence[pulumi.Input[str]],
        issuer: "Certificate | None" = None,
        valid_days: int = 825,
        rotation: str = "",
        rotation_key: str = "rotation",
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        props: dict[str, Any] = {"names": list(names), "validDays": valid_days, "rotation": rotation}
        if issuer:
            props |= {"issuerCertificate": issuer.certificate, "issuerKey": issuer.private_key}
        props |= dict.fromkeys(("certificate", "private_key", "expires"))
        hidden = pulumi.ResourceOptions(additional_secret_outputs=["private_key", "issuerKey"])
        super().__init__(_Provider(), name, props, pulumi.ResourceOptions.merge(opts, hidden))
        self.certificate = or_else(self.certificate, "not issued")
        self.private_key = or_else(self.private_key, "not issued")
        self.expires = or_else(self.expires, datetime.date.max.isoformat())

        def warn_before_expiry(expires: str) -> None:
            if (datetime.date.fromisoformat(expires) - datetime.date.today()).days <= WARNING_DAYS:
                pulumi.warn(
                    f"This certificate expires on {expires}. Change {rotation_key} to renew it.", self
                )

        self.expires.apply(warn_before_expiry)
