import pytest

from inferstack.errors import Failure
from inferstack.runai.api import Api, NoAnswer, Rejected
from inferstack.runai.project import NotConfigured, open_project
from inferstack.runai.quota import gpu_quota
from inferstack.runai.workloads import INFERENCES, Workloads, serving_url
from tests.testbed.runai.server import LOST_REPLY
from tests.testbed.runai.tenant import CLIENT_ID, CLIENT_SECRET, CLUSTERS, PROJECT, PROJECT_ID
from tests.unit.runai.conftest import tenant_of

SPEC = {"replicas": 1, "workers": 0, "leader": {"compute": {"gpuDevicesRequest": 1}}}


def test_a_token_is_renewed_before_it_ends(fake, clock, project):
    first = project.api.token()
    clock.sleep(3500)
    assert project.api.token() == first
    clock.sleep(60)
    assert project.api.token() != first


def test_an_older_tenant_gives_tokens_at_v1(fake):
    fake.tenant.version = "2.23.1"
    assert Api(fake.url, CLIENT_ID, ["rotated-away", CLIENT_SECRET]).token() in fake.tenant.tokens


def test_a_wrong_secret_is_named_but_not_shown(fake):
    with pytest.raises(Rejected, match="does not accept the client secret") as raised:
        open_project(tenant_of(fake), ["not-the-secret"])
    assert "not-the-secret" not in str(raised.value)


def test_everything_missing_is_named_at_once(fake):
    with pytest.raises(NotConfigured, match=r"url and the target's project and the secret"):
        open_project(tenant_of(fake, url="", project=""), [None, " "])


def test_retry_after_is_obeyed_and_patience_ends(fake, clock, project):
    fake.fail("GET .*/projects/", 429, Retry_After="7")
    assert project.describe()["id"] == PROJECT_ID
    assert clock.now == 7
    fake.fail("GET .*/projects/", 503, times=7)
    with pytest.raises(NoAnswer, match="HTTP 503"):
        project.describe()


def test_a_project_is_found_by_cluster_beyond_the_first_page(fake):
    fake.tenant.projects = [(PROJECT, "west"), (PROJECT, "west"), ("x", "east"), (PROJECT, "east")]
    assert open_project(tenant_of(fake, cluster="east"), [CLIENT_SECRET]).id == PROJECT_ID
    assert open_project(tenant_of(fake, cluster=CLUSTERS["east"]), [CLIENT_SECRET]).id == PROJECT_ID
    for settings, complaint in [
        ({}, "Set the target's cluster to east or west"),
        ({"cluster": "est"}, "sees no cluster est .* Did you mean"),
        ({"project": "teama"}, "Did you mean team-a"),
    ]:
        with pytest.raises(Failure, match=complaint):
            open_project(tenant_of(fake, **settings), [CLIENT_SECRET])


@pytest.mark.parametrize(("outcome", "lag"), [(LOST_REPLY, 0), (LOST_REPLY, 2), (503, 0), (429, 0)])
def test_an_uncertain_create_makes_one_workload(fake, project, outcome, lag):
    fake.tenant.listing_lag = lag
    fake.fail("POST .*inferences", outcome)
    made = Workloads(project, INFERENCES).submit("chat", SPEC, "us")
    assert list(fake.tenant.workloads) == [made]


def test_only_our_own_identical_workload_is_taken_over(project):
    workloads = Workloads(project, INFERENCES)
    made = workloads.submit("chat", SPEC, "us")
    assert workloads.submit("chat", {**SPEC, "replicas": 2}, "us") == made
    assert workloads.submitted(made)["spec"]["replicas"] == 2
    with pytest.raises(Failure, match="this stack did not make"):
        workloads.submit("chat", SPEC, "them")
    with pytest.raises(Failure, match="other settings"):
        workloads.submit("chat", {**SPEC, "category": "other"}, "us")


@pytest.mark.parametrize(
    ("overview", "url"),
    [
        ({"urls": ["http://a.ns.svc.cluster.local:8000", "https://a.example.com/"]}, "https://a.example.com"),
        (
            {"urls": None, "endpoints": [{"name": "x", "to": {"href": "https://b.example.com"}}]},
            "https://b.example.com",
        ),
        ({"externalConnections": [{"url": "http://c.example.com"}]}, "http://c.example.com"),
        ({"endpoints": [7, None, {"port": 80}]}, None),
    ],
)
def test_the_url_is_found_wherever_it_is(overview, url):
    assert serving_url(overview) == url


def test_quota_counts_the_chosen_pools_and_what_we_hold():
    described = {
        "resources": [
            {"nodePool": {"name": "h100"}, "gpu": {"deserved": 16, "limit": 24}},
            {"nodePool": {"name": "a10"}, "gpu": {"deserved": 100, "limit": -1}},
        ],
        "status": {
            "nodePoolQuotaStatuses": [
                {"nodePoolName": "h100", "allocated": {"gpu": 12}, "allocatedNonPreemptible": {"gpu": 8}},
                {"nodePoolName": "a10", "allocatedNonPreemptible": {"gpu": 50}},
            ]
        },
    }
    quota = gpu_quota(described, ["h100"], preemptible=False)
    assert quota.shortfall("p", needed=8, held=0) is None
    assert quota.shortfall("p", needed=16, held=8) is None
    assert "needs 16 GPUs, but project p has 8 to spare" in quota.shortfall("p", needed=16, held=0)
    assert gpu_quota(described, ["h100"], preemptible=True).shortfall("p", needed=12, held=0) is None
    assert gpu_quota(described, [], preemptible=True) is None
    assert gpu_quota({"totalResources": {"gpuQuota": 4}}, [], preemptible=False).allowed == 4
