"""Settings of the `hosts` kind."""

import base64
import binascii
import ipaddress
import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from inferstack.spec.base import Spec
from inferstack.spec.scalars import ONE_OR_MORE, Count, Port, Positive, Text, Version
from inferstack.spec.target import TargetBase

LOCALHOST = "localhost"


def is_ip_address(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return True


def _address(value: str) -> str:
    address = value.strip().lower()
    if not is_ip_address(address) and not re.fullmatch(r"(?=.*[a-z])\w[\w.-]{0,252}", address, re.ASCII):
        raise ValueError("is not a host name or an IP address.\nWrite it as gpu-1.example.com or 192.0.2.10.")
    return address


def _ip_address(value: str) -> str:
    if not is_ip_address(value.strip()):
        raise ValueError(
            "is not an IP address.\nRay and vLLM must agree on it to the letter, so give no name."
        )
    return str(ipaddress.ip_address(value.strip()))


def _host_key(value: str) -> str:
    """Takes a line of `ssh-keyscan`, `known_hosts` or a `.pub` file."""
    found = re.search(r"(?:^|\s)(ssh-ed25519|ssh-rsa|ecdsa-sha2-nistp\d+)\s+(\S+)", value)
    try:
        if found and base64.b64decode(found[2], validate=True)[4:].startswith(found[1].encode()):
            return f"{found[1]} {found[2]}"
    except binascii.Error:
        pass
    raise ValueError("is not a public host key.\nPaste the host's /etc/ssh/ssh_host_ed25519_key.pub.")


def _without_password(value: str) -> str:
    if not re.match(r"(https?|file)://[^@/]*(/|$)", value):
        raise ValueError("is not a URL without a password.\nKeep credentials in ~/.netrc on the hosts.")
    return value


def _absolute(value: str) -> str:
    if not value.startswith(("/", "~/")):
        raise ValueError("is not an absolute path.\nStart it with / or ~/.")
    return value


def _shorthand(value: object) -> object:
    """`user@host:port`, of which only the host is needed."""
    if not isinstance(value, str):
        return value
    found = re.fullmatch(r"(?:ssh://)?(?:([^@]+)@)?(?:\[(.+)\]|([^:]+))(?::(\d+))?", value.strip())
    if not found:
        return {"address": value}
    parts = {"user": found[1], "address": found[2] or found[3], "port": found[4]}
    return {key: part for key, part in parts.items() if part}


HostAddress = Annotated[Text, AfterValidator(_address)]
IpAddress = Annotated[Text, AfterValidator(_ip_address)]
Url = Annotated[Text, AfterValidator(_without_password)]
HostPath = Annotated[Text, AfterValidator(_absolute)]


class SshServer(Spec):
    """A machine to log in to. A plain `user@address:port` will do."""

    address: HostAddress
    """The name or address that SSH connects to. `localhost` needs no SSH."""
    port: Port | None = None
    """Without it: 22."""
    user: Text | None = None
    """Without it: the target's `user`."""
    host_key: Annotated[Text, AfterValidator(_host_key)] | None = None
    """Its public host key. Without it: the one in `~/.ssh/known_hosts`. An unknown host is never trusted."""

    @property
    def label(self) -> str:
        return self.address if self.port in (None, 22) else f"{self.address}:{self.port}"


class Host(SshServer):
    """One node of the pool."""

    private_address: IpAddress | None = None
    """Its address on the network that joins the hosts. Without it, ranks talk over `address`."""
    gpu_indices: tuple[Count, ...] | None = None
    """The GPUs that this stack may use, as `nvidia-smi` numbers them. Without it: the first `gpusPerNode`."""
    advertised_address: HostAddress | None = None
    """Where clients reach its edge, and an edge on another network its gates. Without it: `address`."""
    advertised_ports: dict[Port, Port] = Field(default_factory=dict)
    """For a port that it listens on, the one that its provider forwards to it, as `{"8080": 40123}`."""

    def from_outside(self, port: int) -> tuple[str, int]:
        return self.advertised_address or self.address, self.advertised_ports.get(port, port)

    @property
    def is_local(self) -> bool:
        return self.address == LOCALHOST and self.port is None and self.user is None

    @property
    def rank_address(self) -> str:
        return self.private_address or ("127.0.0.1" if self.is_local else self.address)


class StackOutput(Spec):
    """An output of another Pulumi stack."""

    stack: Text
    """As `organization/project/stack`."""
    output: Text
    """The output's name. Its value is a list like `hosts`."""


class PythonSetup(Spec):
    """Where vLLM comes from. Without any of these: PyPI, into a pinned Python that uv provides."""

    version: Version | None = None
    """The Python version, to the patch."""
    ray_version: Version | None = None
    """Without it: the pinned default."""
    index_url: Url | None = None
    """A package index to use in place of PyPI, and of vLLM's and PyTorch's own indexes."""
    extra_index_url: Annotated[tuple[Url, ...], ONE_OR_MORE] = ()
    """Indexes to look in first, such as a mirror of vLLM's for ROCm. They take the place of vLLM's own."""
    download_kernels: bool | None = None
    """Run `vllm download-kernels` after installing for CUDA. Without it: true, unless `indexUrl` is set."""
    wheel_url: Url | None = None
    """A vLLM wheel to install in place of `engineVersion`."""
    environment: HostPath | None = None
    """An environment that already has vLLM, at this path on every host. Nothing is installed in it."""
    cuda_major_version: Count | None = None
    """12 chooses vLLM's build for drivers before 580. For a build of your own, it says what that needs."""


class Rotation(Spec):
    """Change one of these to any new text to replace what it names."""

    ray: Text = ""
    """Ray's token, authority and certificates. Replicas restart, one at a time."""
    certificates: Text = ""
    """The certificates that hosts show the edge. No request is lost."""
    gate: Text = ""
    """The authority and credential between the edge and the hosts. Requests fail for some seconds."""


class HostsTarget(TargetBase):
    """Plain machines: this one, or others over SSH."""

    kind: Literal["hosts"] = "hosts"
    hosts: Annotated[
        tuple[Annotated[Host, BeforeValidator(_shorthand)], ...],
        Field(max_length=1000),
        ONE_OR_MORE,
    ] = ()
    """The machines."""
    hosts_from: StackOutput | None = None
    """Take them from another stack instead. `nodes` then says how many to plan for."""
    user: Text = "root"
    """Who logs in and runs the services. The key is `inferstack:sshPrivateKey`, or in your SSH agent."""
    bastion: Annotated[SshServer, BeforeValidator(_shorthand)] | None = None
    """A machine through which all SSH goes."""
    edge_host: HostAddress | None = None
    """Which host runs the edge, where `edge.target` is this target. Without it: the first."""
    edge_bind_address: IpAddress | None = None
    """Where the edge listens. Without it: loopback on `localhost`, else every interface."""
    private_endpoint: bool = False
    """The endpoint need not answer where Pulumi runs, so `up` tries it through SSH, as with a `bastion`."""
    base_port: Annotated[Port, Field(ge=1024, le=53000)] = 20000
    """Engines listen on ports among the 12,000 from here, chosen by the stack's and deployment's names."""
    cache_directory: HostPath | None = None
    """Where hosts keep programs and, without `modelDirectory`, models. Without it: `~/.cache/inferstack`."""
    model_directory: HostPath | None = None
    """Where models are kept. On shared storage one host downloads for all. Without it: the cache."""
    hub_endpoint: Url | None = None
    """A Hub mirror for the hosts to download from."""
    python: PythonSetup = PythonSetup()
    """Where vLLM comes from."""
    ray_tls: bool = True
    """Mutual TLS between Ray's processes."""
    certificate_days: Annotated[Positive, Field(le=3650)] = 825
    """How long generated certificates last. Previews warn in their last 30 days."""
    rotation: Rotation = Rotation()
    """Replaces generated secrets."""

    @property
    def pool_nodes(self) -> int | None:
        return len(self.hosts) or self.nodes

    def gpus_of(self, host: Host) -> list[int]:
        return list(host.gpu_indices or range(self.gpus_per_node or 1))

    @model_validator(mode="after")
    def _has_hosts(self) -> Self:
        if not self.hosts and not self.hosts_from:
            raise ValueError("has no hosts.\nAdd a list, as `hosts: [localhost]`, or hostsFrom.")
        if self.hosts and self.nodes not in (None, len(self.hosts)):
            raise ValueError(f"says nodes: {self.nodes} but has {len(self.hosts)} hosts.\nMake them agree.")
        return self
