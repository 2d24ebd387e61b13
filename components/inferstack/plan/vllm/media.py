"""Where vLLM may fetch a request's media from. Left alone, it fetches any URL, from inside the network."""

from collections.abc import Iterator

from inferstack.errors import Problem
from inferstack.plan.flags import read_flags
from inferstack.plan.values import DeploymentPlan
from inferstack.spec.deployment import Deployment
from inferstack.spec.scalars import version_key

_FLAG = "--allowed-media-domains"
_HAS_THE_FLAG = (0, 11, 0)
# An empty list allows every host.
_NO_HOST = "media.invalid"
# Before the flag, a proxy that does not exist stops its HTTP clients.
_NO_WAY_OUT = {"http_proxy": f"http://{_NO_HOST}", "https_proxy": f"http://{_NO_HOST}", "no_proxy": _NO_HOST}


def media_problems(spec: Deployment, version: str, path: str) -> Iterator[Problem]:
    if spec.media_domains and _has_own_flag(spec):
        yield Problem(f"{path}.mediaDomains", f"is set, and extraArgs has {_FLAG}.", "Remove that.")
    elif spec.media_domains and "*" not in spec.media_domains and version_key(version) < _HAS_THE_FLAG:
        fix = "Use 0.11.0 or later, or remove it and send media as data: URLs."
        yield Problem(f"{path}.mediaDomains", f"cannot be enforced by vLLM {version}.", fix)


def media_limits(plan: DeploymentPlan) -> tuple[tuple[str, ...], dict[str, str]]:
    """The flags, and the variables."""
    domains = plan.spec.media_domains
    if "*" in domains or not (domains or plan.may_take_media) or _has_own_flag(plan.spec):
        return (), {}
    if version_key(plan.engine_version) < _HAS_THE_FLAG:
        return (), _NO_WAY_OUT
    return (_FLAG, *(domains or [_NO_HOST])), {"VLLM_MEDIA_URL_ALLOW_REDIRECTS": "0"}


def _has_own_flag(spec: Deployment) -> bool:
    return any(flag[0] == _FLAG for flag in read_flags(spec.extra_args))
