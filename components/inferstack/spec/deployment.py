"""One model to serve."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from inferstack.spec.base import Spec
from inferstack.spec.ollama import OllamaOptions
from inferstack.spec.pods import Autoscaling, PodOptions
from inferstack.spec.scalars import (
    ONE_OR_MORE,
    Amount,
    Count,
    Name,
    Positive,
    Quantity,
    Text,
    Tokens,
    Version,
)
from inferstack.tasks import Task


def _media_domain(value: str) -> str:
    name = value.strip().lower()
    if not re.fullmatch(r"\*|[a-z0-9][a-z0-9._:-]*", name) or re.search(r"[g-z.].*:", name):
        raise ValueError("is not a host name.\nWrite it whole, with no scheme, port or wildcard.")
    return name


def _parser_name(value: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,79}", value.strip(), re.ASCII) or value.lower() in ("true", "false"):
        raise ValueError("is not a parser's name.\nWrite auto, none, or one of vLLM's names.")
    return value.strip().lower() if value.strip().lower() in ("auto", "none") else value.strip()


def _file_pattern(value: str) -> str:
    if not re.fullmatch(r"[\w*][\w.*?/@+-]{0,199}", value, re.ASCII) or ".." in value:
        raise ValueError("is not a path within a repository.\nWrite it as speech_tokenizer/*.")
    return value + "*" if value.endswith("/") else value


MediaDomain = Annotated[Text, AfterValidator(_media_domain)]
ParserName = Annotated[Text, AfterValidator(_parser_name)]
FilePattern = Annotated[Text, AfterValidator(_file_pattern)]


class Resources(Spec):
    """What each pod asks for beside its GPUs. Anything omitted is sized from the plan."""

    cpus: Amount | None = None
    """CPUs requested."""
    cpu_limit: Amount | None = None
    """The most CPUs it may use."""
    memory: Quantity | None = None
    """Memory requested, shared memory included."""
    memory_limit: Quantity | None = None
    """The most memory it may use."""
    shared_memory: Quantity | None = None
    """The size of /dev/shm."""


class Deployment(Spec):
    """A model, and how much of it."""

    model: Text
    """A Hub id or URL, `s3://bucket/path`, a folder, `pvc://claim/path`, or an Ollama tag."""
    revision: Text | None = None
    """A Hub commit, tag or branch. Without it: the lock file's commit, else the newest."""
    model_config_file: Text | None = Field(default=None, alias="modelConfig")
    """A `config.json` to plan from, relative to the stack file. With it, planning never asks the Hub."""
    extra_files: Annotated[tuple[FilePattern, ...], ONE_OR_MORE] = ()
    """More files of a Hub model to download, as patterns such as `speech_tokenizer/*`."""
    trust_remote_code: bool = False
    """Let vLLM run the Python code in the model's repository. It is never turned on for you."""
    target: Name | None = None
    """Optional when there is one target."""
    engine: Literal["vllm", "ollama"] = "vllm"
    """The inference server."""
    engine_version: Version | None = None
    """Without it: the version in `image`'s tag, else the pinned default."""
    image: Text | None = None
    """Without it: the engine's stock image of that version."""
    launcher: Literal["auto", "ray", "native"] = "auto"
    """How the nodes of a replica find each other. `auto` is `native` from vLLM 0.11.1."""
    served_name: Text | None = None
    """The `model` that clients ask for. Deployments that share it form one pool. Without it: the name."""
    aliases: Annotated[tuple[Text, ...], ONE_OR_MORE, Field(max_length=100)] = ()
    """More names that clients may ask for. The edge renames the request, so adding one restarts no engine."""
    task: Task | None = None
    """What the model is served for. Without it: what the model's files say."""
    adapters: Annotated[dict[Text, Text], Field(max_length=200)] = Field(default_factory=dict)
    """LoRA adapters, by the name that clients ask for: each written as `model` is."""
    replicas: Count = 1
    """Whole copies of the model. 0 frees the GPUs."""
    weight: Annotated[Count, Field(le=256)] = 100
    """Each replica's share of its pool's traffic, 0 to 256."""
    backup: bool = False
    """Take traffic only when the rest of the pool is down."""
    max_connections: Positive | None = None
    """Requests that the edge sends one replica at once; more wait in its queue."""
    max_model_len: Tokens | None = None
    """The longest request, in tokens (`32k` is 32768). Without it: the model's limit."""
    min_concurrency: Positive = 1
    """Requests of `maxModelLen` that must fit at once."""
    tensor_parallel_size: Positive | None = None
    """A pin. Without pins: the fewest nodes, then the fewest GPUs."""
    pipeline_parallel_size: Positive | None = None
    """A pin."""
    expert_parallel: bool = False
    """Give each GPU whole experts instead of a slice of each."""
    dtype: Text = "auto"
    """As in vLLM."""
    quantization: Text | None = None
    """As in vLLM. Without it: what the checkpoint says."""
    kv_cache_dtype: Text = "auto"
    """As in vLLM."""
    gpu_memory_utilization: Amount | None = None
    """As in vLLM. Without it: that version's default."""
    max_num_batched_tokens: Tokens | None = None
    """As in vLLM."""
    max_num_seqs: Positive | None = None
    """As in vLLM."""
    cpu_kv_cache_gib: Positive = 1
    """KV cache for each vLLM process where `gpu` is `none`."""
    tool_parser: ParserName = "auto"
    """What reads its tool calls: a vLLM parser's name, `none`, or `auto` for the model's known one."""
    reasoning_parser: ParserName = "none"
    """What moves its reasoning into a field of its own: `none`, `auto`, or a vLLM parser's name."""
    speculative: dict[str, Any] = Field(default_factory=dict)
    """vLLM's speculative config, with its keys. A draft `model` is fetched, locked and sized."""
    media_domains: Annotated[tuple[MediaDomain, ...], ONE_OR_MORE] = ()
    """Hosts from which vLLM may fetch a request's images, audio and video, or `*`. Without it: none."""
    extra_args: tuple[Text, ...] = ()
    """More engine arguments. Refused where they would contradict the plan."""
    env: dict[str, Text] = Field(default_factory=dict)
    """More environment variables. Refused where they would contradict the plan."""
    startup_timeout_seconds: Positive | None = None
    """How long a replica may take to serve. Without it: sized from the checkpoint."""
    drain_seconds: Count = 120
    """How long running requests may go on once a replica is told to stop."""
    hang_timeout_seconds: Positive = 300
    """A replica that gives no token for this long, although asked, restarts."""
    on_hosts: tuple[Text, ...] = ()
    """`hosts` only: the addresses or names of the hosts that it may use. Without it: any."""
    protect: bool = False
    """Refuse to delete this deployment until the setting is removed."""
    renamed_from: Name | None = None
    """The name it was first deployed under. Its resources keep that name, so a rename replaces nothing."""
    resources: Resources = Resources()
    """CPU and memory of each pod. Not on `hosts`."""
    autoscaling: Autoscaling | None = None
    """`lws` only."""
    kubernetes: PodOptions = PodOptions()
    """`lws` and `kserve` only."""
    ollama: OllamaOptions = OllamaOptions()
    """`engine: ollama` only."""

    def identity(self, name: str) -> str:
        """What the resources of the deployment `name` are named after. It survives a rename."""
        return self.renamed_from or name
