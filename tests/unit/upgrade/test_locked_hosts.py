"""With a lock, no edit to another deployment or to the pool moves a replica to another host."""

import json

import pytest

from inferstack.checks.planning import plan_file
from inferstack.cli.main import main
from inferstack.errors import Refusal
from tests.unit.hosts.building import LLAMA, placed

ONE, TWO, THREE, FOUR = (f"10.0.0.{number}" for number in range(1, 5))


class Pool:
    def __init__(self, folder):
        self.file, self.lock_file = folder / "Pulumi.test.yaml", folder / "inferstack.test.lock"

    def write(self, deployments, hosts=(ONE, TWO), **target):
        pool = {"kind": "hosts", "gpu": "H100-80GB", "gpusPerNode": 2, "hosts": hosts, **target}
        models = {name: {**LLAMA, **more} for name, more in deployments.items()}
        config = {"inferstack:targets": {"pool": pool}, "inferstack:deployments": models}
        self.file.write_text(json.dumps({"config": config}))
        return self

    def lock(self):
        assert main(["lock", str(self.file)]) == 0

    def release(self, name):
        lock = json.loads(self.lock_file.read_text())
        del lock["deployments"][name]["hosts"]
        self.lock_file.write_text(json.dumps(lock))

    def ranks(self):
        return placed(plan_file(self.file))

    def hosts(self):
        return {
            name: [rank.host.address for replica in replicas for rank in replica]
            for name, replicas in self.ranks().items()
        }


@pytest.fixture
def pool(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    return Pool(tmp_path)


WIDE, TALL = {"tensorParallelSize": 2}, {"tensorParallelSize": 2, "pipelineParallelSize": 2}


@pytest.mark.parametrize(
    ("before", "after", "hosts"),
    [
        ({"chat": {}}, {"chat": {}, "wide": WIDE}, (ONE, TWO)),
        ({"chat": WIDE}, {"chat": WIDE, "another": WIDE}, (ONE, TWO)),
        ({"chat": WIDE, "another": WIDE}, {"chat": WIDE}, (ONE, TWO)),
        ({"chat": {}}, {"chat": {}, "tall": TALL}, (ONE, TWO, THREE)),
        ({"chat": TALL}, {"chat": TALL}, (THREE, ONE, TWO)),
        ({"chat": {}}, {"chat": {"env": {"A": "b"}}, "wide": WIDE}, (ONE, TWO)),
    ],
    ids=["wider", "earlier name", "one leaves", "two nodes", "a host joins", "an edit too"],
)
def test_a_locked_replica_stays(pool, before, after, hosts):
    ran = pool.write(before).hosts()["chat"]
    assert pool.write(after, hosts).hosts()["chat"] != ran, "without a lock it moves"
    pool.write(before).lock()
    assert pool.write(after, hosts).hosts()["chat"] == ran

    ranks = pool.ranks()
    gpus = [(it.host.address, gpu) for each in ranks.values() for r in each for it in r for gpu in it.gpus]
    assert len(set(gpus)) == len(gpus)
    pool.lock()
    assert pool.ranks() == ranks


@pytest.mark.parametrize("deployments", [{"chat": {"replicas": 3}}, {"chat": {"replicas": 2}, "wide": WIDE}])
def test_locking_changes_no_rank(pool, deployments):
    ranks = pool.write(deployments).ranks()
    pool.lock()
    assert pool.ranks() == ranks


@pytest.mark.parametrize(
    ("chat", "hosts", "expected"),
    [
        ({"replicas": 3}, (THREE, ONE, TWO), [ONE, TWO, THREE]),
        ({"replicas": 1}, (TWO, ONE), [ONE]),
        ({"replicas": 2}, (THREE, TWO), [TWO, THREE]),
        ({"replicas": 2, "onHosts": [TWO]}, (ONE, TWO), [TWO, TWO]),
        ({"replicas": 2, **WIDE}, (THREE, ONE, TWO), [THREE, ONE]),
    ],
    ids=["more", "fewer", "a host leaves", "pinned", "another layout"],
)
def test_only_what_an_edit_displaces_is_placed_afresh(pool, chat, hosts, expected):
    pool.write({"chat": {"replicas": 2}}).lock()
    assert pool.write({"chat": chat}, hosts).hosts()["chat"] == expected


def test_what_fits_only_by_a_move_is_refused_and_the_advice_works(pool):
    pool.write({"chat": {"replicas": 2}}).lock()
    with pytest.raises(Refusal, match=r"(?s)wide\.replicas.*of talk leave.*remove deployments\.chat\.hosts"):
        pool.write({"talk": {"replicas": 2, "renamedFrom": "chat"}, "wide": WIDE}).ranks()
    pool.release("chat")
    assert pool.hosts() == {"talk": [TWO, TWO], "wide": [ONE]}


def test_only_what_is_in_the_way_is_asked_to_move(pool):
    hosts, deployments = (ONE, TWO, THREE, FOUR), {}
    for name in "zyx":
        deployments[name] = WIDE
        pool.write(deployments, hosts).lock()
    with pytest.raises(Refusal, match="replicas of z leave"):
        pool.write({**deployments, "new": {**WIDE, "onHosts": [ONE]}}, hosts).ranks()
    pool.release("z")
    assert pool.hosts() == {"new": [ONE], "y": [TWO], "x": [THREE], "z": [FOUR]}


@pytest.mark.parametrize(
    ("deployments", "hosts", "warned"),
    [
        ({"chat": {}}, (TWO, THREE), ["chat"]),
        ({"chat": {"replicas": 2}}, (ONE, TWO), ["chat"]),
        ({"chat": {}, "wide": WIDE}, (ONE, TWO), ["wide"]),
    ],
)
def test_the_plan_warns_of_hosts_that_are_not_locked_until_they_are(pool, deployments, hosts, warned):
    def with_warning():
        plans = plan_file(pool.file).deployments.values()
        return [plan.name for plan in plans if any("not as locked" in text for text in plan.warnings)]

    pool.write({"chat": {}}).lock()
    pool.write(deployments, hosts)
    assert with_warning() == warned
    pool.lock()
    assert with_warning() == []


def test_where_another_stack_names_some_hosts_a_lock_keeps_what_it_held_and_adds_nothing(pool):
    pool.write({"chat": {}}).lock()
    pool.write({"chat": {}, "wide": WIDE}, hostsFrom={"stack": "org/machines/prod", "output": "hosts"}).lock()
    entries = json.loads(pool.lock_file.read_text())["deployments"]
    assert {name: entry.get("hosts") for name, entry in entries.items()} == {"chat": [[ONE]], "wide": None}
