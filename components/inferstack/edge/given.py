"""Reads the secrets that a user brings: API keys and a certificate. No message holds any part of them."""

import datetime
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization

from inferstack.edge.secret_files import key_problems
from inferstack.errors import Problem, Refusal, refuse_if_any
from inferstack.spec.base import did_you_mean
from inferstack.spec.edge import DEFAULT_KEY, Edge

_PEM = serialization.Encoding.PEM
_FROM_FILE = "Set it from a file: pulumi config set --secret inferstack:{} < {}"


@dataclass(frozen=True)
class GivenCertificate:
    chain: str
    """The key's own certificate comes first, as HAProxy needs."""
    private_key: str = field(repr=False)
    fingerprint: str
    expires: datetime.date


def read_keys(edge: Edge, api_key: object, api_keys: object) -> dict[str, str]:
    """By name. `api_keys` is a map, or its JSON as Pulumi's config holds it."""
    if isinstance(api_keys, str):
        try:
            api_keys = json.loads(api_keys)
        except ValueError:
            api_keys = ()
    named = {} if api_keys is None else api_keys
    if not isinstance(named, Mapping) or not all(isinstance(key, str) for key in named.values()):
        fix = 'Set it, as one secret, to {"NAME": "KEY"} in JSON.'
        raise Refusal(Problem("inferstack:apiKeys", "is not a map of names to keys.", fix))
    refuse_if_any(
        # The stray name is not shown: it is the key itself if the map was written the wrong way round.
        Problem(
            "inferstack:apiKeys",
            "has a name that is not in edge.keys.",
            f"Add it there, or remove it. {did_you_mean(str(name), edge.keys)}".strip(),
        )
        for name in named
        if name not in edge.all_keys
    )
    every = {**named, **({} if api_key is None else {DEFAULT_KEY: str(api_key)})}
    keys = {name: key.strip() for name, key in every.items()}
    refuse_if_any(key_problems(keys))
    return keys


def read_certificate(certificate: str, private_key: str) -> GivenCertificate:
    problems = []
    try:
        chain = x509.load_pem_x509_certificates(_unindented(certificate))
    except ValueError:
        fix = _FROM_FILE.format("tlsCertificate", "fullchain.pem")
        problems.append(Problem("inferstack:tlsCertificate", "is not a certificate in PEM.", fix))
    try:
        key = serialization.load_pem_private_key(_unindented(private_key), None)
    except TypeError:
        fix = "Remove the passphrase: openssl pkey -in KEY.pem"
        problems.append(Problem("inferstack:tlsPrivateKey", "has a passphrase.", fix))
    except (ValueError, UnsupportedAlgorithm):
        fix = _FROM_FILE.format("tlsPrivateKey", "privkey.pem")
        problems.append(Problem("inferstack:tlsPrivateKey", "is not a private key in PEM.", fix))
    refuse_if_any(problems)
    chain.sort(key=lambda member: member.public_key() != key.public_key())
    if chain[0].public_key() != key.public_key():
        fix = "Give the key that the certificate was requested with."
        raise Refusal(
            Problem("inferstack:tlsPrivateKey", "is not the key of inferstack:tlsCertificate.", fix)
        )
    return GivenCertificate(
        "".join(member.public_bytes(_PEM).decode() for member in chain),
        key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()).decode(),
        chain[0].fingerprint(hashes.SHA256()).hex(),
        chain[0].not_valid_after_utc.date(),
    )


def _unindented(pem: str) -> bytes:
    return re.sub(r"\s*\n\s*", "\n", pem.lstrip("\ufeff \t")).encode()
