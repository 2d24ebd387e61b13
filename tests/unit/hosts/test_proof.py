"""The real script runs in a real environment, whose torch and vLLM are stand-ins."""

import venv
from pathlib import Path

import pytest

from inferstack.errors import Failure
from inferstack.hosts.agent import gpus, install, proof
from inferstack.hosts.agent.service import Service, home
from tests.testbed.hosts.gpus import python_files
from tests.unit.hosts.building import program


@pytest.fixture
def vllm(host, tmp_path, monkeypatch):
    """Makes the environment. Its `bin` is all of the engine's PATH, and has a toolkit that will do."""
    prefix = tmp_path / "env"
    monkeypatch.setattr(install, "engine_path", lambda program: str(program.parent))

    def make(**torch):
        venv.create(prefix, symlinks=True)
        for name, text in python_files(**torch).items():
            path = next(prefix.glob("lib/python3*/site-packages")) / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        toolkit(prefix, "13.0")
        program(prefix / "bin/c++", "")
        run = "from vllm.entrypoints.cli.download_kernels import main; main()"
        return program(prefix / "bin/vllm", f'exec {prefix}/bin/python -c "{run}" "$@"')

    return make


def toolkit(prefix, release):
    said = f"Copyright (c) 2005-2025 NVIDIA\nCuda compilation tools, release {release}, V{release}"
    program(prefix / "bin/nvcc", f'echo "{said}"')


def test_the_kernels_are_downloaded_once_and_are_then_on(host, vllm):
    engine = vllm()
    (off,) = proof.prove(host.unit(python={"downloadKernels": False}).description, engine)
    assert "without FlashInfer's kernels" in off
    assert proof.prove(host.unit().description, engine) == []
    program(engine, "exit 1")
    assert proof.prove(host.unit().description, engine) == []


def test_a_failed_download_of_them_is_tried_again_by_the_next_up(host, vllm):
    engine = vllm()
    works = engine.read_text()
    program(engine, "echo connection reset; exit 1")
    with pytest.raises(Failure, match=r"(?s)connection reset.*downloadKernels to false"):
        proof.prove(host.unit().description, engine)
    engine.write_text(works)
    assert proof.prove(host.unit().description, engine) == []


@pytest.mark.parametrize(
    ("torch", "deployment", "target", "said"),
    [
        ({}, {}, {"gpu": "MI300X"}, "has torch 2.14.0, which is not built for ROCm"),
        ({"cuda": None}, {}, {}, "which is not built for CUDA"),
        ({"fails": "no kernel image"}, {}, {}, "cannot use the GPUs: RuntimeError: no kernel image on GPU 0"),
        (
            {"fails": "The NVIDIA driver on your system is too old"},
            {"engineVersion": "0.32.0"},
            {"python": {"cudaMajorVersion": 12, "indexUrl": "http://mirror"}},
            "Its torch is for CUDA 13.0. Name an index for CUDA 12",
        ),
    ],
)
def test_a_vllm_that_cannot_work_is_found_before_the_weights_are_fetched(
    host, vllm, monkeypatch, torch, deployment, target, said
):
    engine = vllm(**torch)
    monkeypatch.setattr(install, "engine_program", lambda _: engine)
    monkeypatch.setattr(install, "fetch_weights", None)
    with pytest.raises(Failure, match=said):
        host.unit(deployment, **target).apply({"files": {}})


def test_a_rocm_build_passes(host, vllm):
    assert proof.prove(host.unit(gpu="MI300X").description, vllm(cuda=None, hip="10.1")) == []


def test_a_gpu_that_a_rank_holds_is_not_computed_on(host, vllm):
    holder = Service(home() / "s/a/rank-0")
    (holder.folder / "staged").mkdir(parents=True)
    gpus.claim(holder, [0, 1], range(4), ())
    with pytest.raises(Failure, match="touched on GPU 2"):
        proof.prove(host.unit().description, vllm(fails="touched"))
    gpus.claim(holder, range(4), range(4), ())
    assert proof.prove(host.unit().description, vllm(fails="touched")) == []


@pytest.mark.parametrize(
    ("release", "removed", "hidden", "said"),
    [
        ("12.4", None, True, "nvcc is of CUDA 12.4"),
        ("14.0", None, True, "nvcc is of CUDA 14.0"),
        ("13.0", "c++", True, "has no C++ compiler"),
        ("12.8", None, False, "no CUDA toolkit of 12.9 or newer"),
        ("13.0", "nvcc", False, "no CUDA toolkit of 12.9 or newer"),
    ],
)
def test_a_toolkit_that_vllm_would_die_of_is_hidden_and_warned_of(host, vllm, release, removed, hidden, said):
    engine, description = vllm(), host.unit().description
    toolkit(engine.parents[1], release)
    if removed:
        engine.with_name(removed).unlink()
    (warning,) = proof.prove(description, engine)
    assert said in warning
    assert bool(proof.toolkit_settings(description, engine)) == hidden
    assert not proof.toolkit_settings(host.unit({"env": {"CUDA_HOME": "/own"}}).description, engine)


def test_an_environment_of_the_users_that_only_wraps_vllm_is_said_to_be_untried(host):
    (warning,) = proof.prove(host.unit(python={"environment": "/own"}).description, Path("/own/bin/vllm"))
    assert "was not tried on the GPUs" in warning
