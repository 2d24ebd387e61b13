"""Settings of the edge."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from inferstack.spec.base import Spec
from inferstack.spec.exposure import Exposure
from inferstack.spec.scalars import ONE_OR_MORE, Name, Port, Positive, Quantity, Text, Tokens, quantity_bytes

DEFAULT_KEY = "default"
"""The name of the key in the `apiKey` output."""

_LARGEST_BODY = "64Mi"
_LABEL = r"[a-z0-9]([a-z0-9-]*[a-z0-9])?"


def _empty_is_default(value: object) -> object:
    return {} if value is None else value


def _header_name(value: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", value):
        raise ValueError("is not a header name.\nUse letters, digits and dashes, as X-Session-Id.")
    return value


def _origin(value: str) -> str:
    origin = value.strip().lower().removesuffix("/")
    if not re.fullmatch(r"\*|[a-z][a-z0-9+.-]*://([a-z0-9._-]+|\[[0-9a-f:]+\])(:\d{1,5})?", origin):
        raise ValueError("is not an origin.\nWrite the scheme and host alone, as https://chat.example.com.")
    # A browser leaves the default port out of the origin that it sends.
    return re.sub(r"^(https://.*):443$|^(http://.*):80$", r"\1\2", origin)


def _host_name(value: str) -> str:
    name = value.strip().lower().removesuffix(".")
    if len(name) > 253 or not re.fullmatch(rf"(\*\.)?{_LABEL}(\.{_LABEL})*|[0-9a-f]*:[0-9a-f:.]+", name):
        raise ValueError("is not a host name or an address.\nWrite it with no scheme or port.")
    return name


def _body_size(value: str) -> str:
    if not quantity_bytes("1Ki") <= quantity_bytes(value) <= quantity_bytes(_LARGEST_BODY):
        raise ValueError(f"is not between 1Ki and {_LARGEST_BODY}.\nChoose a size in that range.")
    return value


class ApiKey(Spec):
    """What one named key may do. Its value is generated, or comes from the secret `inferstack:apiKeys`."""

    requests_per_minute: Positive | None = None
    """More are answered 429. Each running edge counts for itself. Without it: no limit."""
    max_concurrent_requests: Positive | None = None
    """Requests running or queued at once; more are answered 429. Without it: no limit."""
    tokens_per_minute: Tokens | None = None
    """Input and output together. Once they are spent, requests are answered 429. It turns `metering` on."""
    models: Annotated[tuple[Text, ...], ONE_OR_MORE, Field(min_length=1)] | None = None
    """The names that it may use. A served name brings its aliases, but no adapter. Without it: all."""
    allow_ollama_overrides: bool = False
    """Let its `keep_alive`, and options such as `num_ctx`, unload or reload the model."""
    rotation: Text = ""
    """Change it to replace a generated key. A key of your own is replaced by setting a new one."""

    def may_use(self, served_name: str) -> bool:
        return self.models is None or served_name in self.models


class Tls(Spec):
    """TLS on the public port: from `inferstack:tlsCertificate`, from `secretName`, or from a generated CA."""

    enabled: bool | None = None
    """Without it: on if a certificate or `hostNames` is given, or the port is open to a network."""
    secret_name: Text | None = None
    """A `kubernetes.io/tls` Secret in the edge's namespace."""
    host_names: Annotated[tuple[Annotated[Text, AfterValidator(_host_name)], ...], ONE_OR_MORE] = ()
    """More names and addresses for a generated certificate."""
    rotation: Text = ""
    """Change it to renew a generated certificate. The CA stays."""
    authority_rotation: Text = ""
    """Change it to replace the generated CA, which every client must then be given."""


class Edge(Spec):
    """The one endpoint in front of every deployment."""

    target: Name | None = None
    """Where the edge runs. Optional when there is one target."""
    port: Port = 8080
    """The port that clients call."""
    metrics_port: Port | None = None
    """The private port, with `/metrics` and `/ready`. Without it: `port` + 1."""
    balance: Literal["affinity", "leastconn", "roundrobin"] = "affinity"
    """`affinity` returns a conversation to the replica that holds its KV cache, unless that one is busy."""
    max_load_percent: Annotated[Positive, Field(ge=101, le=1000)] = 150
    """With `affinity`, a replica with this much of the average load passes new requests on."""
    session_header: Annotated[Text, AfterValidator(_header_name)] = "X-Session-Id"
    """With `affinity`, requests with the same value in this header go to the same replica."""
    keys: dict[Name, Annotated[ApiKey, BeforeValidator(_empty_is_default)]] = Field(default_factory=dict)
    """More API keys, by name. `default` sets limits on the key in the `apiKey` output."""
    default_model: Text | None = None
    """The model of an `/api/inference` request that names none. Without it: Ollama's first, by name."""
    metering: bool = False
    """Count input and output tokens by key and model, in the access log and the metrics."""
    tls: Tls = Tls()
    """TLS on the public port."""
    cors_origins: Annotated[tuple[Annotated[Text, AfterValidator(_origin)], ...], ONE_OR_MORE] = ()
    """Origins whose pages may call the edge from a browser, or `*`."""
    max_body_size: Annotated[Quantity, AfterValidator(_body_size)] = "16Mi"
    """Larger requests are answered 413. Images grow by a third in a request, so this holds 12 MB of them."""
    max_sequences: Positive = 128
    """The most completions that one request may ask for, as its prompts times `n`. More are answered 400."""
    max_connections: Positive = 4096
    """Client connections held at once. More wait to be accepted."""
    max_queued_requests: Positive = 256
    """Requests for one model that may wait for it to wake, or at its `maxConnections`. More get 503."""
    queue_timeout_seconds: Positive = 300
    """How long one may wait before it is answered 503."""
    idle_timeout_seconds: Positive = 3600
    """How long a replica may send nothing. A reply that is not streamed is silent until it is whole."""
    threads: Annotated[Positive, Field(le=64)] = 1
    """HAProxy's threads. With more than one, a burst can pass a key's rate limit by a few requests."""
    kubernetes: Exposure = Exposure()
    """How the edge is exposed, on the Kubernetes kinds."""

    @property
    def private_port(self) -> int:
        return self.metrics_port or self.port + 1

    @property
    def meters(self) -> bool:
        return self.metering or any(key.tokens_per_minute for key in self.keys.values())

    @property
    def all_keys(self) -> dict[str, ApiKey]:
        return {DEFAULT_KEY: ApiKey(), **self.keys}

    @model_validator(mode="after")
    def _ports_differ(self) -> Self:
        if self.private_port == self.port or self.private_port > 65535:
            raise ValueError(
                f"has port {self.port} and metricsPort {self.private_port}.\n"
                "Set metricsPort to another port, up to 65535."
            )
        return self
