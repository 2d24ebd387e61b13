import pytest

from inferstack.errors import Failure
from inferstack.kubernetes.identity import ACCEPT_VARIABLE, require_same_cluster
from inferstack.kubernetes.watch.diagnosis import crashes


def pod(status, **metadata):
    spec = {"volumes": [{"persistentVolumeClaim": {"claimName": "models"}}]}
    return {"metadata": {"name": "chat-0", "uid": "u", **metadata}, "spec": spec, "status": status}


def test_a_crash_counts_unless_the_pod_recovered_or_was_told_to_stop():
    times = {"startedAt": "2026-01-01T00:00:00Z", "finishedAt": "2026-01-01T00:10:00Z"}
    entry = {"name": "vllm", "lastState": {"terminated": {"exitCode": 137, "reason": "OOMKilled", **times}}}
    (crash,) = crashes(pod({"containerStatuses": [entry]}))
    assert (crash.ending, crash.seconds_run, crash.restarted) == ("OOMKilled", 600, True)
    assert not list(crashes(pod({"containerStatuses": [{**entry, "ready": True}]})))
    assert not list(crashes(pod({"containerStatuses": [entry]}, deletionTimestamp="now")))


HOME = {"server": "https://a", "namespace/kube-system": "1", "namespace/apps": "2"}


@pytest.mark.parametrize(
    "found",
    [
        {**HOME, "server": "https://tunnel"},
        {**HOME, "namespace/apps": "made again"},
        {"server": "https://tunnel", "namespace/apps": "2"},
        {"server": "https://a"},
    ],
)
def test_a_cluster_is_known_at_any_address_and_with_any_rights(found):
    assert require_same_cluster(HOME, found) is None


@pytest.mark.parametrize(
    "found",
    [{**HOME, "namespace/kube-system": "9"}, {"server": "https://a", "namespace/apps": "9"}, {"server": "9"}],
)
def test_another_cluster_is_refused_until_it_is_named(found, monkeypatch):
    with pytest.raises(Failure, match=f"{ACCEPT_VARIABLE}=9 "):
        require_same_cluster(HOME, found)
    monkeypatch.setenv(ACCEPT_VARIABLE, "9")
    require_same_cluster(HOME, found)
