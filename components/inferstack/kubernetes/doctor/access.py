"""Whether the cluster knows the stack's kinds of object, lets this user manage them, and has its Secrets."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from inferstack.kubernetes.api import ClusterApi
from inferstack.kubernetes.manifests.apis import required_apis
from inferstack.kubernetes.manifests.footprint import Footprint
from inferstack.kubernetes.manifests.names import Manifest
from inferstack.operations import Check

_QUESTIONS_AT_ONCE = 4
_MANAGE = ("get", "create", "patch", "delete")
# To watch a rollout, explain a failure, ask for a token and see who owns a name.
_OBSERVE = (
    ("list", "", "pods"),
    ("watch", "", "pods"),
    ("get", "", "pods/log"),
    ("get", "", "pods/portforward"),
    ("create", "", "pods/portforward"),  # from Kubernetes 1.35
    ("list", "", "events"),
    ("list", "", "configmaps"),
)


def api_checks(api: ClusterApi, footprint: Footprint) -> Iterator[Check]:
    for needed in required_apis(footprint):
        served = api.serves(needed.api_version, needed.kind)
        found = f"the cluster {'serves' if served else 'lacks'} {needed.api_version}"
        yield Check(needed.kind, served, found, "" if served else needed.fix)
        if served and needed.name and not api.get(needed.api_version, needed.kind, needed.name):
            yield Check(
                f"{needed.kind} {needed.name}",
                False,
                f"it is not in namespace {api.namespace}",
                "Create it, or correct its name.",
            )


def permission_checks(api: ClusterApi, objects: Sequence[Manifest]) -> Iterator[Check]:
    wanted = list(_OBSERVE)
    for api_version, kind in dict.fromkeys((each["apiVersion"], each["kind"]) for each in objects):
        group, resource = api_version.rpartition("/")[0], api.path(api_version, kind).rpartition("/")[2]
        if kind != "Namespace":
            wanted += [(verb, group, resource) for verb in _MANAGE]
        elif _allowed(api, "get", group, resource) and not api.get(api_version, kind, api.namespace):
            wanted.append(("create", group, resource))
    denied: dict[str, list[str]] = {}
    with ThreadPoolExecutor(_QUESTIONS_AT_ONCE) as askers:
        answers = list(askers.map(lambda question: _allowed(api, *question), wanted))
    for (verb, _, resource), allowed in zip(wanted, answers, strict=True):
        if not allowed:
            denied.setdefault(resource, []).append(verb)
    if denied:
        found = "you may not " + "; ".join(
            f"{', '.join(verbs)} {resource}" for resource, verbs in denied.items()
        )
        yield Check(
            "permissions", False, found, f"Ask for a role that allows that in namespace {api.namespace}."
        )
    else:
        yield Check("permissions", True, f"all that the stack needs in namespace {api.namespace}")


def secret_checks(api: ClusterApi, footprint: Footprint) -> Iterator[Check]:
    target = footprint.target
    keyed = [ref for plan in footprint.deployments for ref in plan.spec.kubernetes.env_from_secrets.values()]
    keyed += [target.hf_token_secret] if target.hf_token_secret else []
    wanted = [(ref.name, ref.key) for ref in keyed] + [(name, "") for name in target.image_pull_secrets]
    wanted += [(target.cache.s3_secret, "AWS_ACCESS_KEY_ID")] if target.cache.s3_secret else []
    for name, key in dict.fromkeys(wanted):
        subject, secret = f"Secret {name}", api.get("v1", "Secret", name)
        if not secret:
            yield Check(
                subject, False, f"it is not in namespace {api.namespace}", "Create it, or correct its name."
            )
        elif key and not secret.get("data", {}).get(key):
            keys = ", ".join(secret.get("data", {})) or "none"
            yield Check(subject, False, f"it has no key {key}", f"Add it, or use one of its keys: {keys}.")
        else:
            yield Check(subject, True, f"it has the key {key}" if key else "it exists")


def _allowed(api: ClusterApi, verb: str, group: str, resource: str) -> bool:
    resource, _, subresource = resource.partition("/")
    asked = {"verb": verb, "group": group, "resource": resource, "subresource": subresource}
    review = {
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SelfSubjectAccessReview",
        "spec": {"resourceAttributes": {**asked, "namespace": api.namespace}},
    }
    return bool(api.create(review)["status"]["allowed"])
