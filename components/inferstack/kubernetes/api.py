"""A cluster's API in plain dictionaries, through the official client. Every error is a `Failure`."""

import contextlib
import json
import re
import ssl
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import urlencode

import urllib3
from kubernetes import client
from kubernetes.stream.ws_client import portforward_call

from inferstack.kubernetes.api_error import ApiError
from inferstack.kubernetes.credentials import load_configuration
from inferstack.kubernetes.manifests.names import Manifest
from inferstack.verify.forward import local_port

_CLUSTER_SCOPED = frozenset(
    {
        "CSIDriver",
        "ClusterAutoscaler",
        "CustomResourceDefinition",
        "IngressClass",
        "Namespace",
        "Node",
        "PersistentVolume",
        "SelfSubjectAccessReview",
        "StorageClass",
    }
)
_CONNECT_SECONDS, _READ_SECONDS = 5, 30


def _plural(kind: str) -> str:
    word = kind.lower()
    return word[:-1] + "ies" if word.endswith("cy") else word + ("es" if word.endswith("s") else "s")


def _group_path(api_version: str) -> str:
    return f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"


def _selecting(labels: Mapping[str, str] | None) -> dict[str, str]:
    return {"labelSelector": ",".join(f"{key}={value}" for key, value in labels.items())} if labels else {}


class ClusterApi:
    """`kubeconfig` is a path or the text of one. Without it: the ambient one, as kubectl finds it."""

    def __init__(self, namespace: str, context: str | None = None, kubeconfig: str | None = None) -> None:
        self.namespace = namespace
        self._source = context or None, kubeconfig or None
        self._log_in()
        self.server: str = self._client.configuration.host

    def _log_in(self) -> None:
        self._client = client.ApiClient(load_configuration(*self._source))
        pools = self._client.rest_client.pool_manager.connection_pool_kw
        # Python 3.13 rejects the authorities of old EKS and GKE clusters, which kubectl takes.
        pools["ssl_context"] = context = urllib3.util.create_urllib3_context(cert_reqs=pools["cert_reqs"])
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if not pools.get("ca_certs"):
            context.load_default_certs()

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> "ClusterApi":
        """`settings` holds what `Cluster.access` gave a dynamic resource."""
        return cls(settings["namespace"], settings.get("context"), settings.get("kubeconfig"))

    def path(self, api_version: str, kind: str, name: str = "") -> str:
        scope = "" if kind in _CLUSTER_SCOPED else f"/namespaces/{self.namespace}"
        return f"{_group_path(api_version)}{scope}/{_plural(kind)}/{name}".rstrip("/")

    def request(
        self, method: str, path: str, body: Manifest | None = None, query: Mapping[str, Any] | None = None
    ) -> Manifest:
        with self._reply(method, path, body, query) as reply:
            return dict(json.loads(reply.read()))

    def get(self, api_version: str, kind: str, name: str) -> Manifest | None:
        return self._get(self.path(api_version, kind, name))

    def list(self, api_version: str, kind: str, labels: Mapping[str, str] | None = None) -> list[Manifest]:
        return list(self.request("GET", self.path(api_version, kind), query=_selecting(labels))["items"])

    def create(self, manifest: Manifest) -> Manifest:
        return self.request("POST", self.path(manifest["apiVersion"], manifest["kind"]), manifest)

    def patch(self, api_version: str, kind: str, name: str, changes: Manifest) -> Manifest:
        """A JSON merge patch."""
        return self.request("PATCH", self.path(api_version, kind, name), changes)

    def delete(self, api_version: str, kind: str, name: str) -> None:
        try:
            self.request(
                "DELETE", self.path(api_version, kind, name), query={"propagationPolicy": "Background"}
            )
        except ApiError as error:
            if error.status != 404:
                raise

    def serves(self, api_version: str, kind: str) -> bool:
        group = self._get(_group_path(api_version)) or {}
        return any(resource["kind"] == kind for resource in group.get("resources", []))

    def log(self, pod: str, container: str | None = None, lines: int = 200, previous: bool = False) -> str:
        query = {"tailLines": lines, "previous": str(previous).lower(), "container": container or ""}
        with self._reply("GET", self.path("v1", "Pod", pod) + "/log", None, query) as reply:
            return str(reply.read().decode(errors="replace"))

    def log_start(self, pod: str, container: str, most_bytes: int) -> str:
        query = {"limitBytes": most_bytes, "container": container}
        with self._reply("GET", self.path("v1", "Pod", pod) + "/log", None, query) as reply:
            return str(reply.read().decode(errors="replace"))

    def follow_pods(self, labels: Mapping[str, str], seconds: int) -> Iterator[tuple[str, Manifest]]:
        """ADDED for each pod there is, and then every change for `seconds`."""
        query = {**_selecting(labels), "watch": "true", "timeoutSeconds": seconds}
        with self._reply("GET", self.path("v1", "Pod"), None, query) as reply:
            for line in reply:
                event = json.loads(line)
                if event["object"].get("kind") == "Pod":
                    yield event["type"], event["object"]

    @contextlib.contextmanager
    def forward(self, pod: str, port: int) -> Iterator[int]:
        """A port on 127.0.0.1 that leads to the pod's, through the API server."""

        def connect() -> Any:
            url, headers = self._signed(self.path("v1", "Pod", pod) + "/portforward", {"ports": port})
            return portforward_call(self._client.configuration, "GET", url, headers=headers).socket(port)

        try:
            connect().close()
        except client.ApiException as error:
            reason = str(error.reason).partition(" -+-+- ")[0]
            status = re.search(r"status (\d{3})", reason)
            raise ApiError(
                f"Cannot forward a port to pod {pod} (it takes get and create on pods/portforward): {reason}",
                403 if status and status[1] == "403" else 0,
            ) from None
        with local_port(connect) as local:
            yield local

    def _get(self, path: str) -> Manifest | None:
        try:
            return self.request("GET", path)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    def _signed(self, path: str, query: Mapping[str, Any] | None) -> tuple[str, dict[str, str]]:
        _, url, headers, _, _ = self._client.param_serialize("GET", path, auth_settings=["BearerToken"])
        return f"{url}?{urlencode(query)}" if query else url, headers

    @contextlib.contextmanager
    def _reply(
        self, method: str, path: str, body: Manifest | None, query: Mapping[str, Any] | None
    ) -> Iterator[Any]:
        def send() -> Any:
            url, headers = self._signed(path, query)
            headers["Content-Type"] = (
                "application/merge-patch+json" if method == "PATCH" else "application/json"
            )
            timeout = (_CONNECT_SECONDS, _READ_SECONDS)
            return self._client.call_api(method, url, headers, body, _request_timeout=timeout).response

        try:
            reply = send()
            if reply.status == 401:  # a token may run out without having said when
                self._log_in()
                reply = send()
            if reply.status >= 300:
                raise ApiError(f"{self.server} refused {method} {path}: {_said(reply.read())}", reply.status)
            yield reply
        except (urllib3.exceptions.HTTPError, client.ApiException) as error:
            reason = getattr(error, "reason", None) or error
            raise ApiError(f"The cluster at {self.server} does not answer: {reason}") from None


def _said(body: bytes) -> str:
    try:
        return str(json.loads(body)["message"])
    except (ValueError, KeyError, TypeError):
        return body.decode(errors="replace")[:300]
