"""The files beside haproxy.cfg that hold secrets."""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from inferstack.edge.models import every_pool, served_models
from inferstack.edge.syntax import map_file
from inferstack.edge.values import Backend, BackendSecrets, Site
from inferstack.errors import Problem, Refusal, refuse_if_any
from inferstack.spec.edge import DEFAULT_KEY, Edge

KEYS_FILE = "keys.map"
CREDENTIALS_FILE = "credentials.map"
OWNERS_FILE = "owners.map"
CERTIFICATE_FILE = "tls.crt"
PRIVATE_KEY_FILE = "tls.key"
"""HAProxy finds it by the certificate's name. The two are named as in a `kubernetes.io/tls` Secret."""

# Visible ASCII but the comma and the double quote, at which HAProxy would split a header's value.
_TOKEN = r"[!#-+\--~]{1,512}"


@dataclass(frozen=True, repr=False)
class EdgeSecrets:
    api_keys: Mapping[str, str]
    """By name, `default` included."""
    backends: Mapping[str, BackendSecrets] = field(default_factory=dict)
    tls_certificate: str | None = None
    tls_private_key: str | None = None


def uses_tls(edge: Edge, site: Site) -> bool:
    if edge.tls.enabled is not None:
        return edge.tls.enabled
    return bool(edge.tls.secret_name or edge.tls.host_names) or site.tls_by_default


def with_given_certificate(edge: Edge, certificate: bool, private_key: bool) -> Edge:
    """`edge` as it runs where the stack has, or lacks, a certificate and a key of the user's."""
    if certificate != private_key:
        missing = "tlsPrivateKey" if certificate else "tlsCertificate"
        fix = f"Set it: pulumi config set --secret inferstack:{missing} < FILE.pem"
        raise Refusal(
            Problem(f"inferstack:{missing}", "is missing: a certificate and its key go together.", fix)
        )
    if not certificate:
        return edge
    if edge.tls.secret_name or edge.tls.enabled is False:
        key = "secretName" if edge.tls.secret_name else "enabled"
        raise Refusal(
            Problem(f"edge.tls.{key}", "contradicts inferstack:tlsCertificate.", "Remove one of them.")
        )
    return edge.model_copy(update={"tls": edge.tls.model_copy(update={"enabled": True})})


def authority_file(backend: Backend) -> str:
    return f"ca-{backend.name}.pem"


def secret_file_names(edge: Edge, backends: Sequence[Backend], site: Site) -> list[str]:
    """With `tls.secretName` the host supplies tls.crt and tls.key from that Secret."""
    names = [KEYS_FILE, CREDENTIALS_FILE, *sorted(authority_file(b) for b in backends if b.tls_name)]
    if any(backend.knows_owner for backend in backends):
        names.append(OWNERS_FILE)
    if uses_tls(edge, site) and not edge.tls.secret_name:
        names += [CERTIFICATE_FILE, PRIVATE_KEY_FILE]
    return names


def secret_files(edge: Edge, backends: Sequence[Backend], site: Site, secrets: EdgeSecrets) -> dict[str, str]:
    behind = {backend.name: secrets.backends.get(backend.name, BackendSecrets()) for backend in backends}
    refuse_if_any([*key_problems(secrets.api_keys), *_backend_problems(backends, behind)])
    # Headers are set before a replica is chosen, or chosen again, so a pool sends all of its credentials.
    parts = every_pool(served_models(backends))
    credentials = {
        part.name: ", ".join(dict.fromkeys(f"Bearer {behind[b.name].credential}" for b in gated))
        for part in parts
        if (gated := [backend for backend in part.backends if backend.authenticated])
    }
    owners = {
        part.name: ", ".join(dict.fromkeys(str(behind[b.name].owner) for b in owned))
        for part in parts
        if (owned := [backend for backend in part.backends if backend.knows_owner])
    }
    files = {
        KEYS_FILE: map_file({_digest(key): name for name, key in sorted(secrets.api_keys.items())}),
        CREDENTIALS_FILE: map_file(credentials),
        OWNERS_FILE: map_file(owners),
        CERTIFICATE_FILE: secrets.tls_certificate or "",
        PRIVATE_KEY_FILE: secrets.tls_private_key or "",
        **{authority_file(backend): behind[backend.name].ca_certificate or "" for backend in backends},
    }
    return {name: files[name] for name in secret_file_names(edge, backends, site)}


def given_key_path(name: str) -> str:
    return "inferstack:apiKey" if name == DEFAULT_KEY else f"inferstack:apiKeys.{name}"


def _digest(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest().upper()


def key_problems(keys: Mapping[str, str]) -> Iterator[Problem]:
    first_with: dict[str, str] = {}
    for name, key in sorted(keys.items()):
        path = given_key_path(name)
        if not re.fullmatch(_TOKEN, key):
            yield Problem(
                path,
                "is not 1 to 512 visible ASCII characters with no comma or double quote.",
                "Remove it, and a key is generated.",
            )
        elif (other := first_with.setdefault(key, name)) != name:
            yield Problem(path, f"is the same as the key named {other}.", "Give each name a key of its own.")


def _backend_problems(backends: Sequence[Backend], behind: Mapping[str, BackendSecrets]) -> Iterator[Problem]:
    for backend in backends:
        path, secrets = f"deployments.{backend.name}", behind[backend.name]
        if backend.authenticated and not re.fullmatch(_TOKEN, secrets.credential or ""):
            yield Problem(path, "is authenticated, but its credential is missing or not a bearer token.")
        if backend.tls_name and not secrets.ca_certificate:
            yield Problem(path, "speaks TLS, but has no CA certificate to check it against.")
