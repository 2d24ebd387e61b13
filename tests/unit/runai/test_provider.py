import pytest

from inferstack.runai import request
from inferstack.runai.asset_resources import DataSourceProvider
from inferstack.runai.workload_resources import DownloadProvider, InferenceProvider
from tests.testbed.runai.tenant import CLIENT_ID, CLIENT_SECRET, PROJECT
from tests.unit.runai.conftest import planned, tenant_of


@pytest.fixture
def made(fake):
    spec = request.inference_spec(planned().deployments["llama"])
    props = {"tenant": tenant_of(fake), "clientSecret": CLIENT_SECRET, "stack": "s", "owner": "us"}
    props |= {"name": "llama", "spec": spec, "mounts": {}, "secrets": {}}
    created = InferenceProvider().create(props)

    def diff(**changes):
        result = InferenceProvider().diff(created.id, created.outs, props | changes)
        return "replace" if result.replaces else "update" if result.changes else "same"

    return props, diff


def test_a_preview_without_the_secret_or_the_tenant_shows_only_what_the_file_changes(fake, made):
    props, diff = made
    assert diff(clientSecret=None) == "same"
    fake.fail("", 503, times=100)
    assert diff() == "same"
    assert diff(spec=props["spec"] | {"replicas": 0}) == "update"
    assert diff(spec=props["spec"] | {"workers": 2}) == "replace"
    assert InferenceProvider().check({}, props).failures == []


def test_naming_the_implied_cluster_moves_nothing_but_naming_another_does(fake, made):
    _, diff = made
    fake.tenant.projects.append((PROJECT, "west"))
    assert diff(tenant=tenant_of(fake, cluster="east")) == "update"
    assert diff(tenant=tenant_of(fake, cluster="west")) == "replace"


def test_changes_made_by_hand_are_seen_without_a_refresh(fake, made):
    _, diff = made
    fake.tenant.live("llama").spec["replicas"] = 2
    assert diff() == "update"
    fake.tenant.live("llama").deleted = True
    assert diff() == "replace"


def test_a_misspelt_node_pool_fails_the_preview(made):
    props, _ = made
    (failure,) = (
        InferenceProvider().check({}, props | {"spec": props["spec"] | {"nodePools": ["defualt"]}}).failures
    )
    assert "no node pool defualt. Did you mean default?" in failure.reason


def test_delete_works_with_a_new_access_key_from_the_environment(fake, made, monkeypatch):
    props, _ = made
    state = props | {
        "tenant": tenant_of(fake, clientId="revoked-key"),
        "clientSecret": "revoked",
        "clusterId": "east",
    }
    monkeypatch.setenv("RUNAI_CLIENT_ID", CLIENT_ID)
    monkeypatch.setenv("RUNAI_CLIENT_SECRET", CLIENT_SECRET)
    InferenceProvider().delete(fake.tenant.live("llama").id, state)
    assert fake.tenant.live("llama") is None


@pytest.mark.parametrize("provider", [DataSourceProvider, DownloadProvider, InferenceProvider])
def test_a_cluster_that_is_too_old_for_what_is_sent_is_refused_before_anything_is_made(fake, provider):
    fake.tenant.version = "2.23.17"
    (failure,) = provider().check({}, {"tenant": tenant_of(fake), "clientSecret": CLIENT_SECRET}).failures
    assert "runs Run:ai 2.23.17" in failure.reason and "Upgrade it to 2.24" in failure.reason
