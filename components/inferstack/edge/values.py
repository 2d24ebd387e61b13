"""What a target tells the edge."""

from dataclasses import dataclass
from typing import Literal

from inferstack.tasks import Task

HAPROXY_ENV = {
    "MALLOC_MMAP_THRESHOLD_": str(32 * 2**20),
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
    "GLIBC_TUNABLES": "glibc.malloc.mxfast=0:glibc.malloc.tcache_count=1024",
}
"""For HAProxy before 2.8, where each large buffer that is freed empties its cache of small objects as well.
Without these, glibc would hand the buffers back to the kernel, and sort the small ones, for every request."""


@dataclass(frozen=True)
class Address:
    """One replica at a planned address or, with `slots`, a name whose A records are the replicas."""

    host: str
    port: int
    health_port: int | None = None
    """Where `Backend.health_path` is answered in plain HTTP. None: on `port`, as requests are."""
    slots: int | None = None


@dataclass(frozen=True)
class Backend:
    """One deployment as the edge sees it. It has no addresses at 0 replicas."""

    name: str
    served_name: str
    engine: Literal["vllm", "ollama"]
    addresses: tuple[Address, ...]
    health_path: str = "/ready"
    weight: int = 100
    backup: bool = False
    max_connections: int | None = None
    tls_name: str | None = None
    """With it, TLS: the certificate must be for this name and come from `BackendSecrets.ca_certificate`."""
    authenticated: bool = False
    """Send `BackendSecrets.credential` as the bearer token, on requests and health checks."""
    knows_owner: bool = False
    """Name `BackendSecrets.owner` in health checks, so that no other stack's replica passes them."""
    body_that_fits: int | None = None
    """For Ollama, the bytes up to which no request can overflow the context. Larger ones are tried first."""
    task: Task = "generate"
    aliases: tuple[str, ...] = ()
    """More names, which the edge turns into `served_name`."""
    adapters: tuple[str, ...] = ()
    """More names, which the engine knows."""
    context_tokens: int | None = None
    engine_version: str = ""
    wake_seconds: int | None = None
    """For a deployment that scales to zero: how long a request is held while it has no replica."""


@dataclass(frozen=True)
class BackendSecrets:
    credential: str | None = None
    ca_certificate: str | None = None
    owner: str | None = None


@dataclass(frozen=True)
class Site:
    """Where HAProxy runs. Its working directory holds its files, which it names by relative path."""

    bind: str
    """The address of the public port."""
    private_bind: str
    """The address of the private port, which has metrics and `/ready`."""
    host_names: tuple[str, ...] = ()
    """Names and addresses that clients use, for a generated certificate."""
    tls_by_default: bool = False
    """Whether the public port needs TLS when the user has not said."""
