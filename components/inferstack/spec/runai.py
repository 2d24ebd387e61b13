"""Settings of the `runai` kind."""

import re
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from inferstack.spec.base import Spec
from inferstack.spec.scalars import ONE_OR_MORE, Name, Positive, Quantity, Text, UnixId
from inferstack.spec.target import TargetBase

_LOOPBACK = ("localhost", "127.0.0.1", "::1")


def _tenant_url(value: str) -> str:
    value = value.strip()
    parts = urlsplit(value if "://" in value else f"https://{value}")
    if not parts.hostname or parts.username or re.search(r"\s", value) or parts.port == 0:
        raise ValueError("is not a tenant's address.\nWrite it as https://company.run.ai.")
    if parts.scheme != "https" and (parts.scheme != "http" or parts.hostname not in _LOOPBACK):
        raise ValueError(f"would carry the client secret in clear.\nWrite https://{parts.netloc}.")
    # People paste the page that they are on; the API is always at the root.
    return f"{parts.scheme}://{parts.netloc.lower()}"


def _mount_path(value: str) -> str:
    if not re.fullmatch(r"(/[\w.-]+)+/?", value):
        raise ValueError("is not an absolute path of letters, digits, dots and dashes.\nWrite it as /models.")
    return value.rstrip("/")


def _filter_value(value: str) -> str:
    if not value.strip() or "," in value:
        raise ValueError("is not a name that Run:ai can look up.\nWrite one name, without commas.")
    return value.strip()


_Lookup = Annotated[Text, AfterValidator(_filter_value)]
_Names = Annotated[tuple[Text, ...], ONE_OR_MORE]


class DataSource(Spec):
    """The ReadWriteMany PVC data source that holds the weights of a target's Hub models."""

    name: _Lookup | None = None
    """Without it: `<stack>-<target>-models`."""
    existing: bool = False
    """Use the data source called `name`, and never create or delete it."""
    size: Quantity | None = None
    """Fixed once created. Without it: room for two revisions of each model."""
    scope: Literal["project", "department", "cluster", "tenant"] = "project"
    """Who else may use it. Fixed once created."""
    path: Annotated[Text, AfterValidator(_mount_path)] = "/models"
    """Where pods mount it."""
    retain: bool = True
    """Keep it on `destroy`. The next `up` finds it again."""


class RunaiTarget(TargetBase):
    """A project in an NVIDIA Run:ai tenant, version 2.24 or later."""

    renamed_from: Name | None = None
    """The name it was first deployed under. Its objects keep that name, so a rename replaces nothing."""
    kind: Literal["runai"] = "runai"
    """Run:ai distributed inference workloads."""
    url: Annotated[Text, AfterValidator(_tenant_url)] | None = None
    """The tenant's address. `up` needs it; `plan` and a first preview do not."""
    client_id: Text | None = None
    """A service account or access key. Without it: `RUNAI_CLIENT_ID`. Its secret is `runaiClientSecret`."""
    project: _Lookup | None = None
    """The project's name. `up` needs it."""
    cluster: _Lookup | None = None
    """The cluster's name or UUID. Optional where only one cluster has such a project."""
    node_pools: _Names = ()
    """Node pools to try, in order. Without it: the project's defaults."""
    preemptible: bool = False
    """Let workloads go over the project's quota, at the risk of being stopped for others."""
    storage_class: Text | None = None
    """The data source's class; it must offer ReadWriteMany. Without it: the cluster's default."""
    data_source: DataSource = DataSource()
    """Where Hub models are kept."""
    hf_credential: _Lookup | None = None
    """An existing generic secret credential with the key `HF_TOKEN`. Without it: one made from `hfToken`."""
    image_pull_secrets: tuple[Name, ...] = ()
    """Kubernetes Secrets in the project's namespace, for a private registry."""
    extended_resources: dict[str, Positive] = Field(default_factory=dict)
    """Further devices for each pod of a replica that spans nodes, such as `rdma/ib: 1`."""
    lock_memory: bool | None = None
    """Add `IPC_LOCK` to the pods that get those devices. Without it: true, unless a lock holds false."""
    authorization_type: Literal["authenticatedUsers", "authorizedUsers", "authorizedGroups", "public"] = (
        "authenticatedUsers"
    )
    """Who may call a deployment. `public` is anyone who can reach the cluster, with no key."""
    authorized_users: _Names = ()
    """With `authorizationType: authorizedUsers`."""
    authorized_groups: _Names = ()
    """With `authorizationType: authorizedGroups`."""
    expose_externally: bool = True
    """Give each deployment a URL outside the cluster."""
    run_as_uid: UnixId | None = 1000
    """The pods' user. `null` leaves it to the cluster, as OpenShift requires."""
    run_as_gid: UnixId | None = 1000
    """The pods' group. It must be able to write to the data source."""
    download_timeout_seconds: Positive | None = None
    """How long fetching one model may take. Without it: an hour, plus the checkpoint at 20 MB/s."""
