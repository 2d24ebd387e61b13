"""Reads a kubeconfig as kubectl would, where the official client does otherwise."""

import base64
import os
from typing import Any
from urllib.parse import unquote, urlsplit

import yaml
from kubernetes import client, config
from kubernetes.client.rest import should_bypass_proxies
from kubernetes.config import exec_provider, kube_config

from inferstack.errors import Failure


def load_configuration(context: str | None, kubeconfig: str | None) -> Any:
    found = client.Configuration()
    found.retries = 1
    location = kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
    try:
        if "\n" in location or location.startswith("{"):
            _load(
                kube_config._get_kube_config_loader(
                    config_dict=yaml.safe_load(location), active_context=context
                ),
                found,
            )
        elif any(os.path.exists(os.path.expanduser(path)) for path in location.split(os.pathsep)):
            _load(kube_config._get_kube_config_loader(filename=location, active_context=context), found)
        elif "KUBERNETES_SERVICE_HOST" in os.environ and not context and not kubeconfig:
            config.load_incluster_config(found)
        else:
            raise Failure(f"There is no kubeconfig at {location}. Set KUBECONFIG to that of the cluster.")
    except config.ConfigException as error:
        raise Failure(f"The kubeconfig cannot be used: {error}") from None
    except (yaml.YAMLError, OSError, TypeError, ValueError, AttributeError) as error:
        # A parser's own message could quote a credential.
        raise Failure(f"The kubeconfig cannot be read ({type(error).__name__}).") from None
    _prepare_proxy(found)
    return found


def _load(loader: Any, found: Any) -> None:
    loader.load_and_set(found)
    if "exec" not in (loader._user or ()) or found.api_key or found.cert_file:
        return
    # The client only logs a plugin's failure, and goes on with no credentials.
    plugin = loader._user["exec"]
    try:
        exec_provider.ExecProvider(plugin, loader._get_base_path(loader._cluster.path), loader._cluster).run()
    except (config.ConfigException, OSError) as error:
        raise Failure(f"The kubeconfig's login command, {plugin['command']}, failed: {error}") from None
    loader.load_and_set(found)


def _prepare_proxy(found: Any) -> None:
    if not found.proxy or should_bypass_proxies(found.host, found.no_proxy or ""):
        found.proxy = None
        return
    proxy = urlsplit(found.proxy)
    if proxy.scheme.startswith("socks"):
        raise Failure(
            f"The cluster is reached through a SOCKS proxy at {proxy.hostname}, which is not supported.\n"
            "  Use an HTTP proxy, or forward the API server's port with `ssh -L` and set tls-server-name."
        )
    if proxy.username:
        pair = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
        found.proxy_headers = {"proxy-authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}
        found.proxy = proxy._replace(netloc=proxy.netloc.rpartition("@")[2]).geturl()
