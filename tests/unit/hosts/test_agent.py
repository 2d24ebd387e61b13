import ast
import json
import sys

import pytest

from inferstack.engines.scripts import download
from inferstack.errors import Failure, Refusal
from inferstack.hosts.agent import gpus, install, ollama_store, preflight
from inferstack.hosts.agent.service import Service
from inferstack.hosts.agent.unit import Unit
from inferstack.hosts.channel import shell_line, standard_input
from inferstack.verify.explain import advice
from tests.unit.hosts.building import described, planned


@pytest.fixture
def service(tmp_path, monkeypatch):
    monkeypatch.setenv("INFERSTACK_HOME", str(tmp_path))

    def make(name):
        (tmp_path / name / "staged").mkdir(parents=True)
        return Service(tmp_path / name)

    return make


def test_a_rank_keeps_its_gpus_when_the_plan_would_move_it(service):
    first, second = service("s/a/rank-0"), service("s/b/rank-0")
    assert gpus.claim(first, [0, 1], range(4), ()) == [0, 1]
    assert gpus.claim(second, [0, 1], range(4), ()) == [2, 3]
    assert gpus.claim(first, [2, 3], range(4), ()) == [0, 1]


def test_gpus_are_taken_from_this_stacks_removed_deployment_but_never_from_another_stack(service):
    old, new, stranger = service("s/old/rank-0"), service("s/new/rank-0"), service("t/a/rank-0")
    gpus.claim(old, [0], [0], ())
    with pytest.raises(Failure, match=r"s/old/rank-0 has \[0\]"):
        gpus.claim(stranger, [0], [0], [stranger.name])
    assert gpus.claim(new, [0], [0], [new.name]) == [0]
    assert not old.folder.exists()


def test_a_model_of_lower_precision_than_asked_for_is_refused(monkeypatch):
    shown = json.dumps({"details": {"quantization_level": "Q4_K_M"}})
    monkeypatch.setattr(ollama_store, "call", lambda *_, **__: (200, shown))
    with pytest.raises(Failure, match="8b is really Q4_K_M, not F16"):
        ollama_store._derive(0, {"location": "llama3.1:8b", "ollama": {"quantizationLevel": "F16"}})


def test_the_agent_carries_all_it_imports_and_parses_on_python_3_9():
    files = json.loads(standard_input({}))["agent"]
    for name, text in files.items():
        nodes = ast.parse(text, feature_version=(3, 9)).body if name.endswith(".py") else []
        modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
        modules += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
        for module in modules:
            path = module.replace(".", "/")
            carried = {f"{path}.py", f"{path}/__init__.py"} & files.keys()
            assert carried or module.partition(".")[0] in sys.stdlib_module_names, (name, module)


def test_a_request_is_on_standard_input_and_not_in_the_command():
    assert json.loads(standard_input({"hubToken": "hf_secret"}))["hubToken"] == "hf_secret"
    assert shell_line("apply", """{"a":"it's"}""").endswith(""" apply '{"a":"it'"'"'s"}'""")


@pytest.mark.parametrize(("replicas", "fits"), [(1, True), (10, False)])
def test_replicas_on_cpus_must_fit_the_hosts_memory(service, monkeypatch, replicas, fits):
    plan = planned({"chat": {"replicas": replicas}}, gpu="none", gpusPerNode=0, hosts=["10.0.0.1"])
    monkeypatch.setattr("os.sysconf", {"SC_PHYS_PAGES": 64, "SC_PAGE_SIZE": 2**30}.get)
    ((_, ok, found, _),) = preflight._memory(Unit(described(plan)["10.0.0.1"], {}))
    assert ok == fits and "it has 64.0 GiB" in found


@pytest.mark.parametrize(("status", "attempts"), [(download.TRANSIENT, 3), (download.PERMANENT, 1)])
def test_a_download_is_tried_again_only_where_that_may_help(tmp_path, monkeypatch, status, attempts):
    python = tmp_path / "python"
    python.write_text(
        f'#!/bin/sh\n[ "$1" = -c ] && exit\necho >> {tmp_path}/runs; echo why >&2; exit {status}'
    )
    python.chmod(0o755)
    monkeypatch.setattr(install, "_PAUSES_SECONDS", (0, 0))
    with pytest.raises(Failure, match="why"):
        install.fetch_weights(described(planned())["10.0.0.1"], tmp_path / "vllm", {}, ())
    assert len((tmp_path / "runs").read_text()) == attempts


def test_an_ollama_without_the_converter_is_refused_for_a_hub_model_and_not_for_a_tag():
    later = {"engine": "ollama", "engineVersion": "0.40.4"}
    assert planned({"chat": {**later, "model": "llama3.1:8b"}})
    with pytest.raises(Refusal, match="cannot be relied on to import"):
        planned({"chat": later})


@pytest.mark.parametrize(
    ("logged", "said"),
    [
        (
            "NCCL WARN Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory",
            "could not lock memory",
        ),
        ("RuntimeError: Error 802: system not yet initialized", "Start the nvidia-fabricmanager"),
        ("nvcc fatal   : Unknown option '--compress-mode=size'", "a CUDA toolkit of 12.8 or newer"),
        ("OSError: [Errno 12] Cannot allocate memory", "ran out of main memory"),
    ],
)
def test_a_fault_of_the_machine_gets_its_own_advice_and_no_other(logged, said):
    (meaning,) = advice(f"loading\n{logged}\n")
    assert said in meaning
