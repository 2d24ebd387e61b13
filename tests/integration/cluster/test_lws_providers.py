"""The dynamic providers, called as Pulumi calls them, against a real API server."""

import json

import pytest
import yaml

from inferstack.errors import Failure
from inferstack.kubernetes import claim, guard
from inferstack.kubernetes.api import ClusterApi
from inferstack.kubernetes.manifests import cache
from inferstack.kubernetes.manifests.names import Scope
from inferstack.kubernetes.manifests.security import (
    POD_SECURITY,
    PodIdentity,
    container_security,
    namespace_object,
)
from inferstack.kubernetes.watch.diagnosis import is_ready
from inferstack.kubernetes.watch.edge import AddressWatch
from inferstack.spec.kubernetes import Cache, LwsTarget
from inferstack.verify.completion import direct_session
from tests.testbed.waiting import eventually
from tests.unit.kubernetes.stacks import planned


@pytest.fixture(autouse=True)
def whole_tracebacks(monkeypatch):
    """A provider that fails turns them off for its process."""
    monkeypatch.setattr("sys.tracebacklimit", 1000, raising=False)


@pytest.fixture
def access(cluster, namespace):
    return {"namespace": namespace, "kubeconfig": cluster.kubeconfig.read_text()}


def claim_inputs(access, size=None, storage_class=None, mode="ReadWriteMany", **more):
    scope = Scope(access["namespace"])
    manifest = cache.CacheLayout(
        scope,
        "models",
        identity=PodIdentity("pods"),
        token=None,
        settings=Cache(access_mode=mode, size=size),
        storage_class=storage_class,
        existing_claim=None if size else "models",
    ).claim(list(planned().deployments.values()))
    usual = {"retain": True, "minimumBytes": 0, "spansNodes": False, "stack": "project/prod"}
    return {"access": access, "claim": "models", "manifest": manifest, **usual, **more}


def test_a_claim_is_used_again_never_shrunk_and_deleted_only_on_request(cluster, namespace, access):
    def claims():
        found = cluster.kubectl.get("pvc", "-n", namespace)
        return [
            (item["metadata"]["uid"], item["spec"]["resources"]["requests"]["storage"])
            for item in found
            if "deletionTimestamp" not in item["metadata"]
        ]

    provider = claim._Provider()
    provider.delete("", provider.create(claim_inputs(access, "20Gi")).outs)
    (kept,) = claims()
    smaller = provider.create(claim_inputs(access, "10Gi", retain=False))
    assert claims() == [kept]
    provider.delete("", smaller.outs)
    assert claims() == []


def test_a_claim_that_another_project_retained_is_neither_used_nor_deleted(cluster, namespace, access):
    provider, theirs = claim._Provider(), claim_inputs(access, "1Gi", retain=False, stack="other/prod")
    provider.create(claim_inputs(access, "1Gi"))
    with pytest.raises(Failure, match="holds the models of project/prod"):
        provider.create(theirs)
    provider.delete("", theirs)
    assert "deletionTimestamp" not in cluster.kubectl.get("pvc", "models", "-n", namespace)["metadata"]


def test_a_claim_that_will_not_do_is_refused(cluster, namespace, access):
    def refused(words, *arguments, **more):
        with pytest.raises(Failure, match=words):
            claim._Provider().create(claim_inputs(access, *arguments, **more))

    refused("has no claim models")
    refused("no storage class fats. It has: shared", "1Gi", "fats")
    claim._Provider().create(claim_inputs(access, "1Gi", "shared", "ReadWriteOnce"))
    # Until it is bound it holds nothing, and would be made anew.
    eventually(lambda: cluster.kubectl.get("pvc", "models", "-n", namespace)["status"]["phase"] == "Bound")
    refused("is ReadWriteOnce, but pods on more than one node", spansNodes=True)
    refused("holds 1Gi, and the models take 2.0 GB", minimumBytes=2 * 10**9)
    expansion = ("patch", "storageclass", "shared", "--patch")
    cluster.kubectl(*expansion, '{"allowVolumeExpansion": false}')
    try:
        refused("cannot grow from 1Gi to 2Gi", "2Gi")
    finally:
        cluster.kubectl(*expansion, '{"allowVolumeExpansion": true}')
    refused("cannot change to shared-late", "1Gi", "shared-late")


def guard_inputs(access, stack):
    wanted = namespace_object(Scope.of_stack(access["namespace"], stack), [LwsTarget(kind="lws", gpu="none")])
    account = {"apiVersion": "v1", "kind": "ServiceAccount", "name": "pool-pods"}
    names = {"owner": {"id": stack, "name": f"stack {stack}"}, "target": "pool", "targets": ["pool"]}
    return {"access": access, "namespaceObject": wanted, "requires": [], "exclusive": [account], **names}


def test_a_missing_namespace_is_made_and_another_stacks_objects_are_left_alone(bare_cluster):
    access = {"namespace": "made-by-the-guard", "kubeconfig": str(bare_cluster.kubeconfig)}
    provider = guard._GuardProvider()
    made = provider.create(guard_inputs(access, "first")).outs
    labels = bare_cluster.kubectl.get("namespace", access["namespace"])["metadata"]["labels"]
    assert labels[POD_SECURITY] == "restricted"
    assert not provider.diff("", made, guard_inputs(access, "first")).changes

    scope = Scope.of_stack(access["namespace"], "first")
    bare_cluster.kubectl.apply([scope.object("v1", "ServiceAccount", "pool-pods")])
    with pytest.raises(Failure, match="belongs to stack first"):
        provider.create(guard_inputs(access, "second"))


def test_a_state_whose_objects_another_has_marked_can_neither_delete_nor_move_them(
    cluster, namespace, access
):
    provider, ours, theirs = (
        guard._GuardProvider(),
        guard_inputs(access, "prod"),
        guard_inputs(access, "prod"),
    )
    theirs["owner"] = {"id": "them", "name": "the other project"}
    unmarked = {key: value for key, value in provider.create(theirs).outs.items() if key != "owner"}
    guard._OWNERS_OF_THIS_RUN.clear()
    with pytest.raises(Failure, match="held by the other project"):
        guard._SealProvider().delete("", unmarked)
    with pytest.raises(Failure, match="taken over by the other project"):
        provider.update("", unmarked, {**ours, "access": {**access, "namespace": f"{namespace}-2"}})


def test_a_move_into_the_namespace_of_an_unmarked_stack_is_refused(cluster, namespace, access):
    provider = guard._GuardProvider()
    with cluster.namespace("left") as left:
        made = provider.create(guard_inputs({**access, "namespace": left}, "prod")).outs
        cluster.kubectl.apply([Scope.of_stack(namespace, "prod").object("v1", "ServiceAccount", "pool-pods")])
        with pytest.raises(Failure, match="has left no mark"):
            provider.update("", made, guard_inputs(access, "prod"))


def test_a_tenant_with_one_namespace_and_a_credential_plugin_gets_by(cluster, namespace, access):
    def kubectl(*arguments):
        return cluster.kubectl("-n", namespace, *arguments)

    kubectl("create", "serviceaccount", "tenant")
    resources = "pods,pods/portforward,serviceaccounts,pvc,configmaps"
    kubectl("create", "role", "tenant", "--verb=*", f"--resource={resources}")
    kubectl("create", "rolebinding", "tenant", "--role=tenant", f"--serviceaccount={namespace}:tenant")
    version, token = "client.authentication.k8s.io/v1", kubectl("create", "token", "tenant").strip()
    credential = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": {"token": token}})
    kubeconfig = yaml.safe_load(access["kubeconfig"])
    kubeconfig["users"][0]["user"] = {
        "exec": {"apiVersion": version, "command": "echo", "args": [credential]}
    }
    tenant = {**access, "kubeconfig": yaml.safe_dump(kubeconfig)}

    made = eventually(lambda: guard._GuardProvider().create(guard_inputs(tenant, "mine")))
    assert list(made.outs["marks"]) == ["server"]
    claim._Provider().create(claim_inputs(tenant, "1Gi", "shared"))

    server = {
        "name": "web",
        "image": cluster.images.fake_vllm,
        "command": ["python3", "-m", "http.server", "8000"],
        "readinessProbe": {"tcpSocket": {"port": 8000}, "periodSeconds": 1},
        "securityContext": container_security(),
    }
    spec = {**PodIdentity("tenant").pod_fields(), "containers": [server], "terminationGracePeriodSeconds": 0}
    api = ClusterApi.from_settings(tenant)
    api.create(Scope(namespace).object("v1", "Pod", "web", spec=spec))
    eventually(lambda: is_ready(api.get("v1", "Pod", "web")), 180)
    with api.forward("web", 8000) as port:
        assert direct_session().get(f"http://127.0.0.1:{port}", timeout=60).ok


def test_a_load_balancers_address_is_found(cluster, namespace, access):
    cluster.kubectl("-n", namespace, "create", "service", "loadbalancer", "edge", "--tcp=8080")
    watch = AddressWatch({**access, "kind": "Service", "name": "edge", "readySeconds": 30})
    with pytest.raises(Failure):
        watch.probe()
    status = '{"status": {"loadBalancer": {"ingress": [{"hostname": "lb.example.com"}]}}}'
    cluster.kubectl("-n", namespace, "patch", "service/edge", "--subresource=status", f"--patch={status}")
    assert watch.wait() == {"host": "lb.example.com"}
