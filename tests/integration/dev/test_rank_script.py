"""The rank script's group protocol, with the stand-in engine on loopback."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from inferstack.engines.launch import rank_script
from inferstack.engines.scripts.rank import loading_flags
from inferstack.tasks import PROBES
from inferstack.verify.completion import direct_session
from tests.testbed.local import fake_environment
from tests.testbed.ports import free_ports
from tests.testbed.waiting import eventually


class Group:
    def __init__(self, folder):
        (folder / "config.json").touch()
        self.folder, self.first_port, self.nodes = folder, free_ports(8), []
        self.engine = f"{fake_environment(folder)}/bin/vllm"

    def start(self, rank, *flags, env=None, **settings):
        """Its health port is the next one."""
        port = self.first_port + 3 + len(self.nodes)
        given = {
            "RANK": rank,
            "NODES": 3,
            "ADDRESS": "127.0.0.1",
            "BIND": "127.0.0.1",
            "LEADER": "127.0.0.1",
            "LAUNCHER": "native",
            "SERVED_NAME": "m",
            "STARTUP_SECONDS": 120,
            "DRAIN_SECONDS": 60,
            "API_PORT": self.first_port,
            "GROUP_PORT": self.first_port + 1,
            "RENDEZVOUS_PORT": self.first_port + 2,
            "HEALTH_PORT": port,
            **settings,
        }
        path = f"{self.folder}/bin:{os.path.dirname(sys.executable)}:/usr/bin:/bin"
        env = {"PATH": path, "FAKE_TOKEN_SECONDS": "0.1", **(env or {})}
        env |= {f"INFERSTACK_{name}": str(value) for name, value in given.items()}
        argv = [self.engine, "serve", self.folder, "--served-model-name", "m", *flags]
        node = subprocess.Popen(
            [sys.executable, "-u", "-c", rank_script(), *argv], env=env, stdout=-1, text=True
        )
        node.answers = lambda path: (
            direct_session().get(f"http://127.0.0.1:{port}{path}", timeout=10).status_code
        )
        self.nodes.append(node)
        return node

    def complete(self, tokens):
        url = f"http://127.0.0.1:{self.first_port}/v1/completions"
        return direct_session().post(url, json={"model": "m", "max_tokens": tokens}, timeout=60)

    def running_requests(self):
        return (
            "} 1\n"
            in requests.get(f"http://127.0.0.1:{self.first_port}/metrics", timeout=10).text.partition(
                "waiting"
            )[0]
        )


@pytest.fixture
def group(tmp_path):
    group = Group(tmp_path)
    yield group
    for node in group.nodes:
        node.terminate()
    for node in group.nodes:
        node.wait(90)


def test_rankless_workers_get_ranks_a_stranger_none_and_stopping_a_worker_drains_the_group(group):
    stranger = group.start("auto", GROUP="another")
    workers = [group.start("auto"), group.start("auto")]
    leader = group.start(0)
    eventually(lambda: [node.answers("/serving") for node in (leader, *workers)] == [200] * 3)
    assert (stranger.answers("/live"), stranger.answers("/ready")) == (200, 503)
    with ThreadPoolExecutor() as pool:
        request = pool.submit(group.complete, 60)
        eventually(group.running_requests)
        workers[0].terminate()
        eventually(lambda: leader.answers("/ready") == 503)
    engine = request.result().json()["fake"]
    assert (engine["env"]["VLLM_HOST_IP"], engine["env"]["GLOO_SOCKET_IFNAME"][:2]) == ("127.0.0.1", "lo")
    argvs = [
        json.loads(worker.communicate(timeout=60)[0].split("started with ")[1].splitlines()[0])
        for worker in workers
    ]
    assert sorted(argv[argv.index("--node-rank") + 1] for argv in argvs) == ["1", "2"]
    assert all("--headless" in argv for argv in argvs) and "--headless" not in engine["argv"]
    assert leader.wait(60) == 0


def test_when_one_engine_exits_every_node_does(group):
    nodes = [group.start(0), group.start(1), group.start(2, "--fake-crash")]
    said = [node.communicate(timeout=60)[0] for node in nodes]
    assert [node.returncode for node in nodes] == [1, 1, 1]
    assert "failed: lost the worker" in said[0] and "failed: the engine exited with status 1" in said[2]


def test_a_node_that_is_alone_gives_up_at_its_deadline(group):
    assert (
        "gave up after waiting 1 s for the leader"
        in group.start(1, STARTUP_SECONDS=1).communicate(timeout=60)[0]
    )


def last_words(node):
    assert node.wait(60) == 1
    return node.stdout.read()


def serves(node):
    return eventually(lambda: node.answers("/ready") == 200)


@pytest.mark.parametrize(
    ("card", "fits"),
    [
        ("NVIDIA L4, 23034, 8.9", False),
        ("NVIDIA A100, 81920, 8.0", False),
        ("NVIDIA H200, 143771, 9.0", True),
        ("NVIDIA GB10, [N/A], 12.1", True),
    ],
)
def test_a_lesser_card_than_the_plans_loads_nothing(group, card, fits):
    (group.folder / "bin/nvidia-smi").write_text(f"#!/bin/sh\necho '{card}'")
    (group.folder / "bin/nvidia-smi").chmod(0o755)
    node = group.start(0, NODES=1, CARD="79 9 H100-80GB")
    if fits:
        assert serves(node)
    else:
        said = last_words(node)
        assert f"has {card.partition(',')[0]} with" in said and "started with" not in said


def test_an_embedder_that_answers_with_nothing_is_not_ready(group):
    probes = json.dumps([PROBES["embed"].to_json("m")])
    said = last_words(group.start(0, "--runner=pooling", "--fake-empty", NODES=1, PROBES=probes))
    assert 'm at /v1/embeddings: HTTP 200 {"data": []}' in said


@pytest.mark.parametrize("reads", [True, False])
def test_a_start_goes_on_past_its_budget_only_while_it_reads(group, reads):
    env = {"FAKE_START_SECONDS": "9", "FAKE_READS": "/dev/zero" * reads}
    node = group.start(0, NODES=1, STARTUP_SECONDS=5, LONGEST_START_SECONDS=600, env=env)
    assert serves(node) if reads else "gave up" in last_words(node)


def test_what_was_compiled_comes_back_for_the_same_settings_alone(group):
    kept = group.folder / "kept"
    kept.mkdir()

    def run(home, *flags):
        node = group.start(
            0, *flags, NODES=1, COMPILED=kept, env={"XDG_CACHE_HOME": str(group.folder / home)}
        )
        serves(node)
        eventually(lambda: list(kept.glob("*.tar")))
        node.terminate()
        node.wait(60)
        return (group.folder / home / "vllm/graph").exists()

    (group.folder / "first/vllm").mkdir(parents=True)
    (group.folder / "first/vllm/graph").touch()
    assert [run("first"), run("second"), run("third", "--seed=1")] == [True, True, False]


@pytest.mark.parametrize(("kind", "ahead"), [("cifs", True), ("fuse.gcsfuse", True), ("ext4", False)])
def test_weights_on_a_network_are_read_ahead(tmp_path, monkeypatch, kind, ahead):
    monkeypatch.setenv("INFERSTACK_NETWORK_LOAD", "prefetch")
    (mounts := tmp_path / "mounts").write_text(
        f"overlay / overlay rw\na /models {kind} ro\nb /model ceph ro\n"
    )
    assert ("prefetch" in loading_flags(["vllm", "serve", "/models/a"], mounts)) == ahead
    assert loading_flags(["vllm", "serve", "/models/a", "--load-format=runai_streamer"], mounts) == []
